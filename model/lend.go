package model

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Units are counts, so no borrower has any one lender's. All that matters on a
// node is that its borrowers can be matched to units which are free or lent to
// them. That is worked out afresh whenever it is asked, and never stored.

// anyone is the lendTo that every namespace is below.
const anyone = "*"

// lendTo returns to whom a device's units are lent while it is idle, or "".
func (s *Snapshot) lendTo(d *device) string {
	if m := s.vmWith(d.ownerKey(), d.owner.UID); d.template && m != nil && m.lendTo != "" {
		return m.lendTo
	}
	return d.obj.Spec.LendTo
}

// LendTo returns to whom a device's units are lent while it is idle, or "". For a VM's hold, that is the VM's to say.
func (s *Snapshot) LendTo(namespace, deviceName string) string {
	if d := s.devices[key{Namespace: namespace, Name: deviceName}]; d != nil {
		return s.lendTo(d)
	}
	return ""
}

// patrons returns the values of lendTo that let a namespace borrow, narrowest first.
func (s *Snapshot) patrons(namespace string) []string {
	path, _ := s.tree.Path(namespace)
	return append(path, anyone)
}

// supply is what the borrowers of one resource on one node can run on.
type supply struct {
	resource corev1.ResourceName
	free     int64            // negative if the node is over-booked
	lent     map[string]int64 // by lendTo
	loans    []loan
}

// loan is what one device borrows.
type loan struct {
	vmi     *vmi
	count   int64
	patrons []string
}

// supplyOn returns a node's supply as it would be with a demand there. Units
// that a device is about to give up count as free, except for a new borrower.
func (s *Snapshot) supplyOn(n *node, resource corev1.ResourceName, dm *demand) supply {
	sp := supply{resource: resource, free: s.spare(n, resource), lent: map[string]int64{}}
	if !dm.borrows() {
		sp.free -= dm.units(n.name)[resource]
	}
	for _, d := range dm.devices {
		switch {
		case d.class.resource != resource:
		case dm.borrows():
			sp.loans = append(sp.loans, loan{dm.pod.vmi, d.count, s.patrons(d.key.Namespace)})
		case dm.pod == nil:
			sp.lent[s.lendTo(d)] += d.count
		}
	}
	for d := range s.devicesOn[n.name] {
		if d.class == nil || d.class.resource != resource || slices.Contains(dm.devices, d) {
			continue
		}
		switch at, occupies := d.placementOn(n.name); {
		case !occupies:
		case at.borrowed:
			// The loan ends with its VMI, and not with its device, whose tenant could hold that up by writing to it.
			if v := s.vmis[at.vmi.UID]; v.live() || len(v.pods) > 0 {
				sp.loans = append(sp.loans, loan{v, d.count, s.patrons(d.key.Namespace)})
			}
		case at.attached():
		case !dm.borrows() && (slices.Contains(dm.replaced, d) || s.givesUp(d, n.name)):
			sp.free += d.count
		default:
			sp.lent[s.lendTo(d)] += d.count
		}
	}
	delete(sp.lent, "")
	return sp
}

func (s *Snapshot) givesUp(d *device, nodeName string) bool {
	return d.leaving() || s.superseded(d) || !d.occupies(nodeName)
}

// deficit returns how many borrowed units would have nothing to run on, once
// some borrowers had gone. Each takes the narrowest loan first, which leaves the most for the others.
func (sp *supply) deficit(gone []*vmi) int64 {
	var borrowed, matched, lent int64
	taken := map[string]int64{}
	for _, l := range sp.loans {
		if slices.Contains(gone, l.vmi) {
			continue
		}
		borrowed += l.count
		left := l.count
		for _, patron := range l.patrons {
			take := min(left, sp.lent[patron]-taken[patron])
			taken[patron], matched, left = taken[patron]+take, matched+take, left-take
		}
	}
	for _, count := range sp.lent {
		lent += count
	}
	return min(borrowed, max(borrowed-matched-max(sp.free, 0), borrowed-lent-sp.free, 0))
}

