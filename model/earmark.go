package model

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/fit"
)

// earmark is a node whose units are kept for a waiting device as they come free.
type earmark struct {
	node  string
	until int64 // in Unix seconds, as stored
}

func (e earmark) expiry() time.Time {
	return time.Unix(e.until, 0)
}

// bid is a waiting order's wish for an earmark.
type bid struct {
	*demand
	holders []*device // those of its devices that would carry it
	from    time.Time // when it may have one
	node    string    // the only one that will do, if there is one
	fits    func(*node) bool
}

// earmarkForOrder serves a tenant's Pending device.
func (c *cycle) earmarkForOrder(d *device, dm *demand) {
	if d.count > 1 {
		c.earmark(bid{demand: dm, holders: dm.devices, from: d.obj.CreationTimestamp.Add(c.options.EarmarkAfter)})
	}
}

// earmarkForLost keeps a Lost device's old node for it. If that is no good any more, it bids as an order would.
func (c *cycle) earmarkForLost(d *device, dm *demand) {
	b := bid{demand: dm, node: d.seen.node, holders: slices.DeleteFunc(slices.Clone(dm.devices), func(other *device) bool { return other.seen.occupies() })}
	if b.node == "" || !slices.Contains(b.holders, d) {
		return
	}
	if old := c.nodes[b.node]; (old == nil || !c.couldFree(old, b)) && len(b.holders) == len(dm.devices) && (d.count > 1 || len(dm.devices) > 1) {
		b.node, b.from = "", d.waitingSince().Add(c.options.EarmarkAfter)
		b.fits = func(n *node) bool { return dm.object == nil || dm.object(n) == "" }
	}
	c.earmark(b)
}

// earmarkForStart serves a VM's Pending template devices. A tenant's own device bids for itself.
func (c *cycle) earmarkForStart(p *pod, dm *demand) {
	b := bid{demand: dm, holders: pendingTemplates(dm)}
	var units int64
	for _, d := range dm.devices {
		if units += d.count; d.seen.occupies() {
			b.node = d.seen.node
		} else if !slices.Contains(b.holders, d) {
			units = 0
			break
		}
	}
	if len(b.holders) == 0 || units < 2 {
		c.dropEarmarks(b.holders)
		return
	}
	misfits := false
	// The node's VMs must end anyway, so the pod is held against the node's total.
	b.from, b.fits = p.vmi.created.Add(c.options.EarmarkAfter), func(n *node) bool {
		fits := c.cluster.Check(p.obj, p.facts, c.tolerationsFor(dm.units("")), c.usesGPUs).Misfit(n.Node) == ""
		misfits = misfits || !fits
		return fits
	}
	if c.earmark(b); misfits {
		c.parkForFit(p, dm)
	}
}

func pendingTemplates(dm *demand) []*device {
	return slices.DeleteFunc(uncounted(dm.devices), func(d *device) bool { return !d.template })
}

func (s *Snapshot) usesGPUs(other *fit.Pod) bool {
	return len(s.gpuRequests(other.Requests)) > 0
}

// earmark finds a node for an order that has just found no room, or checks that its node is still worth the wait.
func (c *cycle) earmark(b bid) {
	if !allSettled(b.holders) {
		return
	}
	var e earmark
	for _, d := range b.holders {
		e, b.from = cmp.Or(e, d.seen.earmark), later(b.from, d.earmarkExpired().Add(c.options.EarmarkAfter))
	}
	namespace := b.holders[0].key.Namespace
	if n := c.nodes[e.node]; n == nil || c.options.EarmarkAfter == 0 || !c.couldFree(n, b) {
		e = earmark{}
	}
	if e.node == "" && c.options.EarmarkAfter > 0 && !c.waitUntil(b.from) {
		if len(without(c.earmarks[namespace].UnsortedList(), b.holders)) > 0 {
			c.park(blocker{onEarmarks, namespace})
		} else if n := c.nearest(b); n != nil {
			e = earmark{n.name, c.now.Add(c.options.EarmarkFor).Unix()}
		}
	}
	for _, d := range b.holders {
		c.setEarmark(d, e)
	}
	if e.node == "" {
		return
	}
	if c.park(blocker{onGathered, e.node}); len(b.replaced) > 0 {
		c.park(blocker{onNode, e.node}) // It needs fewer to come free than it has earmarked.
	}
}

// nearest returns the node with the smallest shortfall that its VMs could free, or nil.
func (c *cycle) nearest(b bid) *node {
	units, from := b.units(""), b.holders[0].class.pool
	c.standOrPark(onFreeable, b.demand)
	nodes := []*node{c.nodes[b.node]}
	if b.node == "" {
		nodes = from.nodes(func(in bucket) bool { return in.freeable >= units[from.resource] })
		for _, d := range b.replaced {
			nodes = append(nodes, c.nodes[d.seen.node])
		}
	}
	shortfalls := map[*node]int64{}
	nodes = without(nodes, []*node{nil})
	for _, n := range nodes {
		shortfalls[n] = 0
		for resource, count := range b.units(n.name) {
			shortfalls[n] += max(count-b.replacedOn(n.name, resource)-c.spare(n, resource), 0)
		}
	}
	slices.SortFunc(nodes, func(x, y *node) int { return cmp.Or(cmp.Compare(shortfalls[x], shortfalls[y]), byNodeName(x, y)) })
	if i := slices.IndexFunc(nodes, func(n *node) bool { return c.couldFree(n, b) }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// couldFree reports whether an order would bind on a node once the VMs there had stopped. What is held stays held.
func (s *Snapshot) couldFree(n *node, b bid) bool {
	if b.node != "" && b.node != n.name || !s.eligible(n, b.demand) {
		return false
	}
	for resource, count := range b.units(n.name) {
		taken := s.booked(n, earmarked, resource) > b.earmarkedOn(n.name, resource)
		if taken || count > n.Allocatable[resource]-s.booked(n, kept, resource)+b.replacedOn(n.name, resource) {
			return false
		}
	}
	return b.fits == nil || b.fits(n)
}

// setEarmark is a decision that leaves the reason for the wait as it is.
func (c *cycle) setEarmark(d *device, e earmark) {
	if to := d.seen; to.earmark != e && d.settled() {
		to.earmark = e
		c.change(d, func() { d.want, d.replaces = &to, nil })
		c.write(d)
	}
}

func (c *cycle) dropEarmarks(devices []*device) {
	for _, d := range devices {
		c.setEarmark(d, earmark{})
	}
}

// expire ends an earmark whose time is up. The order then waits as long as it first did, so that others have their turn.
func (c *cycle) expire(d *device) {
	if e := d.seen.earmark; e.node != "" && !c.waitUntil(e.expiry()) {
		d.expired = e.expiry()
		c.setEarmark(d, earmark{})
	}
}

// earmarkExpired is zero if none has since the device last had a node.
func (d *device) earmarkExpired() time.Time {
	return later(d.expired, ptr.Deref(d.obj.Status.EarmarkExpiredAt, metav1.Time{}).Time)
}
