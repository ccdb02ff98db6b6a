package doctor

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

// checkWindows takes the binder's word for what is invalid: its time zones may not be the API server's, or this program's.
func (e *exam) checkWindows() {
	nodes := slices.Collect(maps.Values(e.nodes))
	for _, w := range e.windows {
		object := "gpuwindow/" + w.Name
		if open := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionOpen); open != nil && open.Reason == v1alpha1.ReasonInvalid {
			e.find(Error, "WindowInvalid", object, "it never opens, and evicts nobody: "+open.Message, "correct its hours, days or timeZone")
		}
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return live.Selects(w.Spec.NodeSelector, node) }) {
			e.find(Warning, "WindowSelectsNothing", object, "no node has the labels "+labels.Set(w.Spec.NodeSelector).String()+", so it limits nobody's hours",
				"correct its nodeSelector, label the nodes, or delete it")
		}
	}
}
