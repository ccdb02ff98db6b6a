package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// The other tests prove little unless the stand-ins refuse what the real programs would.

func TestKubeVirtStandInRefuses(t *testing.T) {
	r := rig.Use(t)
	tenant := r.Tenant(ns)
	assert.ErrorContains(t, tenant.Create(t.Context(), rig.VMI(ns, "two", rig.Class("h100", 2), withDisplays)), "ramfb")

	vmi := rig.VMI(ns, "plain")
	r.Create(vmi)
	r.Running(vmi)
	patch := func(text string) error {
		return tenant.Patch(t.Context(), vmi, client.RawPatch(types.MergePatchType, []byte(text)))
	}
	assert.ErrorContains(t, patch(`{"spec": {"hostname": "other"}}`), "update of VMI object is restricted")
	// virt-api drops such a change, where a policy can only refuse it.
	if err := patch(`{"status": {"phase": "Succeeded"}}`); r.KubeVirt == nil {
		assert.ErrorContains(t, err, "only KubeVirt may change a VMI's status")
	}
	r.Get(vmi)
	assert.Equal(t, kubevirtv1.Running, vmi.Status.Phase)

	// This resource is there, but no plugin gives an address for it.
	blind := rig.VMI(ns, "blind", rig.HostDevices("devices.kubevirt.io/kvm", 1))
	r.Create(blind)
	r.Until("the VMI to fail", blind, func() bool { return blind.Status.Phase == kubevirtv1.Failed })
}

func TestRunStrategiesAfterTheVMIIsDeleted(t *testing.T) {
	r := rig.Use(t)
	for strategy, returns := range map[kubevirtv1.VirtualMachineRunStrategy]bool{
		kubevirtv1.RunStrategyAlways: true, kubevirtv1.RunStrategyOnce: true, kubevirtv1.RunStrategyRerunOnFailure: false,
	} {
		vm := rig.VM(ns, "vm")
		vm.Spec.RunStrategy = &strategy
		r.Create(vm)
		old := r.Running(vm)
		r.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready })
		r.Delete(old)
		if vmi := rig.VMI(ns, "vm"); returns {
			r.Until("a new VMI", vmi, func() bool { return vmi.UID != old.UID })
		} else {
			r.Until("the VM to stay down", vm, func() bool { return !vm.Status.Created })
			r.Gone(vmi)
		}
		r.Delete(vm)
		r.Gone(vm)
	}
}

func TestLightKubeletRejects(t *testing.T) {
	r := rig.Use(t)
	big, misplaced := rig.Pod(ns, "big", "", 0), rig.Pod(ns, "misplaced", "", 0)
	big.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("65")}
	misplaced.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "gpu-1"}
	for pod, reason := range map[*corev1.Pod]string{big: "OutOfcpu", misplaced: "NodeAffinity"} {
		pod.Spec.NodeName = "cpu-1"
		r.Create(pod)
		r.Until("the pod to fail", pod, func() bool { return pod.Status.Phase == corev1.PodFailed })
		assert.Equal(t, reason, pod.Status.Reason)
	}
}
