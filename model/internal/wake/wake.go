// Package wake names the changes that waiting work can wait for.
package wake

import "time"

// Kind is a kind of change.
type Kind int

// The kinds. Each comment begins with what the name of such a Key is.
const (
	// UnitsFreed (a resource): more units are free on some node.
	UnitsFreed Kind = iota + 1
	// UnitsCounted (a resource): the number of free units changed. It is lazy.
	UnitsCounted
	// Borrowable (a resource): there may be more units to borrow.
	Borrowable
	// Freeable (a resource): there may be a node to earmark.
	Freeable
	// PodLeft (a resource): a pod left a node that has the resource.
	PodLeft
	// Node (a node): the node, or what is booked on it, changed.
	Node
	// EarmarkedNode (a node): like Node, but silent while units come free that do not yet make up the node's earmark.
	EarmarkedNode
	// EarmarkEnded (a namespace): its earmark ended.
	EarmarkEnded
	// Pods (a namespace, or "" for all): a pod came onto a node or left one.
	Pods
	// Usage (a namespace): what counts against its budgets changed.
	Usage
	// UsageCounted (a namespace): like Usage, but lazy.
	UsageCounted
	// Limits (a namespace): its budgets, quotas or parent changed.
	Limits
	// Topology (no name): a node or a namespace changed, or a pod with anti-affinity left.
	Topology
	// Volumes (no name): a volume, a volume claim or a storage class changed.
	Volumes
	// Claim (a volume claim's namespace and name, with a slash): it, or its volume, changed.
	Claim
	// Room (no name): some node may suit a hold that it did not. It is lazy.
	Room
)

// Lazy reports whether such a change is frequent and seldom urgent, so that its waiters need not run at once.
func (k Kind) Lazy() bool {
	return k == UnitsCounted || k == UsageCounted || k == Room
}

// Key is one change that a task can wait for.
type Key struct {
	Kind Kind
	Name string
}

// On returns a Key.
func On[Name ~string](kind Kind, name Name) Key {
	return Key{kind, string(name)}
}

// Need is a count of a class that cannot be had now. Tasks with the same Need share a wait list, and a change
// wakes them one at a time, only for as long as the Need can be met.
type Need struct {
	// On is the change that may meet it. Its kind is UnitsFreed, Freeable or Usage.
	On    Key
	Class string
	Count int64
	// Selector and MayTolerate say which nodes would do.
	Selector    map[string]string
	MayTolerate bool
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
