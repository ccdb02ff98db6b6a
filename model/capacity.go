package model

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Serves reports whether a node matches a class, and no other with its resource name.
func (s *Snapshot) Serves(nodeName, className string) bool {
	n := s.nodes[nodeName]
	return n != nil && slices.Contains(n.serves, s.classes[className])
}

// Conflicts returns, sorted, the classes that a node matches but does not serve,
// because they share a resource name.
func (s *Snapshot) Conflicts(nodeName string) []string {
	names := sets.Set[string]{}
	if n := s.nodes[nodeName]; n != nil {
		for _, c := range n.collisions {
			if c.class.resource == c.rival.resource {
				names.Insert(c.class.name)
			}
		}
	}
	return sets.List(names)
}

// FreeOnNode returns the units of a class that an order could have on a node: none unless it is eligible.
func (s *Snapshot) FreeOnNode(nodeName, className string) int64 {
	if n, c := s.nodes[nodeName], s.classes[className]; n != nil && c != nil {
		for _, entry := range n.entries {
			if entry.pool == c.pool && !entry.bucket.tainted {
				return entry.bucket.free
			}
		}
	}
	return 0
}

// ClassCapacity returns a class's free units on all eligible nodes, and the most on any one.
// A class that is being deleted has none.
func (s *Snapshot) ClassCapacity(className string) (free, maxFreePerNode int64) {
	c := s.classes[className]
	if c == nil || c.deleting() {
		return 0, 0
	}
	total := c.pool.capacity()
	return total.free, total.maxFree
}
