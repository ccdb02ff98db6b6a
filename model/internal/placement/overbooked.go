package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuberth/gpuberth/model/internal/state"
)

// Unfit returns the devices for which an over-booked node has no units. Pods keep theirs, then devices that a VM is
// about to use, then the oldest. Devices on their way out need none: a hold that is being resized is booked twice.
func Unfit(v *state.View, n *state.Node, resource corev1.ResourceName) []*state.Device {
	units := v.Units(n, resource)
	if units.Unbooked() >= 0 {
		return nil
	}
	var replaced []types.UID
	for d := range v.Devices.OnNode[n.Name] {
		if !d.Settled() {
			replaced = append(replaced, d.Replaces...)
		}
	}
	var running, starting, idle, unfit []*state.Device
	for _, d := range state.OldestFirst(v.Devices.OnNode[n.Name]) {
		switch vmi := v.VMIs.ByUID[d.Target().VMI.UID]; {
		case !d.HasResource(resource) || !d.Occupies(n.Name) || d.Target().Borrowed:
		case vmi.Launched():
			running = append(running, d)
		case vmi != nil:
			starting = append(starting, d)
		case !d.Leaving() && !v.Devices.Superseded(d) && !slices.Contains(replaced, d.Object.UID):
			idle = append(idle, d)
		}
	}
	room := units.ForDevices()
	for i, d := range slices.Concat(running, starting, idle) {
		fits := d.Count <= room
		if fits || i < len(running) {
			room -= d.Count
		}
		if !fits {
			unfit = append(unfit, d)
		}
	}
	return unfit
}
