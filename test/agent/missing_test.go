package agent_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

// awaitClass waits until the GPUNode's units of the class a are exactly these, counted by reason. "" is for the healthy.
func (n *node) awaitClass(want map[string]int) {
	n.t.Helper()
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) {
		got := map[string]int{}
		for _, u := range status.Units {
			if u.Class == n.name+"-a" || u.Reason == "Missing" {
				assert.NotEmpty(c, u.Class, u.ID)
				got[u.Reason]++
			}
		}
		assert.Equal(c, want, got)
	})
}

func (n *node) forget(id string) {
	n.t.Helper()
	var since []byte
	n.awaitUnit(id, func(c *assert.CollectT, u v1alpha1.Unit) {
		require.NotNil(c, u.MissingSince)
		since, _ = json.Marshal(u.MissingSince)
	})
	n.patch(n.gpuNode(), `{"spec": {"forgotten": [{"id": %q, "missingSince": %s}]}}`, id, since)
}

func TestACardThatHasGoneIsMissingUntilItReturnsOrIsForgotten(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	class := n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitOffered(gpu, h100A, h100B)
	stop()
	n.host.Remove(h100A)
	n.host.Remove(l40sA)
	n.reboot()
	stop = n.run()
	n.awaitClass(map[string]int{"": 1, "Missing": 1})
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) {
		u := unitOf(c, status, h100A)
		assert.Equal(c, "H100 SXM5 80GB", u.Model)
		assert.Contains(c, u.Message, fmt.Sprintf("`kubectl gpuberth forget %s %s`", n.name, h100A))
		assert.Len(c, status.Units, 3, "the L40S was never offered")
		assert.EqualValues(c, 1, status.Withheld)
	})
	n.awaitOffered(gpu, h100B)

	stop()
	n.forget(h100A)
	n.run()
	n.awaitClass(map[string]int{"": 1})

	// Forgetting one absence does not hide the next.
	putBack := func() { n.host.PCI(host.Function{Address: h100A, ID: "10de:2330", Group: 31}) }
	putBack()
	n.awaitClass(map[string]int{"": 2})
	n.host.Remove(h100A)
	n.awaitClass(map[string]int{"": 1, "Missing": 1})

	n.patch(class, `{"spec": {"match": {"pciIDs": ["10de:26b9"]}}}`)
	n.awaitSeries(`unhealthy_units{class="",reason="Missing"} 1`)
	n.patch(class, `{"spec": {"match": {"pciIDs": ["10de:2330"]}}}`)
	putBack()
	n.awaitOffered(gpu, h100A, h100B)
	n.awaitUnit(h100A, func(c *assert.CollectT, u v1alpha1.Unit) { assert.Nil(c, u.MissingSince) })
}

func TestAForgottenCardIsCountedUntilItsPodEnds(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	require.Equal(t, []string{h100A}, n.admit("vm", gpu, 1))
	n.host.Remove(h100A)
	n.forget(h100A)
	n.cordon(l40sB)
	n.awaitClass(map[string]int{"": 2, "Missing": 1, "Cordoned": 1})
	n.awaitOffered(gpu, h100A, h100B, l40sA)
	n.kubelet.Release("tenant", "vm")
	n.awaitClass(map[string]int{"": 2, "Cordoned": 1})
}

