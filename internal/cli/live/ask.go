package live

import (
	"context"
	"regexp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// BinderUnavailable is the reason for what is refused, or cannot be known, because the binder's webhooks do not answer.
const BinderUnavailable model.Reason = "BinderUnavailable"

// remainingBudget is what a dry-run order asks for, and heads the warning that answers it.
const remainingBudget = "RemainingBudget"

var (
	denied      = regexp.MustCompile(`(?s)admission webhook "[^"]*\.gpuberth\.io" denied the request: ([A-Z][A-Za-z]+): (.*)`)
	unreachable = regexp.MustCompile(`(?s)failed calling webhook "[^"]*\.gpuberth\.io": (.*)|"[^"]*\.gpuberth\.io" denied the request: (the binder is starting)`)
	warned      = regexp.MustCompile(`(?s)^(the device will wait as Pending: )?([A-Z][A-Za-z]+): (.*)`)
)

// RefusalIn returns the binder's part of an API error's text, or nil if it has none.
func RefusalIn(text string) *model.Refusal {
	if m := denied.FindStringSubmatch(text); m != nil {
		return &model.Refusal{Reason: model.Reason(m[1]), Message: m[2]}
	}
	if m := unreachable.FindStringSubmatch(text); m != nil {
		return &model.Refusal{Reason: BinderUnavailable, Message: "the API server cannot reach gpuberth's binder: " + m[1] + m[2]}
	}
	return nil
}

// Verdict is the answer to a dry run. Tenants cannot read their ancestors' budgets, or anyone
// else's devices, so this is how they put a question to the model.
type Verdict struct {
	// Refusal is why the binder refuses the object, or why an order would wait.
	Refusal *model.Refusal
	// Warnings are the others that look like the binder's. Any webhook can send one.
	Warnings []*model.Refusal
	// Err is any other failure, such as a lack of rights.
	Err error
	// Budgeted is true if the binder gave the remaining budget, and then Remaining is nil for no limit.
	Budgeted  bool
	Remaining *int64
}

// Is reports whether the verdict is a refusal for a reason.
func (v Verdict) Is(reason model.Reason) bool {
	return v.Refusal != nil && v.Refusal.Reason == reason
}

// TryOrder asks what would become of a new GPUDevice.
func (c *Cluster) TryOrder(ctx context.Context, namespace, class string, count int32) Verdict {
	order := &v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "dry-run-", Annotations: map[string]string{naming.AskAnnotation: remainingBudget}},
		Spec:       v1alpha1.GPUDeviceSpec{ClassName: class, Count: &count},
	}
	return try(ctx, func(ctx context.Context) error { return c.Create(ctx, order, client.DryRunAll) })
}

// TryStart asks whether a VMI with some GPUs would be admitted, and returns the annotations that it would have.
// It has nothing else of a VM's, so that no other admission check stands in the way.
func (c *Cluster) TryStart(ctx context.Context, as metav1.ObjectMeta, devices virtv1.Devices) (Verdict, map[string]string) {
	vmi := &virtv1.VirtualMachineInstance{ObjectMeta: as, Spec: virtv1.VirtualMachineInstanceSpec{Domain: virtv1.DomainSpec{
		Devices:   virtv1.Devices{GPUs: devices.GPUs, HostDevices: devices.HostDevices},
		Resources: virtv1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}},
	}}}
	verdict := try(ctx, func(ctx context.Context) error { return c.Create(ctx, vmi, client.DryRunAll) })
	return verdict, vmi.Annotations
}

// TryVM asks for the warning that a VM would get if it were applied again.
func (c *Cluster) TryVM(ctx context.Context, vm *virtv1.VirtualMachine) Verdict {
	return try(ctx, func(ctx context.Context) error {
		return c.Patch(ctx, vm.DeepCopy(), client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll)
	})
}

func try(ctx context.Context, request func(context.Context) error) (v Verdict) {
	var warnings []string
	err := request(context.WithValue(ctx, warningCollector{}, &warnings))
	for _, warning := range warnings {
		switch m := warned.FindStringSubmatch(warning); {
		case m == nil:
		case m[2] == remainingBudget:
			units, err := strconv.ParseInt(m[3], 10, 64)
			if v.Budgeted = true; err == nil {
				v.Remaining = &units
			}
		case m[1] != "":
			v.Refusal = &model.Refusal{Reason: model.Reason(m[2]), Message: m[3]}
		default:
			v.Warnings = append(v.Warnings, &model.Refusal{Reason: model.Reason(m[2]), Message: m[3]})
		}
	}
	if err != nil {
		if v.Refusal = RefusalIn(err.Error()); v.Refusal == nil {
			v.Err = explain(err)
		}
	}
	return v
}

// warningCollector gives a request's API warnings to the slice in its context. Others are dropped.
type warningCollector struct{}

func (w warningCollector) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if warnings, ok := ctx.Value(w).(*[]string); ok {
		*warnings = append(*warnings, text)
	}
}
