package queue

import (
	"cmp"
	"maps"
	"slices"
)

// maxWasted is how many nodes a namespace's tasks may visit in vain before its others back off.
const maxWasted = 20_000

// backoff is for tasks that take long, or that each change has look at every node again.
// They are older than a new VM, and enough of them would keep it from ever being looked at.
type backoff struct {
	wasted map[string]int     // by namespace, since the queue was last empty
	turns  map[string][]*Turn // queued tasks that come after all that are ready, likewise
}

// OnlyBackedOff puts off the tasks at the head that have to back off, and reports whether none is left.
// A task that a wait list has woken keeps its turn.
func (q *Queue) OnlyBackedOff() bool {
	b := &q.backoff
	for q.ready.Len() > 0 {
		turn := q.ready.items[0]
		namespace := turn.Key.Namespace
		if b.wasted[namespace] < maxWasted || len(turn.wokenBy) > 0 || !q.policy.MayBackOff(turn.Task) {
			return false
		}
		q.ready.pop()
		q.Forget(turn.Task)
		turn.BackedOff = true
		b.turns[namespace] = append(b.turns[namespace], turn)
	}
	return true
}

// next takes the first ready task that need not back off, or else the first of the namespace that has wasted least.
func (q *Queue) next() *Turn {
	b, onlyBackedOff := &q.backoff, q.OnlyBackedOff()
	if !onlyBackedOff {
		return q.ready.pop()
	}
	least := slices.MinFunc(slices.Collect(maps.Keys(b.turns)), func(x, y string) int {
		return cmp.Or(cmp.Compare(b.wasted[x], b.wasted[y]), cmp.Compare(x, y))
	})
	turn := b.turns[least][0]
	b.turns[least] = b.turns[least][1:]
	if len(b.turns[least]) == 0 {
		delete(b.turns, least)
	}
	// The namespaces that are within their allowance start afresh.
	maps.DeleteFunc(b.wasted, func(_ string, visits int) bool { return visits < maxWasted })
	return turn
}
