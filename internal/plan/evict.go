package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

// endEvicted does what KubeVirt would with the VMIs that the binder has deleted, and reports
// whether there were any. It takes what they were told out of the warnings, which are then all of waits.
func (p *planner) endEvicted(stored *store.Store, warnings *[]model.Warning) bool {
	evictions, earlier := map[key]*Eviction{}, len(p.restarts)
	for _, instance := range list[*vmi](p.Input) {
		now := store.Get[*vmi](stored, instance.Namespace, instance.Name)
		if instance.DeletionTimestamp != nil || now != nil && now.DeletionTimestamp == nil {
			continue
		}
		evictions[keyOf(instance)] = &Eviction{Namespace: instance.Namespace, Name: instance.Name}
		for _, pod := range p.podsOf[instance.UID] {
			stored.Remove(pod)
		}
		stored.Remove(instance)
		p.end(instance)
		switch machine := get[*vm](p.Input, instance.Namespace, instance.Name); {
		case machine == nil || machine.Spec.Template == nil || kubevirt.Halted(machine):
		case kubevirt.StartsAfterDeletion(machine):
			p.restarts = append(p.restarts, p.start(machine, metav1.NewTime(p.createdAt))...)
		default:
			p.gaps.downAfterReclaim = append(p.gaps.downAfterReclaim, withStrategy(machine))
		}
	}
	*warnings = slices.DeleteFunc(*warnings, func(warning model.Warning) bool {
		eviction := evictions[key{Namespace: warning.Subject.Namespace, Name: warning.Subject.Name}]
		if eviction == nil || warning.Subject.Kind == podKind {
			return false
		}
		eviction.Reason, eviction.Message = string(warning.Reason), warning.Message
		return true
	})
	for _, eviction := range evictions {
		p.outcome.Evictions = append(p.outcome.Evictions, *eviction)
	}
	if len(p.restarts) > earlier {
		p.restart(stored, p.restarts[earlier:])
	}
	return len(evictions) > 0
}

// restart stores new VMIs and their pods, for which the nodes may need completing again. A stored node must not be modified.
func (p *planner) restart(stored *store.Store, objects []model.Object) {
	var nodes []model.Object
	for _, node := range list[*corev1.Node](p.Input) {
		if p.handWritten(node) {
			nodes = append(nodes, node.DeepCopy())
			p.add(nodes[len(nodes)-1])
		}
	}
	p.completeForStarts()
	for _, obj := range slices.Concat(nodes, objects) {
		stored.Put(obj)
	}
}
