package kubevirt

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// Essentials returns the part of a VM's spec that bears on where its launcher can run. It shares memory with the VM,
// which must have a template.
func Essentials(vm *virtv1.VirtualMachine) *virtv1.VirtualMachineSpec {
	spec := vm.Spec.Template.Spec
	spec.AccessCredentials = nil
	spec.Volumes = slices.DeleteFunc(slices.Clone(spec.Volumes), func(v virtv1.Volume) bool {
		return v.CloudInitNoCloud != nil || v.CloudInitConfigDrive != nil
	})
	return &virtv1.VirtualMachineSpec{
		Template:     &virtv1.VirtualMachineInstanceTemplateSpec{Spec: spec},
		Instancetype: vm.Spec.Instancetype, Preference: vm.Spec.Preference,
	}
}

// RestartRequired reports whether a VM has been edited in a way that its VMI does not have.
func RestartRequired(vm *virtv1.VirtualMachine) bool {
	return slices.ContainsFunc(vm.Status.Conditions, func(c virtv1.VirtualMachineCondition) bool {
		return c.Type == virtv1.VirtualMachineRestartRequired && c.Status == corev1.ConditionTrue
	})
}

// AsksAlways reports whether launchers ask for a resource whatever their VM says. Whether nodes have it depends on
// KubeVirt's version and hypervisor, so an estimate cannot count on it.
func AsksAlways(name corev1.ResourceName) bool {
	return name == corev1.ResourceEphemeralStorage || name == devicePrefix+"kvm" || name == devicePrefix+"tun" || name == devicePrefix+"vhost-net"
}
