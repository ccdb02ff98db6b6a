//go:build kernel

package kernel

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

const gpuVariable = "PCI_RESOURCE_GPUBERTH_IO_GPU"

// busybox's modprobe ignores soft dependencies, so the IOMMU backend must be named.
var vfio = []string{"vfio_iommu_type1", "vfio-pci"}

// First, because the module vfio, and with it /dev/vfio, stays once it is loaded.
func TestAgentThatStartedBeforeVFIO(t *testing.T) {
	require.Empty(t, vfioNodes())
	n := startNode(t, 0)
	assert.Equal(t, "NoDriver", scan(t)[loneCard].Reason)

	load(t, "vfio-pci")
	bind(t, loneCard, "vfio-pci")
	require.ErrorContains(t, usable(loneCard), "IOMMU backend")
	assert.Contains(t, scan(t)[loneCard].Message, "modprobe vfio_iommu_type1")

	n.follow("IOMMU backend loaded", func() { load(t, "vfio_iommu_type1") }, gpus, loneCard)
	assert.Equal(t, loneCard, n.runVM(gpus, gpuVariable))
}

func TestCardIsFollowedThroughUnbindRemovalAndRescan(t *testing.T) {
	load(t, vfio...)
	// As with vfio-pci.ids=, the driver takes the card whenever it appears.
	write(t, pci+"drivers/vfio-pci/new_id", strings.ReplaceAll(loneCardID, ":", " "))
	n := startNode(t, 0)
	n.await(gpus, loneCard)

	for range 5 {
		n.follow("unbound", func() { bind(t, loneCard, "") }, gpus)
		n.follow("bound", func() { bind(t, loneCard, "vfio-pci") }, gpus, loneCard)
		n.follow("removed", func() { write(t, pci+"devices/"+loneCard+"/remove", "1") }, gpus)
		n.follow("rescanned", func() { write(t, pci+"rescan", "1") }, gpus, loneCard)
		assert.Equal(t, loneCard, n.runVM(gpus, gpuVariable))
	}
}

// Nothing changes in /dev/vfio here, so only uevents can tell the agent.
func TestCompanionOnAHostDriverWithholdsTheCard(t *testing.T) {
	load(t, append(vfio, "pci-stub", "snd-hda-intel")...)
	bind(t, audio, "")
	bind(t, card, "vfio-pci")
	n := startNode(t, 0)
	n.await(gpus, card)
	nodes := vfioNodes()

	for _, harmless := range []string{"", "pci-stub", "vfio-pci"} {
		n.follow("companion on a host driver", func() { bind(t, audio, "snd_hda_intel") }, gpus)
		require.ErrorContains(t, usable(card), "claiming the group")
		unit := scan(t)[card]
		assert.Equal(t, "GroupNotViable", unit.Reason)
		assert.Contains(t, unit.Message, audio+", which is on the host's driver snd_hda_intel")

		n.follow("companion off the host driver", func() { bind(t, audio, harmless) }, gpus, card)
		assert.Equal(t, card, n.runVM(gpus, gpuVariable), "with the companion on %q", harmless)
	}

	n.follow("unbound beside its companion", func() { bind(t, card, "") }, gpus)
	assert.Equal(t, nodes, vfioNodes())
}

func TestMDevAppearsAndGoes(t *testing.T) {
	const (
		types         = "/sys/class/mdev_bus/mtty/mdev_supported_types/"
		first, second = "83b8f4f2-509f-482f-8c1e-e6bfe0fa1001", "83b8f4f2-509f-482f-8c1e-e6bfe0fa1002"
		otherType     = "83b8f4f2-509f-482f-8c1e-e6bfe0fa1003"
	)
	remove := func(uuid string) func() { return func() { write(t, "/sys/bus/mdev/devices/"+uuid+"/remove", "1") } }
	n := startNode(t, 0)
	load(t, "vfio_iommu_type1", "mtty")
	write(t, types+"mtty-2/create", otherType)

	n.follow("mdev created", func() { write(t, types+"mtty-1/create", first) }, mdevs, first)
	n.follow("mdev created", func() { write(t, types+"mtty-1/create", second) }, mdevs, first, second)
	n.follow("mdev removed", remove(first), mdevs, second)
	assert.Equal(t, second, n.runVM(mdevs, "MDEV_PCI_RESOURCE_GPUBERTH_IO_MDEV"))
	n.follow("mdev removed", remove(second), mdevs)

	units := scan(t)
	assert.NotContains(t, units, first)
	assert.Equal(t, v1alpha1.UnitMDev, units[otherType].Type)
	assert.Equal(t, "Dual port serial", units[otherType].Profile)
}

func TestVirtualFunctionsAppearAndGo(t *testing.T) {
	const vf1, vf2, settings = "0000:02:00.1", "0000:02:00.2", pci + "devices/" + sriovCard + "/sriov_"
	load(t, append(vfio, "nvme")...)
	n := startNode(t, 0)
	write(t, settings+"drivers_autoprobe", "0")
	write(t, settings+"numvfs", "2")

	n.follow("virtual function bound", func() { bind(t, vf1, "vfio-pci") }, vfs, vf1)
	assert.Equal(t, vf1, n.runVM(vfs, "PCI_RESOURCE_GPUBERTH_IO_VF"))
	n.follow("virtual function bound", func() { bind(t, vf2, "vfio-pci") }, vfs, vf1, vf2)
	n.follow("virtual functions disabled", func() { write(t, settings+"numvfs", "0") }, vfs)
}

