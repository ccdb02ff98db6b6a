package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

// serving returns a node whose agent offers all the host's units under the name gpu.
func serving(t testing.TB, shape host.Shape, spec v1alpha1.GPUClassSpec) *node {
	t.Helper()
	n := newNode(t, shape)
	n.class("a", spec)
	n.run()
	n.awaitOffered(gpu, n.all()...)
	return n
}

func TestAPodGetsOneVariableAndOnlyItsDeviceNodes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		shape    host.Shape
		spec     v1alpha1.GPUClassSpec
		count    int
		variable string
	}{
		"passthrough":      {host.EightH100, passthrough(gpu, "10de:2330"), 2, "PCI_RESOURCE_EXAMPLE_COM_GPU"},
		"with companions":  {host.Shapes["audio-companions"], passthrough(gpu, "10de:2231"), 3, "PCI_RESOURCE_EXAMPLE_COM_GPU"},
		"iommufd":          {host.Shapes["iommufd"], passthrough(gpu, "10de:2330"), 1, "PCI_RESOURCE_EXAMPLE_COM_GPU"},
		"virtual function": {host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q"), 1, "PCI_RESOURCE_EXAMPLE_COM_GPU"},
		"mdev":             {host.T4MDevs, vgpu(gpu, "T4-4Q"), 2, "MDEV_PCI_RESOURCE_EXAMPLE_COM_GPU"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serving(t, c.shape, c.spec)
			admission, err := n.tryAdmit("vm", gpu, c.count)
			require.NoError(t, err)
			ids := slices.Sorted(slices.Values(admission.Devices[gpu]))
			assert.Len(t, ids, c.count)
			assert.Equal(t, map[string]string{c.variable: strings.Join(ids, ",")}, admission.Env)
			var nodes []string
			for _, id := range ids {
				nodes = append(nodes, n.host.Offered[id].DeviceNodes()...)
			}
			slices.Sort(nodes)
			assert.Equal(t, slices.Compact(nodes), admission.DeviceNodes)
		})
	}
}

// Each change here raises no event, so only Allocate's own reading can find it.
func TestAllocateFailsWholeIfAUnitHasChangedSinceTheScan(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		shape  host.Shape
		spec   v1alpha1.GPUClassSpec
		change func(*host.Host)
		id     string
	}{
		"a companion is on a host driver": {host.Shapes["bridge-in-group"], passthrough(gpu, "10de:1f08"),
			func(h *host.Host) { h.Bind("0000:01:00.1", "snd_hda_intel") }, "0000:01:00.0"},
		"one of four is unbound": {host.Shapes["audio-companions"], passthrough(gpu, "10de:2231"),
			func(h *host.Host) { h.Unbind("0000:25:00.0") }, "0000:25:00.0"},
		"one of eight has fallen off the bus": {host.EightH100, passthrough(gpu, "10de:2330"),
			func(h *host.Host) { h.FallOff("0000:29:00.0") }, "0000:29:00.0"},
		"a function has fallen off the bus": {host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q"),
			func(h *host.Host) { h.FallOff(vf) }, vf},
		"a function has another type": {host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q"),
			func(h *host.Host) { h.Write(h.Dir(vf)+"/nvidia/current_vgpu_type", 1155) }, vf},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serving(t, c.shape, c.spec)
			c.change(n.host)
			_, err := n.tryAdmit("vm", gpu, len(n.all()))
			require.Error(t, err)
			n.awaitOffered(gpu, without(n.all(), c.id)...)
		})
	}
}

func TestOneVMNeverGetsBothVariables(t *testing.T) {
	t.Parallel()
	n := serving(t, mixedTypes, vgpu(gpu, "T4-4Q"))
	_, err := n.tryAdmit("three", gpu, 3)
	require.ErrorContains(t, err, "one VM cannot mix the two")
	assert.NotContains(t, n.admit("two", gpu, 2), vf)
	assert.Equal(t, []string{vf}, n.admit("one", gpu, 1))
}

func TestAVMsGPUsComeFromOneNUMANode(t *testing.T) {
	t.Parallel()
	n := serving(t, host.EightH100, passthrough(gpu, "10de:2330"))
	for i, count := range []int{2, 3, 2, 1} {
		nodes := map[int]bool{}
		for _, id := range n.admit(fmt.Sprint("vm", i), gpu, count) {
			nodes[*n.host.Offered[id].NUMA] = true
		}
		assert.Len(t, nodes, 1, "VM %d, of %d GPUs", i, count)
	}
}

// switched has two NUMA nodes with two PCIe switches each. Switch s has the GPUs 0000:s3:00.0 and 0000:s4:00.0.
func switched(h *host.Host) {
	for s := 1; s <= 4; s++ {
		bridge := func(address, behind string, group int) string {
			h.PCI(host.Function{Address: address, ID: "1000:c030", Group: 100 + 10*s + group, Driver: "pcieport", Class: host.Bridge, NUMA: (s - 1) / 2, Behind: behind})
			return address
		}
		upstream := bridge(fmt.Sprintf("0000:%d1:00.0", s), bridge(fmt.Sprintf("0000:%d0:01.0", s), "", 0), 1)
		for port := range 2 {
			address := fmt.Sprintf("0000:%d%d:00.0", s, 3+port)
			downstream := bridge(fmt.Sprintf("0000:%d2:0%d.0", s, port), upstream, 2+port)
			h.PCI(host.Function{Address: address, ID: "10de:2330", Group: 10*s + port, NUMA: (s - 1) / 2, Behind: downstream})
			h.Offered[address] = host.Offer{Group: 10*s + port}
		}
	}
}

func TestAVMsGPUsComeFromOneSwitch(t *testing.T) {
	t.Parallel()
	n := serving(t, switched, passthrough(gpu, "10de:2330"))
	assert.Equal(t, []string{"0000:13:00.0"}, n.admit("single", gpu, 1))
	assert.Equal(t, []string{"0000:23:00.0", "0000:24:00.0"}, n.admit("pair", gpu, 2), "a whole switch, on the NUMA node that is already in use")
	assert.Equal(t, []string{"0000:14:00.0"}, n.admit("second single", gpu, 1), "no other switch is broken up")
	assert.Equal(t, []string{"0000:33:00.0", "0000:34:00.0", "0000:43:00.0"}, n.admit("triple", gpu, 3))
}

func TestVGPUsArePackedOntoFewCards(t *testing.T) {
	t.Parallel()
	n := serving(t, host.T4MDevs, vgpu(gpu, "T4-4Q"))
	all := n.all()
	for i, want := range all[:5] {
		assert.Equal(t, []string{want}, n.admit(fmt.Sprint("vm", i), gpu, 1))
	}
	for i := range 4 {
		n.kubelet.Release("tenant", fmt.Sprint("vm", i))
	}
	assert.Equal(t, []string{all[5]}, n.admit("next", gpu, 1), "the first card stays empty")
}
