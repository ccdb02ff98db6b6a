package virt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// storeInstancetype keeps a copy of a VM's cluster instance type, and names it in the status.
// The VM goes on using that copy, whatever becomes of the type.
func (c *vmController) storeInstancetype(ctx context.Context, vm *kubevirtv1.VirtualMachine) error {
	matcher := vm.Spec.Instancetype
	if matcher == nil || vm.Status.InstancetypeRef != nil && vm.Status.InstancetypeRef.Name == matcher.Name {
		return nil
	}
	var kind instancetypev1.VirtualMachineClusterInstancetype
	if err := c.live.Get(ctx, client.ObjectKey{Name: matcher.Name}, &kind); err != nil {
		return err
	}
	kind.SetGroupVersionKind(instancetypev1.SchemeGroupVersion.WithKind("VirtualMachineClusterInstancetype"))
	stored, err := json.Marshal(kind)
	if err != nil {
		return err
	}
	revision := &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: fmt.Sprintf("%s-%s-v1beta1-%s-%d", vm.Name, kind.Name, kind.UID, kind.Generation),
			Labels:          map[string]string{"instancetype.kubevirt.io/object-name": kind.Name},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, kubevirtv1.VirtualMachineGroupVersionKind)},
		},
		Data: runtime.RawExtension{Raw: stored},
	}
	vm.Status.InstancetypeRef = &kubevirtv1.InstancetypeStatusRef{
		Name: kind.Name, Kind: "virtualmachineclusterinstancetype", ControllerRevisionRef: &kubevirtv1.ControllerRevisionRef{Name: revision.Name},
	}
	return client.IgnoreAlreadyExists(c.Create(ctx, revision))
}

// applyInstancetype knows a type's CPUs, memory, GPUs and node selector.
func (c *vmController) applyInstancetype(ctx context.Context, vm *kubevirtv1.VirtualMachine, spec *kubevirtv1.VirtualMachineInstanceSpec) error {
	if vm.Spec.Instancetype == nil {
		return nil
	}
	var revision appsv1.ControllerRevision
	if err := c.live.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: vm.Status.InstancetypeRef.ControllerRevisionRef.Name}, &revision); err != nil {
		return err
	}
	var kind instancetypev1.VirtualMachineClusterInstancetype
	if err := json.Unmarshal(revision.Data.Raw, &kind); err != nil {
		return err
	}
	domain := &spec.Domain
	if domain.CPU != nil || domain.Memory != nil || len(domain.Devices.GPUs) > 0 && len(kind.Spec.GPUs) > 0 {
		return errors.New("VM fields conflict with the selected instance type")
	}
	domain.CPU, domain.Memory = &kubevirtv1.CPU{Sockets: kind.Spec.CPU.Guest}, &kubevirtv1.Memory{Guest: &kind.Spec.Memory.Guest}
	domain.Devices.GPUs = append(domain.Devices.GPUs, kind.Spec.GPUs...)
	spec.NodeSelector = labels.Merge(spec.NodeSelector, kind.Spec.NodeSelector)
	return nil
}