func TestWhichVGPUsAreMissing(t *testing.T) {
	t.Parallel()
	// Each story begins with four mdevs on the card t4, and four on another.
	remove := func(n *node, ids ...string) {
		for _, id := range ids {
			n.host.Remove(id)
		}
	}
	for name, story := range map[string]func(n *node, mdevs []string, stop func()){
		"not those that an operator removes, until their card goes": func(n *node, mdevs []string, stop func()) {
			remove(n, mdevs[0])
			n.awaitClass(map[string]int{"": 7})
			stop()
			remove(n, mdevs[1:]...)
			stop = n.run()
			n.awaitClass(map[string]int{"": 4})
			stop()
			n.awaitOffered(gpu)
			n.reboot()
			n.run()
			n.awaitSeries(`units{class="a",type="MDev",health="healthy"} 4`, `units{class="a",type="MDev",health="unhealthy"} 0`)
			n.host.Remove(t4)
			n.host.Write("dev/vfio/event", "")
			n.awaitClass(map[string]int{"": 4, "Missing": 3})
			n.awaitReason(mdevs[1], "Missing", "forget "+n.name+" "+t4)
		},
		"those that a reboot has ended, until the card is cut anew": func(n *node, mdevs []string, stop func()) {
			stop()
			remove(n, mdevs...)
			n.reboot()
			n.run()
			n.awaitClass(map[string]int{"": 4, "Missing": 4})
			require.Equal(n.t, mdevs[0], n.host.MDev(t4, t4x4Q, 101))
			n.awaitClass(map[string]int{"": 5, "Missing": 3})
			n.host.MDev(t4, t4x4Q, 150)
			n.awaitClass(map[string]int{"": 6})
		},
		"those that a repair takes off a cordoned card": func(n *node, mdevs []string, _ func()) {
			n.cordon(t4)
			n.awaitClass(map[string]int{"": 4, "Cordoned": 4})
			remove(n, mdevs[0])
			n.awaitClass(map[string]int{"": 4, "Cordoned": 3})
			remove(n, mdevs[1:]...)
			n.awaitClass(map[string]int{"": 4, "Missing": 4})
			n.cordon()
			n.awaitClass(map[string]int{"": 4})
		},
		"those of a card that does not answer": func(n *node, mdevs []string, _ func()) {
			n.host.FallOff(t4)
			remove(n, mdevs[:2]...)
			n.awaitClass(map[string]int{"": 4, "NotAnswering": 2, "Missing": 2})
		},
		"one that goes under a VM": func(n *node, mdevs []string, _ func()) {
			require.Equal(n.t, mdevs[:1], n.admit("vm", gpu, 1))
			n.awaitUnit(mdevs[0], func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotNil(c, u.UsedBy) })
			remove(n, mdevs[0])
			n.awaitClass(map[string]int{"": 7, "Missing": 1})
			assert.Len(n.t, n.offered(gpu), 8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, host.T4MDevs)
			n.class("a", vgpu(gpu, "T4-4Q"))
			stop := n.run()
			n.awaitClass(map[string]int{"": 8})
			n.awaitOffered(gpu, n.all()...)
			story(n, n.all()[:4], stop)
		})
	}
}

func TestAVirtualFunctionIsMissingIfARebootClearsItsType(t *testing.T) {
	t.Parallel()
	n := newNode(t, host.L40SVirtualFunctions)
	n.class("a", vgpu(gpu, "L40S-24Q"))
	stop := n.run()
	n.awaitClass(map[string]int{"": 4})
	stop()
	n.host.Write(n.host.Dir(secondVF)+"/nvidia/current_vgpu_type", 0)
	stop = n.run()
	n.awaitClass(map[string]int{"": 3})
	stop()
	n.host.Write(n.host.Dir(vf)+"/nvidia/current_vgpu_type", 0)
	n.reboot()
	n.run()
	n.awaitClass(map[string]int{"": 2, "Missing": 1})
	n.awaitReason(vf, "Missing", "create the vGPU again")
}

func TestAnOfferedUnitKeepsItsClassWhateverWithholdsIt(t *testing.T) {
	t.Parallel()
	t.Run("unreadable", func(t *testing.T) {
		t.Parallel()
		n := serving(t, host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q"))
		n.host.Write(n.host.Dir(vf)+"/nvidia/current_vgpu_type", "?")
		n.host.Write(n.host.Dir(secondVF)+"/device", "?")
		n.host.Write("dev/vfio/event", "")
		n.awaitClass(map[string]int{"": 2, "Unreadable": 2})
	})
	t.Run("in a shared group", func(t *testing.T) {
		t.Parallel()
		n := serving(t, vfioHosts["the first GPU of a group is unbound"], passthrough(gpu, "10de:1eb8"))
		n.host.Bind(card, "vfio-pci")
		n.host.Write("dev/vfio/event", "")
		n.awaitClass(map[string]int{"": 1, "SharedGroup": 1})
		n.awaitOffered(gpu, card)
	})
}

func TestALayoutLeavesNothingMissing(t *testing.T) {
	n := newLiveNode(t, noShape, t4Card("nvidia"))
	awaitUnits := func(offered, listed int) {
		t.Helper()
		n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) {
			for _, u := range status.Units {
				assert.NotEqual(t, "Missing", u.Reason, "not even for a moment")
			}
			assert.Equal(c, []int{offered, listed}, []int{int(status.Offered), len(status.Units)})
		})
	}
	n.layout("a", split(t4, "T4-4Q", 0))
	n.run()
	awaitUnits(4, 5)
	n.layout("a", whole(t4))
	awaitUnits(1, 1)
	n.layout("a", split(t4, "T4-8Q", 0))
	awaitUnits(2, 3)
}
