package model

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/model/internal/fewest"
)

// contest is what borrowers have that a guaranteed demand on a node needs. It holds only until the snapshot changes.
type contest struct {
	*Snapshot
	node *node
	dm   *demand

	supplies  []supply
	resources []corev1.ResourceName // that the pod asks for
	short     []int64               // of each of them, as the scheduler counts
	blockers  []*vmi                // that keep the pod away by anti-affinity or a port
	anchors   []*vmi                // that its affinity rests on, and so are spared
	// supposed are the claims on budgets that the demand would add.
	supposed []claim
	budgeted bool // a budget above the pod has borrowers
}

// contestFor needs the demand's pod, if it has one, to be on no node.
func (s *Snapshot) contestFor(n *node, dm *demand) *contest {
	t := &contest{Snapshot: s, node: n, dm: dm}
	if len(s.borrowedOn[n.name]) > 0 {
		for _, resource := range slices.Sorted(maps.Keys(dm.units(""))) {
			t.supplies = append(t.supplies, s.supplyOn(n, resource, dm))
		}
	}
	if dm.pod == nil {
		return t
	}
	for name, amount := range dm.pod.facts.Requests {
		if short := s.cluster.Requested(n.name)[name] + amount - n.Allocatable[name]; amount > 0 && short > 0 {
			t.resources, t.short = append(t.resources, name), append(t.short, short)
		}
	}
	for _, other := range dm.check.Blockers(n.Node) {
		t.blockers = append(t.blockers, s.vmis[other.Owner])
	}
	for _, other := range dm.check.Anchors(n.Node) {
		t.anchors = append(t.anchors, s.vmis[other.Owner])
	}
	t.supposed = append(charges(charged, uncounted(dm.devices)), replacing(dm.replaced).claims...)
	path, _ := s.tree.Path(dm.pod.key.Namespace)
	t.budgeted = slices.ContainsFunc(path, func(at string) bool { return len(s.budgets[at]) > 0 && s.ledger.subtrees[at].has(owed) })
	return t
}

// lacks returns how much of each thing the demand would lack, once some borrowers had gone.
func (t *contest) lacks(gone []*vmi) []int64 {
	lacking := t.lacksOnNode(gone)
	for _, l := range t.excesses(gone) {
		lacking = append(lacking, l.used-l.max)
	}
	return lacking
}

func (t *contest) lacksOnNode(gone []*vmi) []int64 {
	lacking := slices.Clone(t.short)
	for _, v := range gone {
		for p := range v.pods {
			for i, name := range t.resources {
				if p.facts.Node() == t.node.name {
					lacking[i] -= p.facts.Requests[name]
				}
			}
		}
	}
	for i := range t.supplies {
		lacking = append(lacking, t.supplies[i].deficit(gone))
	}
	return append(lacking, int64(len(without(t.blockers, gone))))
}

// excesses returns the limits on the demand's classes, with the use that they
// would have. Where guaranteed use alone is above one, that stands for the limit.
func (t *contest) excesses(gone []*vmi) []limit {
	if !t.budgeted {
		return nil
	}
	absent, nodes := sets.New(slices.Concat(t.dm.devices, t.dm.replaced)...), sets.Set[string]{}
	claims := slices.Clone(t.supposed)
	for _, v := range gone {
		claims = append(claims, negated(charges(owed, v.devices.UnsortedList()))...)
		absent.Insert(v.devices.UnsortedList()...)
	}
	for d := range absent {
		for _, at := range d.placements() {
			nodes.Insert(at.node)
		}
	}
	for name := range nodes {
		if posted := t.shares[name]; len(posted) > 0 {
			claims = slices.Concat(claims, negated(posted), t.sharedClaims(name, nil, absent.Has))
		}
	}
	var limits []limit
	for _, d := range t.dm.devices {
		// A class that may no longer be ordered has no limit to keep to.
		all, _ := t.limitsOn(d.key.Namespace, d.class, premise{claims: claims})
		firm, _ := t.limitsOn(d.key.Namespace, d.class, guaranteed(premise{claims: claims}))
		for i, l := range all {
			l.max = max(l.max, firm[i].used)
			limits = append(limits, l)
		}
	}
	return limits
}

// exceeded returns the namespaces whose budgets the demand would pass, with all borrowers in place.
func (t *contest) exceeded() []string {
	namespaces := sets.Set[string]{}
	for _, l := range t.excesses(nil) {
		if l.used > l.max {
			namespaces.Insert(l.namespace)
		}
	}
	return sets.List(namespaces)
}

// rivals returns the borrowers that may be in the way, youngest first.
func (t *contest) rivals() []*vmi {
	found := sets.New(t.blockers...).Insert(t.borrowersOn(t.node.name)...)
	if exceeded := t.exceeded(); len(exceeded) > 0 {
		for name := range t.borrowedOn {
			for _, v := range t.borrowersOn(name) {
				if path, _ := t.tree.Path(v.namespace()); len(within(path, exceeded)) > 0 {
					found.Insert(v)
				}
			}
		}
	}
	return slices.SortedFunc(maps.Keys(found.Delete(t.anchors...)), func(a, b *vmi) int { return byVMIAge(b, a) })
}

// winnable reports whether evictions can clear the way.
func (t *contest) winnable() bool {
	return fewest.Met(t.lacks(t.rivals()))
}

// victims returns the fewest running borrowers that must end, and those at the gate that must let go.
// Borrowers that are ending already count as gone. One on a node that is not ready could take
// minutes to end, so it is counted on only if the others will not do.
func (t *contest) victims() (running, starting []*vmi) {
	if fewest.Met(t.lacks(nil)) {
		return nil, nil
	}
	rivals := t.rivals()
	reachable := slices.DeleteFunc(slices.Clone(rivals), func(v *vmi) bool {
		n := t.nodes[v.node()]
		return n == nil || !n.ready
	})
	if len(reachable) < len(rivals) && fewest.Met(t.lacks(reachable)) {
		rivals = reachable
	}
	var gone, atGate, others []*vmi
	for _, v := range rivals {
		switch {
		case v.leaving():
			gone = append(gone, v)
		case !v.launched():
			atGate = append(atGate, v)
		default:
			others = append(others, v)
		}
	}
	running = fewest.Pick(others, func(picked []*vmi) []int64 { return t.lacks(slices.Concat(gone, atGate, picked)) })
	starting = fewest.Pick(atGate, func(picked []*vmi) []int64 { return t.lacks(slices.Concat(gone, running, picked)) })
	return running, starting
}

// borrowersOn returns, in no order, the VMIs that have borrowed devices on a node.
func (s *Snapshot) borrowersOn(nodeName string) []*vmi {
	found := sets.Set[*vmi]{}
	for d := range s.borrowedOn[nodeName] {
		for _, at := range d.placements() {
			if v := s.vmis[at.vmi.UID]; v != nil && at.borrowed {
				found.Insert(v)
			}
		}
	}
	return found.UnsortedList()
}

// maxContested is how many nodes are compared when all that have room have borrowers in the way.
const maxContested = 100

// leastContested returns the node where the fewest must be evicted, and among several the first.
func leastContested(contests []*contest) *node {
	if len(contests) > maxContested {
		slices.SortStableFunc(contests, func(a, b *contest) int {
			return cmp.Compare(len(a.borrowedOn[a.node.name]), len(b.borrowedOn[b.node.name]))
		})
		contests = contests[:maxContested]
	}
	var best *node
	var least int
	for _, t := range contests {
		if running, _ := t.victims(); best == nil || len(running) < least {
			best, least = t.node, len(running)
		}
	}
	return best
}
