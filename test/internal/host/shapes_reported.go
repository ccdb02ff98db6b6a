package host

import (
	"fmt"
	"strings"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// These machines are rebuilt from their owners' public bug reports.

// One card has read as ones since its VM stopped, and is still on vfio-pci.
func deadAfterReset(h *Host) {
	h.PCI(Function{Address: "0000:0c:00.0", ID: "1002:75a3", Group: 20, Class: Accelerator})
	h.PCI(Function{Address: "0000:3d:00.0", ID: "1002:75a3", Group: 21, Class: Accelerator})
	h.FallOff("0000:0c:00.0")
	h.Withheld["0000:0c:00.0"] = "does not answer on the PCI bus"
	h.Offered["0000:3d:00.0"] = Offer{Group: 21}
}

// A ProLiant's firmware reserves memory for the card's audio function.
func rmrrOnTheCard(h *Host) {
	h.PCI(Function{Address: "0000:04:00.0", ID: "10de:1c03", Group: 30, Class: VGA})
	h.PCI(Function{Address: "0000:04:00.1", ID: "10de:10f1", Group: 30, Class: Audio})
	h.Reserve(30, DirectRegion, MSIRegion)
	h.Withheld["0000:04:00.0"] = "the firmware reserves memory at 0x00000000bdf83000"
}

// On Linux 5.14 the boot card is on vfio-pci while efifb keeps part of its second BAR.
func framebufferHoldsTheBAR(h *Host) {
	const card = "0000:b3:00.0"
	h.Write(h.PCI(Function{Address: card, ID: "10de:1bb0", Group: 70, Class: VGA})+"/boot_vga", 1)
	h.PCI(Function{Address: "0000:b3:00.1", ID: "10de:10f0", Group: 70, Class: Audio})
	h.BARs(card, [2]uint64{0xfa000000, 0xfaffffff}, [2]uint64{0xe0000000, 0xefffffff})
	h.Write("proc/iomem", "e0000000-efffffff : "+card+"\n  e0000000-e02fffff : efifb")
	h.Withheld[card] = "framebuffer (efifb"
}

// An ES1000 and an SM750.
func unlistedConsoles(h *Host) {
	h.Write(h.PCI(Function{Address: "0000:01:01.0", ID: "1002:515e", Group: 9, Driver: "radeon", Class: VGA})+"/boot_vga", 1)
	h.PCI(Function{Address: "0000:02:00.0", ID: "126f:0750", Group: 10, Driver: NoDriver, Class: VGA})
	h.Withheld = map[string]string{"0000:01:01.0": "console", "0000:02:00.0": "console"}
}

const integratedGPU = "0000:00:02.0"

func bootsFromIntegratedGPU(h *Host, id, driver string) (dir string) {
	dir = h.PCI(Function{Address: integratedGPU, ID: id, Group: 0, Driver: driver, Class: VGA, NUMA: NoNUMA})
	h.Write(dir+"/boot_vga", 1)
	h.Reserve(0, RelaxableRegion, MSIRegion)
	return dir
}

// A boot display with a relaxable region and no framebuffer on it is usable.
func wholeIGPU(h *Host) {
	bootsFromIntegratedGPU(h, "8086:46d1", "vfio-pci")
	h.Offered[integratedGPU] = Offer{Group: 0, Type: v1alpha1.UnitPassthrough, NUMA: new(NoNUMA)}
}

// The boot display lists GVT-g's types, and has no mdev yet.
func gvtGAfterBoot(h *Host) {
	types := bootsFromIntegratedGPU(h, "8086:5912", "i915") + "/mdev_supported_types/i915-"
	for name, available := range map[string]int{"GVTg_V5_4": 1, "GVTg_V5_8": 2} {
		h.Write(types+name+"/name", name)
		h.Write(types+name+"/available_instances", available)
		h.Mkdir(types + name + "/devices")
	}
	h.Withheld[integratedGPU] = "mdev_supported_types"
}

// Each card is on gim, and has one virtual function with an ID of its own. The second of those is not bound yet.
func mi300xUnderGIM(h *Host) {
	for i, bus := range []string{"85", "a6"} {
		card := "0000:" + bus + ":00.0"
		dir := h.PCI(Function{Address: card, ID: "1002:74a1", Group: 40 + 10*i, Driver: "gim", Class: Accelerator, NUMA: 1})
		h.VF(card, Function{Address: "0000:" + bus + ":02.0", ID: "1002:74b5", Group: 41 + 10*i, Driver: []string{"vfio-pci", NoDriver}[i], Class: Accelerator})
		h.Write(dir+"/sriov_totalvfs", 1)
	}
	h.Offered["0000:85:02.0"] = Offer{Group: 41, Type: v1alpha1.UnitVF, PCIID: "1002:74b5", NUMA: new(1)}
	h.Withheld["0000:a6:02.0"] = "vfio-pci"
}

// AMD's dummy host bridge has no driver, and blocks nothing. The second card is not bound yet.
func dummyHostBridgeInGroup(h *Host) {
	for i, driver := range []string{"vfio-pci", NoDriver} {
		root, group := fmt.Sprintf("0000:%x:03.", 0x40*(i+1)), 44+20*i
		h.PCI(Function{Address: root + "0", ID: "1022:1482", Group: group, Driver: NoDriver, Class: HostBridge})
		h.PCI(Function{Address: root + "1", ID: "1022:1483", Group: group, Driver: "pcieport", Class: Bridge})
		h.PCI(Function{Address: fmt.Sprintf("0000:%x:00.0", 0x40*(i+1)+1), ID: "10de:20b5", Group: group, Driver: driver, Behind: root + "1"})
	}
	h.Offered["0000:41:00.0"] = Offer{Group: 44}
	h.Withheld["0000:81:00.0"] = "vfio-pci"
}

// An HGX H200 as installed: the GPUs apart, all four NVSwitches together, and all on NVIDIA's drivers.
func nvswitchesInOneGroup(h *Host) {
	h.Mkdir("sys/bus/pci/drivers/vfio-pci")
	for bus, group := range map[string]int{"18": 59, "2a": 50, "3a": 41, "5d": 15, "9a": 107, "ab": 98, "ba": 89, "db": 79} {
		h.PCI(Function{Address: "0000:" + bus + ":00.0", ID: "10de:2335", Group: group, Driver: nvidia})
		h.Withheld["0000:"+bus+":00.0"] = nvidia
	}
	for bus := 5; bus <= 8; bus++ {
		h.PCI(Function{Address: fmt.Sprintf("0000:%02x:00.0", bus), ID: "10de:22a3", Group: 114, Driver: "nvidia-nvswitch", Class: NVSwitch})
	}
}

// No NVSwitch is on the bus: four ConnectX-7 functions manage them. Each GPU is behind another ConnectX-7's switch, beside its NIC.
func hgxB200(h *Host) {
	for function := range 4 {
		h.PCI(Function{Address: fmt.Sprint("0000:05:00.", function), ID: "15b3:1021", Group: 2 + function, Driver: "mlx5_core", Class: InfiniBand})
	}
	group := 9
	for i, bus := range []int{0x15, 0x3d, 0x4c, 0x5b, 0x97, 0xbd, 0xcb, 0xd9} {
		add := func(behind string, busOffset int, slot, id, driver string, class int) string {
			group++
			address := fmt.Sprintf("0000:%02x:%s", bus+busOffset, slot)
			h.PCI(Function{Address: address, ID: id, Group: group, Driver: driver, Class: class, NUMA: i / 4, Behind: behind})
			return address
		}
		bridge := func(behind string, busOffset int, slot string) string {
			return add(behind, busOffset, slot, "15b3:1979", "pcieport", Bridge)
		}
		top := bridge(add("", 0, "01.0", "8086:352a", "pcieport", Bridge), 1, "00.0")
		add(bridge(top, 2, "00.0"), 3, "00.0", "15b3:1021", "mlx5_core", InfiniBand)
		gpu := add(bridge(bridge(bridge(top, 2, "02.0"), 4, "00.0"), 5, "00.0"), 6, "00.0", "10de:2901", "vfio-pci", GPU3D)
		h.Offered[gpu] = Offer{Group: group, PCIID: "10de:2901", NUMA: new(i / 4)}
	}
}

// An RTX A5000 as sold has display outputs and audio, and so no SR-IOV, even on the vGPU driver.
func workstationCardInDisplayMode(h *Host) {
	h.Write("sys/module/nvidia_vgpu_vfio/initstate", "live")
	h.PCI(Function{Address: "0000:82:00.0", ID: "10de:2231", Group: 55, Driver: nvidia, Class: VGA})
	h.PCI(Function{Address: "0000:82:00.1", ID: "10de:1aef", Group: 55, Driver: "snd_hda_intel", Class: Audio})
	h.Withheld["0000:82:00.0"] = nvidia
}

// One A100 with three sizes, one of them with media engines.
func migBackedMDevs(h *Host) {
	const card = "0000:17:00.0"
	h.PCI(Function{Address: card, ID: "10de:20b5", Group: 20, Driver: nvidia})
	for i, t := range []VGPUType{{699, "GRID A100D-1-10C"}, {707, "GRID A100D-1-10CME"}, {701, "GRID A100D-3-40C"}} {
		vf := fmt.Sprint("0000:17:00.", 4+i)
		h.VF(card, Function{Address: vf, ID: "10de:20b5", Group: 104 + i, Driver: nvidia})
		h.Offered[h.MDev(vf, t, 204+i)] = Offer{Group: 204 + i, Profile: strings.TrimPrefix(t.Name, "GRID ")}
	}
}

// Heterogeneous mode, in a second PCI domain.
func mixedSizesOnOneCard(h *Host) {
	const card, model = "0001:c8:00.0", "RTX Pro 6000 Blackwell DC-"
	h.PCI(Function{Address: card, ID: "10de:2bb5", Group: 30, Driver: nvidia})
	h.VGPUVF(card, Function{Address: "0001:c8:00.2", ID: "10de:2bb5", Group: 72}, 1519)
	h.VGPUVF(card, Function{Address: "0001:c8:00.3", ID: "10de:2bb5", Group: 73}, 1523)
	h.VGPUVF(card, Function{Address: "0001:c8:00.4", ID: "10de:2bb5", Group: 74}, 0,
		VGPUType{1519, "NVIDIA " + model + "3Q"}, VGPUType{1520, "NVIDIA " + model + "3A"}, VGPUType{1523, "NVIDIA " + model + "6Q"})
	h.Offered["0001:c8:00.2"] = Offer{Group: 72, Profile: model + "3Q"}
	h.Offered["0001:c8:00.3"] = Offer{Group: 73, Profile: model + "6Q"}
}
