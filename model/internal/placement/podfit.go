package placement

import (
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// PodFit is what kube-scheduler would say of a request's pod. Most waits are for units, so the
// pod's own needs are worked out only once some node has had them.
type PodFit struct {
	view      *state.View
	request   *Request
	evictable func(*fit.Pod) bool
	check     *fit.Check
}

// NewPodFit needs the pod to be on no node in the view. The evictable pods do not count, and with nil there are none.
func NewPodFit(v *state.View, r *Request, evictable func(*fit.Pod) bool) *PodFit {
	return &PodFit{view: v, request: r, evictable: evictable}
}

// Check returns the test of nodes for the pod, with its classes' tolerations.
func (f *PodFit) Check() *fit.Check {
	if f.check == nil {
		p := f.request.Pod
		f.check = f.view.Cluster.Check(p.Object, p.Fit, f.view.Classes.Tolerations(f.request.Units()), f.evictable)
	}
	return f.check
}

// Filter is a Filter.
func (f *PodFit) Filter(n *state.Node) *FilterReason {
	return Because(f.Check().Filter(n.Node))
}

// WakeOn returns the changes that could alter what Filter has said.
func (f *PodFit) WakeOn() []wake.Key {
	keys := []wake.Key{{Kind: wake.Topology}}
	for resource := range f.request.Units() {
		keys = append(keys, wake.On(wake.PodLeft, resource))
	}
	if f.request.Pod.Fit.HasClaims() {
		keys = append(keys, wake.Key{Kind: wake.Volumes})
	}
	if f.check != nil {
		for _, namespace := range f.check.Watched() {
			keys = append(keys, wake.On(wake.Pods, namespace))
		}
	}
	return keys
}
