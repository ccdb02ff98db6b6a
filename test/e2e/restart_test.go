package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

// contested has a VM with no hold under each run strategy, on all the H100s, and an order that waits for some.
type contested struct {
	*rig.Test
	t     *testing.T
	vms   map[kubevirtv1.VirtualMachineRunStrategy]*kubevirtv1.VirtualMachine
	order *v1alpha1.GPUDevice
}

func contest(t *testing.T) contested {
	c := contested{rig.Use(t), t, map[kubevirtv1.VirtualMachineRunStrategy]*kubevirtv1.VirtualMachine{}, rig.Device(ns, "order", "h100", 4)}
	for i, vm := range startEach(t, c.Test, rig.Class("h100", 4)) {
		c.vms[strategies[i]] = vm
		c.ready(vm)
	}
	c.Create(c.order)
	c.DeviceSays(ns, c.order.Name, "NoCapacity")
	return c
}

func (c contested) ready(vm *kubevirtv1.VirtualMachine) *kubevirtv1.VirtualMachineInstance {
	vmi := c.Running(vm)
	c.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready && len(vm.Status.StateChangeRequests) == 0 })
	return vmi
}

// keeps ends a VM's VMI in some way, and checks that the next has its device.
func (c contested) keeps(strategy kubevirtv1.VirtualMachineRunStrategy, end func(*kubevirtv1.VirtualMachineInstance)) {
	c.t.Helper()
	vm := c.vms[strategy]
	old, device := c.ready(vm), c.DeviceIn(ns, vm.Name+"-gpu-0", v1alpha1.PhaseAttached)
	end(old)
	awaitOutcome(c.Test, vm, old.UID, true)
	assert.Len(c.t, rig.Addresses(c.ready(vm)), 4, strategy)
	assert.Equal(c.t, device.UID, c.DeviceIn(ns, device.Name, v1alpha1.PhaseAttached).UID, strategy)
	c.Get(c.order)
	assert.Equal(c.t, v1alpha1.PhasePending, c.order.Status.Phase, strategy)
}

func TestAVMThatStartsAgainKeepsItsGPUs(t *testing.T) {
	c := contest(t)
	crash := func(vmi *kubevirtv1.VirtualMachineInstance) {
		account, err := cluster.ServiceAccount(t.Context(), c.Admin, virt.Namespace, "kubevirt-handler", vmi.Status.NodeName)
		c.Must(err)
		handler, err := rig.NewClient(account)
		c.Must(err)
		c.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			c.Get(vmi)
			vmi.Status.Phase = kubevirtv1.Failed
			return handler.Update(t.Context(), vmi)
		}))
	}
	remove := func(vmi *kubevirtv1.VirtualMachineInstance) { c.Delete(vmi) }
	c.keeps(kubevirtv1.RunStrategyAlways, crash)
	c.keeps(kubevirtv1.RunStrategyRerunOnFailure, crash)
	c.keeps(kubevirtv1.RunStrategyAlways, remove)
	c.keeps(kubevirtv1.RunStrategyOnce, remove)

	// The others stay down, and their GPUs go at once.
	remove(rig.VMI(ns, c.vms[kubevirtv1.RunStrategyManual].Name))
	c.DeviceIn(ns, c.order.Name, v1alpha1.PhaseBound)
	remove(rig.VMI(ns, c.vms[kubevirtv1.RunStrategyRerunOnFailure].Name))
	c.StopVM(c.vms[kubevirtv1.RunStrategyAlways])
	c.Free("h100", 8)
}
