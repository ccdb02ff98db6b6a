package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

const (
	ofTheHost = "/machine.slice/machine-qemu.scope"
	silent    = " does not answer on the PCI bus"
)

// sound has a card that something has been done to, and that must be offered all the same.
func sound(change func(h *host.Host, dir string)) host.Shape {
	return func(h *host.Host) {
		change(h, plainCard(h))
		h.Offered[card] = host.Offer{Group: 12}
	}
}

func withConfig(config string) func(*host.Host, string) {
	return func(h *host.Host, dir string) { h.WriteBytes(dir+"/config", []byte(config)) }
}

func withIOMem(rows string) func(*host.Host, string) {
	return func(h *host.Host, _ string) {
		h.BARs(card, [2]uint64{0xfa000000, 0xfaffffff}, [2]uint64{0x38000000000, 0x3800fffffff})
		h.Write("proc/iomem", rows)
	}
}

func openIn(cgroup, node string) func(*host.Host, string) {
	return func(h *host.Host, _ string) { h.Process(812, "qemu-kvm", cgroup, "/dev/null", "/dev/vfio/vfio", node) }
}

func talos(h *host.Host) {
	h.Write("etc/os-release", "NAME=\"Talos\"\nID=talos")
}

var troubledHosts = map[string]host.Shape{
	"a card that is not ready after a reset": damaged(card+silent, withConfig("\x01\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")),
	"a dead card's config, without root":     damaged(card+silent, func(h *host.Host, dir string) { h.FallOff(card); h.Truncate(dir+"/config", 64) }),
	"a card that has not woken": damaged(card+silent, func(h *host.Host, dir string) {
		h.FallOff(card)
		h.Write(dir+"/power_state", "D3cold")
		h.Write(dir+"/power/runtime_status", "suspended")
	}),
	"a dead card on a host driver": damaged(card+silent, func(h *host.Host, _ string) { h.Unbind(card); h.Bind(card, "nvidia"); h.FallOff(card) }),
	"an empty config":              sound(withConfig("")),
	"a config of two bytes":        sound(withConfig("\xff\xff")),
	"a config that cannot be read": sound(func(h *host.Host, dir string) { h.Delete(dir + "/config"); h.Mkdir(dir + "/config") }),
	"the card of some virtual functions is dead": func(h *host.Host) {
		host.L40SVirtualFunctions(h)
		h.FallOff(card)
		delete(h.Offered, vf)
		delete(h.Offered, "0000:41:00.5")
		h.Withheld = map[string]string{vf: card + silent, card: card + silent}
	},
	"one virtual function is dead": func(h *host.Host) {
		host.L40SVirtualFunctions(h)
		h.FallOff(vf)
		delete(h.Offered, vf)
		h.Withheld[vf] = vf + silent
	},
	"the card of an mdev is dead": func(h *host.Host) {
		h.PCI(host.Function{Address: card, ID: "10de:1eb8", Group: 1, Driver: "nvidia"})
		h.Withheld[h.MDev(card, t4x4Q, 9)] = card + silent
		h.FallOff(card)
	},

	"AMD's direct region, after others": damaged("firmware", func(h *host.Host, _ string) {
		h.Reserve(12, host.MSIRegion, "0x000000fd00000000 0x000000ffffffffff reserved", host.DirectRegion)
	}),
	"a direct region under a card on a host driver": damaged("firmware", func(h *host.Host, _ string) {
		h.Unbind(card)
		h.Bind(card, "amdgpu")
		h.Reserve(12, host.DirectRegion)
	}),
	"a direct region under a virtual function": func(h *host.Host) {
		host.Shapes["mi300x-under-gim"](h)
		h.Reserve(41, host.DirectRegion)
		h.Offered, h.Withheld["0000:85:02.0"] = nil, "firmware"
	},
	"a direct region under an mdev's card": func(h *host.Host) { host.T4MDevs(h); h.Reserve(100, host.DirectRegion) },

	"BOOTFB beside the card's row": damaged("framebuffer (BOOTFB", withIOMem("38000000000-3ffffffffff : PCI Bus 0000:41\n  38001000000-380012fffff : BOOTFB")),
	"a framebuffer, seen without root": damaged("framebuffer (simple-framebuffer.0", withIOMem(
		"00000000-00000000 : PCI Bus 0000:41\n  00000000-00000000 : "+card+"\n    00000000-00000000 : simple-framebuffer.0\n  00000000-00000000 : "+card2)),
	"a framebuffer around the card's row": damaged("framebuffer (vesafb", withIOMem("00000000-00000000 : vesafb\n  00000000-00000000 : "+card)),
	"a framebuffer on the BMC":            sound(withIOMem("90000000-90ffffff : 0000:03:00.0\n  90000000-902fffff : efifb\nfa000000-faffffff : " + card)),
	"the BMC's framebuffer, without root": sound(withIOMem("00000000-00000000 : " + card + "\n00000000-00000000 : 0000:03:00.0\n  00000000-00000000 : efifb")),

	"a console in the card's group": damaged("that is the host's console", func(h *host.Host, _ string) {
		h.PCI(host.Function{Address: "0000:03:00.0", ID: "18ca:0020", Group: 12, Driver: "xgifb", Class: host.VGA})
	}),

	"a group that libvirt has open": damaged("qemu-kvm (process 812) has /dev/vfio/12 open", openIn(ofTheHost, "/dev/vfio/12")),
	"a group that podman has open":  damaged("process 812", openIn("/machine.slice/libpod-0123456789abcdef.scope", "/dev/vfio/12")),
	"a character device that is open": damaged("has /dev/vfio/devices/vfio0 open", func(h *host.Host, dir string) {
		h.Mkdir(dir + "/vfio-dev/vfio0")
		h.Write("dev/vfio/devices/vfio0", "")
		h.Write("dev/iommu", "")
		openIn(ofTheHost, "/dev/vfio/devices/vfio0")(h, dir)
	}),
	"its audio's character device is open": damaged("has /dev/vfio/devices/vfio1 open", func(h *host.Host, dir string) {
		h.Mkdir(h.PCI(host.Function{Address: sibling, ID: "10de:1aef", Group: 12, Class: host.Audio}) + "/vfio-dev/vfio1")
		h.Write("dev/vfio/devices/vfio1", "")
		openIn(ofTheHost, "/dev/vfio/devices/vfio1")(h, dir)
	}),
	"only /dev/iommu is open":                  func(h *host.Host) { host.Shapes["iommufd"](h); openIn(ofTheHost, "/dev/iommu")(h, "") },
	"another group is open":                    sound(openIn(ofTheHost, "/dev/vfio/120")),
	"a group open in a pod":                    sound(openIn("/kubepods.slice/kubepods-burstable.slice/cri-containerd-1.scope", "/dev/vfio/12")),
	"a group open in a pod, seen from another": sound(openIn("/../../pod0f3c9a52-7d1e-4b0a-9c55-1d2e3f4a5b6c/9b1f", "/dev/vfio/12")),

	"Talos without VFIO": func(h *host.Host) {
		talos(h)
		h.PCI(host.Function{Address: card, ID: "10de:2330", Group: 12, Driver: host.NoDriver})
		h.Withheld[card] = `add "- name: vfio_pci" and "- name: vfio_iommu_type1" to machine.kernel.modules`
	},
	"Talos without VFIO's backend": func(h *host.Host) {
		h.Write("proc/sys/kernel/osrelease", "6.12.18-talos")
		plainCard(h)
		h.Mkdir("sys/module/vfio")
		h.Withheld[card] = `add "- name: vfio_iommu_type1" to machine.kernel.modules`
	},
}

