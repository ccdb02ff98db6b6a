package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
)

// drain cordons the nodes and evicts their VMIs, as far as KubeVirt allows. It returns the VMs to start again.
func (p *planner) drain() sets.Set[key] {
	for _, name := range p.options.Drain {
		get[*corev1.Node](p.Input, "", name).Spec.Unschedulable = true
	}
	again := sets.Set[key]{}
	for _, instance := range list[*vmi](p.Input) {
		node := p.hostOf(instance)
		if !slices.Contains(p.options.Drain, node) {
			continue
		}
		if instance.IsFinal() {
			p.endPods(instance)
			continue
		}
		machine := get[*vm](p.Input, instance.Namespace, instance.Name)
		switch effect, strategy := p.onDrain(instance, machine); effect {
		case kubevirt.DrainBlocked:
			cause := "it cannot migrate"
			if strategy == virtv1.EvictionStrategyExternal {
				cause = "leaves it to another program"
			}
			p.block(instance, node, strategy, cause)
		case kubevirt.DrainMigrates:
			if !p.hasTarget(instance) {
				p.block(instance, node, strategy, "no schedulable node matches its selector and affinity")
				continue
			}
			p.endPods(instance)
			p.gaps.migrated = append(p.gaps.migrated, keyOf(instance).String())
		case kubevirt.DrainStops:
			if p.evict(instance, machine) {
				again.Insert(keyOf(machine))
			}
		}
	}
	return again
}

// beforeGuest reports whether a VMI has a node and no guest yet. KubeVirt does not guard its pod, whose loss fails it.
func beforeGuest(instance *vmi) bool {
	return instance.Status.Phase == virtv1.Pending || instance.IsScheduling()
}

// onDrain takes the strategy from the VM, which may be nil, if a VMI that no cluster has stored leaves it out.
func (p *planner) onDrain(instance *vmi, machine *vm) (kubevirt.DrainEffect, virtv1.EvictionStrategy) {
	if beforeGuest(instance) || instance.DeletionTimestamp != nil {
		return kubevirt.DrainStops, virtv1.EvictionStrategyNone
	}
	if instance.ResourceVersion == "" && machine != nil && machine.Spec.Template != nil {
		instance.Spec.EvictionStrategy = cmp.Or(instance.Spec.EvictionStrategy, machine.Spec.Template.Spec.EvictionStrategy)
	}
	pinned := admitted(instance) || len(p.attached[instance.UID]) > 0
	kv := p.platform.kubeVirt
	return kubevirt.OnDrain(instance, kv, pinned), kubevirt.EvictionStrategy(&instance.Spec, kv)
}

// hasTarget reports whether a VMI's own rules leave it a node to migrate to. Whether that has room is kube-scheduler's to say.
func (p *planner) hasTarget(instance *vmi) bool {
	selector := maps.Clone(instance.Spec.NodeSelector)
	maps.DeleteFunc(selector, func(label, _ string) bool { return p.presumes(label) })
	rules := nodeaffinity.NewRequiredNodeAffinity(selector, instance.Spec.Affinity)
	return slices.ContainsFunc(list[*corev1.Node](p.Input), func(node *corev1.Node) bool {
		matches, _ := rules.Match(node) // A rule that cannot be read matches no node.
		return matches && !node.Spec.Unschedulable
	})
}

func (p *planner) block(instance *vmi, node string, strategy virtv1.EvictionStrategy, cause string) {
	p.gaps.blockers = append(p.gaps.blockers, keyOf(instance).String())
	p.outcome.Blockers = append(p.outcome.Blockers, Blocker{Namespace: instance.Namespace, Name: instance.Name, Message: fmt.Sprintf(
		"it blocks the drain of node %s until someone stops it: under evictionStrategy %s KubeVirt refuses the eviction, and %s; "+
			"stop it, and set evictionStrategy: None for its next start", node, strategy, cause)})
}

// evict ends a VMI whose pod a drain has evicted, and reports whether its VM, which may be nil, starts again.
func (p *planner) evict(instance *vmi, machine *vm) bool {
	p.end(instance)
	p.outcome.Evictions = append(p.outcome.Evictions, Eviction{Namespace: instance.Namespace, Name: instance.Name})
	switch {
	case machine == nil || machine.Spec.Template == nil:
		p.gaps.notRestarted = append(p.gaps.notRestarted, keyOf(instance).String())
		return false
	case kubevirt.Halted(machine):
	case kubevirt.StartsAfterEviction(machine),
		instance.DeletionTimestamp != nil && (kubevirt.StartsAfterDeletion(machine) || kubevirt.StartRequested(machine)),
		instance.DeletionTimestamp == nil && beforeGuest(instance) && kubevirt.StartsAfterEnd(machine, virtv1.Failed):
		return true
	}
	p.gaps.downAfterDrain = append(p.gaps.downAfterDrain, withStrategy(machine))
	p.down.Insert(keyOf(machine))
	return false
}

func withStrategy(machine *vm) string {
	return fmt.Sprintf("%s (%s)", keyOf(machine), kubevirt.RunStrategy(machine))
}
