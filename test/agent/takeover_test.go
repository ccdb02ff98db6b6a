package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

func TestACardThatChangesClassUnderAVMGoesToNobodyUntilItEnds(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	older := n.class("a", passthrough(gpu, "10de:2330", "10de:26b9"))
	n.class("b", passthrough(other, "10de:2330"))
	n.run()
	n.awaitOffered(gpu, n.all()...)
	require.Equal(t, []string{h100A}, n.admit("old", gpu, 1))

	n.patch(older, `{"spec": {"match": {"pciIDs": ["10de:26b9"]}}}`)
	n.awaitReason(h100A, "InUseElsewhere", "pod tenant/old has it as "+gpu)
	n.awaitOffered(other, h100B)
	// The scheduler subtracts the old pod from this name, so both L40Ss can be had only if its card still counts.
	n.awaitOffered(gpu, h100A, l40sA, l40sB)
	assert.Equal(t, []string{l40sA, l40sB}, n.admit("l40s", gpu, 2))
	assert.Equal(t, []string{h100B}, n.admit("h100", other, 1))
	_, err := n.tryAdmit("late", other, 1)
	require.Error(t, err)

	n.kubelet.Release("tenant", "old")
	_, err = n.tryAdmit("quick", gpu, 1)
	require.Error(t, err, "the card is no longer of this class, though the agent may not know yet that it is free")
	n.awaitOffered(other, h100A, h100B)
	assert.ElementsMatch(t, []string{l40sA, l40sB}, n.offered(gpu))
	assert.Equal(t, []string{h100A}, n.admit("late", other, 1))
}

func TestNoCardIsGivenTwiceWhileItsClassKeepsChanging(t *testing.T) {
	t.Parallel()
	n := newNode(t, host.EightH100)
	older := n.class("a", passthrough(gpu, "10de:2330"))
	n.class("b", passthrough(other, "10de:2330"))
	n.run()
	holders := map[string]string{}
	for round := range 8 {
		name, id := gpu, "10de:2330"
		if round%2 == 1 {
			name, id = other, "10de:0000"
		}
		n.patch(older, `{"spec": {"match": {"pciIDs": [%q]}}}`, id)
		// Pods press on the new name from the moment of the edit.
		pod := fmt.Sprint("vm", round)
		n.await(func(c *assert.CollectT) {
			admission, err := n.tryAdmit(pod, name, 1)
			require.NoError(c, err)
			if !assert.NotEmpty(c, admission.Env) {
				n.kubelet.Release("tenant", pod)
			}
		})
		address := n.admit(pod, name, 1)[0]
		require.Empty(t, holders[address], "%s went to %s too", address, pod)
		holders[address] = pod
	}
}

func TestTakeoverFromAPluginWhoseIDsAreGroupNumbers(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	old := n.foreignPlugin(gpu, "31", "32")
	n.awaitOffered(gpu, "31", "32")
	require.Equal(t, []string{"foreign"}, n.admit("old", gpu, 1))

	n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitReason(h100B, "OtherPlugin", "another device plugin serves "+gpu)
	assert.NotContains(t, n.sockets(), naming.Socket(gpu))

	old.Stop()
	n.awaitOffered(gpu, "31", h100B)
	n.awaitUnit(h100A, func(c *assert.CollectT, u v1alpha1.Unit) {
		assert.True(c, u.Healthy)
		assert.Equal(c, &v1alpha1.PodReference{Namespace: "tenant", Pod: "old"}, u.UsedBy)
	})
	assert.Equal(t, []string{h100B}, n.admit("new", gpu, 1))
	_, err := n.tryAdmit("late", gpu, 1)
	require.Error(t, err)

	// The ID outlasts the pod, the agent, and the group number that it came from.
	n.kubelet.Release("tenant", "old")
	stop()
	n.awaitOffered(gpu)
	n.host.Remove(h100A)
	n.host.PCI(host.Function{Address: h100A, ID: "10de:2330", Group: 77})
	n.run()
	n.awaitOffered(gpu, "31", h100B)
	assert.Equal(t, []string{h100A}, n.admit("late", gpu, 1))
}

func TestACardThatAnotherNameOffersOrUsesIsWithheld(t *testing.T) {
	t.Parallel()
	for name, id := range map[string]string{"address": "0000:C1:00.0", "group": "19", "companion": "0000:c1:00.1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const disputed = "0000:c1:00.0"
			n := newNode(t, host.Shapes["audio-companions"])
			old := n.foreignPlugin(other, id)
			n.awaitOffered(other, id)
			n.class("a", passthrough(gpu, "10de:2231"))
			n.run()
			n.awaitReason(disputed, "OfferedElsewhere", other)
			n.awaitOffered(gpu, without(n.all(), disputed)...)

			n.admit("old", other, 1)
			old.Stop()
			n.awaitReason(disputed, "InUseElsewhere", "tenant/old")
			assert.NotContains(t, n.offered(gpu), disputed)
			n.kubelet.Release("tenant", "old")
			n.awaitOffered(gpu, n.all()...)
		})
	}
}

