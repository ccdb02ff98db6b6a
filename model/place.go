package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/fewest"
	"github.com/gpuberth/gpuberth/model/internal/fit"
)

// demand is what must come onto one node.
type demand struct {
	devices  []*device     // each has a class
	loose    fit.Resources // units that a pod asks for by resource name
	replaced []*device     // their units count as free

	prefer  []string // nodes to try first
	only    bool     // and no others
	exclude []string
	// object says what else speaks against a node that has the units.
	object func(*node) string
	// tolerations are those of the devices' VM, beside their classes'.
	tolerations []corev1.Toleration
	// pod is the one that starts, if one does. Its taints are left to object, as it may tolerate more than its classes do.
	pod   *pod
	check *fit.Check // of that pod, once a node has had its units
}

// mayTolerate reports whether a node that is tainted for its classes could still do.
func (dm *demand) mayTolerate() bool {
	return dm.pod != nil || len(dm.tolerations) > 0
}

// objections counts, by cause, the nodes that had the units and still would not do.
type objections map[string]int

// place returns the best node for a demand, or nil.
func (s *Snapshot) place(dm *demand) (*node, objections) {
	found := objections{}
	accepts := func(n *node) bool {
		if n == nil || slices.Contains(dm.exclude, n.name) || !s.hasUnits(n, dm) {
			return false
		}
		if dm.object != nil {
			if why := dm.object(n); why != "" {
				found[why]++
				return false
			}
		}
		return true
	}
	for i, name := range dm.prefer {
		if n := s.nodes[name]; !slices.Contains(dm.prefer[:i], name) && accepts(n) {
			return n, nil
		}
	}
	if dm.only {
		return nil, found
	}
	// Borrowers do not make a node less free, but one where none is in the way comes first.
	var contested []*contest
	for n := range s.candidates(dm) {
		if slices.Contains(dm.prefer, n.name) || !accepts(n) {
			continue
		}
		if dm.borrows() || len(s.borrowedOn) == 0 {
			return n, nil
		}
		t := s.contestFor(n, dm)
		if fewest.Met(t.lacksOnNode(nil)) {
			return n, nil
		}
		contested = append(contested, t)
	}
	return leastContested(contested), found
}

// units returns what a demand would add to a node. With "" it returns the whole demand.
func (dm *demand) units(nodeName string) fit.Resources {
	units := fit.Resources{}
	maps.Copy(units, dm.loose)
	for _, d := range dm.devices {
		if !d.occupies(nodeName) {
			units[d.class.resource] += d.count
		}
	}
	return units
}

// replacedOn returns the units that a demand would give up on a node.
func (dm *demand) replacedOn(nodeName string, resource corev1.ResourceName) (count int64) {
	for _, d := range dm.replaced {
		if d.class != nil && d.class.resource == resource && d.occupies(nodeName) {
			count += d.count
		}
	}
	return count
}

// earmarkedOn returns the units that are kept for it there.
func (dm *demand) earmarkedOn(nodeName string, resource corev1.ResourceName) (count int64) {
	for _, d := range dm.devices {
		if d.class.resource == resource && d.seen.earmark.node == nodeName {
			count += d.count
		}
	}
	return count
}

// eligible reports whether a node could take a demand, if it had the units.
func (s *Snapshot) eligible(n *node, dm *demand) bool {
	if !n.ready || n.cordoned() && len(dm.devices) > 0 {
		return false
	}
	// What was held on a node before it was reserved stays there, and its VM can start.
	if n.reserved() && !dm.borrows() && len(dm.units(n.name)) > 0 {
		return false
	}
	for _, d := range dm.devices {
		if !n.suits(d) {
			return false
		}
		// A taint neither moves a device off its node nor keeps it from returning there.
		if dm.pod == nil && d.seen.node != n.name {
			if _, tainted := n.Untolerated(slices.Concat(d.class.tolerations, dm.tolerations)); tainted {
				return false
			}
		}
	}
	return true
}

// hasUnits reports whether a node is eligible for a demand, and has its units.
func (s *Snapshot) hasUnits(n *node, dm *demand) bool {
	if !s.eligible(n, dm) {
		return false
	}
	if dm.borrows() {
		return s.hasSpare(n, dm)
	}
	units, free := dm.units(n.name), fit.Resources{}
	for resource := range units {
		spare, others := s.spare(n, resource), s.booked(n, earmarked, resource)-dm.earmarkedOn(n.name, resource)
		free[resource] = min(spare, max(spare-others, 0)) + dm.replacedOn(n.name, resource)
	}
	_, lacks := fit.Lacks(free, nil, units)
	return !lacks
}

// candidates yields the nodes that may have room for a whole demand: the one that it has earmarked, then the best.
func (s *Snapshot) candidates(dm *demand) iter.Seq[*node] {
	if dm.borrows() {
		return s.spareCandidates(dm)
	}
	var own *node
	for _, d := range dm.devices {
		own = cmp.Or(own, s.nodes[d.seen.earmark.node])
	}
	return func(yield func(*node) bool) {
		if own != nil && !yield(own) {
			return
		}
		for n := range s.byScore(dm) {
			if n != own && !yield(n) {
				return
			}
		}
	}
}

// parkForUnits waits for whatever could give a demand its units.
func (c *cycle) parkForUnits(dm *demand) {
	for resource := range dm.units("") {
		c.park(blocker{onRecount, string(resource)})
	}
	c.standOrPark(onUnits, dm)
	for _, name := range dm.prefer {
		c.park(blocker{onNode, name})
	}
}
