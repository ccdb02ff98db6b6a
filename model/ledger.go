package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

type claimKind int

const (
	held    claimKind = iota // a device's units, on a node
	loose                    // what pods hold beyond their devices, on a node
	charged                  // a device's units, against a namespace's budgets
	raw                      // what pods hold beyond their devices, against its raw quotas
)

// item is what a claim is for.
type item struct {
	kind claimKind
	name string // a class if charged, and otherwise a resource
}

// claim is one entry in the ledger.
type claim struct {
	item
	account string // a node or a namespace
	count   int64
}

// balance sums claims. It keeps no zeros.
type balance map[item]int64

// ledger is the one record of who has what. Capacity, budgets and statuses read it and nothing else.
type ledger struct {
	nodes      map[string]balance
	namespaces map[string]balance
	subtrees   map[string]balance // each namespace with all below it
}

func newLedger() ledger {
	return ledger{nodes: map[string]balance{}, namespaces: map[string]balance{}, subtrees: map[string]balance{}}
}

func addTo[K comparable, N int | int64](counts map[K]N, k K, amount N) {
	if counts[k] += amount; counts[k] == 0 {
		delete(counts, k)
	}
}

func credit(accounts map[string]balance, account string, it item, count int64) {
	if accounts[account] == nil {
		accounts[account] = balance{}
	}
	if addTo(accounts[account], it, count); len(accounts[account]) == 0 {
		delete(accounts, account)
	}
}

// post replaces a holder's claims. Posting the same ones again changes nothing.
func (s *Snapshot) post(holder *[]claim, claims []claim) {
	for _, c := range claims {
		if !slices.Contains(*holder, c) {
			s.book(c, c.count)
		}
	}
	for _, c := range *holder {
		if !slices.Contains(claims, c) {
			s.book(c, -c.count)
		}
	}
	*holder = claims
}

func (s *Snapshot) book(c claim, count int64) {
	if c.kind == held || c.kind == loose {
		credit(s.ledger.nodes, c.account, c.item, count)
		if n := s.nodes[c.account]; n != nil {
			s.rebucket(n, corev1.ResourceName(c.name))
			s.enqueue(repairNode, key{Name: n.name})
			s.queue.signal(blocker{onNode, n.name})
		}
		return
	}
	credit(s.ledger.namespaces, c.account, c.item, count)
	path, _ := s.tree.Path(c.account) // A broken path is charged too.
	for _, namespace := range path {
		credit(s.ledger.subtrees, namespace, c.item, count)
		for name := range s.budgets[namespace] {
			s.enqueue(writeBudget, key{Namespace: namespace, Name: name})
		}
		s.queue.signal(blocker{onTenant, namespace})
	}
}

// resum rebuilds the subtrees' balances after the tree has changed.
func (s *Snapshot) resum() {
	clear(s.ledger.subtrees)
	for namespace, own := range s.ledger.namespaces {
		path, _ := s.tree.Path(namespace)
		for _, ancestor := range path {
			for it, count := range own {
				credit(s.ledger.subtrees, ancestor, it, count)
			}
		}
	}
}

// spare is what a node has of a resource beyond all claims. It is negative if the node is over-booked.
func (s *Snapshot) spare(n *node, resource corev1.ResourceName) int64 {
	booked := s.ledger.nodes[n.name]
	return n.Allocatable[resource] - booked[item{held, string(resource)}] - booked[item{loose, string(resource)}]
}

// deviceClaims takes at once and frees when observed: a device claims both where
// it was last seen and where it has been sent.
func deviceClaims(d *device) []claim {
	var claims []claim
	for _, at := range d.placements() {
		if c := (claim{item{charged, d.className()}, d.key.Namespace, d.count}); at.counted() && !slices.Contains(claims, c) {
			claims = append(claims, c)
		}
		if at.occupies() && d.class != nil {
			if c := (claim{item{held, string(d.class.resource)}, at.node, d.count}); !slices.Contains(claims, c) {
				claims = append(claims, c)
			}
		}
	}
	return claims
}

// postPod books what a pod holds beyond its devices. A VMI's pods share its devices, so they are booked together.
func (s *Snapshot) postPod(p *pod) {
	if p.vmi != nil {
		s.postVMI(p.vmi)
		return
	}
	s.post(&p.claims, s.podClaims(sets.New(p), nil))
}

func (s *Snapshot) postVMI(v *vmi) {
	s.post(&v.claims, s.podClaims(v.pods, v))
}

func (s *Snapshot) podClaims(pods sets.Set[*pod], v *vmi) []claim {
	type slot struct {
		node     string
		resource corev1.ResourceName
	}
	var namespace string
	requested := map[slot]int64{}
	for p := range pods {
		for resource, count := range p.facts.Requests {
			if p.facts.Node() != "" && s.byResource[resource] != nil {
				namespace = p.key.Namespace
				requested[slot{p.facts.Node(), resource}] += count
			}
		}
	}
	var claims []claim
	uncharged := map[corev1.ResourceName]int64{}
	for at, count := range requested {
		occupied, counted := v.cover(at.node, at.resource)
		if count > occupied {
			claims = append(claims, claim{item{loose, string(at.resource)}, at.node, count - occupied})
		}
		if count > counted {
			uncharged[at.resource] += count - counted
		}
	}
	for resource, count := range uncharged {
		claims = append(claims, claim{item{raw, string(resource)}, namespace, count})
	}
	return claims
}

// cover returns how many units of a resource the VMI's devices occupy on a
// node, and how many they count for: a Lost device counts, but does not occupy.
func (v *vmi) cover(nodeName string, resource corev1.ResourceName) (occupied, counted int64) {
	if v == nil {
		return 0, 0
	}
	for d := range v.devices {
		if d.class == nil || d.class.resource != resource {
			continue
		}
		here := slices.DeleteFunc(d.placements(), func(at placement) bool { return at.node != nodeName || at.vmi.UID != v.uid })
		if len(here) > 0 {
			counted += d.count
		}
		if slices.ContainsFunc(here, placement.occupies) {
			occupied += d.count
		}
	}
	return occupied, counted
}