// The kernel gives out the lowest free group number, so a pod could be given the node of another device.
func TestCardThatReturnsInAnotherGroup(t *testing.T) {
	load(t, vfio...)
	write(t, pci+"drivers/vfio-pci/new_id", strings.ReplaceAll(loneCardID, ":", " "))
	n := startNode(t, 0)
	n.await(gpus, loneCard)
	before := groupNode(loneCard)

	n.follow("removed", func() {
		write(t, pci+"devices/"+sriovCard+"/remove", "1")
		write(t, pci+"devices/"+loneCard+"/remove", "1")
	}, gpus)
	n.follow("rescanned", func() { write(t, "/sys/class/pci_bus/0000:81/rescan", "1") }, gpus, loneCard)
	write(t, pci+"rescan", "1")
	require.Equal(t, before, groupNode(sriovCard), "the two have swapped numbers")
	assert.Equal(t, loneCard, n.runVM(gpus, gpuVariable))
}

// A group opens once at a time: an agent that looked by opening would fail here, or make a VM fail.
func TestCardThatAVMHasOpenStaysHealthy(t *testing.T) {
	load(t, vfio...)
	bind(t, loneCard, "vfio-pci")
	n := startNode(t, 0)
	n.await(gpus, loneCard)
	_, stop := n.startVM(gpus, gpuVariable)
	defer stop()
	require.ErrorIs(t, usable(loneCard), syscall.EBUSY)

	n.follow("bound beside a running VM", func() { bind(t, card, "vfio-pci") }, gpus, card, loneCard)
}

// No uevent reaches a pod with hostUsers: false, so only /dev/vfio can tell the agent.
func TestAgentInAUserNamespace(t *testing.T) {
	load(t, vfio...)
	bind(t, loneCard, "vfio-pci")
	n := startNode(t, syscall.CLONE_NEWUSER)
	n.await(gpus, loneCard)

	n.follow("unbound", func() { bind(t, loneCard, "") }, gpus)
	n.follow("bound", func() { bind(t, loneCard, "vfio-pci") }, gpus, loneCard)
}

func TestScan(t *testing.T) {
	load(t, append(vfio, "bochs")...)
	bind(t, loneCard, "vfio-pci")
	units := scan(t)
	require.Len(t, units, 3, "the three display controllers, and nothing else")

	lone := units[loneCard]
	assert.True(t, lone.Healthy, lone.Message)
	assert.Equal(t, loneCardID, lone.PCIID)
	assert.Equal(t, new(int32(1)), lone.NUMANode)
	assert.ElementsMatch(t, []string{"/dev/vfio/vfio", groupNode(loneCard)}, lone.DeviceNodes)

	assert.Equal(t, &v1alpha1.Link{Width: 1, MaxWidth: 1}, lone.Link)

	assert.Equal(t, "HostDriver", units[card].Reason)
	assert.Contains(t, units[card].Message, "bochs-drm")
	assert.Nil(t, units[card].NUMANode)
}

// cutOff makes the port above a card forward nothing to it, so that the kernel reads ones there.
func cutOff(t *testing.T, address string) (restore func()) {
	const secondaryBus = 0x19
	port, err := os.OpenFile(pci+"devices/"+address+"/../config", os.O_RDWR, 0)
	require.NoError(t, err)
	buses := make([]byte, 2)
	_, err = port.ReadAt(buses, secondaryBus)
	require.NoError(t, err)
	_, err = port.WriteAt([]byte{0xf0, 0xf0}, secondaryBus)
	require.NoError(t, err)
	restore = sync.OnceFunc(func() {
		_, err := port.WriteAt(buses, secondaryBus)
		assert.NoError(t, errors.Join(err, port.Close()))
	})
	t.Cleanup(restore)
	return restore
}

func TestCardThatStopsAnsweringUnderAVM(t *testing.T) {
	load(t, vfio...)
	bind(t, loneCard, "vfio-pci")
	n := startNode(t, 0)
	n.await(gpus, loneCard)
	_, stop := n.startVM(gpus, gpuVariable)
	restore := cutOff(t, loneCard)
	stop()
	n.await(gpus)
	assert.Equal(t, "NotAnswering", scan(t)[loneCard].Reason)

	restore()
	n.await(gpus, loneCard)
	assert.Equal(t, loneCard, n.runVM(gpus, gpuVariable))
}

func TestCardThatTheHostHasOpen(t *testing.T) {
	load(t, vfio...)
	bind(t, loneCard, "vfio-pci")
	release, err := openDevice(loneCard, "/dev/vfio/vfio", groupNode(loneCard))
	require.NoError(t, err)
	release = sync.OnceFunc(release)
	defer release()
	assert.Contains(t, scan(t)[loneCard].Message, fmt.Sprintf("(process %d) has %s open", os.Getpid(), groupNode(loneCard)))

	bind(t, card, "vfio-pci")
	n := startNode(t, 0)
	n.await(gpus, card)
	release()
	n.await(gpus, card, loneCard)
}
