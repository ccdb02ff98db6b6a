package state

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
	"github.com/gpuberth/gpuberth/model/internal/wake"
	"github.com/gpuberth/gpuberth/model/internal/write"
)

// Window is a GPUWindow.
type Window struct {
	Object *v1alpha1.GPUWindow
	// Schedule is nil if the spec is Invalid. Such a window lets nobody in, and evicts nobody.
	Schedule *daily.Schedule
	Invalid  error
	Nodes    sets.Set[*Node]
	Write    write.Pending
}

// CompareWindows orders by name.
func CompareWindows(a, b *Window) int {
	return cmp.Compare(a.Object.Name, b.Object.Name)
}

// Open reports whether the window is open at a time.
func (w *Window) Open(at time.Time) bool {
	return w.Schedule != nil && w.Schedule.Open(at)
}

// EvictPeriod returns the time between two rounds of evictions.
func (w *Window) EvictPeriod() time.Duration {
	return max(ptr.Deref(w.Object.Spec.EvictPeriod, metav1.Duration{Duration: time.Minute}).Duration, time.Second)
}

// Deadline returns how long after the window closes all its borrowers are evicted.
func (w *Window) Deadline() time.Duration {
	return ptr.Deref(w.Object.Spec.Deadline, metav1.Duration{Duration: 30 * time.Minute}).Duration
}

// ClosedAt returns when a closed window closed. One that was created or edited during
// its closed hours closed then, so that its VMs still get their whole deadline.
func (w *Window) ClosedAt(now time.Time) time.Time {
	at, stored := wake.Later(w.Schedule.Last(now), w.Object.CreationTimestamp.Time), &w.Object.Status
	open := meta.FindStatusCondition(stored.Conditions, v1alpha1.ConditionOpen)
	switch edited := open != nil && open.ObservedGeneration != w.Object.Generation; {
	case stored.ClosedAt != nil:
		at = wake.Later(at, stored.ClosedAt.Time)
	case edited:
		at = now
	}
	if at.After(now) {
		at = now
	}
	return at.Truncate(time.Second)
}

func (s *State) setWindow(name string, obj *v1alpha1.GPUWindow) {
	w := s.Windows[name]
	if w != nil && obj != nil && w.Object.UID == obj.UID && equality.Semantic.DeepEqual(&w.Object.Spec, &obj.Spec) {
		w.Object = obj
		w.Write.Observe(obj.ResourceVersion)
		s.report(WindowUpdated{w})
		return
	}
	if w != nil {
		w.Write.Reset()
		delete(s.Windows, name)
	}
	if obj != nil {
		w = &Window{Object: obj, Nodes: sets.Set[*Node]{}}
		w.Schedule, w.Invalid = daily.Parse(obj.Spec.Hours, obj.Spec.Days, obj.Spec.TimeZone)
		s.Windows[name] = w
	}
	for _, n := range s.Nodes {
		s.refreshNode(n)
	}
	s.report(WindowsChanged{})
}

func (f *Facts) windowsOf(n *Node) (windows []*Window) {
	for _, w := range f.Windows {
		if n.Matches(w.Object.Spec.NodeSelector) {
			windows = append(windows, w)
		}
	}
	slices.SortFunc(windows, CompareWindows)
	return windows
}

func (s *State) assignWindows(n *Node, windows []*Window) {
	if slices.Equal(n.Windows, windows) {
		return
	}
	for _, w := range n.Windows {
		w.Nodes.Delete(n)
	}
	n.Windows = windows
	for _, w := range n.Windows {
		w.Nodes.Insert(n)
	}
	s.report(WindowNodesChanged{})
}
