package queue

import (
	"iter"
	"time"

	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// A lazy change wakes its waiters LazyDelay later, and twenty of them a second. Otherwise every
// start and stop in the cluster would cost a write for each waiting order.
const (
	LazyDelay   = 5 * time.Second
	lazySpacing = 50 * time.Millisecond
)

type timer struct {
	task Task
	at   time.Time
}

type timers struct {
	heap minHeap[timer]
	due  map[Task]time.Time // a timer in the heap that is not here is stale
	// nextLazy is when the next lazy wake would be due, if they were evenly spaced.
	nextLazy time.Time
}

func newTimers() timers {
	return timers{heap: minHeap[timer]{compare: func(a, b timer) int { return a.at.Compare(b.at) }}, due: map[Task]time.Time{}}
}

// set reports whether the task's timer has changed.
func (t *timers) set(task Task, at time.Time) bool {
	if due, ok := t.due[task]; ok && !at.Before(due) {
		return false
	}
	t.due[task] = at
	t.heap.push(timer{task, at})
	return true
}

// spread sets evenly spaced timers.
func (t *timers) spread(tasks []Task, now time.Time) {
	// A task that is woken sooner leaves its slot unused, and such slots must not add up.
	if last := now.Add(LazyDelay + time.Duration(len(t.due))*lazySpacing); t.nextLazy.After(last) {
		t.nextLazy = last
	}
	for _, task := range tasks {
		at := wake.Later(now.Add(LazyDelay), t.nextLazy.Add(-time.Second)) // A second's worth may go at once.
		changed := t.set(task, at)
		if changed {
			t.nextLazy = wake.Later(at, t.nextLazy).Add(lazySpacing)
		}
	}
}

// expired removes and yields the timers that are due. It leaves no stale timer at the top of the heap.
func (t *timers) expired(now time.Time) iter.Seq[Task] {
	return func(yield func(Task) bool) {
		for len(t.heap.items) > 0 {
			next := t.heap.items[0]
			live := t.due[next.task].Equal(next.at)
			if live && next.at.After(now) {
				return
			}
			t.heap.pop()
			if live && !yield(next.task) {
				return
			}
		}
	}
}
