package refusal

import (
	"time"

	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// Blocked is a "no" with what could change it. A change of the classes, the windows or the tenant tree always could.
type Blocked struct {
	// Refusal is nil if the wait is not worth telling.
	*Refusal
	WakeOn  []wake.Key
	WaitFor []wake.Need
	// RetryAt is zero if time alone changes nothing.
	RetryAt time.Time
}

// Block returns a refusal that lasts until one of some changes.
func Block(r *Refusal, keys ...wake.Key) *Blocked {
	return &Blocked{Refusal: r, WakeOn: keys}
}

// On adds changes to wake on.
func (b *Blocked) On(keys ...wake.Key) *Blocked {
	b.WakeOn = append(b.WakeOn, keys...)
	return b
}

// RetryBy brings RetryAt forward to a time, unless that time is zero.
func (b *Blocked) RetryBy(at time.Time) *Blocked {
	if !at.IsZero() && (b.RetryAt.IsZero() || at.Before(b.RetryAt)) {
		b.RetryAt = at
	}
	return b
}

// Or adds what another Blocked waits for, and leaves the Refusal as it is.
func (b *Blocked) Or(other *Blocked) *Blocked {
	b.WaitFor = append(b.WaitFor, other.WaitFor...)
	return b.On(other.WakeOn...).RetryBy(other.RetryAt)
}
