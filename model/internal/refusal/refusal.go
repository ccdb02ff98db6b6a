// Package refusal is how the model says no: a reason, a message, and what could change the answer.
package refusal

import (
	"fmt"
	"time"

	"github.com/gpuberth/gpuberth/internal/message"
)

// Refusal says why something cannot be had now. Fields that do not apply are zero.
type Refusal struct {
	Reason Reason
	// Message has the numbers and the way out. It names no other tenant.
	Message string

	Class string
	Count int64
	// Namespace is where the limit was set, or the grant is missing.
	Namespace string
	// Key is total, classes.<name>, memory or requests.<resource>.
	Key string
	// Limit and Used are in units, or for memory in bytes.
	Limit, Used int64

	// FilterReasons are what a NoFit says, without its counts of nodes.
	FilterReasons string
	// Missing is the class or device that was not found.
	Missing Lookup
}

// New returns a refusal with a formatted message.
func New(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// CannotWrite is for an object whose writes the API server keeps refusing.
func CannotWrite(kind, name string) *Refusal {
	return New(Unwritable, "the API server refuses the binder's writes to the %s %s, so no GPUs are set aside for it; "+
		"the event %s has the cause, and the binder tries again every minute", kind, name, message.WriteFailed)
}

// TooLarge is for a pod or a VM that is past a limit on its rules.
func TooLarge(cause error) *Refusal {
	return New(InvalidRequest, "it cannot be given GPUs: %v; use fewer, say by giving the nodes or pods a label in common", cause)
}

// String returns the reason and the message.
func (r *Refusal) String() string {
	return string(r.Reason) + ": " + r.Message
}

// Of sets what was asked for.
func (r *Refusal) Of(class string, count int64) *Refusal {
	r.Class, r.Count = class, count
	return r
}

// In sets the namespace.
func (r *Refusal) In(namespace string) *Refusal {
	r.Namespace = namespace
	return r
}

// Lacking sets the object that was not found.
func (r *Refusal) Lacking(kind LookupKind, namespace, name string) *Refusal {
	r.Missing = Lookup{kind, namespace, name}
	return r
}

// Lookup is one read from the API server.
type Lookup struct {
	Kind            LookupKind
	Namespace, Name string
}

// LookupKind is the kind of object that a Lookup reads.
type LookupKind string

// The kinds of Lookup.
const (
	LookupClass     LookupKind = "GPUClass"
	LookupDevice    LookupKind = "GPUDevice"
	LookupNamespace LookupKind = "Namespace"
	// LookupBudgets has no name. It reads every GPUBudget of a namespace.
	LookupBudgets LookupKind = "GPUBudget"
)

// Time writes a time as messages and annotations have it.
func Time(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

// Plural writes a count with its noun.
func Plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
