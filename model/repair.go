package model

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// dead reports whether a node has gone, or has been NotReady for the whole grace.
func (c *cycle) dead(nodeName string) bool {
	n := c.nodes[nodeName]
	return n == nil || !n.ready && !c.waitUntil(n.readySince.Add(c.options.LossGrace))
}

// repair deals with the devices that a node, which may have gone, can no longer keep.
func (c *cycle) repair(nodeName string) {
	n, dead := c.nodes[nodeName], c.dead(nodeName)
	var overdue []*device
	if n != nil {
		overdue = c.trackShortage(n)
	}
	for _, d := range oldestFirst(c.devicesOn[nodeName]) {
		at := d.seen
		switch {
		case !d.settled():
		case at.attached():
			if dead {
				at.phase = v1alpha1.PhaseLost
			} else if n.ready {
				at.phase = v1alpha1.PhaseAttached
			}
			c.decide(d, at)
		case !at.occupies() || d.leaving():
		case dead || !n.suits(d) || slices.Contains(overdue, d):
			c.displace(d)
		}
	}
	if n != nil && n.cordoned() {
		c.enqueue(evacuateNode, key{Name: nodeName})
	}
	if n != nil && len(c.borrowedOn[nodeName]) > 0 {
		c.enqueue(reclaimHeld, key{Name: nodeName})
	}
	if n != nil && !n.open(c.now) {
		for _, w := range n.windows {
			if len(c.borrowedOn[nodeName]) > 0 || !w.obj.Status.Cleared {
				c.enqueue(runWindow, keyOf(w.obj))
			}
		}
	}
}

// displace moves an idle device off its node, or else lets it become Lost.
func (c *cycle) displace(d *device) {
	if d.class != nil {
		dm := c.party(d)
		dm.exclude = []string{d.seen.node}
		if allSettled(dm.devices) && c.move(dm) == nil {
			return
		}
	}
	c.decide(d, placement{phase: v1alpha1.PhaseLost, node: d.seen.node})
}

// evacuate moves idle devices off a cordoned node as others come to have room.
func (c *cycle) evacuate(n *node) {
	if !n.cordoned() {
		return
	}
	for _, d := range oldestFirst(c.devicesOn[n.name]) {
		if !d.settled() || d.seen.phase != v1alpha1.PhaseBound || d.leaving() || d.class == nil {
			continue
		}
		if dm := c.party(d); allSettled(dm.devices) && !slices.ContainsFunc(dm.devices, stays) {
			c.move(dm)
		}
	}
}

func stays(d *device) bool {
	return d.class != nil && d.class.obj.Spec.OnCordon == v1alpha1.CordonStay
}

// trackShortage notes since when a ready node has had too few units for its
// devices. It returns those that have not fitted for the whole grace.
func (c *cycle) trackShortage(n *node) []*device {
	var resources []corev1.ResourceName
	for d := range c.devicesOn[n.name] {
		if n.ready && d.class != nil && !slices.Contains(resources, d.class.resource) {
			resources = append(resources, d.class.resource)
		}
	}
	since := map[corev1.ResourceName]time.Time{}
	var overdue []*device
	for _, resource := range resources {
		unfit := c.unfit(n, resource)
		if len(unfit) == 0 {
			continue
		}
		if since[resource] = n.shortSince[resource]; since[resource].IsZero() {
			since[resource] = c.shortageBegan(n, resource)
		}
		if !c.waitUntil(since[resource].Add(c.options.LossGrace)) {
			overdue = append(overdue, unfit...)
		}
	}
	if len(since) > 0 || len(n.shortSince) > 0 {
		n.shortSince = since
		for d := range c.devicesOn[n.name] {
			c.enqueue(writeDevice, d.key)
		}
	}
	return overdue
}

// shortageBegan is now, unless a device's condition says that an earlier leader had noticed it.
func (c *cycle) shortageBegan(n *node, resource corev1.ResourceName) time.Time {
	began := c.now
	for d := range c.devicesOn[n.name] {
		stored := meta.FindStatusCondition(d.obj.Status.Conditions, v1alpha1.ConditionNodeAvailable)
		if stored != nil && stored.Reason == reasonTooFewUnits && d.seen.node == n.name &&
			d.class != nil && d.class.resource == resource && stored.LastTransitionTime.Time.Before(began) {
			began = stored.LastTransitionTime.Time
		}
	}
	return began
}

// unfit returns the devices for which an over-booked node has no units. Pods
// keep theirs, then devices that a VM is about to use, then the oldest. Devices
// that are on their way out need none: a hold that is being resized is booked twice for a moment.
func (s *Snapshot) unfit(n *node, resource corev1.ResourceName) []*device {
	if s.spare(n, resource) >= 0 {
		return nil
	}
	var replaced []types.UID
	for d := range s.devicesOn[n.name] {
		if !d.settled() {
			replaced = append(replaced, d.replaces...)
		}
	}
	var running, starting, idle, unfit []*device
	for _, d := range oldestFirst(s.devicesOn[n.name]) {
		switch v := s.vmis[d.target().vmi.UID]; {
		case d.class == nil || d.class.resource != resource || !d.occupies(n.name) || d.target().borrowed:
		case v != nil && v.launched():
			running = append(running, d)
		case v != nil:
			starting = append(starting, d)
		case !d.leaving() && !s.superseded(d) && !slices.Contains(replaced, d.obj.UID):
			idle = append(idle, d)
		}
	}
	room := n.Allocatable[resource] - s.booked(n, loose, resource)
	for i, d := range slices.Concat(running, starting, idle) {
		fits := d.count <= room
		if fits || i < len(running) {
			room -= d.count
		}
		if !fits {
			unfit = append(unfit, d)
		}
	}
	return unfit
}
