package agent_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/test/internal/host"
)

func and(shape string, more func(*host.Host)) host.Shape {
	return func(h *host.Host) {
		host.Shapes[shape](h)
		more(h)
	}
}

// beside has an unbound card, and other members of its group.
func beside(members ...host.Function) host.Shape {
	return func(h *host.Host) {
		h.Mkdir("sys/bus/pci/drivers/vfio-pci")
		h.PCI(host.Function{Address: card, ID: "10de:2231", Group: 12, Driver: "nvidia", Class: host.VGA})
		for _, f := range members {
			f.Group = 12
			h.PCI(f)
		}
	}
}

func TestALayoutRefusesOnlyWhatIsUnsafe(t *testing.T) {
	t.Parallel()
	const (
		gvtG     = `{pciIDs: ["8086:5912"], mode: VGPU, profile: GVTg_V5_8}`
		switches = `{pciIDs: ["10de:22a3"], mode: Passthrough}`
		model    = `{pciIDs: ["10de:2231"], mode: Passthrough}`
		first    = `{addresses: ["` + card + `"], mode: Passthrough}`
		binds    = card + ": Passthrough, by the GPULayout pool: would change\n  1. bind " + card + " to vfio-pci\n"
		twoMDevs = "(?s)would change\n  1. create the mdev .*\n  2. create the mdev [^\n]*\n$"
	)
	twin := host.Function{Address: card2, ID: "10de:2231", Driver: "nvidia", Class: host.VGA}
	twinsAudio := host.Function{Address: "0000:42:00.1", ID: "10de:1aef", Driver: "snd_hda_intel", Class: host.Audio}
	nic := host.Function{Address: "0000:43:00.0", ID: "8086:1521", Driver: "igb", Class: host.NIC}
	usb := host.Function{Address: "0000:00:14.0", ID: "8086:a2af", Driver: "xhci_hcd", Class: host.USB}
	for name, c := range map[string]struct {
		shape       host.Shape
		rules, want string
	}{
		"mdevs on the boot display": {host.Shapes["gvt-g-after-boot"], gvtG, twoMDevs},
		"mdevs under a compositor, in a shared group": {and("gvt-g-after-boot", func(h *host.Host) {
			h.Mkdir(h.Dir("0000:00:02.0") + "/drm/card0")
			h.Process(77, "Xorg", ofTheHost, "/dev/dri/card0")
			h.PCI(usb)
		}), gvtG, twoMDevs},
		"mdevs with no IOMMU": {and("gvt-g-after-boot", func(h *host.Host) { h.Delete(h.Dir("0000:00:02.0") + "/iommu_group") }), gvtG, twoMDevs},
		"an mdev that the host has open": {and("two-mdev-types", func(h *host.Host) { h.Process(77, "qemu", ofTheHost, "/dev/vfio/101") }),
			`{addresses: ["` + t4 + `"], mode: VGPU, profile: T4-4Q, count: 1}`, `HostUse: it is open in qemu \(process 77\)`},
		"the whole boot display": {host.Shapes["gvt-g-after-boot"], `{pciIDs: ["8086:5912"], mode: Passthrough}`, "BootDisplay"},
		"the audio of a boot display that is on VFIO": {and("audio-on-host-driver", func(h *host.Host) { h.Write(h.Dir("0000:01:00.0")+"/boot_vga", 1) }),
			`{pciIDs: ["10de:1392"], mode: Passthrough}`, "would change\n  1. bind 0000:01:00.1 to vfio-pci\n$"},
		"a dummy host bridge": {host.Shapes["dummy-host-bridge-in-group"], `{pciIDs: ["10de:20b5"], mode: Passthrough}`,
			"^0000:41:00.0: .* done, no change\n0000:81:00.0: .* would change\n  1. bind 0000:81:00.0 to vfio-pci\n$"},
		"a host bridge on a driver": {beside(host.Function{Address: "0000:40:00.0", ID: "1022:1480", Driver: "k10temp", Class: host.HostBridge}), model, "SharedGroup"},
		"four switches":             {host.Shapes["nvswitches-in-one-group"], switches, "^(0000:0[5-8]:00.0: .* would change\n  1. bind .* to vfio-pci\n){4}$"},
		"three of four switches": {host.Shapes["nvswitches-in-one-group"], `{addresses: ["0000:05:00.0", "0000:06:00.0", "0000:07:00.0"], mode: Passthrough}`,
			`SharedGroup: its IOMMU group also holds 0000:08:00.0 \(10de:22a3, on nvidia-nvswitch\);`},
		"switches that Fabric Manager has open": {and("nvswitches-in-one-group", func(h *host.Host) { h.Process(77, "nv-fabricmanage", ofTheHost, "/dev/nvidia-nvswitch2") }),
			switches, "HostUse: it is open in nv-fabricmanage"},
		"a twin and its audio":            {beside(twin, twinsAudio), model, "^" + binds},
		"a twin that is on VFIO":          {beside(host.Function{Address: card2, ID: "10de:2231"}), first, "^" + binds},
		"a twin that is the boot display": {func(h *host.Host) { beside(twin)(h); h.Write(h.Dir(card2)+"/boot_vga", 1) }, model, "^" + card + ".*\n(  .*\n)*  SharedGroup"},
		"AMD's dummy function":            {beside(host.Function{Address: "0000:44:00.0", ID: "1022:148a", Driver: host.NoDriver, Class: 0x130000}), model, "^" + binds},
		"a dead card":                     {func(h *host.Host) { beside()(h); h.FallOff(card) }, model, "NotAnswering"},
		"a direct region":                 {func(h *host.Host) { beside()(h); h.Reserve(12, host.DirectRegion) }, model, "ReservedMemory"},
		"a twin that is unnamed":          {beside(twin), first, "SharedGroup"},
		"a twin that is to split":         {beside(twin), first + `, {pciIDs: ["10de:2231"], mode: VGPU, profile: RTXA5000-4Q}`, "^" + card + ".*\n(  .*\n)*  SharedGroup"},
		"a twin and a NIC":                {beside(twin, nic), model, `SharedGroup: its IOMMU group also holds 0000:43:00.0 \(8086:1521, on igb\);`},
		"a USB controller":                {beside(usb), model, "SharedGroup"},
		"display mode": {host.Shapes["workstation-card-in-display-mode"], `{pciIDs: ["10de:2231"], mode: VGPU, profile: RTXA5000-4Q}`,
			"NoSRIOV: it has no SR-IOV .* display mode"},
		"no vGPU driver": {beside(), `{pciIDs: ["10de:2231"], mode: VGPU, profile: RTXA5000-4Q}`, "NoVGPUDriver"},
		"Talos": {func(h *host.Host) { beside()(h); talos(h); h.Delete("sys/bus/pci/drivers/vfio-pci") }, model,
			`ModuleMissing: .*; add "- name: vfio_pci" and "- name: vfio_iommu_type1" to machine.kernel.modules`},
		"Talos with VFIO": {func(h *host.Host) { beside()(h); talos(h) }, model, "^" + binds + "$"},
	} {
		output, err := dryRun(t, build(t, c.shape), layoutOf(c.rules), "--dry-run")
		require.NoError(t, err, output)
		assert.Regexp(t, c.want, output, name)
	}
}

