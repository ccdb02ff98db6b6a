package agent_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

const (
	secondCard = "0000:c1:00.0"
	secondVF   = "0000:c1:00.4"
	hostLibs   = "usr/lib64"
)

// fullCards has the two cards that testdata/nvml.c knows, with one function each and no type names in sysfs.
func fullCards(h *host.Host) {
	for i, addresses := range [][2]string{{card, vf}, {secondCard, secondVF}} {
		h.PCI(host.Function{Address: addresses[0], ID: "10de:26b9", Group: 30 + i, Driver: "nvidia"})
		h.VGPUVF(addresses[0], host.Function{Address: addresses[1], ID: "10de:26b9", Group: 74 + i}, 1157)
		h.Offered[addresses[1]] = host.Offer{Group: 74 + i}
	}
	h.Mkdir("control")
	h.Write("proc/sys/kernel/random/boot_id", "first")
}

// installNVML compiles the stand-in into a directory of the host, behind a link as drivers install it.
func installNVML(t testing.TB, h *host.Host, dir string, flags ...string) {
	t.Helper()
	h.Mkdir(dir)
	output, err := exec.Command("cc", append(flags, "-shared", "-fPIC", fmt.Sprintf(`-DCONTROL="%s/control"`, h.Root),
		"-o", filepath.Join(h.Root, dir, "libnvidia-ml.so.570.1"), "testdata/nvml.c")...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, os.Symlink("libnvidia-ml.so.570.1", filepath.Join(h.Root, dir, "libnvidia-ml.so.1")))
}

func TestNVMLDescribesCardsAndNamesTheTypesOfAFullOne(t *testing.T) {
	t.Parallel()
	h := build(t, fullCards)
	installNVML(t, h, hostLibs)
	status := scan(t, h)
	assert.Empty(t, h.Faults(status.Units))
	whole, part := unitOf(t, status, card), unitOf(t, status, secondVF)
	assert.Equal(t, "L40S by NVML", whole.Model)
	assert.Equal(t, "GPU-41414141-0000-0000-0000-000000000000", whole.CardUUID)
	assert.Equal(t, "48Gi", whole.Memory.String())
	assert.Equal(t, "L40S-24Q", part.Profile)
	assert.Equal(t, "GPU-c1c1c1c1-0000-0000-0000-000000000000", part.CardUUID)
	assert.Equal(t, "24Gi", part.Memory.String())
}

func TestNVMLIsFoundWhereDriversPutIt(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(*testing.T, *host.Host){
		"a driver container, before the host's old library": func(t *testing.T, h *host.Host) {
			installNVML(t, h, hostLibs, "-DOLD")
			installNVML(t, h, "run/nvidia/driver/usr/lib64")
		},
		"behind absolute links": func(t *testing.T, h *host.Host) {
			installNVML(t, h, "opt/nvidia/current")
			h.Mkdir(hostLibs)
			h.Mkdir("etc/alternatives")
			require.NoError(t, os.Symlink("/etc/alternatives/nvml", filepath.Join(h.Root, hostLibs, "libnvidia-ml.so.1")))
			require.NoError(t, os.Symlink("/opt/nvidia/current/libnvidia-ml.so.1", filepath.Join(h.Root, "etc/alternatives/nvml")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := build(t, fullCards)
			install(t, h)
			assert.Equal(t, "L40S-24Q", unitOf(t, scan(t, h), vf).Profile)
		})
	}
}

func TestAUnitSaysWhyNVMLCannotNameIt(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*testing.T, *host.Host){
		"libnvidia-ml.so.1 is not under": func(*testing.T, *host.Host) {},
		"file too short":                 func(_ *testing.T, h *host.Host) { h.Write(hostLibs+"/libnvidia-ml.so.1", "") },
		"lacks NVML's basic calls":       func(t *testing.T, h *host.Host) { installNVML(t, h, hostLibs, "-fvisibility=hidden") },
		"nvmlInit: Driver Not Loaded":    func(t *testing.T, h *host.Host) { installNVML(t, h, hostLibs); h.Write("control/not-loaded", "") },
		"nvmlInit returned 9": func(t *testing.T, h *host.Host) {
			installNVML(t, h, hostLibs, "-DOLD")
			h.Write("control/not-loaded", "")
		},
		"the probe crashed": func(t *testing.T, h *host.Host) { installNVML(t, h, hostLibs); h.Write("control/crash", "") },
	} {
		t.Run(want, func(t *testing.T) {
			h := build(t, fullCards)
			spoil(t, h)
			u := unitOf(t, scan(t, h), vf)
			assert.Equal(t, "ProfileUnknown", u.Reason)
			assert.Contains(t, u.Message, want)
		})
	}
}

