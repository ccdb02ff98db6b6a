package rig

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
)

// Instancetype returns a cluster instance type with two CPUs, 128Mi and an entry in gpus for each deviceName.
func Instancetype(name string, deviceNames ...string) *instancetypev1.VirtualMachineClusterInstancetype {
	kind := &instancetypev1.VirtualMachineClusterInstancetype{ObjectMeta: metav1.ObjectMeta{Name: name}}
	kind.Spec.CPU.Guest, kind.Spec.Memory.Guest = 2, resource.MustParse("128Mi")
	for i, deviceName := range deviceNames {
		kind.Spec.GPUs = append(kind.Spec.GPUs, kubevirtv1.GPU{Name: fmt.Sprint("gpu", i), DeviceName: deviceName})
	}
	return kind
}

// TypedVM returns a VM that leaves its size to a cluster instance type.
func TypedVM(namespace, name, instancetype string, options ...VMOption) *kubevirtv1.VirtualMachine {
	vm := VM(namespace, name, options...)
	vm.Spec.Instancetype = &kubevirtv1.InstancetypeMatcher{Name: instancetype}
	vm.Spec.Template.Spec.Domain.CPU, vm.Spec.Template.Spec.Domain.Memory = nil, nil
	return vm
}
