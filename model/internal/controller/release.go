package controller

import (
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/write"
	"github.com/gpuberth/gpuberth/naming"
)

// release takes a device from a VMI that has ended, and lets go of one that nobody has a claim to.
func release(c *cycle, d *state.Device) {
	if !d.Stored {
		if !isWanted(c.view, d) {
			c.Apply(c.state.ForgetDevice(d)) // If its creation lands after all, it is deleted like any other.
		}
		return
	}
	if !d.Settled() || d.Write.Busy() || d.Observed.Attached() && !userEnded(c, d) {
		return
	}
	switch deleting := d.Object.DeletionTimestamp != nil; {
	case deleting && slices.Contains(d.Object.Finalizers, naming.Finalizer):
		after := d.Object.DeepCopy()
		after.Finalizers = lists.Without(after.Finalizers, []string{naming.Finalizer})
		c.send(&d.Write, &write.Action{Verb: write.Update, Before: d.Object, After: after, Subject: deviceSubject(c.view, d)})
	case deleting:
		c.bind(d, state.Unbound()) // Somebody else's finalizer keeps the object. It must not keep the units.
	case d.Observed.Borrowed || d.Template && !isWanted(c.view, d):
		c.send(&d.Write, &write.Action{Verb: write.Delete, Before: d.Object, Subject: deviceSubject(c.view, d)})
	case d.Observed.Attached():
		c.bind(d, d.Observed.Detached())
	case d.Observed.Earmark.Node != "" && !c.waitUntil(d.Observed.Earmark.Expiry()):
		d.EarmarkExpiredAt = d.Observed.Earmark.Expiry()
		c.setEarmark(d, state.Earmark{})
	}
}

// userEnded reports whether the VMI that has a device can no longer be using it.
// A deletion timestamp is not enough, and a dead node will never report its pods finished.
func userEnded(c *cycle, d *state.Device) bool {
	vmi := c.view.VMIs.ByUID[d.Observed.VMI.UID]
	return vmi == nil || !vmi.Live() && (len(vmi.Pods) == 0 || isDead(c, d.Observed.Node))
}

// isWanted reports whether a template device has a reason to exist, other than being in use.
func isWanted(v *state.View, d *state.Device) bool {
	if v.Devices.Superseded(d) {
		return false
	}
	for _, vmi := range v.VMIs.Wanting(d) {
		if vmi.Live() {
			// What a held VM had before is kept until what it asks for now has taken its place.
			return v.Needs(vmi, d) || v.VMs.Hold(d) && !isServed(v, vmi)
		}
	}
	return d.Stored && v.VMs.Hold(d)
}

// isServed reports whether a VMI has all that it asks for. One that names no
// class may only have misspelt it, and is served when it has a node.
func isServed(v *state.View, vmi *state.VMI) bool {
	if len(vmi.References) > 0 {
		return v.FullyAttached(vmi)
	}
	return vmi.Scheduled || vmi.HasPod(func(p *state.Pod) bool { return p.Fit.Node() != "" })
}
