package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/score"
)

// pool holds the nodes that can give out a resource, bucketed by size and free
// count, so that the best fit is a look-up and no question scans the cluster.
type pool struct {
	resource corev1.ResourceName
	class    *class             // nil in the pool for raw-name pods
	buckets  map[bucket][]*node // by name
}

type bucket struct {
	size, free int64
	setAside   int64 // what would be free, but for an earmark
	spare      int64 // the most that a borrower could have
	freeable   int64 // the most that an earmark could gather
	// tainted nodes are not eligible for the class, but a pod's own tolerations may open them.
	tainted bool
	// reserved nodes are for preemptible VMs alone.
	reserved bool
}

func (s *Snapshot) bucketOf(n *node, resource corev1.ResourceName, tainted bool) bucket {
	spare := s.spare(n, resource)
	b := bucket{
		size:    n.Allocatable[resource],
		spare:   max(spare+s.booked(n, lendable, resource)-s.booked(n, borrowed, resource), 0),
		tainted: tainted, reserved: n.reserved(),
	}
	if wanted := s.booked(n, earmarked, resource); !b.reserved {
		b.setAside = min(max(spare, 0), wanted)
		b.free = max(spare, 0) - b.setAside
		if wanted == 0 {
			b.freeable = b.size - s.booked(n, kept, resource)
		}
	}
	return b
}

type poolEntry struct {
	pool   *pool
	bucket bucket
}

func newPool(resource corev1.ResourceName, c *class) *pool {
	return &pool{resource: resource, class: c, buckets: map[bucket][]*node{}}
}

func byNodeName(a, b *node) int {
	return cmp.Compare(a.name, b.name)
}

func (p *pool) add(b bucket, n *node) {
	at, _ := slices.BinarySearchFunc(p.buckets[b], n, byNodeName)
	p.buckets[b] = slices.Insert(p.buckets[b], at, n)
}

func (p *pool) remove(b bucket, n *node) {
	at, _ := slices.BinarySearchFunc(p.buckets[b], n, byNodeName)
	if p.buckets[b] = slices.Delete(p.buckets[b], at, at+1); len(p.buckets[b]) == 0 {
		delete(p.buckets, b)
	}
}

// capacity sums up the eligible nodes. Of those that are reserved for preemptible VMs, it has only the size.
type capacity struct{ size, free, maxSize, maxFree, setAside, reserved int64 }

func (p *pool) capacity() capacity {
	var c capacity
	for b, nodes := range p.buckets {
		switch count := int64(len(nodes)); {
		case b.tainted:
		case b.reserved:
			c.reserved += b.size * count
		default:
			c.size, c.free, c.setAside = c.size+b.size*count, c.free+b.free*count, c.setAside+b.setAside*count
			c.maxSize, c.maxFree = max(c.maxSize, b.size), max(c.maxFree, b.free)
		}
	}
	return c
}

// largest is the size of the largest node of all.
func (p *pool) largest() (size int64) {
	for b := range p.buckets {
		size = max(size, b.size)
	}
	return size
}

// nodes returns those of some buckets, in no order.
func (p *pool) nodes(in func(bucket) bool) []*node {
	var found []*node
	for b, nodes := range p.buckets {
		if in(b) {
			found = append(found, nodes...)
		}
	}
	return found
}

// capacityWhere sums up some of them. It visits every node, and serves only to explain a wait.
func (p *pool) capacityWhere(counts func(*node) bool) capacity {
	some := newPool(p.resource, p.class)
	for b, nodes := range p.buckets {
		if nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return !counts(n) }); len(nodes) > 0 {
			some.buckets[b] = nodes
		}
	}
	return some.capacity()
}

func (p *pool) String() string {
	if p.class != nil {
		return "class " + p.class.name
	}
	return string(p.resource)
}

func (n *node) isIn(p *pool) bool {
	return slices.ContainsFunc(n.entries, func(entry poolEntry) bool { return entry.pool == p })
}

// ranked yields the nodes of some buckets for a scorer that looks only at GPUs: the highest score first, then the lower name.
func (p *pool) ranked(in func(bucket) bool, scorer *score.Scorer, count int64) iter.Seq[*node] {
	byScore := map[int64][][]*node{}
	for b, nodes := range p.buckets {
		if in(b) {
			points := scorer.Score(score.Use{Requested: b.size - b.free + count, Allocatable: b.size}, score.Use{}, score.Use{})
			byScore[points] = append(byScore[points], nodes)
		}
	}
	return func(yield func(*node) bool) {
		for _, points := range slices.Backward(slices.Sorted(maps.Keys(byScore))) {
			for lists := byScore[points]; len(lists) > 0; {
				slices.SortFunc(lists, func(a, b []*node) int { return byNodeName(a[0], b[0]) })
				if !yield(lists[0][0]) {
					return
				}
				if lists[0] = lists[0][1:]; len(lists[0]) == 0 {
					lists = lists[1:]
				}
			}
		}
	}
}

func (s *Snapshot) enter(n *node, p *pool, tainted bool) {
	b := s.bucketOf(n, p.resource, tainted)
	p.add(b, n)
	n.entries = append(n.entries, poolEntry{p, b})
	if b.free > 0 {
		s.queue.signalFrom(n, blocker{onUnits, string(p.resource)})
	}
	s.poolChanged(p)
	s.queue.signal(blocker{onSpare, string(p.resource)})
	s.queue.signalFrom(n, blocker{onFreeable, string(p.resource)})
}

// rebucket follows a change in what is booked on a node.
func (s *Snapshot) rebucket(n *node, resource corev1.ResourceName) {
	for i := range n.entries {
		entry := &n.entries[i]
		if entry.pool.resource != resource {
			continue
		}
		was, b := entry.bucket, s.bucketOf(n, resource, entry.bucket.tainted)
		if b == was {
			continue
		}
		entry.pool.remove(was, n)
		entry.pool.add(b, n)
		if entry.bucket = b; b.free > was.free {
			s.queue.signalFrom(n, blocker{onUnits, string(resource)})
		}
		if b.free != was.free || b.setAside != was.setAside {
			s.poolChanged(entry.pool)
		}
		if b.freeable > was.freeable {
			s.queue.signalFrom(n, blocker{onFreeable, string(resource)})
		}
	}
}

func (s *Snapshot) poolChanged(p *pool) {
	if p.class != nil {
		s.enqueue(writeClass, key{Name: p.class.name})
	}
	s.queue.signal(blocker{onRecount, string(p.resource)})
}