func TestALayoutBindsACardBesideOneThatIsOffered(t *testing.T) {
	n := newLiveNode(t, func(h *host.Host) {
		h.PCI(host.Function{Address: card, ID: "10de:2231", Group: 12})
		h.PCI(host.Function{Address: card2, ID: "10de:2231", Group: 12, Driver: host.NoDriver})
	})
	n.run()
	n.awaitOffered(gpu, card)
	n.layout("a", whole(card, card2))
	n.awaitCard(card2, "Done")
	assert.Equal(t, []string{"bind " + card2 + " vfio-pci"}, n.Events())
}

func TestACardWaitsWithAHeldOneOfItsGroup(t *testing.T) {
	twin := t4Card(onVFIO)
	twin.Address = "0000:3c:00.0"
	n := newLiveNode(t, noShape, t4Card(onVFIO), twin)
	hold := n.hold("one", n.whole, 1)
	n.layout("a", split(t4, "T4-8Q", 0), split(twin.Address, "T4-8Q", 0))
	n.run()
	n.awaitCard(t4, "Waiting Held")
	n.awaitCard(twin.Address, "Waiting SharedGroup: "+t4+" is offered")
	assert.Empty(t, n.Events())
	require.NoError(t, api.Delete(t.Context(), hold))
	n.awaitCount(vgpus, 4)
}
