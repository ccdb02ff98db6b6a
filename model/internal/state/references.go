package state

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/internal/message"
)

// DeviceFor returns the device that stands for one of a VMI's references, or nil.
func (f *Facts) DeviceFor(vmi *VMI, ref message.Reference) *Device {
	usable := func(d *Device) bool {
		staying := !d.Leaving() && !f.Devices.Superseded(d)
		return d.ClassName() == ref.Class && d.Count == ref.Count && (staying || d.Observed.VMI.UID == vmi.UID)
	}
	if ref.Device != "" {
		if d := f.Devices.ByKey[vmi.DeviceKey(ref)]; d != nil && !d.Template && usable(d) {
			return d
		}
		return nil
	}
	// There is more than one only after a late write by a former leader.
	var best *Device
	rank := func(d *Device) int {
		switch {
		case vmi.Devices.Has(d):
			return 2
		case d.Target().Counted():
			return 1
		}
		return 0
	}
	for _, d := range OldestFirst(f.Devices.Templates[vmi.Key]) {
		if vmi.Owns(d) && usable(d) && (best == nil || rank(d) > rank(best)) {
			best = d
		}
	}
	return best
}

// Needs reports whether a device stands for one of a VMI's references.
func (f *Facts) Needs(vmi *VMI, d *Device) bool {
	return slices.ContainsFunc(vmi.References, func(ref message.Reference) bool { return f.DeviceFor(vmi, ref) == d })
}

// FullyAttached reports whether every device that a VMI needs has been observed attached to it.
func (f *Facts) FullyAttached(vmi *VMI) bool {
	return !slices.ContainsFunc(vmi.References, func(ref message.Reference) bool {
		d := f.DeviceFor(vmi, ref)
		return d == nil || d.Observed.VMI.UID != vmi.UID
	})
}

// DevicesOf returns the devices that a VM owns or names.
func (f *Facts) DevicesOf(vm *VM) (devices []*Device) {
	for d := range f.Devices.Templates[vm.Key] {
		if d.Owner.UID == vm.UID {
			devices = append(devices, d)
		}
	}
	for _, key := range vm.Named {
		if d := f.Devices.ByKey[key]; d != nil && !d.Template {
			devices = append(devices, d)
		}
	}
	return devices
}

// Colocated returns, oldest first, a device and those that some VM needs on the same node, and those VMs.
func (f *Facts) Colocated(d *Device) ([]*Device, []*VM) {
	devices, vms := sets.New(d), sets.Set[*VM]{}
	for next := []*Device{d}; len(next) > 0; next = next[1:] {
		for _, vm := range f.VMs.Using(next[0]) {
			if vms.Has(vm) {
				continue
			}
			vms.Insert(vm)
			for _, other := range f.DevicesOf(vm) {
				if !devices.Has(other) {
					devices.Insert(other)
					next = append(next, other)
				}
			}
		}
	}
	return OldestFirst(devices), vms.UnsortedList()
}