func TestNoConsoleIsSuggestedForVFIO(t *testing.T) {
	ids := []string{"1002:515e", "1002:4752", "1002:5159", "126f:0750", "126f:0768", "18ca:0027", "1a03:2000", "102b:0538", "80ee:beef"}
	h := build(t, func(h *host.Host) {
		for i, id := range ids {
			h.PCI(host.Function{Address: fmt.Sprintf("0000:%02x:00.0", i), ID: id, Class: host.VGA,
				Group: []int{i, host.NoGroup}[i%2], Driver: []string{host.NoDriver, "radeon", host.NoDriver}[i%3]})
		}
	})
	units := scan(t, h).Units
	require.Len(t, units, len(ids))
	for _, u := range units {
		assert.True(t, u.Console, u.PCIID)
		assert.Regexp(t, "^is the host's console(, on the driver radeon; leave it there|; leave it as it is)$", u.Message)
	}
}

func TestAClassMayNameAProfileAsNVIDIAsToolsDo(t *testing.T) {
	status := scan(t, build(t, host.Shapes["mixed-sizes-on-one-card"]), class("small", 0, vgpu("", "dc-3q")))
	assert.Equal(t, "small", unitOf(t, status, "0001:c8:00.2").Class)
	assert.Empty(t, unitOf(t, status, "0001:c8:00.3").Class)
}

