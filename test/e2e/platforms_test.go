package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// HCO would undo any write to the KubeVirt object, so the binder must make none.
func TestUnderHCOTheClassGivesTheHyperConvergedEntry(t *testing.T) {
	r := rig.Use(t)
	kv := rig.KubeVirt()
	r.Edit(kv, func() {
		kv.Labels = map[string]string{"app.kubernetes.io/managed-by": "hco-operator"}
		kv.Spec.Configuration.PermittedHostDevices = &kubevirtv1.PermittedHostDevices{PciHostDevices: []kubevirtv1.PciHostDevice{someoneElses}}
	})
	written, class := kv.ResourceVersion, r.Free("h100", 16)
	r.Until("Permitted=False", class, func() bool { return meta.IsStatusConditionFalse(class.Status.Conditions, v1alpha1.ConditionPermitted) })
	advice := meta.FindStatusCondition(class.Status.Conditions, v1alpha1.ConditionPermitted).Message
	assert.Contains(t, advice, "of the HyperConverged kubevirt/kubevirt-hyperconverged")
	r.Settle()
	r.Get(kv)
	assert.Equal(t, written, kv.ResourceVersion)

	// HCO's entries have a selector of another name, and it copies them into the KubeVirt object.
	var hco struct {
		PCIHostDevices []struct {
			PCIDeviceSelector, ResourceName string
			ExternalResourceProvider        bool
		}
	}
	_, entry, _ := strings.Cut(advice, "{")
	decoder := json.NewDecoder(strings.NewReader("{" + entry))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&hco))
	require.Len(t, hco.PCIHostDevices, 1)
	r.Edit(kv, func() {
		list, entry := kv.Spec.Configuration.PermittedHostDevices, hco.PCIHostDevices[0]
		list.PciHostDevices = append(list.PciHostDevices, kubevirtv1.PciHostDevice{
			PCIVendorSelector: entry.PCIDeviceSelector, ResourceName: entry.ResourceName, ExternalResourceProvider: entry.ExternalResourceProvider,
		})
	})
	r.Until("the class to be ready", class, func() bool { return meta.IsStatusConditionTrue(class.Status.Conditions, v1alpha1.ConditionReady) })
	vm := rig.VM(ns, "listed", rig.Class("h100", 1))
	r.Create(vm)
	r.Running(vm)
}

func TestAVMKeepsItsGPUsAtApplicationAwareQuotasGate(t *testing.T) {
	r := rig.Use(t)
	r.RestartBinders("--schedule-grace=1s")
	quota := r.ApplicationAwareQuota(t, ns)
	quota.Full.Store(true)
	vm, late := rig.VM(ns, "first", rig.Class("h100", 1)), rig.Device("default", "late", "h100", 8)
	r.Create(rig.Device("default", "early", "h100", 8))
	r.DeviceIn("default", "early", v1alpha1.PhaseBound)
	r.Create(vm)
	assert.Contains(t, r.Event(vm, "AtQuotaGate"), "the pod has its GPUs on node gpu-2")
	waiting := r.Launcher(vm)
	r.Create(late)
	assert.Contains(t, r.DeviceSays("default", "late", "NoCapacity"), "7 free in all")

	// A gated pod's owner may still add to its affinity, and must not get to another node by that.
	widened := waiting.DeepCopy()
	terms := &widened.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	*terms = append(*terms, hostIn("gpu-1").NodeSelectorTerms...)
	require.Error(t, r.Tenant(ns).Patch(t.Context(), widened, client.MergeFrom(waiting)))

	quota.Full.Store(false)
	assert.Len(t, rig.Addresses(r.Running(vm)), 1)
	assert.Equal(t, waiting.UID, r.Launcher(vm).UID)
}

func TestAVMAvoidsTheNodeThatCouldNotAlignIt(t *testing.T) {
	r := rig.Use(t)
	r.Node("gpu-1").Kubelet.Misaligns.Store(true)
	vm := rig.VM(ns, "wide", rig.Class("h100", 6), rig.Hold())
	r.Create(vm)
	assert.Regexp(t, "kubelet on node gpu-1 rejected the pod .* with TopologyAffinityError.* next start avoids that node", r.Event(vm, "NotAligned"))
	assert.Equal(t, "gpu-2", r.Running(vm).Status.NodeName)
}

func TestAVMIsNotPinnedAgainWhereItsSchedulingClassForbids(t *testing.T) {
	r := rig.Use(t)
	r.RestartBinders("--schedule-grace=2s")
	vm := rig.VM(ns, "classed", rig.Class("h100", 1), r.SchedulingClass(t, ns, "gpu-2"))
	r.Create(vm)
	assert.Contains(t, r.Event(vm, "NoFit"), `the scheduler "cozystack-scheduler", which adds the rules of the SchedulingClass "one-node", refused it`)
	assert.Equal(t, "gpu-2", r.Running(vm).Status.NodeName)

	// That holds after the time for which a node is avoided outright.
	r.StopVM(vm)
	r.StartVM(vm)
	pod := r.Launcher(vm)
	r.Until("the pod to be pinned", pod, func() bool { return pod.Annotations[naming.NodeAnnotation] != "" })
	assert.Equal(t, "gpu-2", pod.Annotations[naming.NodeAnnotation])
}
