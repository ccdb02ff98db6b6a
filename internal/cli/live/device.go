package live

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
)

// Unstartable says why an idle hold is of no use where it is, or returns nil. A VM that waits for its budget is no such reason.
func Unstartable(d *v1alpha1.GPUDevice) *model.Refusal {
	c := meta.FindStatusCondition(d.Status.Conditions, v1alpha1.ConditionStartable)
	if c == nil || c.Status != metav1.ConditionFalse || d.Status.Phase != v1alpha1.PhaseBound {
		return nil
	}
	if reason := model.Reason(c.Reason); reason == model.NoFit || reason == model.VMNotFound {
		return &model.Refusal{Reason: reason, Message: c.Message}
	}
	return nil
}
