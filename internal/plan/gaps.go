package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/plan/internal/launcher"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// gaps names, as namespace/name, what the plan had to guess about, or would pass over in silence. Each list becomes one note.
type gaps struct {
	presumedVMIs, endedVMIs, presumedVMs, unattached, claims, instancetypes, notRestarted []string
	unknownClasses, unknownNodes, unknownParents, noStrategy, classlessVMs                []string
}

func (p *planner) noteGaps() {
	for _, gap := range []struct {
		what  string
		names []string
	}{
		{"these VMIs are not in the input, and are taken to exist", p.gaps.presumedVMIs},
		{"these VMIs have devices but are not in the input, so they count as gone", p.gaps.endedVMIs},
		{"these VMs are not in the input, and are taken to go on holding their devices", p.gaps.presumedVMs},
		{"these devices are Attached to no VMI, so they count as idle", p.gaps.unattached},
		{"the input does not say where these claims' volumes are, so they are taken to reach every node", p.gaps.claims},
		{"the instance types of these VMs are not in the input, so any GPUs in those are not planned", p.gaps.instancetypes},
		{"these evicted VMIs have no VM in the input that would start them again", p.gaps.notRestarted},
		{"these budgets limit or grant a class that is not in the input, to no effect", p.gaps.unknownClasses},
		{"these devices are on nodes that are not in the input, so those count as gone", p.gaps.unknownNodes},
		{"the label " + naming.ParentLabel + " of these namespaces names one that is not in the input, so no label leads to a budget above that", p.gaps.unknownParents},
		{"these VMs have GPUs and no runStrategy, so they do not start", p.gaps.noStrategy},
		{"these VMs name a class that cannot be had, so their next start would be refused", p.gaps.classlessVMs},
	} {
		if slices.Sort(gap.names); len(gap.names) > 0 {
			p.note("%s: %s", gap.what, abridge(slices.Compact(gap.names)))
		}
	}
}

