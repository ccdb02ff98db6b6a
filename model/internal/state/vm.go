package state

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model/internal/annotation"
	"github.com/gpuberth/gpuberth/model/internal/index"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/naming"
)

// VM is a VirtualMachine.
type VM struct {
	VMFacts
	Avoids Avoidance
}

// VMFacts are what is read from the object.
type VMFacts struct {
	Key object.Key
	UID types.UID
	annotation.Settings
	// AlwaysRuns is true if KubeVirt starts it again however its VMI ends, and Restarts if it does so after a failure.
	AlwaysRuns, Restarts bool
	// Named are the GPUDevices in its template.
	Named []object.Key

	// These say where it can run, as far as that is known while it is stopped.
	NodeSelector map[string]string
	NodeAffinity *corev1.NodeAffinity
	Tolerations  []corev1.Toleration
	VolumeClaims []object.Key
}

func vmFactsOf(obj *virtv1.VirtualMachine) VMFacts {
	facts := VMFacts{
		Key: object.KeyOf(obj), UID: obj.UID,
		AlwaysRuns: kubevirt.StartsAfterEnd(obj, virtv1.Succeeded), Restarts: kubevirt.StartsAfterEnd(obj, virtv1.Failed),
	}
	if obj.Spec.Template == nil {
		return facts
	}
	spec := &obj.Spec.Template.Spec
	facts.Settings = annotation.Read(obj.Spec.Template.ObjectMeta.Annotations)
	facts.NodeSelector, facts.Tolerations = spec.NodeSelector, spec.Tolerations
	if spec.Affinity != nil {
		facts.NodeAffinity = spec.Affinity.NodeAffinity
	}
	for _, name := range kubevirt.DiskClaims(spec) {
		facts.VolumeClaims = append(facts.VolumeClaims, object.Key{Namespace: obj.Namespace, Name: name})
	}
	for _, deviceName := range kubevirt.DeviceNames(spec) {
		if name, ok := annotation.CutPrefixFold(deviceName, naming.DevicePrefix); ok {
			facts.Named = append(facts.Named, object.Key{Namespace: obj.Namespace, Name: name})
		}
	}
	return facts
}

func (vm *VM) group() object.Key {
	return object.Key{Namespace: vm.Key.Namespace, Name: vm.Disruption.Group}
}

// VMs are all the VMs.
type VMs struct {
	InGroup index.Index[object.Key, *VM]
	byKey   map[object.Key]*VM
	naming  index.Index[object.Key, *VM] // by the GPUDevices that they name
}

func newVMs() VMs {
	return VMs{InGroup: index.Index[object.Key, *VM]{}, byKey: map[object.Key]*VM{}, naming: index.Index[object.Key, *VM]{}}
}

// Get returns the VM of that name if it has that UID, or nil.
func (vs *VMs) Get(key object.Key, uid types.UID) *VM {
	if vm := vs.byKey[key]; vm != nil && vm.UID == uid {
		return vm
	}
	return nil
}

// OfPod returns the VM whose VMI a pod is for, or nil.
func (vs *VMs) OfPod(p *Pod) *VM {
	if p.VMI == nil {
		return nil
	}
	return vs.Get(p.VMI.Key, p.VMI.VM)
}

// Owning returns the VM that owns a template device, or nil.
func (vs *VMs) Owning(d *Device) *VM {
	if !d.Template {
		return nil
	}
	return vs.Get(d.OwnerKey(), d.Owner.UID)
}

// Using returns the VMs that name a device or own it.
func (vs *VMs) Using(d *Device) []*VM {
	users := vs.naming[d.Key].UnsortedList()
	if owner := vs.Owning(d); owner != nil {
		users = append(users, owner)
	}
	return users
}

// Hold reports whether a template device is to outlast its VMI. One that never bound holds nothing.
func (vs *VMs) Hold(d *Device) bool {
	vm := vs.Owning(d)
	return vm != nil && vm.Hold && d.Target().Counted()
}

// LendTo returns to whom a device's units are lent while it is idle, or "". For a VM's hold, that is the VM's to say.
func (vs *VMs) LendTo(d *Device) string {
	if vm := vs.Owning(d); vm != nil && vm.LendTo != "" {
		return vm.LendTo
	}
	return d.Object.Spec.LendTo
}

func (vs *VMs) add(vm *VM) {
	vs.byKey[vm.Key] = vm
	if vm.Disruption.Group != "" {
		vs.InGroup.Add(vm.group(), vm)
	}
	for _, key := range vm.Named {
		vs.naming.Add(key, vm)
	}
}

func (vs *VMs) remove(vm *VM) {
	delete(vs.byKey, vm.Key)
	vs.InGroup.Remove(vm.group(), vm)
	for _, key := range vm.Named {
		vs.naming.Remove(key, vm)
	}
}

func (s *State) setVM(key object.Key, obj *virtv1.VirtualMachine) {
	vm := &VM{}
	if obj != nil {
		vm.VMFacts = vmFactsOf(obj)
	}
	if old := s.VMs.byKey[key]; old != nil {
		if reflect.DeepEqual(old.VMFacts, vm.VMFacts) {
			return
		}
		if old.UID == vm.UID {
			vm.Avoids = old.Avoids
		}
		s.VMs.remove(old)
		s.report(VMChanged{old})
	}
	if obj != nil {
		s.VMs.add(vm)
		s.report(VMChanged{vm})
	}
	if vmi := s.VMIs.ByKey[key]; vmi != nil {
		s.vmiChanged(vmi)
	}
	// Whether they are held, and lent, is the VM's to say.
	for _, d := range OldestFirst(s.Devices.Templates[key]) {
		s.changeDevice(d, nil)
	}
}
