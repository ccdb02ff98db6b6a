package sysfs

import (
	"slices"
	"strings"
)

// consoles are the vendors, or single devices, whose display controllers serve only as a machine's own screen.
var consoles = []string{
	// On servers' boards and in their BMCs.
	"1a03",                   // ASPEED
	"102b",                   // Matrox, also in HPE's iLO and Dell's iDRAC
	"1002:515e", "1002:5969", // ATI ES1000
	"1002:5159", "1002:4c59", // ATI Radeon 7000
	"1002:474d", "1002:474e", "1002:474f", "1002:4752", "1002:4753", // ATI Rage XL and XC
	"1002:4756", "1002:4757", "1002:4759", "1002:475a", // ATI Rage IIC
	"126f",                                // Silicon Motion
	"18ca",                                // XGI
	"17f3",                                // RDC
	"19e5:1711",                           // Huawei's iBMC
	"1bd4:0750",                           // Inspur
	"1db7:dc22",                           // Phytium
	"0014:7a06", "0014:7a36", "0014:7a46", // Loongson
	"deaf", // PC Weasel
	// Of hypervisors.
	"1234", "1013", "1af4", "1b36", // QEMU's standard, Cirrus, virtio and QXL
	"15ad", "fffe", // VMware
	"1414",      // Hyper-V
	"1d0f:1111", // EC2
	"80ee",      // VirtualBox
	"1ab8",      // Parallels
	"fb5d",      // bhyve
	"5853",      // Xen
	"1054:301b", // Hitachi
}

// isConsole reports that a function is the display of a BMC or a hypervisor, and has not been set up for VMs.
func (f Function) isConsole() bool {
	return isGPU(f.class) && !f.OnVFIO() && slices.ContainsFunc(consoles, func(id string) bool { return strings.HasPrefix(f.PCIID, id) })
}
