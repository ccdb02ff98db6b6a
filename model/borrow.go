package model

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// borrows reports whether a demand is a preemptible VM's.
func (dm *demand) borrows() bool {
	return dm.pod != nil && dm.pod.preemptible()
}

// chooseSpare returns a node where a preemptible VM can run without taking anything from anyone.
func (c *cycle) chooseSpare(p *pod, dm *demand) (*node, *Refusal) {
	if refusal := c.checkRecalls(p.key.Namespace); refusal != nil {
		return nil, refusal
	}
	pending := uncounted(dm.devices)
	overBudget := c.checkOrders(p.key.Namespace, ordersOf(pending), premise{claims: c.sharesLeft(c.recalledOn(), nil)})
	// Its share of a budget was judged on one node, so it lets go before it tries another.
	if i := slices.IndexFunc(dm.devices, func(d *device) bool { return d.seen.counted() }); i >= 0 {
		dm.prefer, dm.only = []string{dm.devices[i].seen.node}, true
	}

	var closed []*node
	misfit := c.misfit(p, dm, nil)
	dm.object = func(n *node) string {
		switch {
		case overBudget != nil && !c.withinBudgetOn(n, pending):
			return overBudget.Message
		case misfit(n) != "":
			return misfit(n)
		case !n.open(c.now):
			closed = append(closed, n)
			return "its window is closed"
		}
		return ""
	}
	n, found := c.placePod(dm)
	switch {
	case n != nil:
		return n, nil
	case dm.only:
		return nil, refuse(Reclaiming, "the spare GPUs that it was given are no longer to be had; it looks for others")
	}

	for resource := range dm.units("") {
		c.park(blocker{onSpare, string(resource)})
	}
	if len(found) > 0 {
		c.parkForFit(p, dm)
	}
	c.parkForTerms(p.key.Namespace, overBudget)
	switch {
	case len(closed) > 0:
		return nil, c.windowClosed(closed)
	case overBudget != nil:
		return nil, overBudget
	case len(found) > 0:
		return nil, noFit(found)
	}
	return nil, c.noSpare(dm)
}

// checkRecalls lends nothing of a budget for which a guaranteed VM waits.
func (c *cycle) checkRecalls(namespace string) *Refusal {
	path, _ := c.tree.Path(namespace)
	for _, at := range path {
		for p := range c.reclaimers {
			if slices.Contains(p.reclaim.budgets, at) {
				c.park(blocker{onTenant, at})
				return refuse(Reclaiming, "a guaranteed VM is taking back the budget of namespace %s from preemptible ones; this one tries again when that has started", at).at(at)
			}
		}
	}
	return nil
}

// withinBudgetOn reports whether devices would keep to their budgets on a node, where some of their units may count already.
func (s *Snapshot) withinBudgetOn(n *node, devices []*device) bool {
	claims := slices.Concat(s.sharesLeft(s.recalledOn().Delete(n.name), nil), s.sharesLeft(sets.New(n.name), devices))
	return s.checkOrders(devices[0].key.Namespace, ordersOf(devices), premise{claims: claims}) == nil
}

// recalledOn returns the nodes where guaranteed VMs wait for borrowers.
func (s *Snapshot) recalledOn() sets.Set[string] {
	nodes := sets.Set[string]{}
	for p := range s.reclaimers {
		nodes.Insert(p.reclaim.node)
	}
	return nodes
}

// sharesLeft returns how the units that count once on some nodes would change if
// devices joined their borrowers, and the lenders that are starting or moving lent no more.
// A starting VM judges its budget so, and would evict a borrower that had been let in on other terms.
func (s *Snapshot) sharesLeft(nodes sets.Set[string], joining []*device) (claims []claim) {
	starting := func(d *device) bool { return !d.target().borrowed && (d.target().attached() || !d.settled()) }
	for name := range nodes {
		claims = slices.Concat(claims, negated(s.shares[name]), s.sharedClaims(name, joining, starting))
	}
	return claims
}

// onLoan supposes the most that lending could do for a budget.
func onLoan(namespace string, orders []order) premise {
	var best premise
	for _, o := range orders {
		best.claims = append(best.claims, claim{item{shared, o.class}, namespace, o.count})
	}
	return best
}

func (s *Snapshot) hasSpare(n *node, dm *demand) bool {
	for resource := range dm.units("") {
		if sp := s.supplyOn(n, resource, dm); sp.deficit(nil) > 0 {
			return false
		}
	}
	return true
}

// spareCandidates yields the nodes that may have room for a borrower: those in a
// window, then those where it needs no lent unit, then the best score.
func (s *Snapshot) spareCandidates(dm *demand) iter.Seq[*node] {
	units, from := dm.units(""), dm.devices[0].class.pool
	nodes := from.nodes(func(b bucket) bool { return b.spare >= units[from.resource] })
	ranks := make(map[*node][3]int64, len(nodes))
	for _, n := range nodes {
		rank := [3]int64{0, 1, s.score(n, dm)}
		if len(n.windows) > 0 {
			rank[0] = 1
		}
		for resource, count := range units {
			if s.spare(n, resource)-s.booked(n, borrowed, resource) < count {
				rank[1] = 0
			}
		}
		ranks[n] = rank
	}
	slices.SortFunc(nodes, func(a, b *node) int {
		x, y := ranks[a], ranks[b]
		return cmp.Or(slices.Compare(y[:], x[:]), byNodeName(a, b))
	})
	return slices.Values(nodes)
}

// noSpare says what a preemptible VM needs. It gives no count of spare units, which differs from one borrower to the next.
func (s *Snapshot) noSpare(dm *demand) *Refusal {
	var parts []string
	for _, d := range dm.devices {
		switch largest := d.class.pool.largest(); {
		case largest == 0:
			return s.noCapacity(dm)
		case largest < d.count:
			return refuse(NoCapacity, "no room: needs, on one node, %d of class %s (no node has more than %d); ask for fewer", d.count, d.className(), largest).of(d.className(), d.count)
		}
		parts = append(parts, fmt.Sprintf("%d of class %s", d.count, d.className()))
	}
	return refuse(NoCapacity, "no room: needs, on one node, %s, and no node has that many unused units that are free or lent to this namespace; it goes ahead when enough are, or make it a guaranteed VM",
		strings.Join(parts, " and ")).of(dm.devices[0].className(), dm.devices[0].count)
}

// windowClosed names the window that opens first, and waits for it.
func (c *cycle) windowClosed(nodes []*node) *Refusal {
	opens := map[*window]time.Time{}
	for _, n := range nodes {
		for _, w := range n.windows {
			if _, known := opens[w]; !known && w.schedule != nil {
				opens[w] = w.schedule.Next(c.now)
			}
		}
	}
	if len(opens) == 0 {
		return refuse(WindowClosed, "the nodes that have spare GPUs for it are in the GPUWindow %s, which an operator must mend: %v", nodes[0].windows[0].obj.Name, nodes[0].windows[0].invalid)
	}
	first := slices.MinFunc(slices.Collect(maps.Keys(opens)), func(a, b *window) int { return cmp.Or(opens[a].Compare(opens[b]), byWindowName(a, b)) })
	c.waitUntil(opens[first])
	return refuse(WindowClosed, "the nodes that have spare GPUs for it take preemptible VMs only at certain hours; it waits for the GPUWindow %s, which opens at %s, or for room elsewhere",
		first.obj.Name, formatTime(opens[first]))
}
