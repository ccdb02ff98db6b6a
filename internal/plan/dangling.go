package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// findDanglingRefs records the names that lead nowhere. The binder takes them
// in silence, and each may be a typo. A kind that is missing whole has its own note.
func (p *planner) findDanglingRefs() {
	for _, budget := range list[*v1alpha1.GPUBudget](p.Input) {
		for _, class := range slices.AppendSeq(slices.Clone(budget.Spec.Grants), maps.Keys(budget.Spec.Classes)) {
			if class != "*" && lacks[*v1alpha1.GPUClass](p.Input, class) {
				p.gaps.unknownClasses = append(p.gaps.unknownClasses, fmt.Sprintf("%s (%s)", keyOf(budget), class))
			}
		}
	}
	for _, device := range list[*v1alpha1.GPUDevice](p.Input) {
		if node := device.Status.NodeName; lacks[*corev1.Node](p.Input, node) {
			p.gaps.unknownNodes = append(p.gaps.unknownNodes, fmt.Sprintf("%s (%s)", keyOf(device), node))
		}
	}
	for _, namespace := range list[*corev1.Namespace](p.Input) {
		if parent := namespace.Labels[naming.ParentLabel]; lacks[*corev1.Namespace](p.Input, parent) {
			p.gaps.unknownParents = append(p.gaps.unknownParents, fmt.Sprintf("%s (%s)", namespace.Name, parent))
		}
	}
}

func lacks[T model.Object](in *Input, name string) bool {
	var none T
	return name != "" && !omits[T](in) && any(get[T](in, "", name)) == any(none)
}

// noteVMs says what is wrong with the VMs of which the plan shows nothing. It asks the
// snapshot that has planned, as only that knows which devices a restart would give back.
func (p *planner) noteVMs(snapshot *model.Snapshot) {
	starting := sets.Set[identity]{}
	for _, start := range p.outcome.Starts {
		starting.Insert(identity{start.Kind, key{Namespace: start.Namespace, Name: start.Name}})
	}
	for _, machine := range list[*vm](p.Input) {
		if machine.Spec.Template == nil || p.presumed.Has(machine.UID) {
			continue
		}
		k := keyOf(machine)
		applied, starts := p.applied.Has(identity{vmKind, k}), starting.Has(identity{vmiKind, k})
		if handWritten := applied || p.fresh.Has(machine.UID); handWritten && !starts {
			next, conflict := p.vmiOf(machine)
			switch {
			case conflict != nil:
				p.note("VirtualMachine %s: %v", k, conflict)
			case machine.Spec.RunStrategy == nil && machine.Spec.Running == nil && len(kubevirt.DeviceNames(&next.Spec)) > 0:
				p.gaps.noStrategy = append(p.gaps.noStrategy, k.String())
			}
		}
		if instance := get[*vmi](p.Input, k.Namespace, k.Name); applied && instance != nil && !starts && !p.fresh.Has(instance.UID) {
			p.note("VirtualMachine %s has a VMI, which stays as it is; the change counts from its next start", k)
		}
		// Whoever applies a VM gets this as a warning. If it starts, any reason but an invalid request shows there.
		switch refusal := snapshot.CheckVM(machine); {
		case refusal == nil || starts && refusal.Reason != model.InvalidRequest:
		case applied || p.fresh.Has(machine.UID):
			p.note("VirtualMachine %s: %s", k, refusal)
		case refusal.Reason == model.ClassNotFound:
			p.gaps.classlessVMs = append(p.gaps.classlessVMs, k.String())
		}
	}
}
