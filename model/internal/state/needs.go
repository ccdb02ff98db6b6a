package state

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/object"
)

// maxSharers is of how many VMs that name one device the common needs are worked out.
const maxSharers = 16

// NeedsOf returns what the next VM on a device will need of its node, or nil if nothing is known.
// That is what its last launcher needed, unless that VM has been edited since. It is for the controller alone.
func (v *View) NeedsOf(d *Device) *v1alpha1.Needs {
	last := d.Object.Status.Needs
	if d.Template {
		vm := v.VMs.Owning(d)
		if vm == nil || vm.describes(last) {
			return last
		}
		return cmp.Or(v.estimateOf(vm), last)
	}
	users := v.VMs.naming[d.Key]
	if last != nil {
		vm := v.VMs.byKey[object.Key{Namespace: d.Key.Namespace, Name: last.VM}]
		switch {
		case vm != nil && vm.describes(last), last.VM == "" && len(users) != 1:
			return last
		case users.Has(vm):
			return v.estimateOf(vm)
		}
	}
	if len(users) > maxSharers {
		return nil
	}
	var needs *v1alpha1.Needs
	for vm := range users {
		if v.estimateOf(vm) == nil {
			return nil
		}
		needs = common(needs, v.estimateOf(vm))
	}
	return needs
}

// common returns what two VMs both need. They take turns with a device, and may have no node in common. a may be nil.
func common(a, b *v1alpha1.Needs) *v1alpha1.Needs {
	if a == nil {
		return b
	}
	both := &v1alpha1.Needs{
		NodeSelector: maps.Clone(a.NodeSelector), Requests: fit.Resources{},
		Tolerations: slices.Concat(a.Tolerations, b.Tolerations), VolumeClaims: lists.Within(a.VolumeClaims, b.VolumeClaims),
	}
	slices.Sort(both.VolumeClaims)
	maps.DeleteFunc(both.NodeSelector, func(label, value string) bool { return b.NodeSelector[label] != value })
	if reflect.DeepEqual(a.NodeAffinity, b.NodeAffinity) {
		both.NodeAffinity = a.NodeAffinity
	}
	for name, amount := range a.Requests {
		both.Requests[name] = min(amount, b.Requests[name])
	}
	return both
}

// describes reports whether some needs were those of the VM as it is now.
func (vm *VM) describes(needs *v1alpha1.Needs) bool {
	return needs != nil && needs.Revision != "" && needs.Revision == vm.revision
}

// NeedsToRemember returns what one of a gated launcher's devices is to remember of it.
func (f *Facts) NeedsToRemember(p *Pod, d *Device) *v1alpha1.Needs {
	vm, needs := f.VMs.OfPod(p), &v1alpha1.Needs{Requests: maps.Clone(p.Fit.Requests)}
	switch {
	case p.Preemptible():
		return nil
	case d.Template && (vm == nil || !vm.Hold):
		// It is kept over a restart at most, and then stays where it is.
		maps.DeleteFunc(needs.Requests, func(name corev1.ResourceName, _ int64) bool { return !fit.IsRoom(name) })
		return needs
	}
	needs = needsOfPod(p.Object, p.Fit)
	if vm != nil {
		needs.VM = vm.Key.Name
	}
	if vm != nil && !vm.restartRequired {
		needs.Revision = vm.revision
	}
	return needs
}

// needsOfPod leaves out virt-handler's label, which comes and goes with that program.
func needsOfPod(obj *corev1.Pod, facts *fit.Pod) *v1alpha1.Needs {
	needs := &v1alpha1.Needs{
		NodeSelector: maps.Clone(obj.Spec.NodeSelector), NodeAffinity: fit.RequiredNodeAffinity(&obj.Spec),
		Tolerations: obj.Spec.Tolerations, VolumeClaims: facts.ClaimNames(), Requests: maps.Clone(facts.Requests),
	}
	delete(needs.NodeSelector, virtv1.NodeSchedulable)
	return needs
}
