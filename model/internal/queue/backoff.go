package queue

import "maps"

// maxWasted is how many nodes a namespace's retries may visit in vain before its other retries back off.
const maxWasted = 100_000

// backoff is for tasks that are in no wait list, so that each change has them look at every node again.
// They are older than a new VM, and enough of them would keep it from ever being looked at.
type backoff struct {
	wasted map[string]int // by namespace, since the queue was last empty
	turns  []*Turn        // queued tasks that come after all that are ready
}

func (q *Queue) isRetry(turn *Turn) bool {
	return q.policy.MayBackOff(turn.Task) && len(q.lists.byTask[turn.Task])+len(turn.wokenBy) == 0
}

// next takes the first ready task that need not back off, or else the first that has backed off.
func (q *Queue) next() *Turn {
	b := &q.backoff
	for q.ready.Len() > 0 {
		turn := q.ready.pop()
		if b.wasted[turn.Key.Namespace] < maxWasted || !q.isRetry(turn) {
			return turn
		}
		q.Forget(turn.Task)
		turn.BackedOff = true
		b.turns = append(b.turns, turn)
	}
	turn := b.turns[0]
	b.turns = b.turns[1:]
	// The namespaces that are within their allowance start afresh.
	maps.DeleteFunc(b.wasted, func(_ string, visits int) bool { return visits < maxWasted })
	return turn
}
