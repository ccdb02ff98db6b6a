package model

import "slices"

// Some waits stand in no line, and each change has them look at every node again. Being older, enough of
// them would keep a new VM from ever being looked at. So once a namespace's retries have visited so
// many nodes in vain, its others are put off until there is nothing else to do.
const (
	maxVainVisits = 100_000
	// visitsPerRetry is the cost of one that looks at no node.
	visitsPerRetry = 20
)

// next returns the task to run, and whether it had been put off. There must be one.
func (s *Snapshot) next() (t *turn, putOff bool) {
	q := &s.queue
	for q.ready.Len() > 0 {
		t = q.first()
		if q.vain[t.key.Namespace] < maxVainVisits || !s.isRetry(t) {
			return t, false
		}
		q.reset(t.task)
		q.putOff = append(q.putOff, t)
	}
	t, q.putOff = q.putOff[0], q.putOff[1:]
	// Those within their allowance start afresh.
	for namespace, visits := range q.vain {
		if visits < maxVainVisits {
			delete(q.vain, namespace)
		}
	}
	return t, true
}

// isRetry is true of a pod that has been refused, and that nobody waits behind.
func (s *Snapshot) isRetry(t *turn) bool {
	p := s.pods[t.key]
	return t.step == startPod && p != nil && p.gated && p.refusal != nil && p.reclaim == nil && len(s.queue.places[t.task])+len(t.calledBy) == 0
}

// countVain follows a retry that has run.
func (s *Snapshot) countVain(t *turn) {
	if !s.isRetry(t) {
		return
	}
	s.queue.vain[t.key.Namespace] += visitsPerRetry
	if slices.ContainsFunc(s.queue.blocked[t.task], func(b blocker) bool { return b.kind == onRoom || b.kind == onSpare }) {
		s.queue.vain[t.key.Namespace] += len(s.nodes)
	}
}
