package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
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
	// tainted nodes are not eligible for the class, but a pod's own tolerations may open them.
	tainted bool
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

// capacity sums up the eligible nodes.
type capacity struct{ size, free, maxSize, maxFree int64 }

func (p *pool) capacity() capacity {
	var c capacity
	for b, nodes := range p.buckets {
		if !b.tainted {
			count := int64(len(nodes))
			c = capacity{c.size + b.size*count, c.free + b.free*count, max(c.maxSize, b.size), max(c.maxFree, b.free)}
		}
	}
	return c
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

// mostAllocated is kube-scheduler's score of that name, for one resource.
func mostAllocated(size, free, count int64) int64 {
	if size <= 0 {
		return 0
	}
	return 100 * min(size-free+count, size) / size
}

// ranked yields the nodes with count units free: the highest score first, then the lower name.
func (p *pool) ranked(count int64, tainted bool) iter.Seq[*node] {
	byScore := map[int64][][]*node{}
	for b, nodes := range p.buckets {
		if b.free >= count && (tainted || !b.tainted) {
			score := mostAllocated(b.size, b.free, count)
			byScore[score] = append(byScore[score], nodes)
		}
	}
	return func(yield func(*node) bool) {
		for _, score := range slices.Backward(slices.Sorted(maps.Keys(byScore))) {
			for lists := byScore[score]; len(lists) > 0; {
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
	b := bucket{size: n.Allocatable[p.resource], free: max(s.spare(n, p.resource), 0), tainted: tainted}
	p.add(b, n)
	n.entries = append(n.entries, poolEntry{p, b})
	s.poolChanged(p, b.free > 0)
}

// rebucket follows a change in what is booked on a node.
func (s *Snapshot) rebucket(n *node, resource corev1.ResourceName) {
	free := max(s.spare(n, resource), 0)
	for i := range n.entries {
		if entry := &n.entries[i]; entry.pool.resource == resource && entry.bucket.free != free {
			s.poolChanged(entry.pool, free > entry.bucket.free)
			entry.pool.remove(entry.bucket, n)
			entry.bucket.free = free
			entry.pool.add(entry.bucket, n)
		}
	}
}

func (s *Snapshot) poolChanged(p *pool, grew bool) {
	if p.class != nil {
		s.enqueue(writeClass, key{Name: p.class.name})
	}
	if grew {
		s.queue.signal(blocker{onUnits, string(p.resource)})
	} else {
		s.queue.signal(blocker{onFewerUnits, string(p.resource)})
	}
}
