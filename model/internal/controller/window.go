package controller

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/preemption"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/status"
	"github.com/gpuberth/gpuberth/model/internal/write"
)

// runWindow clears a closed window's nodes, and keeps its status.
func runWindow(c *cycle, w *state.Window) {
	if w.Write.Busy() {
		return
	}
	after := w.Object.DeepCopy()
	after.Status = status.Window(w, c.now)
	if w.Schedule != nil {
		c.retryAt(w.Schedule.Next(c.now))
	}
	if after.Status.ClosedAt != nil {
		clearWindow(c, w, &after.Status)
	}
	if !equality.Semantic.DeepEqual(&after.Status, &w.Object.Status) {
		c.send(&w.Write, &write.Action{Verb: write.UpdateStatus, Before: w.Object, After: after, Subject: referTo("GPUWindow", after)})
	}
}

// clearWindow carries out the stored round of evictions, and puts the next one in the status when it is due.
func clearWindow(c *cycle, w *state.Window, s *v1alpha1.GPUWindowStatus) {
	borrowers := preemption.BorrowersToEvict(c.view, w, c.now)
	s.Cleared = !slices.ContainsFunc(borrowers, func(vmi *state.VMI) bool { return vmi.Live() && !vmi.Deleting })
	borrowers = slices.DeleteFunc(borrowers, (*state.VMI).Leaving)
	if len(borrowers) == 0 {
		return
	}
	now := status.Timestamp(c.now)
	// A node has joined it, or lost another window. Its VMs too get their whole deadline.
	if stored := &w.Object.Status; stored.Cleared && s.ClosedAt.Equal(stored.ClosedAt) {
		s.ClosedAt = &now
	}
	last, overdue := ptr.Deref(s.Round, v1alpha1.Round{}), !c.waitUntil(s.ClosedAt.Add(w.Deadline()))
	why := refusal.New(refusal.WindowClosed, "this preemptible VM was stopped because the GPUWindow %s, in which its node is, "+
		"closed at %s; it opens again at %s", w.Object.Name, refusal.Time(s.ClosedAt.Time), refusal.Time(w.Schedule.Next(c.now)))
	var left []*state.VMI
	for _, vmi := range borrowers {
		if overdue || !vmi.Launched() || slices.Contains(last.VMIs, vmi.UID) {
			evict(c, vmi, why)
		} else {
			left = append(left, vmi)
		}
	}
	if len(left) == 0 || c.waitUntil(last.At.Add(w.EvictPeriod())) {
		return
	}
	if picked := preemption.NextRound(c.view, left, c.now); len(picked) > 0 {
		s.Round = &v1alpha1.Round{At: now, VMIs: picked}
	}
	c.retryAt(now.Add(w.EvictPeriod()))
}
