package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/gpuberth/gpuberth/internal/plan/internal/launcher"
	"github.com/gpuberth/gpuberth/model"
)

func strategyOf(machine *vm) virtv1.VirtualMachineRunStrategy {
	strategy, _ := machine.RunStrategy() // KubeVirt and the reader refuse a VM for which this fails.
	return strategy
}

func halted(machine *vm) bool {
	return strategyOf(machine) == virtv1.RunStrategyHalted || machine.DeletionTimestamp != nil
}

// shouldStart reports whether KubeVirt would make a VMI for a VM that has none.
func shouldStart(machine *vm) bool {
	asked := slices.ContainsFunc(machine.Status.StateChangeRequests, func(request virtv1.VirtualMachineStateChangeRequest) bool {
		return request.Action == virtv1.StartRequest
	})
	switch strategy := strategyOf(machine); {
	case halted(machine):
		return false
	case strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyOnce:
		return true
	case strategy == virtv1.RunStrategyRerunOnFailure:
		// Once KubeVirt has acted on this strategy, a VM with no VMI has shut down of its own accord.
		return asked || machine.Status.RunStrategy != strategy
	default:
		return asked
	}
}

// reruns reports whether KubeVirt would replace a VMI that has ended.
func (p *planner) reruns(machine *vm, instance *vmi) bool {
	strategy := strategyOf(machine)
	return !halted(machine) && instance.IsFinal() && len(p.podsOf[instance.UID]) == 0 && controllerOf(instance).UID == machine.UID &&
		(strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyRerunOnFailure && instance.Status.Phase == virtv1.Failed)
}

// end takes a VMI and its pods away.
func (p *planner) end(instance *vmi) {
	p.endPods(instance)
	p.remove(instance)
}

func (p *planner) endPods(instance *vmi) {
	for _, pod := range p.podsOf[instance.UID] {
		p.remove(pod)
	}
	delete(p.podsOf, instance.UID)
}

// drain cordons the nodes and stops their VMIs. It returns the VMs to start again.
func (p *planner) drain() sets.Set[key] {
	for _, name := range p.options.Drain {
		get[*corev1.Node](p.Input, "", name).Spec.Unschedulable = true
	}
	again := sets.Set[key]{}
	for _, instance := range list[*vmi](p.Input) {
		if !slices.Contains(p.options.Drain, p.hostOf(instance)) {
			continue
		}
		if instance.IsFinal() {
			p.endPods(instance)
			continue
		}
		p.end(instance)
		p.outcome.Evictions = append(p.outcome.Evictions, Eviction{Namespace: instance.Namespace, Name: instance.Name})
		if machine := get[*vm](p.Input, instance.Namespace, instance.Name); machine != nil && machine.Spec.Template != nil && !halted(machine) {
			again.Insert(keyOf(machine))
		} else {
			p.gaps.notRestarted = append(p.gaps.notRestarted, keyOf(instance).String())
		}
	}
	return again
}

func (p *planner) startVMs(evicted sets.Set[key]) {
	refused := sets.Set[key]{}
	for _, start := range p.outcome.Starts {
		if start.Kind != podKind {
			refused.Insert(key{Namespace: start.Namespace, Name: start.Name})
		}
	}
	for _, machine := range list[*vm](p.Input) {
		switch instance := get[*vmi](p.Input, machine.Namespace, machine.Name); {
		case machine.Spec.Template == nil || refused.Has(keyOf(machine)):
		case instance != nil && p.reruns(machine, instance):
			p.end(instance)
			fallthrough
		case evicted.Has(keyOf(machine)):
			p.restarts = append(p.restarts, p.start(machine, metav1.NewTime(p.createdAt))...)
		case instance == nil && shouldStart(machine):
			// Waiting VMs are served by their VMIs' age, and only a VM that is new to KubeVirt is as old as that.
			since := machine.CreationTimestamp
			if machine.Status.PrintableStatus != "" {
				since = metav1.NewTime(p.createdAt)
			}
			for _, obj := range p.start(machine, since) {
				p.add(obj)
			}
		}
	}
}

// start returns a VM's new VMI and its gated launcher, or nothing if it is refused or needs no class.
func (p *planner) start(machine *vm, since metav1.Time) []model.Object {
	instance := launcher.VMI(machine, p.instancetypeOf(machine))
	instance.CreationTimestamp = since
	p.identify(instance)
	if refusal := p.admission.AdmitVMI(instance); refusal != nil {
		p.refuse(identity{vmiKind, keyOf(instance)}, refusal)
		return nil
	}
	if pod := p.newPod(instance); p.admitPod(pod) {
		return []model.Object{instance, pod}
	}
	return nil
}

func (p *planner) instancetypeOf(machine *vm) *instancetypev1.VirtualMachineInstancetypeSpec {
	matcher := machine.Spec.Instancetype
	switch {
	case matcher == nil:
		return nil
	case strings.HasPrefix(strings.ToLower(matcher.Kind), "virtualmachineinstancetype"):
		if found := get[*instancetypev1.VirtualMachineInstancetype](p.Input, machine.Namespace, matcher.Name); found != nil {
			return &found.Spec
		}
	default:
		if found := get[*instancetypev1.VirtualMachineClusterInstancetype](p.Input, "", matcher.Name); found != nil {
			return &found.Spec
		}
	}
	p.gaps.instancetypes = append(p.gaps.instancetypes, keyOf(machine).String())
	return nil
}
