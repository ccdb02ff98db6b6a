package model

import (
	corev1 "k8s.io/api/core/v1"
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

// Action is one write. All but Create must be made on condition that the object
// still has Before's UID and, if it has one, its resource version. The snapshot counts on the write, and makes
// no other to that object, until Set or Delete shows that the object has changed.
// So a write whose fate is unknown is simply tried again, for as long as it is Outstanding.
type Action struct {
	Verb          Verb
	Before, After Object
	// Subject is whom to tell if the write keeps failing.
	Subject corev1.ObjectReference
	// GracePeriod, in seconds, is for a Delete that is not to take the object's own.
	GracePeriod *int64
	// Reason is set on a Delete that evicts a VMI.
	Reason Reason
	// Preemptible is set on an Update that lifts the gate of such a VM's pod.
	Preemptible bool

	settled bool
}

// Object returns the object that the action writes.
func (a *Action) Object() Object {
	if a.After != nil {
		return a.After
	}
	return a.Before
}

// Outstanding reports whether the snapshot still counts on an action.
func (*Snapshot) Outstanding(a *Action) bool {
	return !a.settled
}

// Warning is an event that says why something waits, or was evicted.
type Warning struct {
	Subject corev1.ObjectReference
	Reason  Reason
	Message string
}

// flight is the one write that an object may have in flight.
type flight struct{ action *Action }

func (f *flight) busy() bool {
	return f.action != nil
}

func (f *flight) doing(verb Verb) bool {
	return f.action != nil && f.action.Verb == verb
}

func (f *flight) observe(resourceVersion string) {
	if f.action != nil && f.action.Before.GetResourceVersion() != "" && f.action.Before.GetResourceVersion() != resourceVersion {
		f.settle()
	}
}

func (f *flight) settle() {
	if f.action != nil {
		f.action.settled, f.action = true, nil
	}
}
