package sysfs

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Process is a process of the host that has a device open.
type Process struct {
	PID  int
	Name string
}

var deviceMinor = regexp.MustCompile(`Device Minor:\s*(\d+)`)

// nodesOf returns the device nodes through which a process could use a card. parts are the card and its virtual functions.
func (h Host) nodesOf(c *Card, parts []string) (nodes []string) {
	information, _ := h.read("/proc/driver/nvidia/gpus/" + c.Address + "/information")
	if minor := deviceMinor.FindStringSubmatch(information); minor != nil {
		nodes = append(nodes, "/dev/nvidia"+minor[1])
	}
	var dirs []string
	for _, part := range parts {
		dirs = append(dirs, pciDevices+part)
	}
	for _, companion := range c.Companions {
		dirs = append(dirs, pciDevices+companion.Address)
	}
	for _, parent := range c.Parents {
		for _, vgpu := range parent.VGPUs {
			dirs = append(dirs, mdevDevices+vgpu.ID)
		}
	}
	for _, dir := range dirs {
		if group, _ := h.linkName(dir + "/iommu_group"); group != "" {
			nodes = append(nodes, vfioDir+group)
		}
		prefixes := map[string]string{"/vfio-dev": vfioDir + "devices/", "/drm": "/dev/dri/", "/accel": "/dev/accel/"}
		soundCards, _ := h.list(dir + "/sound")
		for _, name := range soundCards {
			prefixes["/sound/"+name] = "/dev/snd/"
		}
		for below, prefix := range prefixes {
			names, _ := h.list(dir + below)
			for _, name := range names {
				nodes = append(nodes, prefix+name)
			}
		}
	}
	return nodes
}

// Users returns, by device node, the processes that have it open, except those whose name is except.
// It reads every process's open files, which is costly.
func (h Host) Users(except string) (map[string][]Process, error) {
	entries, err := h.listBus("/proc")
	users := map[string][]Process{}
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry)
		if notProcess != nil {
			continue
		}
		// A process may end at any point of this.
		dir := "/proc/" + entry
		fds, _ := h.list(dir + "/fd")
		for _, fd := range fds {
			node, _ := h.link(dir + "/fd/" + fd)
			if !slices.ContainsFunc([]string{"/dev/nvidia", vfioDir, "/dev/dri/", "/dev/accel/", "/dev/snd/"}, func(prefix string) bool { return strings.HasPrefix(node, prefix) }) {
				continue
			}
			// Reading cmdline would wait for a process that is stuck in a driver.
			if name, _ := h.read(dir + "/comm"); cleanName(name) != except {
				users[node] = append(users[node], Process{pid, cmp.Or(cleanName(name), "unknown")})
			}
		}
	}
	return users, err
}
