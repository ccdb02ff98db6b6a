package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/kubelet"
)

const claimCDI = "k8s.gpu.nvidia.com/claim=7f1c-gpu-vfio-0"

func cdiFile(node string) string {
	return "cdiVersion: 0.5.0\nkind: k8s.gpu.nvidia.com/claim\ncontainerEdits:\n  deviceNodes: [{path: /dev/vfio/vfio}]\ndevices:\n" +
		"- {name: other, containerEdits: {deviceNodes: [{path: /dev/vfio/31}]}}\n" +
		"- {name: 7f1c-gpu-vfio-0, containerEdits: {deviceNodes: [{path: " + node + "}]}}"
}

func TestACardThatADRAClaimHasIsInUseElsewhere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		device kubelet.ClaimedDevice
		cdi    string
	}{
		"by its CDI file, whatever its name": {kubelet.ClaimedDevice{Driver: "gpu.nvidia.com", Name: "gpu-vfio-0", CDI: claimCDI}, cdiFile("/dev/vfio/32")},
		"by NVIDIA's number":                 {kubelet.ClaimedDevice{Driver: "gpu.nvidia.com", Name: "gpu-vfio-1", CDI: claimCDI}, "not: [yaml"},
		"by its address":                     {kubelet.ClaimedDevice{Driver: "gpu.example.com", Name: "pci-0000-12-00-0"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, twoModels)
			n.host.Write("run/cdi/claim.yaml", c.cdi)
			// The NIC's name is the other card's group number.
			n.kubelet.Claim("lab", "trainer", "gpus", c.device, kubelet.ClaimedDevice{Driver: "net.example.com", Name: "31"})
			n.class("a", passthrough(gpu, "10de:2330"))
			n.run()
			n.awaitReason(h100B, "InUseElsewhere", "pod lab/trainer has it through the DRA claim gpus")
			n.awaitOffered(gpu, h100A)
			n.awaitUnit(h100B, func(c *assert.CollectT, u v1alpha1.Unit) {
				assert.Equal(c, &v1alpha1.PodReference{Namespace: "lab", Pod: "trainer"}, u.UsedBy)
			})
			// This is what stands in for a restarted kubelet's list.
			assert.Contains(t, n.state(), `"claim":"gpus"`)
			n.kubelet.Release("lab", "trainer")
			n.awaitOffered(gpu, h100A, h100B)
		})
	}
}

func TestEveryCardOfAClaimIsWithheld(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.host.Write("run/cdi/claim.yaml", cdiFile("/dev/vfio/41"))
	n.kubelet.Claim("lab", "trainer", "gpus", kubelet.ClaimedDevice{Driver: "gpu.nvidia.com", Name: "a", CDI: "k8s.gpu.nvidia.com/claim=other"},
		kubelet.ClaimedDevice{Driver: "gpu.nvidia.com", Name: "b", CDI: claimCDI})
	n.class("a", passthrough(gpu, "10de:2330", "10de:26b9"))
	n.run()
	n.awaitOffered(gpu, h100B, l40sB)
}

func TestALayoutWaitsForADRAClaim(t *testing.T) {
	n := newLiveNode(t, func(h *host.Host) {
		h.Write("proc/driver/nvidia/gpus/"+t4+"/information", "Device Minor: \t 2")
		h.Write("run/cdi/claim.yaml", cdiFile("/dev/nvidia2"))
	}, t4Card("nvidia"))
	n.kubelet.Claim("lab", "trainer", "gpus", kubelet.ClaimedDevice{Driver: "gpu.nvidia.com", Name: "gpu-2", CDI: claimCDI})
	n.layout("a", whole(t4))
	n.run()
	n.awaitCard(t4, "Waiting InUse: it is in use by pod lab/trainer")
	assert.Empty(t, n.Events())
	n.kubelet.Release("lab", "trainer")
	n.awaitOffered(gpu, t4)
}

func TestAUnitWithNoClassSaysWhoElseOffersIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.foreignPlugin(other, l40sA)
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) {
		assert.Equal(c, other, unitOf(c, status, l40sA).OfferedAs)
		assert.Empty(c, unitOf(c, status, l40sB).OfferedAs+unitOf(c, status, h100A).OfferedAs)
	})
}
