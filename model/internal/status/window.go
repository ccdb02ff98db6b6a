package status

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// Window returns the status that a window is to have, but for how far a closed one has got with its evictions.
func Window(w *state.Window, now time.Time) v1alpha1.GPUWindowStatus {
	stored := w.Object.Status.DeepCopy()
	s := v1alpha1.GPUWindowStatus{Nodes: int64(len(w.Nodes)), Conditions: stored.Conditions}
	c := conditions{&s.Conditions, w.Object.Generation, now}
	if w.Schedule == nil {
		c.set(v1alpha1.ConditionOpen, false, v1alpha1.ReasonInvalid, w.Invalid.Error())
		return s
	}
	switch next := w.Schedule.Next(now); {
	case !w.Open(now):
		s.ClosedAt, s.Round = &metav1.Time{Time: w.ClosedAt(now)}, stored.Round
		c.set(v1alpha1.ConditionOpen, false, v1alpha1.ReasonClosed, "opens at "+refusal.Time(next))
	case next.IsZero():
		c.set(v1alpha1.ConditionOpen, true, v1alpha1.ReasonOpen, "never closes")
	default:
		c.set(v1alpha1.ConditionOpen, true, v1alpha1.ReasonOpen, "closes at "+refusal.Time(next))
	}
	return s
}
