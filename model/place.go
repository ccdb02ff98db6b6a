package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/fit"
)

// demand is what must come onto one node.
type demand struct {
	devices  []*device     // each has a class
	loose    fit.Resources // units that a pod asks for by resource name
	replaced []*device     // their units count as free

	prefer  []string // nodes to try first
	exclude []string
	// object says what else speaks against a node that has the units.
	object func(*node) string
	// tolerations are those of the devices' VM, beside their classes'.
	tolerations []corev1.Toleration
	// forPod leaves taints to object, as the pod may tolerate more than its classes do.
	forPod bool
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
	for n := range s.candidates(dm) {
		if !slices.Contains(dm.prefer, n.name) && accepts(n) {
			return n, nil
		}
	}
	return nil, found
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

// hasUnits reports whether a node is eligible for a demand, and has its units free.
func (s *Snapshot) hasUnits(n *node, dm *demand) bool {
	if !n.ready || n.cordoned() && len(dm.devices) > 0 {
		return false
	}
	for _, d := range dm.devices {
		if !n.suits(d) {
			return false
		}
		// A taint neither moves a device off its node nor keeps it from returning there.
		if !dm.forPod && d.seen.node != n.name {
			if _, tainted := n.Untolerated(slices.Concat(d.class.tolerations, dm.tolerations)); tainted {
				return false
			}
		}
	}
	units, free := dm.units(n.name), fit.Resources{}
	for resource := range units {
		free[resource] = s.spare(n, resource)
	}
	for _, d := range dm.replaced {
		if d.class != nil && d.occupies(n.name) {
			free[d.class.resource] += d.count
		}
	}
	_, lacks := fit.Lacks(free, nil, units)
	return !lacks
}

// candidates yields the nodes that may have room for a whole demand, best first.
func (s *Snapshot) candidates(dm *demand) iter.Seq[*node] {
	units := dm.units("")
	var from *pool
	if len(dm.devices) > 0 {
		from = dm.devices[0].class.pool
	} else {
		from = s.byResource[slices.Min(slices.Collect(maps.Keys(units)))].pool
	}
	ranked := from.ranked(units[from.resource], dm.forPod || len(dm.tolerations) > 0)
	if len(units) == 1 {
		return ranked
	}
	// A demand of several classes adds their scores.
	nodes, scores := slices.Collect(ranked), map[*node]int64{}
	for _, n := range nodes {
		for resource, count := range units {
			scores[n] += mostAllocated(n.Allocatable[resource], s.spare(n, resource), count)
		}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), byNodeName(a, b)) })
	return slices.Values(nodes)
}

// parkForUnits waits for whatever could give a demand its units.
func (c *cycle) parkForUnits(dm *demand) {
	for resource := range dm.units("") {
		c.park(blocker{onUnits, string(resource)}, blocker{onFewerUnits, string(resource)})
	}
	for _, name := range dm.prefer {
		c.park(blocker{onNode, name})
	}
}
