package live

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model"
)

// StartLost is the reason for a VM that stays down because its one try to start was refused.
const StartLost model.Reason = "StartLost"

// VMIOf is kubevirt.VMIOf, with the cluster's instance types.
func (c *Cluster) VMIOf(ctx context.Context, vm *virtv1.VirtualMachine) (*virtv1.VirtualMachineInstance, error) {
	return kubevirt.VMIOf(vm, func(namespace, name string, into kubevirt.Object) (bool, error) {
		if name == "" {
			return false, nil // KubeVirt has yet to infer it from a volume.
		}
		err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
		return err == nil, client.IgnoreNotFound(err)
	})
}

// LostStart is kubevirt.LostStart, for a VM that has no VMI.
func (c *Cluster) LostStart(ctx context.Context, vm *virtv1.VirtualMachine) (bool, error) {
	if !kubevirt.MayHaveLostStart(vm) {
		return false, nil
	}
	revisions, err := List[appsv1.ControllerRevision](ctx, c, client.InNamespace(vm.Namespace))
	return kubevirt.LostStart(vm, revisions), err
}