func abridge(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

// noteMissingKinds speaks up where files lack a kind that every cluster has.
func (p *planner) noteMissingKinds() {
	if omits[*v1alpha1.GPUClass](p.Input) {
		p.note("the input has no GPUClass")
	}
	if omits[*corev1.Node](p.Input) {
		p.note("the input has no Node, so nothing can bind, and devices that were on one are Lost")
	}
	if !slices.ContainsFunc(p.everything(), func(obj model.Object) bool { return obj.GetResourceVersion() != "" }) {
		return
	}
	if omits[*corev1.Pod](p.Input) {
		p.note("the dump has no Pod, so only VMs and devices take up the nodes")
	}
	if omits[*corev1.Namespace](p.Input) && !omits[*v1alpha1.GPUBudget](p.Input) {
		p.note("the dump has no Namespace, so no budget reaches a namespace through the label %s", naming.ParentLabel)
	}
}

// noteLikelyPrefix guards against a forgotten flag, without which a cluster's budgets would reach too little.
func (p *planner) noteLikelyPrefix() {
	if p.options.TenantPrefix != "" {
		return
	}
	served := sets.Set[string]{}
	for _, budget := range list[*v1alpha1.GPUBudget](p.Input) {
		if budget.Status.Used != nil {
			served.Insert(budget.Namespace)
		}
	}
	for _, namespace := range list[*corev1.Namespace](p.Input) {
		name := namespace.Name
		for i, c := range name {
			if c == '-' && served.Has(name[:i]) && namespace.Labels[naming.ParentLabel] == "" {
				p.note("the budget of %s does not reach %s; if the binder runs with --tenant-prefix, give the same here", name[:i], name)
				return
			}
		}
	}
}

// presumeOwners adds the VMs and VMIs that files speak of and leave out. To the
// model they would be gone, and the GPUs under a running VM would look free.
func (p *planner) presumeOwners() {
	noVMs, noVMIs, noPods := omits[*vm](p.Input), omits[*vmi](p.Input), omits[*corev1.Pod](p.Input)
	devices := list[*v1alpha1.GPUDevice](p.Input)
	for _, device := range devices {
		if owner := virtualOwner(device); noVMs && owner != nil && owner.Kind == vmKind && device.DeletionTimestamp == nil {
			p.presumeVM(device.Namespace, owner)
		}
	}
	for _, pod := range list[*corev1.Pod](p.Input) {
		launches := pod.Annotations[naming.VMIAnnotation] != "" && pod.DeletionTimestamp == nil && !finished(pod)
		if owner := virtualOwner(pod); noVMIs && launches && owner != nil && owner.Kind == vmiKind {
			p.presumeVMI(pod, owner.Name, owner.UID)
		}
	}
	for _, device := range devices {
		// Only the binder writes conditions.
		partialDump := noVMIs && noPods && len(device.Status.Conditions) > 0
		to, owner := device.Status.AttachedTo, virtualOwner(device)
		switch {
		case to != nil && (to.UID == "" || partialDump) && p.mayRun(device.Namespace, to.Name):
			p.presumeVMI(device, to.Name, to.UID)
		case to != nil && !p.live && get[*vmi](p.Input, device.Namespace, to.Name) == nil:
			p.gaps.endedVMIs = append(p.gaps.endedVMIs, device.Namespace+"/"+to.Name)
		case to == nil && partialDump && owner != nil && owner.Kind == vmiKind && p.mayRun(device.Namespace, owner.Name):
			p.presumeVMI(device, owner.Name, owner.UID)
			p.presumeRequest(device, owner.Name)
		}
	}
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// mayRun reports whether nothing in the input says that a VM is stopped.
func (p *planner) mayRun(namespace, name string) bool {
	machine := get[*vm](p.Input, namespace, name)
	if machine == nil || machine.Status.Created || p.presumed.Has(machine.UID) {
		return true
	}
	return machine.Status.PrintableStatus == "" && !halted(machine)
}

func (p *planner) presumeVM(namespace string, owner *metav1.OwnerReference) {
	if get[*vm](p.Input, namespace, owner.Name) != nil {
		return
	}
	machine := &vm{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: owner.Name, UID: owner.UID}}
	machine.Spec.Template = &virtv1.VirtualMachineInstanceTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{naming.HoldAnnotation: "true"}},
	}
	p.identify(machine)
	p.add(machine)
	p.presumed.Insert(machine.UID)
	p.gaps.presumedVMs = append(p.gaps.presumedVMs, fmt.Sprint(keyOf(machine)))
}

// presumeVMI makes a VMI that is as old as the pod or the device that speaks of it.
func (p *planner) presumeVMI(witness model.Object, name string, uid types.UID) {
	namespace := witness.GetNamespace()
	if get[*vmi](p.Input, namespace, name) != nil {
		return
	}
	instance := &vmi{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if machine := get[*vm](p.Input, namespace, name); machine != nil && machine.Spec.Template != nil {
		instance = launcher.VMI(machine, p.instancetypeOf(machine))
	}
	if _, isPod := witness.(*corev1.Pod); isPod {
		metav1.SetMetaDataAnnotation(&instance.ObjectMeta, naming.ReferencesAnnotation, witness.GetAnnotations()[naming.ReferencesAnnotation])
	}
	instance.UID, instance.CreationTimestamp = uid, witness.GetCreationTimestamp()
	p.identify(instance)
	p.add(instance)
	p.gaps.presumedVMIs = append(p.gaps.presumedVMIs, fmt.Sprint(keyOf(instance)))
}

// presumeRequest makes a waiting VMI of which nothing else is known ask for one of its template devices.
func (p *planner) presumeRequest(device *v1alpha1.GPUDevice, name string) {
	if machine := get[*vm](p.Input, device.Namespace, name); machine != nil && !p.presumed.Has(machine.UID) {
		return
	}
	devices := &get[*vmi](p.Input, device.Namespace, name).Spec.Domain.Devices
	devices.GPUs = append(devices.GPUs, slices.Repeat([]virtv1.GPU{{DeviceName: naming.ClassPrefix + device.Spec.ClassName}}, int(*device.Spec.Count))...)
}
