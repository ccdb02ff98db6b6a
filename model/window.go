package model

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/daily"
)

type window struct {
	flight
	obj *v1alpha1.GPUWindow
	// schedule is nil if the spec is invalid. Such a window lets nobody in, and evicts nobody.
	schedule *daily.Schedule
	invalid  error
	nodes    sets.Set[*node]
}

func byWindowName(a, b *window) int {
	return cmp.Compare(a.obj.Name, b.obj.Name)
}

func (w *window) open(at time.Time) bool {
	return w.schedule != nil && w.schedule.Open(at)
}

func (w *window) period() time.Duration {
	return max(ptr.Deref(w.obj.Spec.EvictPeriod, metav1.Duration{Duration: time.Minute}).Duration, time.Second)
}

func (w *window) deadline() time.Duration {
	return ptr.Deref(w.obj.Spec.Deadline, metav1.Duration{Duration: 30 * time.Minute}).Duration
}

// closedAt is when a closed window closed. One that was created or edited during
// its closed hours closed then, so that its VMs still get their whole deadline.
func (w *window) closedAt(now time.Time) time.Time {
	at, status := later(w.schedule.Last(now), w.obj.CreationTimestamp.Time), &w.obj.Status
	seen := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionOpen)
	switch edited := seen != nil && seen.ObservedGeneration != w.obj.Generation; {
	case status.ClosedAt != nil:
		at = later(at, status.ClosedAt.Time)
	case edited:
		at = now
	}
	if at.After(now) {
		at = now
	}
	return at.Truncate(time.Second)
}

// open reports whether preemptible VMs may use a node.
func (n *node) open(at time.Time) bool {
	return len(n.windows) == 0 || slices.ContainsFunc(n.windows, func(w *window) bool { return w.open(at) })
}

// reserved reports whether only they may.
func (n *node) reserved() bool {
	return slices.ContainsFunc(n.windows, func(w *window) bool { return w.obj.Spec.PreemptibleOnly })
}

func (s *Snapshot) setWindow(name string, obj *v1alpha1.GPUWindow) {
	w := s.windows[name]
	if w != nil && obj != nil && w.obj.UID == obj.UID && equality.Semantic.DeepEqual(&w.obj.Spec, &obj.Spec) {
		w.obj = obj
		w.observe(obj.ResourceVersion)
		s.enqueue(runWindow, key{Name: name})
		return
	}
	if w != nil {
		w.settle()
		delete(s.windows, name)
	}
	if obj != nil {
		w = &window{obj: obj, nodes: sets.Set[*node]{}}
		w.schedule, w.invalid = daily.Parse(obj.Spec.Hours, obj.Spec.Days, obj.Spec.TimeZone)
		s.windows[name] = w
	}
	for _, n := range s.nodes {
		s.declassify(n)
		s.assignWindows(n, true)
		s.classify(n)
	}
	s.enqueueWindows()
	s.wakeAll()
}

func (s *Snapshot) enqueueWindows() {
	for name := range s.windows {
		s.enqueue(runWindow, key{Name: name})
	}
}

func (s *Snapshot) assignWindows(n *node, exists bool) {
	before := n.windows
	n.windows = nil
	for _, w := range s.windows {
		if exists && n.matches(w.obj.Spec.NodeSelector) {
			n.windows = append(n.windows, w)
		}
	}
	if slices.SortFunc(n.windows, byWindowName); slices.Equal(before, n.windows) {
		return
	}
	for _, w := range before {
		w.nodes.Delete(n)
	}
	for _, w := range n.windows {
		w.nodes.Insert(n)
	}
	s.enqueueWindows()
}

// runWindow clears a closed window's nodes, and keeps its status.
func (c *cycle) runWindow(w *window) {
	if w.busy() {
		return
	}
	after := w.obj.DeepCopy()
	status := &after.Status
	*status = v1alpha1.GPUWindowStatus{Nodes: int64(len(w.nodes)), Conditions: status.Conditions}
	conditions := conditions{&status.Conditions, after.Generation, c.timestamp()}
	var next time.Time
	if w.schedule != nil {
		next = w.schedule.Next(c.now)
		c.waitUntil(next)
	}
	switch {
	case w.schedule == nil:
		conditions.set(v1alpha1.ConditionOpen, false, "Invalid", w.invalid.Error())
	case !w.open(c.now):
		status.ClosedAt, status.Round = &metav1.Time{Time: w.closedAt(c.now)}, w.obj.Status.Round
		conditions.set(v1alpha1.ConditionOpen, false, "Closed", "opens at "+formatTime(next))
		c.clear(w, status)
	case next.IsZero():
		conditions.set(v1alpha1.ConditionOpen, true, "Open", "never closes")
	default:
		conditions.set(v1alpha1.ConditionOpen, true, "Open", "closes at "+formatTime(next))
	}
	if !equality.Semantic.DeepEqual(status, &w.obj.Status) {
		c.send(&w.flight, &Action{Verb: UpdateStatus, Before: w.obj, After: after, Subject: referTo(v1alpha1.GroupVersion.WithKind("GPUWindow"), keyOf(after), after.UID)})
	}
}

// clear carries out the stored round, and puts the next one in the status when it is due.
func (c *cycle) clear(w *window, status *v1alpha1.GPUWindowStatus) {
	borrowers := c.overstaying(w)
	status.Cleared = !slices.ContainsFunc(borrowers, func(v *vmi) bool { return v.live() && !v.deleting })
	if borrowers = slices.DeleteFunc(borrowers, (*vmi).leaving); len(borrowers) == 0 {
		return
	}
	// A node has joined it, or lost another window. Its VMs too get their whole deadline.
	if w.obj.Status.Cleared && status.ClosedAt.Equal(w.obj.Status.ClosedAt) {
		status.ClosedAt = ptr.To(c.timestamp())
	}
	last, overdue := ptr.Deref(status.Round, v1alpha1.Round{}), !c.waitUntil(status.ClosedAt.Add(w.deadline()))
	why := refuse(WindowClosed, "this preemptible VM was stopped because the GPUWindow %s, in which its node is, closed at %s; it opens again at %s",
		w.obj.Name, formatTime(status.ClosedAt.Time), formatTime(w.schedule.Next(c.now)))
	borrowers = slices.DeleteFunc(borrowers, func(v *vmi) bool {
		due := overdue || !v.launched() || slices.Contains(last.VMIs, v.uid)
		if due {
			c.evict(v, why)
		}
		return due
	})
	if len(borrowers) == 0 || c.waitUntil(last.At.Add(w.period())) {
		return
	}
	if picked := c.pickRound(borrowers); len(picked) > 0 {
		status.Round = &v1alpha1.Round{At: c.timestamp(), VMIs: picked}
	}
	c.waitUntil(c.timestamp().Add(w.period()))
}

// overstaying returns, youngest first, the borrowers that a closed window must evict:
// those on its nodes where no window is open, and where it was the last to close.
func (c *cycle) overstaying(w *window) []*vmi {
	closed := map[*window]time.Time{}
	closedAt := func(other *window) time.Time {
		if _, known := closed[other]; !known && other.schedule != nil {
			closed[other] = other.closedAt(c.now)
		}
		return closed[other]
	}
	var found []*vmi
	for n := range w.nodes {
		if len(c.borrowedOn[n.name]) > 0 && !n.open(c.now) &&
			w == slices.MaxFunc(n.windows, func(a, b *window) int { return closedAt(a).Compare(closedAt(b)) }) {
			found = append(found, c.borrowersOn(n.name)...)
		}
	}
	slices.SortFunc(found, func(a, b *vmi) int { return byVMIAge(b, a) })
	return found
}
