package model

import (
	"slices"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// release takes a device from a VMI that has ended, and lets go of one that nobody has a claim to.
func (c *cycle) release(d *device) {
	if !d.stored {
		if !c.isWanted(d) {
			c.forget(d) // If its creation lands after all, it is deleted like any other.
		}
		return
	}
	if !d.settled() || d.busy() || d.seen.attached() && !c.ended(d) {
		return
	}
	switch {
	case d.obj.DeletionTimestamp != nil && slices.Contains(d.obj.Finalizers, naming.Finalizer):
		after := d.obj.DeepCopy()
		after.Finalizers = withoutFinalizer(after.Finalizers)
		c.send(&d.flight, &Action{Verb: Update, Before: d.obj, After: after, Subject: c.deviceSubject(d)})
	case d.obj.DeletionTimestamp != nil:
		// Somebody else's finalizer keeps the object. It must not keep the units.
		c.decide(d, placement{phase: v1alpha1.PhasePending})
	case d.seen.borrowed || d.template && !c.isWanted(d):
		c.send(&d.flight, &Action{Verb: Delete, Before: d.obj, Subject: c.deviceSubject(d)})
	case d.seen.attached():
		c.decide(d, d.seen.detached())
	default:
		c.expire(d)
	}
}

func withoutFinalizer(finalizers []string) []string {
	return slices.DeleteFunc(finalizers, func(name string) bool { return name == naming.Finalizer })
}

// ended reports whether the VMI that has a device can no longer be using it. A
// deletion timestamp is not enough, and a dead node will never report its pods finished.
func (c *cycle) ended(d *device) bool {
	v := c.vmis[d.seen.vmi.UID]
	return v == nil || !v.live() && (len(v.pods) == 0 || c.dead(d.seen.node))
}

// isWanted reports whether a template device has a reason to exist, other than being in use.
func (s *Snapshot) isWanted(d *device) bool {
	if s.superseded(d) {
		return false
	}
	for _, v := range s.wanting(d) {
		if v.live() {
			// What a held VM had before is kept until what it asks for now has taken its place.
			return s.needs(v, d) || s.isHeld(d) && !s.hasItsPlace(v)
		}
	}
	return d.stored && s.isHeld(d)
}

// hasItsPlace reports whether a VMI has all that it asks for. One that names no
// class may only have misspelt it, and has its place when it has a node.
func (s *Snapshot) hasItsPlace(v *vmi) bool {
	if len(v.refs) > 0 {
		return s.fullyAttached(v)
	}
	return v.scheduled || slices.ContainsFunc(v.pods.UnsortedList(), func(p *pod) bool { return p.facts.Node() != "" })
}
