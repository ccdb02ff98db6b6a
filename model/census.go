package model

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// Census counts what a snapshot holds, for metrics.
type Census struct {
	Units   map[Holding]int64
	Classes map[string]ClassCensus
	// Windows says which are open.
	Windows map[string]bool
	// Starts are the pods that wait, but for preemptible VMs', which are Borrows. Orders are the tenants' Pending devices and all idle Lost ones.
	Starts, Borrows, Orders map[Reason]Waiting
}

// Holding is one namespace's units of one class in one state: attached, held, borrowed, lost, pending or raw.
type Holding struct{ Namespace, Class, State string }

// ClassCensus counts a class's units: those that are lent on any node, and the others on its eligible nodes.
type ClassCensus struct {
	Allocatable, Free, Earmarked int64
	Lendable, Lent               int64
	Ready                        bool
}

// Waiting is how many wait for one reason, and since when the oldest has.
type Waiting struct {
	Count int64
	Since time.Time
}

// Census visits every device and pod. Only a snapshot that plans knows what waits.
func (s *Snapshot) Census() Census {
	census := Census{
		Units: map[Holding]int64{}, Classes: map[string]ClassCensus{}, Windows: map[string]bool{},
		Starts: map[Reason]Waiting{}, Borrows: map[Reason]Waiting{}, Orders: map[Reason]Waiting{},
	}
	for name, c := range s.classes {
		census.Classes[name] = s.classCensus(c)
	}
	for name, w := range s.windows {
		census.Windows[name] = meta.IsStatusConditionTrue(w.obj.Status.Conditions, v1alpha1.ConditionOpen)
	}
	for _, d := range s.devices {
		// A hold that has been resized is billed once.
		if d.stored && !s.superseded(d) {
			census.Units[Holding{d.key.Namespace, d.className(), d.state()}] += d.count
		}
		if d.refusal != nil && !d.seen.occupies() {
			countWaiting(census.Orders, d.refusal, d.waitingSince())
		}
	}
	for _, v := range s.vmis {
		s.countRaw(census.Units, v.claims)
	}
	for _, p := range s.pods {
		s.countRaw(census.Units, p.claims)
		if p.obj != nil && p.refusal != nil && p.obj.DeletionTimestamp == nil {
			into := census.Starts
			if p.preemptible() {
				into = census.Borrows
			}
			countWaiting(into, p.refusal, p.obj.CreationTimestamp.Time)
		}
	}
	return census
}

func (s *Snapshot) classCensus(c *class) ClassCensus {
	have := c.pool.capacity()
	census := ClassCensus{Allocatable: have.size + have.reserved, Free: have.free, Earmarked: have.setAside, Ready: s.unready(c) == nil}
	for name, n := range s.nodes {
		if s.booked(n, lendable, c.resource) > 0 && s.Serves(name, c.name) {
			offered, lent := s.Lent(name, c.name)
			census.Lendable, census.Lent = census.Lendable+offered, census.Lent+lent
		}
	}
	return census
}

func (d *device) state() string {
	switch d.seen.phase {
	case v1alpha1.PhaseAttached:
		if d.seen.borrowed {
			return "borrowed"
		}
		return "attached"
	case v1alpha1.PhaseBound:
		return "held"
	case v1alpha1.PhaseLost:
		return "lost"
	}
	return "pending"
}

func (d *device) waitingSince() time.Time {
	for _, condition := range d.obj.Status.Conditions {
		if condition.Type == v1alpha1.ConditionReady && d.seen.counted() {
			return condition.LastTransitionTime.Time
		}
	}
	return d.obj.CreationTimestamp.Time
}

func countWaiting(into map[Reason]Waiting, refusal *Refusal, since time.Time) {
	waiting := into[refusal.Reason]
	if waiting.Count++; waiting.Count == 1 || since.Before(waiting.Since) {
		waiting.Since = since
	}
	into[refusal.Reason] = waiting
}

// countRaw puts units that were asked for by resource name down to the class
// that their node serves, or else to the first class with that name.
func (s *Snapshot) countRaw(into map[Holding]int64, claims []claim) {
	for _, c := range claims {
		if c.kind != raw {
			continue
		}
		classes := s.classesOn(corev1.ResourceName(c.name))
		served := slices.IndexFunc(classes, func(cl *class) bool {
			return slices.ContainsFunc(claims, func(on claim) bool { return on.kind == loose && s.Serves(on.account, cl.name) })
		})
		into[Holding{c.account, classes[max(served, 0)].name, "raw"}] += c.count
	}
}
