// Package write describes what the model asks the binder to send to the API server.
package write

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
)

// Verb is what to do with an object.
type Verb string

// The verbs.
const (
	// Create stores After.
	Create Verb = "Create"
	// Update makes the changes from Before to After. Both may be only part of the stored object.
	Update Verb = "Update"
	// UpdateStatus stores After's status.
	UpdateStatus Verb = "UpdateStatus"
	// Delete deletes Before.
	Delete Verb = "Delete"
)

// Action is one write. All but Create must be made on condition that the object still has Before's UID and, if
// Before has one, its resource version. The model counts on the write, and makes no other to that object, until
// it sees that the object has changed. So a write whose fate is unknown is tried again while it is Outstanding.
type Action struct {
	Verb          Verb
	Before, After object.Object
	// Subject is whom to tell if the write keeps failing.
	Subject corev1.ObjectReference
	// GracePeriod, in seconds, overrides the object's own in a Delete.
	GracePeriod *int64
	// Reason is set on a Delete that evicts a VMI.
	Reason refusal.Reason
	// Preemptible is set on an Update that lifts the gate of a preemptible VM's pod.
	Preemptible bool

	settled bool
}

// Object returns the object that the action writes.
func (a *Action) Object() object.Object {
	if a.After != nil {
		return a.After
	}
	return a.Before
}

// Outstanding reports whether the model still counts on an action.
func Outstanding(a *Action) bool {
	return !a.settled
}

// Warning is an event that says why something waits, or was evicted.
type Warning struct {
	Subject corev1.ObjectReference
	Reason  refusal.Reason
	Message string
	// Eviction is true if the subject has been evicted, and false if it waits.
	Eviction bool
}

// Pending is the one write that an object may have in flight.
type Pending struct {
	// Action is nil if there is none.
	Action *Action
}

// Busy reports whether a write is in flight.
func (p *Pending) Busy() bool {
	return p.Action != nil
}

// Is reports whether a write with this verb is in flight.
func (p *Pending) Is(verb Verb) bool {
	return p.Action != nil && p.Action.Verb == verb
}

// Observe settles the write if the object has a new version: the write has landed, or its precondition will fail.
func (p *Pending) Observe(resourceVersion string) {
	if p.Action != nil && p.Action.Before.GetResourceVersion() != "" && p.Action.Before.GetResourceVersion() != resourceVersion {
		p.Settle()
	}
}

// Settle stops counting on the write.
func (p *Pending) Settle() {
	if p.Action != nil {
		p.Action.settled, p.Action = true, nil
	}
}
