package model

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/fewest"
)

// reclaim is a guaranteed pod's wait for borrowers to end. None of it is stored:
// a new leader counts the borrowers that are ending as gone, and so comes to the same.
type reclaim struct {
	node string
	// since is its place in the line for what comes free there.
	since time.Time
	// firm are the idle devices there that lent nothing at that time. Their units never were its to have.
	firm []*device
	// budgets are the namespaces whose budgets it waits for.
	budgets []string
}

// verdict is what a guaranteed start means for borrowers.
type verdict struct {
	running, starting []*vmi
	// wait is nil if the pod need not wait for them.
	wait *reclaim
}

// judge needs the pod to be on no node.
func (c *cycle) judge(p *pod, dm *demand, n *node) verdict {
	if dm.borrows() || len(c.borrowedOn) == 0 {
		return verdict{}
	}
	var v verdict
	t := c.contestFor(n, dm)
	v.running, v.starting = t.victims()

	wait := c.standing(p, dm, n)
	t.passOver(p, wait)
	if wait.budgets = t.exceeded(); !fewest.Met(t.lacks(nil)) {
		v.wait = wait
	}
	return v
}

// standing returns a pod's place in the line on a node.
func (c *cycle) standing(p *pod, dm *demand, n *node) *reclaim {
	if p.reclaim != nil && p.reclaim.node == n.name {
		return &reclaim{node: n.name, since: p.reclaim.since, firm: p.reclaim.firm}
	}
	return &reclaim{node: n.name, since: c.now, firm: c.firmOn(n, dm)}
}

// firmOn returns the idle devices on a node that lend nothing, but for a demand's own.
func (s *Snapshot) firmOn(n *node, dm *demand) []*device {
	return slices.DeleteFunc(without(s.devicesOn[n.name].UnsortedList(), slices.Concat(dm.devices, dm.replaced)), func(d *device) bool {
		return d.class == nil || !d.occupies(n.name) || d.target().attached() || s.givesUp(d, n.name) || s.lendTo(d) != ""
	})
}

// passOver leaves out whatever joined the line after a pod. Without that, a stream of reclaims, holds
// or withdrawn loans on one node or budget would keep the first waiting for the last.
// A hold that an earlier pod did not count on need not wait for that pod's GPUs either.
func (t *contest) passOver(p *pod, place *reclaim) {
	free := func(resource corev1.ResourceName, count int64) {
		if i := slices.IndexFunc(t.supplies, func(sp supply) bool { return sp.resource == resource }); i >= 0 {
			t.supplies[i].free += count
		}
	}
	for other := range t.reclaimers {
		if other == p {
			continue
		}
		behind := cmp.Or(other.reclaim.since.Compare(place.since), byPodAge(other, p)) > 0
		if behind {
			t.supposed = append(t.supposed, negated(other.promised)...)
		}
		if other.facts.Node() != t.node.name {
			continue
		}
		apart := len(t.dm.loose) == 0 && len(without(t.dm.devices, other.reclaim.firm)) == 0
		for resource, count := range other.facts.Requests {
			if !behind && (!apart || t.byResource[resource] == nil) {
				continue
			}
			free(resource, count)
			if i := slices.Index(t.resources, resource); i >= 0 {
				t.short[i] -= count
			}
		}
		for _, d := range place.firm {
			if behind && other.vmi != nil && other.vmi.devices.Has(d) && d.class != nil {
				free(d.class.resource, -d.count)
			}
		}
	}
	for _, d := range without(t.firmOn(t.node, t.dm), place.firm) {
		free(d.class.resource, d.count)
	}
}

// await records what a pod waits for, or with nil that it waits for no borrower.
func (s *Snapshot) await(p *pod, wait *reclaim) {
	for _, at := range without(ptr.Deref(p.reclaim, reclaim{}).budgets, ptr.Deref(wait, reclaim{}).budgets) {
		s.queue.signal(blocker{onTenant, at})
	}
	if p.reclaim = wait; wait == nil {
		s.reclaimers.Delete(p)
	} else {
		s.reclaimers.Insert(p)
	}
}

// promise sets units and budget aside for devices that may not bind until borrowers have left their budget.
func (s *Snapshot) promise(p *pod, dm *demand, n *node) {
	claims, units := charges(promised, uncounted(dm.devices)), dm.units(n.name)
	for _, d := range dm.replaced {
		if d.class != nil && d.occupies(n.name) {
			units[d.class.resource] -= d.count
		}
		// What it replaces stays charged until then.
		if i := slices.IndexFunc(claims, func(c claim) bool { return c.name == d.className() }); i >= 0 {
			claims[i].count = max(claims[i].count-d.count, 0)
		}
	}
	for resource, count := range units {
		if count > 0 {
			claims = append(claims, claim{item{loose, string(resource)}, n.name, count})
		}
	}
	s.post(&p.promised, claims)
}

func (c *cycle) reclaiming(v verdict) *Refusal {
	if v.wait == nil {
		return nil
	}
	what := "what it needs on node " + v.wait.node
	if len(v.wait.budgets) > 0 {
		what = "the budget that it needs in namespace " + v.wait.budgets[0]
	}
	return refuse(Reclaiming, "preemptible VMs have %s; they are being stopped, and it starts by itself when they have ended, which they must within %s",
		what, c.options.ReclaimGrace+killAfter)
}

// carryOut evicts a verdict's borrowers for a pod, and waits for them if it must.
func (c *cycle) carryOut(p *pod, dm *demand, v verdict) {
	for _, victim := range slices.Concat(v.running, v.starting) {
		whom := "a guaranteed VM in another namespace"
		if subject := podSubject(p); subject.Namespace == victim.namespace() {
			whom = "the " + subject.Kind + " " + subject.Name
		}
		c.evict(victim, refuse(Reclaimed, "this preemptible VM was stopped for %s, which needs its GPUs, its room on the node or its budget", whom))
	}
	if v.wait != nil {
		c.park(blocker{onNode, v.wait.node})
		c.parkForFit(p, dm)
		c.parkForTerms(p.key.Namespace, nil)
		for _, at := range v.wait.budgets {
			c.park(blocker{onTenant, at})
		}
	}
}

// reclaimHeld clears the units of idle devices that do not lend them, so that their VMs start at once.
func (c *cycle) reclaimHeld(n *node) {
	// A start that is on its way chooses first, as it may need more than units.
	if !n.ready || !allSettled(c.devicesOn[n.name].UnsortedList()) {
		return
	}
	t, resources := c.contestFor(n, &demand{}), sets.Set[corev1.ResourceName]{}
	for d := range c.borrowedOn[n.name] {
		// A dip in allocatable is not a loss, and over-booking is for repair to deal with.
		if d.class != nil && n.Allocatable[d.class.resource] > 0 && c.spare(n, d.class.resource) >= 0 {
			resources.Insert(d.class.resource)
		}
	}
	for _, resource := range sets.List(resources) {
		sp := c.supplyOn(n, resource, &demand{})
		// A card that fails under a VM evicts nobody by itself.
		unused := c.spare(n, resource) - c.booked(n, borrowed, resource)
		for d := range c.devicesOn[n.name] {
			if d.class != nil && d.class.resource == resource && d.occupies(n.name) && !d.target().attached() {
				unused += d.count
			}
		}
		sp.free += max(-unused, 0)
		t.supplies = append(t.supplies, sp)
	}
	running, starting := t.victims()
	for _, victim := range slices.Concat(running, starting) {
		c.evict(victim, refuse(Reclaimed, "this preemptible VM was stopped for a GPUDevice that holds its GPUs, and does not lend them to this namespace"))
	}
}
