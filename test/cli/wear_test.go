package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestDoctorAndNodesShowTheCardsTroubles(t *testing.T) {
	r := use(t)
	r.AddNode(rig.NodeSpec{Name: "worn", Host: func(h *host.Host) {
		host.EightH100(h)
		h.PCIeLink("0000:11:00.0", 8, 16, 0, 0)
		h.PCIeLink("0000:29:00.0", 16, 16, 0, 3)
		h.FallOff("0000:41:00.0")
		h.Process(812, "qemu-kvm", "/machine.slice", "/dev/vfio/33")
		h.Reserve(34, host.DirectRegion)
		for _, id := range []string{"0000:41:00.0", "0000:59:00.0", "0000:71:00.0"} {
			delete(h.Offered, id)
		}
	}})
	r.operator.ok("cordon", "gpu-3", "0000:41:00.0")
	r.Create(&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "hopper"}, Spec: v1alpha1.GPUClassSpec{
		Mode: v1alpha1.ModePassthrough, NodeSelector: map[string]string{"pool": "new"}, Match: &v1alpha1.Match{PCIIDs: []string{"10de:2331", "10de:2342"}},
	}})
	said := r.operator.finds("Warning NarrowLink gpunode/worn", "Warning PCIeErrors gpunode/worn", "Error NotAnswering gpunode/worn",
		"Error HostUse gpunode/worn", "Error ReservedMemory gpunode/worn", "Warning FaultsNotFollowed gpunode/gpu-3",
		"Error GraceAndOthers gpuclass/hopper", "Warning MatchesNothing gpuclass/hopper")
	assert.Contains(t, said, "0000:11:00.0 (H100 SXM5 80GB): its PCIe link runs at x8 of x16 => ")
	assert.Contains(t, said, "so the faults of 0000:c1:00.0 are not being followed => uncordon that card")
	drawn := r.operator.ok("nodes")
	assert.Contains(t, drawn, "\n  0000:11:00.0: its PCIe link runs at x8 of x16\n  0000:29:00.0: its PCIe link has had 0 fatal and 3 non-fatal errors\n")
	assert.Contains(t, drawn, "gpu-3\n  NVML is closed while 0000:41:00.0 is cordoned")
}
