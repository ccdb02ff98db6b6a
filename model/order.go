package model

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// order binds a tenant's Pending device. A template device binds only with its pod.
func (c *cycle) order(d *device) {
	if d.template || !d.settled() || d.leaving() || d.seen.phase != v1alpha1.PhasePending || !c.knowsTenant(d.key.Namespace) {
		return
	}
	if refusal := c.checkFirstBind(d.key.Namespace, []*device{d}, premise{}); refusal != nil {
		c.explain(d, refusal)
		c.setEarmark(d, earmark{})
		return
	}
	dm := &demand{devices: []*device{d}}
	companions, _ := c.companions(d)
	for _, other := range companions {
		if other.target().occupies() {
			dm.prefer = append(dm.prefer, other.target().node)
		}
	}
	n, _ := c.place(dm)
	if n == nil {
		c.parkForUnits(dm)
		c.parkForUse(d.key.Namespace)
		// With a selector the numbers take a visit to every node, which a release must not wait for.
		if !c.timed && len(d.obj.Spec.NodeSelector) > 0 && d.refusal != nil && d.refusal.Reason == NoCapacity {
			c.waitUntil(c.now.Add(recountAfter))
		} else {
			c.explain(d, c.noCapacity(dm))
		}
		c.earmarkForOrder(d, dm)
		return
	}
	c.decide(d, placement{phase: v1alpha1.PhaseBound, node: n.name})
}

// knowsTenant parks the task until the namespace has been seen: without its parent label, budgets above it would be missed.
func (c *cycle) knowsTenant(namespace string) bool {
	if !c.namespaces.Has(namespace) {
		c.park(blocker{onTerms, namespace})
	}
	return c.namespaces.Has(namespace)
}

// checkFirstBind is the one place where Pending devices are let in, whatever admission let through.
func (c *cycle) checkFirstBind(namespace string, devices []*device, terms premise) *Refusal {
	if len(devices) == 0 {
		return nil
	}
	refusal := c.checkOrders(namespace, ordersOf(devices), terms)
	for _, d := range devices {
		if refusal == nil && !c.isGated(d.class) {
			refusal = notGated(d.class).of(d.className(), d.count)
		}
	}
	// Many may wait for one budget. An order that counts on nothing else coming or going can stand in line.
	if refusal != nil && refusal.Reason == OverBudget && len(terms.claims) == 0 {
		if w := (want{on: blocker{onTenant, refusal.Namespace}, class: refusal.Class, count: refusal.Count}); !c.available(w) {
			c.stand(w)
			c.park(blocker{onUse, refusal.Namespace})
			c.parkForTerms(namespace, nil)
			return refusal
		}
	}
	c.parkForTerms(namespace, refusal)
	return refusal
}

func notGated(c *class) *Refusal {
	return refuse(ClassNotReady, "pods that ask for %s are not being gated yet, so class %s binds nothing; if this lasts, an operator must check the MutatingWebhookConfiguration gpuberth", c.resource, c.name)
}

// parkForTerms waits for whatever could change the answer to an order. One that
// passed waits too, in case it goes on to lack capacity and then its terms change.
func (c *cycle) parkForTerms(namespace string, refusal *Refusal) {
	path, _ := c.tree.Path(namespace)
	for _, at := range path {
		c.park(blocker{onTerms, at})
	}
	if refusal != nil && refusal.Reason == OverBudget {
		c.park(blocker{onTenant, refusal.Namespace})
	}
}

// parkForUse is for an order that waits for something else. Any class's use may put it over a budget, and it must then say so and lose its earmark.
func (c *cycle) parkForUse(namespace string) {
	path, _ := c.tree.Path(namespace)
	for _, at := range path {
		if len(c.budgets[at]) > 0 {
			c.park(blocker{onUse, at})
		}
	}
}

func (c *cycle) explain(d *device, refusal *Refusal) {
	if c.isNews(d.refusal, refusal, d.told) {
		d.refusal, d.told = refusal, c.now
		c.enqueue(writeDevice, d.key)
	}
}

// isNews reports whether a refusal should replace the one that was last told.
func (c *cycle) isNews(old, refusal *Refusal, told time.Time) bool {
	switch {
	case old == nil || refusal == nil:
		return old != refusal
	case *old == *refusal:
		return false
	case old.Reason == NoCapacity && refusal.Reason == NoCapacity:
		return !c.waitUntil(told.Add(recountAfter))
	case sameMisfits(old, refusal):
		return !c.waitUntil(told.Add(time.Minute)) // Only the counts of nodes differ, and every start may change them.
	}
	return true
}

// rebind finds a node for an idle Lost device. It is already counted, so budgets are not asked.
func (c *cycle) rebind(d *device) {
	if !d.settled() || d.leaving() || d.seen.phase != v1alpha1.PhaseLost || d.seen.attached() {
		return
	}
	c.park(blocker{onNode, d.seen.node})
	if d.class == nil {
		c.explain(d, c.noSuchClass(d.className()))
		return
	}
	dm := c.party(d)
	dm.prefer = []string{d.seen.node}
	if !allSettled(dm.devices) {
		return
	}
	refusal := c.move(dm)
	if refusal != nil {
		refusal.Message = fmt.Sprintf("lost its place on node %s, and still counts against budgets; %s", d.seen.node, refusal.Message)
		c.explain(d, refusal)
		c.earmarkForLost(d, dm)
	}
}

// party returns an idle device with the idle ones that share its node and some VM: they move together.
func (s *Snapshot) party(d *device) *demand {
	companions, vms := s.companions(d)
	dm := &demand{devices: slices.DeleteFunc(companions, func(other *device) bool {
		at := other.target()
		return other.class == nil || other.leaving() || !at.counted() || at.attached() || at.node != d.seen.node
	})}
	// Several VMs take turns with a device, and may have no node in common.
	if len(vms) == 1 {
		dm.tolerations = vms[0].tolerations
		dm.object = func(n *node) string {
			if n.name == d.seen.node {
				return "" // It is no worse off there than it was.
			}
			return s.cannotRun(vms[0], n)
		}
	}
	return dm
}

// cannotRun says what would keep a stopped VM from starting on a node. A hold there would be worth nothing to it.
func (s *Snapshot) cannotRun(m *vm, n *node) string {
	required := nodeaffinity.NewRequiredNodeAffinity(m.nodeSelector, &corev1.Affinity{NodeAffinity: m.nodeAffinity})
	switch match, _ := required.Match(n.Object); {
	case !match:
		return "the VM's node selector or node affinity does not match"
	case n.Object.Labels[virtv1.NodeSchedulable] == "false":
		return "KubeVirt does not schedule VMs there"
	case slices.ContainsFunc(m.claims, func(claim key) bool { return s.cluster.OutOfReach(claim, n.Node) }):
		return "one of the VM's volumes is out of reach"
	}
	return ""
}

func allSettled(devices []*device) bool {
	return !slices.ContainsFunc(devices, func(d *device) bool { return !d.settled() })
}

// move binds idle devices on the best node that takes them all, or parks the task and says why none does.
func (c *cycle) move(dm *demand) *Refusal {
	n, found := c.place(dm)
	if n != nil {
		for _, d := range dm.devices {
			c.decide(d, placement{phase: v1alpha1.PhaseBound, node: n.name})
		}
		return nil
	}
	c.parkForUnits(dm)
	if len(found) > 0 {
		c.park(blocker{onVolumes, ""})
		return noFit(found)
	}
	return c.noCapacity(dm)
}
