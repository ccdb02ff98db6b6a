package why

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

func (q *inquiry) device(ctx context.Context, d *v1alpha1.GPUDevice) error {
	q.show(d)
	state, conditions := State(d.Status.Phase), d.Status.Conditions
	switch refusal := falseCondition(conditions, v1alpha1.ConditionReady, v1alpha1.ConditionStartable, v1alpha1.ConditionNodeAvailable); {
	case refusal != nil:
		q.is(state, refusal)
	case d.Status.Phase == v1alpha1.PhasePending || len(conditions) == 0:
		q.is(state, because(undecided, "the binder has not looked at it yet"))
	default:
		q.fine(state, "it is %s", conditions[0].Message)
	}
	if d.Status.Phase == v1alpha1.PhaseBound && falseCondition(conditions, v1alpha1.ConditionStartable) != nil && live.Unstartable(d) == nil {
		q.note("the device has its units; it is a VM that needs it which waits")
	}
	if d.DeletionTimestamp != nil && d.Status.AttachedTo != nil {
		q.note("it has been deleted, and stays until the VMI %s has ended", d.Status.AttachedTo.Name)
	}
	if q.Reason != "" {
		q.checkBinder(ctx, d.Spec.ClassName)
	}
	return nil
}

func preemptible(refs []message.Reference) bool {
	return len(refs) > 0 && refs[0].Preemptible
}

func (q *inquiry) deviceNamed(name string) *v1alpha1.GPUDevice {
	if i := slices.IndexFunc(q.devices, func(d *v1alpha1.GPUDevice) bool { return d.Name == name }); i >= 0 {
		return q.devices[i]
	}
	return nil
}

// templatesOf returns the template devices of a VM or a VMI, or of both.
func (q *inquiry) templatesOf(owners ...types.UID) []*v1alpha1.GPUDevice {
	return slices.DeleteFunc(slices.Clone(q.devices), func(d *v1alpha1.GPUDevice) bool {
		owner := metav1.GetControllerOf(d)
		return d.Labels[naming.TemplateLabel] != "true" || owner == nil || !slices.Contains(owners, owner.UID)
	})
}

// startRefusal returns why a VM that needs one of the devices waits. The binder
// says so in Ready while a device is Pending, and afterwards in Startable.
func startRefusal(devices []*v1alpha1.GPUDevice) (refusal *model.Refusal) {
	for _, d := range devices {
		kind := v1alpha1.ConditionStartable
		if d.Status.Phase == v1alpha1.PhasePending {
			kind = v1alpha1.ConditionReady
		}
		refusal = cmp.Or(refusal, falseCondition(d.Status.Conditions, kind))
	}
	return refusal
}