func TestAnOldDriverGivesWhatItHas(t *testing.T) {
	t.Parallel()
	n := newNode(t, host.L40SVirtualFunctions)
	installNVML(t, n.host, hostLibs, "-DOLD")
	n.class("a", vgpu(gpu, "L40S-24Q"))
	n.run()
	n.awaitOffered(gpu, n.all()...)
	n.awaitUnit(secondVF, func(c *assert.CollectT, u v1alpha1.Unit) {
		assert.Equal(c, "L40S by NVML", u.Model)
		assert.Empty(c, u.CardUUID)
		assert.Nil(c, u.Memory)
	})
}

func TestNVMLThatAppearsLateIsLoadedAndItsNamesAreKept(t *testing.T) {
	t.Parallel()
	n := newNode(t, fullCards)
	n.class("a", vgpu(gpu, "L40S-24Q"))
	stop := n.run()
	n.awaitReason(vf, "ProfileUnknown", "is not under")
	n.host.Write("control/not-loaded", "")
	installNVML(t, n.host, "run/nvidia/driver/usr/lib64")
	n.awaitReason(vf, "ProfileUnknown", "Driver Not Loaded")
	n.host.Delete("control/not-loaded")
	n.awaitOffered(gpu, vf, secondVF)

	stop()
	n.awaitOffered(gpu)
	n.host.Delete("run/nvidia")
	n.run()
	n.awaitOffered(gpu, vf, secondVF)
}

func TestACallThatHangsStallsNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, host.L40SVirtualFunctions)
	n.host.Write("control/hang", "")
	installNVML(t, n.host, hostLibs)
	n.class("a", vgpu(gpu, "L40S-24Q"))
	stop := n.run()
	n.await(func(c *assert.CollectT) { assert.FileExists(c, filepath.Join(n.host.Root, "control/hanging")) })
	n.awaitOffered(gpu, n.all()...)
	n.admit("vm", gpu, 1)
	n.host.Remove(secondVF)
	n.awaitOffered(gpu, without(n.all(), secondVF)...)
	stop()
	n.awaitOpen("41", false)
}

// raiseXID returns when the library has delivered the event.
func (n *node) raiseXID(cardIndex, xid int) {
	n.t.Helper()
	n.host.Write("control/xid", fmt.Sprint(cardIndex, xid))
	n.await(func(c *assert.CollectT) { assert.NoFileExists(c, filepath.Join(n.host.Root, "control/xid")) })
}

// awaitOpen waits until the card on a bus is open in the library, or is not.
func (n *node) awaitOpen(bus string, open bool) {
	n.t.Helper()
	n.await(func(c *assert.CollectT) {
		lock, err := os.Open(filepath.Join(n.host.Root, "control/open-"+bus))
		require.NoError(c, err)
		defer lock.Close()
		assert.Equal(c, open, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil)
	})
}

func TestAnXIDFailsItsCardUntilItIsUncordonedOrTheNodeReboots(t *testing.T) {
	t.Parallel()
	n := newNode(t, fullCards)
	installNVML(t, n.host, hostLibs)
	n.class("a", vgpu(gpu, "L40S-24Q"))
	process := n.spawn()
	n.awaitOffered(gpu, vf, secondVF)
	for _, application := range []int{13, 31, 43, 45, 68, 109} {
		n.raiseXID(0, application)
	}
	n.raiseXID(1, 79)
	n.awaitReason(secondVF, "Faulty", "XID 79 on "+secondCard)
	n.awaitOffered(gpu, vf)

	// The fault outlives the agent, and the probe does not.
	process.Kill()
	n.awaitOpen("41", false)
	n.awaitOffered(gpu)
	stop := n.run()
	n.awaitOffered(gpu, vf)

	n.awaitOpen("c1", true)
	n.cordon(secondCard)
	n.awaitOpen("c1", false)
	n.await(func(c *assert.CollectT) { assert.Contains(c, n.state(), `"cordoned":true`) })
	n.cordon()
	n.awaitOffered(gpu, vf, secondVF)

	n.awaitOpen("c1", true)
	n.raiseXID(1, 48)
	n.awaitReason(secondVF, "Faulty", "XID 48")
	stop()
	n.awaitOffered(gpu)
	n.host.Write("proc/sys/kernel/random/boot_id", "second")
	n.run()
	n.awaitOffered(gpu, vf, secondVF)
}

func TestACardThatHasFallenOffTheBusIsFaulty(t *testing.T) {
	t.Parallel()
	h := build(t, host.L40SVirtualFunctions)
	installNVML(t, h, hostLibs)
	h.Write("control/lost-41", "")
	status := scan(t, h)
	assert.Contains(t, unitOf(t, status, vf).Message, "fallen off the bus")
	assert.True(t, unitOf(t, status, secondVF).Healthy)
}

func TestACardThatHostsNoVGPUIsNotHeldOpen(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(h *host.Host) {
		fullCards(h)
		h.Remove(secondVF)
	})
	installNVML(t, n.host, hostLibs)
	n.run()
	n.awaitUnit(secondCard, func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotEmpty(c, u.CardUUID) })
	n.raiseXID(0, 13)
	n.awaitOpen("41", true)
	n.awaitOpen("c1", false)
}