// share keeps a lent unit from counting twice against a budget that is above both its lender and its borrower.
func (s *Snapshot) share(nodeName string) {
	claims := s.shares[nodeName]
	if len(claims) == 0 && len(s.borrowedOn[nodeName]) == 0 {
		return
	}
	s.post(&claims, s.sharedClaims(nodeName, nil, func(*device) bool { return false }))
	if s.shares[nodeName] = claims; len(claims) == 0 {
		delete(s.shares, nodeName)
	}
}

// sharedClaims pairs a node's borrowers, and some that would join them, with its lenders: the closest kin first, then the narrowest loan.
// A lender whose VM waits at the gate is still one, as its units and its borrowers' are still the same ones.
func (s *Snapshot) sharedClaims(nodeName string, joining []*device, absent func(*device) bool) []claim {
	var lenders []*device
	borrowers := slices.Clone(joining)
	for d := range s.devicesOn[nodeName] {
		switch at, occupies := d.placementOn(nodeName); {
		case !occupies || absent(d):
		case at.borrowed:
			borrowers = append(borrowers, d)
		case !d.seen.occupies() || d.seen.node != nodeName: // It is charged once, so it lends on one node.
		case s.lendTo(d) != "" && !s.inUse(at):
			lenders = append(lenders, d)
		}
	}
	paired, sums := map[*device]int64{}, map[claim]int64{}
	for _, k := range s.kinships(borrowers, lenders) {
		if count := min(k.borrower.count-paired[k.borrower], k.lender.count-paired[k.lender]); count > 0 {
			paired[k.borrower] += count
			paired[k.lender] += count
			sums[claim{item: item{shared, k.lender.className()}, account: k.ancestor}] += count
		}
	}
	var claims []claim
	for c, count := range sums {
		c.count = count
		claims = append(claims, c)
	}
	return claims
}

func (s *Snapshot) inUse(at placement) bool {
	v := s.vmis[at.vmi.UID]
	return v != nil && v.launched()
}

// kinship is a lender that lends to a borrower, and the lowest namespace above both.
type kinship struct {
	borrower, lender *device
	ancestor         string
	depth            int
	reach            int // the lower, the fewer may borrow from this lender
}

func (s *Snapshot) kinships(borrowers, lenders []*device) []kinship {
	var found []kinship
	for _, lender := range lenders {
		above, _ := s.tree.Path(lender.key.Namespace)
		for _, borrower := range borrowers {
			patrons := s.patrons(borrower.key.Namespace)
			at := slices.IndexFunc(above, func(namespace string) bool { return slices.Contains(patrons, namespace) })
			if to := slices.Index(patrons, s.lendTo(lender)); at >= 0 && to >= 0 && borrower.className() == lender.className() {
				found = append(found, kinship{borrower, lender, above[at], len(above) - at, to - len(patrons)})
			}
		}
	}
	// The order must not depend on which of them are bound yet.
	slices.SortFunc(found, func(a, b kinship) int {
		return cmp.Or(cmp.Compare(b.depth, a.depth), cmp.Compare(a.reach, b.reach), byKey(a.borrower.key, b.borrower.key), byKey(a.lender.key, b.lender.key))
	})
	return found
}

// Lent returns how many of the units that are held on a node may be lent, and how many of those are.
func (s *Snapshot) Lent(nodeName, className string) (lendableUnits, lentUnits int64) {
	n, c := s.nodes[nodeName], s.classes[className]
	if n == nil || c == nil {
		return 0, 0
	}
	sp := s.supplyOn(n, c.resource, &demand{})
	for _, count := range sp.lent {
		lendableUnits += count
	}
	sp.lent = nil
	return lendableUnits, min(sp.deficit(nil), lendableUnits)
}
