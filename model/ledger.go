package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

type claimKind int

// Claims on a node, for a resource.
const (
	held      claimKind = iota // a guaranteed device's units
	kept                       // those of them that stay when their VM stops
	lendable                   // those of them that are idle, and lent to somebody
	loose                      // what pods hold beyond their devices
	borrowed                   // a preemptible VM's units, which are also free or lendable ones
	earmarked                  // a waiting order's units, which are kept for it as they come free
)

// Claims on a namespace and all above it, for a class.
const (
	charged  claimKind = iota + earmarked + 1 // a guaranteed device's units
	promised                                  // those of one that binds once borrowers have left its budget
	owed                                      // a preemptible VM's units
	shared                                    // units that are both charged and owed, and count once
	raw                                       // for a resource: what pods hold beyond their devices
)

// item is what a claim is for.
type item struct {
	kind claimKind
	name string
}

// claim is one entry in the ledger.
type claim struct {
	item
	account string // a node or a namespace
	count   int64
}

// balance sums claims. It keeps no zeros. An account has few items, for which a list is faster than a map.
type balance []sum

type sum struct {
	item
	count int64
}

func (b balance) of(it item) int64 {
	for i := range b {
		if b[i].item == it {
			return b[i].count
		}
	}
	return 0
}

func (b balance) has(kind claimKind) bool {
	return slices.ContainsFunc(b, func(s sum) bool { return s.kind == kind })
}

// plus may write to the balance, as append does.
func (b balance) plus(it item, count int64) balance {
	for i := range b {
		if b[i].item != it {
			continue
		}
		if b[i].count += count; b[i].count == 0 {
			return slices.Delete(b, i, i+1)
		}
		return b
	}
	if count == 0 {
		return b
	}
	return append(b, sum{it, count})
}

// ledger is the one record of who has what. Capacity, budgets and statuses read it and nothing else.
type ledger struct {
	nodes      map[string]balance
	namespaces map[string]balance
	subtrees   map[string]balance // each namespace with all below it
}

func newLedger() ledger {
	return ledger{nodes: map[string]balance{}, namespaces: map[string]balance{}, subtrees: map[string]balance{}}
}

func credit(accounts map[string]balance, account string, it item, count int64) {
	if b := accounts[account].plus(it, count); len(b) > 0 {
		accounts[account] = b
	} else {
		delete(accounts, account)
	}
}

// post replaces a holder's claims. Posting the same ones again changes nothing.
func (s *Snapshot) post(holder *[]claim, claims []claim) {
	if slices.Equal(*holder, claims) {
		return
	}
	changes := append(without(claims, *holder), negated(without(*holder, claims))...)
	*holder = claims
	for _, c := range changes {
		if c.kind <= earmarked {
			credit(s.ledger.nodes, c.account, c.item, c.count)
		} else {
			s.charge(c)
		}
	}
	for _, c := range changes {
		if n := s.nodes[c.account]; n != nil && c.kind <= earmarked {
			resource := corev1.ResourceName(c.name)
			s.rebucket(n, resource)
			s.enqueue(repairNode, key{Name: n.name})
			s.queue.signal(blocker{onNode, n.name})
			if c.count > 0 || c.kind == earmarked || s.spare(n, resource) >= s.booked(n, earmarked, resource) {
				s.queue.signal(blocker{onGathered, n.name})
			}
			if (c.kind == lendable) == (c.count > 0) {
				s.queue.signal(blocker{onSpare, c.name})
			}
		}
	}
}

func negated(claims []claim) []claim {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].count = -claims[i].count
	}
	return claims
}

// charges returns what some devices count for, as one claim for each class and namespace.
func charges(kind claimKind, devices []*device) []claim {
	var claims []claim
	for _, d := range devices {
		c := claim{item{kind, d.className()}, d.key.Namespace, d.count}
		if i := slices.IndexFunc(claims, func(other claim) bool { return other.item == c.item && other.account == c.account }); i >= 0 {
			claims[i].count += c.count
		} else {
			claims = append(claims, c)
		}
	}
	return claims
}

func (s *Snapshot) charge(c claim) {
	credit(s.ledger.namespaces, c.account, c.item, c.count)
	path, _ := s.tree.Path(c.account) // A broken path is charged too.
	for _, namespace := range path {
		credit(s.ledger.subtrees, namespace, c.item, c.count)
		for _, b := range s.budgets[namespace] {
			if !b.resting {
				s.enqueue(writeBudget, keyOf(b.obj))
			}
		}
		s.queue.signal(blocker{onTenant, namespace})
		s.queue.signal(blocker{onUse, namespace})
	}
}

// resum rebuilds the subtrees' balances after the tree has changed.
func (s *Snapshot) resum() {
	clear(s.ledger.subtrees)
	for namespace, own := range s.ledger.namespaces {
		path, _ := s.tree.Path(namespace)
		for _, ancestor := range path {
			for _, sum := range own {
				credit(s.ledger.subtrees, ancestor, sum.item, sum.count)
			}
		}
	}
}

func (s *Snapshot) booked(n *node, kind claimKind, resource corev1.ResourceName) int64 {
	return s.ledger.nodes[n.name].of(item{kind, string(resource)})
}

// spare is what a node has of a resource beyond all guaranteed claims. It is negative if the node is over-booked.
func (s *Snapshot) spare(n *node, resource corev1.ResourceName) int64 {
	booked := s.ledger.nodes[n.name]
	return n.Allocatable[resource] - booked.of(item{held, string(resource)}) - booked.of(item{loose, string(resource)})
}