func TestAPluginThatCountsItsDevicesTakesNoCard(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	var ids []string
	for i := range 63 {
		ids = append(ids, strconv.Itoa(i))
	}
	rdma := n.foreignPlugin("rdma/hca_shared_devices_a", ids...)
	n.awaitOffered("rdma/hca_shared_devices_a", ids...)
	n.admit("job", "rdma/hca_shared_devices_a", 50)
	n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitOffered(gpu, h100A, h100B)

	// With the plugin away, only the pod's numbers are left to see.
	rdma.Stop()
	n.awaitOffered("rdma/hca_shared_devices_a")
	stop()
	n.awaitOffered(gpu)
	n.run()
	n.awaitOffered(gpu, h100A, h100B)
}

func TestARestartedKubeletsSilenceFreesNoCard(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	old := n.foreignPlugin(other, h100A)
	n.awaitOffered(other, h100A)
	n.admit("old", other, 1)
	old.Stop()
	n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitReason(h100A, "InUseElsewhere", "tenant/old")

	n.kubelet.HidePods(true)
	require.NoError(t, n.kubelet.Restart())
	n.awaitOffered(gpu, h100B)
	offered := func() bool { return n.kubelet.Devices(gpu)[h100A] }
	assert.Never(t, offered, time.Second, 10*time.Millisecond)
	stop()
	n.awaitOffered(gpu)
	n.run()
	n.awaitOffered(gpu, h100B)
	assert.Never(t, offered, time.Second, 10*time.Millisecond, "nor when the agent restarts too")

	n.kubelet.Release("tenant", "old")
	n.kubelet.HidePods(false)
	n.awaitOffered(gpu, h100A, h100B)
}

func TestAnInheritedIDEndsWithTheBoot(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.class("a", passthrough(gpu, "10de:2330"))
	takeOver := func(want ...string) (stop func()) {
		old := n.foreignPlugin(gpu, "31", "32")
		n.awaitOffered(gpu, "31", "32")
		n.admit("old", gpu, 1)
		old.Stop()
		n.awaitOffered(gpu)
		stop = n.run()
		n.awaitOffered(gpu, want...)
		return stop
	}
	takeOver("31", h100B)()

	// The operator goes back to the old plugin, and a reboot swaps the groups.
	n.awaitOffered(gpu)
	n.kubelet.Release("tenant", "old")
	n.host.Write("proc/sys/kernel/random/boot_id", "second")
	n.host.Remove(h100A)
	n.host.Remove(h100B)
	n.host.PCI(host.Function{Address: h100A, ID: "10de:2330", Group: 32})
	n.host.PCI(host.Function{Address: h100B, ID: "10de:2330", Group: 31})
	takeOver(h100A, "31")
	assert.Equal(t, []string{h100A}, n.admit("new", gpu, 1))
}

func TestNothingNewIsOfferedWhileKubeletCannotSayWhatIsInUse(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	class := n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitOffered(gpu, h100A, h100B)
	require.NoError(t, os.Remove(filepath.Join(n.dir, "pod-resources", "kubelet.sock")))
	n.patch(class, `{"spec": {"match": {"pciIDs": ["10de:2330", "10de:26b9"]}}}`)
	n.awaitReason(l40sA, "KubeletUnavailable", "pod-resources")
	assert.ElementsMatch(t, []string{h100A, h100B}, n.offered(gpu))
	require.NoError(t, n.kubelet.Restart())
	n.awaitOffered(gpu, n.all()...)
}

func TestTheAgentRecoversFromASecondPluginOnItsName(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	// With the same IDs the second plugin cannot be seen. Its exit makes kubelet drop the name, and leave the agent's stream open.
	second := n.foreignPlugin(gpu, h100A)
	n.awaitOffered(gpu, h100A)
	second.Stop()
	n.awaitOffered(gpu, n.all()...)
	assert.Equal(t, []string{h100A}, n.admit("vm", gpu, 1))
}

func TestAGroupIsNotGivenAgainWhenAnotherOfItsGPUsBecomesItsUnit(t *testing.T) {
	t.Parallel()
	n := serving(t, vfioHosts["the first GPU of a group is unbound"], passthrough(gpu, "10de:1eb8"))
	require.Equal(t, []string{card2}, n.admit("vm", gpu, 1))
	n.host.Bind(card, "vfio-pci")
	n.awaitReason(card2, "SharedGroup", card)
	assert.Equal(t, []string{card2}, n.offered(gpu))
	_, err := n.tryAdmit("second", gpu, 1)
	require.Error(t, err)
}
