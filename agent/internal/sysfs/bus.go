package sysfs

import (
	"strings"
	"time"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// answers reports whether a function is still on the bus. Only config is read from the device: the kernel keeps
// copies of its other files. A config that cannot be read proves nothing.
func (h Host) answers(address string) bool {
	// The kernel asks the device for every byte that is read, and lets any user read these.
	var header [12]byte
	n, _ := h.readInto(pciDevices+address+"/config", header[:])
	return isAnswer(string(header[:n]))
}

// isAnswer judges the first bytes of a config. A read that no device answers gives ones. So do a virtual
// function's first four bytes, always.
func isAnswer(header string) bool {
	// The bus gives this vendor for a device that is not ready after a reset.
	const notReady = "\x01\x00"
	return !strings.HasPrefix(header, notReady) && (len(header) <= 4 || strings.Count(header, "\xff") < len(header))
}

// asleep reports whether the kernel has cut an idle card's power. Reading its config or its link would restore that.
func (h Host) asleep(address string) bool {
	state, _ := h.read(pciDevices + address + "/power_state")
	if strings.TrimSpace(state) != "D3cold" {
		return false
	}
	// A card that has failed to wake is in D3cold too.
	status, _ := h.read(pciDevices + address + "/power/runtime_status")
	return strings.TrimSpace(status) == "suspended"
}

// inspectBus withholds a unit whose card or virtual function does not answer. That explains whatever else is wrong.
func (p *pass) inspectBus(u *Unit, routine bool) {
	if u.Vacant() || u.Console {
		return
	}
	function := u.ID
	if u.Type == v1alpha1.UnitMDev {
		function = u.Parent
	}
	switch card := u.Physical(); {
	case card == "":
		return
	case !p.cardAnswers(card):
		u.silent = card
	case !routine && function != card && !p.ask(function):
		u.silent = function
	default:
		return
	}
	u.Healthy, u.DeviceNodes = true, nil
	u.Withhold(v1alpha1.ReasonNotAnswering, "%s does not answer on the PCI bus: it has fallen off, or has not come back from a reset or "+
		"from D3cold; write 1 to %s/remove and then to /sys/bus/pci/rescan, or else power the node off and on", u.silent, pciDevices+u.silent)
}

// cardAnswers asks each card once in a pass.
func (p *pass) cardAnswers(card string) bool {
	if _, asked := p.answered[card]; !asked {
		p.answered[card] = p.ask(card)
	}
	return p.answered[card]
}

// answerLimit is longer than the reset of a sound card, or its waking, takes.
const answerLimit = 5 * time.Second

// answersInTime is answers for a scan, which other cards wait for. The kernel blocks reads of config during a
// reset, and spends minutes on that of a dead card. No second read is begun behind one that is blocked.
func (h Host) answersInTime(address string) bool {
	if _, blocked := h.reading.LoadOrStore(address, true); blocked {
		return false
	}
	answer := make(chan bool, 1)
	go func() {
		answered := h.answers(address)
		h.reading.Delete(address)
		answer <- answered
	}()
	select {
	case answered := <-answer:
		return answered
	case <-time.After(answerLimit):
		return false
	}
}

// readLink returns the state of a card's link to the port above it, or nil if the kernel knows none.
func (h Host) readLink(u *Unit) *v1alpha1.Link {
	width := func(dir, file string) int32 {
		lanes, _ := readAs(h, dir+file, parseLanes)
		return lanes
	}
	link, ends := v1alpha1.Link{Width: width(u.dir, "/current_link_width"), MaxWidth: width(u.dir, "/max_link_width")}, []string{u.dir}
	if n := len(u.Upstream); n > 0 && isAddress(u.Upstream[n-1]) {
		ends = append(ends, pciDevices+u.Upstream[n-1])
		if slot := width(ends[1], "/max_link_width"); slot > 0 {
			link.MaxWidth = min(link.MaxWidth, slot)
		}
	}
	for _, dir := range ends {
		fatal, _ := h.read(dir + "/aer_dev_fatal")
		nonFatal, _ := h.read(dir + "/aer_dev_nonfatal")
		link.FatalErrors += parseErrorTotal(fatal)
		link.NonFatalErrors += parseErrorTotal(nonFatal)
	}
	if link == (v1alpha1.Link{}) {
		return nil
	}
	return &link
}