func TestACardThatAVMLeavesDeadIsWithheldUntilItAnswers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		shape host.Shape
		spec  v1alpha1.GPUClassSpec
	}{
		"a card":             {host.EightH100, passthrough(gpu, "10de:2330")},
		"a virtual function": {host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serving(t, c.shape, c.spec)
			id := n.admit("vm", gpu, 1)[0]
			n.awaitUnit(id, func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotNil(c, u.UsedBy) })
			// The timed scan would leave both alone: it reads no virtual function's config, and wakes no card.
			n.host.Write(n.host.Dir(id)+"/power_state", "D3cold")
			n.host.Write(n.host.Dir(id)+"/power/runtime_status", "suspended")
			restore := n.host.FallOff(id)
			n.kubelet.Release("tenant", "vm")
			n.awaitReason(id, "NotAnswering", id+silent)
			n.awaitOffered(gpu, without(n.all(), id)...)
			n.awaitSeries(`unhealthy_units{class="a",reason="NotAnswering"} 1`)
			restore()
			n.awaitOffered(gpu, n.all()...)
		})
	}
}

func TestAUnitIsWithheldWhileTheHostHasItsGroupOpen(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.host.Process(812, "qemu-kvm", ofTheHost, "/dev/vfio/31")
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitReason(h100A, "HostUse", "qemu-kvm (process 812)")
	n.awaitOffered(gpu, h100B)

	// A VM's own process is no stranger, whatever its cgroup looks like.
	n.admit("vm", gpu, 1)
	n.host.Process(900, "qemu-kvm", "/unusual", "/dev/vfio/32")
	require.NoError(t, os.Remove(filepath.Join(n.host.Root, "proc/812/fd/0")))
	n.awaitOffered(gpu, h100A, h100B)
}

func TestTheLinkOfACardWithItsOwnSwitchIsThatOfItsSlot(t *testing.T) {
	h := build(t, func(h *host.Host) {
		behind := ""
		for i, id := range []string{"1022:14ab", "1002:1478", "1002:1479"} {
			address := fmt.Sprintf("0000:%02x:00.0", i)
			h.PCI(host.Function{Address: address, ID: id, Group: i, Driver: "pcieport", Class: host.Bridge, Behind: behind})
			h.PCIeLink(address, []int{4, 4, 16}[i], 16, 2-i, 0)
			behind = address
		}
		h.PCI(host.Function{Address: card, ID: "1002:7448", Group: 12, Behind: behind})
		h.PCIeLink(card, 16, 16, 0, 0)
	})
	assert.Equal(t, &v1alpha1.Link{Width: 4, MaxWidth: 16, FatalErrors: 3}, unitOf(t, scan(t, h), card).Link)
}

func TestAWornLinkIsShownAndWithholdsNothing(t *testing.T) {
	t.Parallel()
	const narrow, inSmallSlot, noisy, unknown = "0000:11:00.0", "0000:29:00.0", "0000:41:00.0", "0000:59:00.0"
	n := serving(t, func(h *host.Host) {
		host.EightH100(h)
		h.PCIeLink(narrow, 4, 16, 0, 0)
		h.PCIeLink(inSmallSlot, 8, 16, 0, 0)
		h.PCIeLink("0000:28:02.0", 8, 8, 0, 0)
		h.PCIeLink(noisy, 16, 16, 1, 2)
		h.PCIeLink("0000:40:02.0", 16, 16, 0, 5)
		h.PCIeLink(unknown, 0, 255, 0, 0)
	}, passthrough(gpu, "10de:2330"))
	for id, want := range map[string]*v1alpha1.Link{
		narrow: {Width: 4, MaxWidth: 16}, inSmallSlot: {Width: 8, MaxWidth: 8}, noisy: {Width: 16, MaxWidth: 16, FatalErrors: 1, NonFatalErrors: 7}, unknown: nil,
	} {
		n.awaitUnit(id, func(c *assert.CollectT, u v1alpha1.Unit) { assert.Equal(c, want, u.Link) })
	}
	n.awaitSeries(`link_lanes{card="`+narrow+`"} 4`, `link_max_lanes{card="`+narrow+`"} 16`,
		`pcie_errors_total{card="`+noisy+`",severity="fatal"} 1`, `pcie_errors_total{card="`+noisy+`",severity="nonfatal"} 7`)

	output, err := command(t, "", "scan", "--host-root", n.host.Root)
	require.NoError(t, err)
	assert.Contains(t, output, "leave it there\n"+narrow+": its PCIe link runs at x4 of x16\n"+noisy+": its PCIe link has had 1 fatal and 7 non-fatal errors\n")
}
