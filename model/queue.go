package model

import (
	"cmp"
	"container/heap"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/model/internal/index"
)

// step is one kind of work. They are listed in the order of service: what frees
// units, then what was already counted, then what waits, then what may only borrow, and last what only explains.
type step int

const (
	releaseDevice step = iota
	repairNode
	rebindDevice
	evacuateNode
	startPod
	orderDevice // served together with startPod, by age
	reclaimHeld
	runWindow
	hurryPod
	borrow // where startPod is served for a preemptible VM
	writeDevice
	writeKubeVirt
	writeClass
	writeBudget
)

// task is a step to take for one object. It reads the snapshot afresh, so running it twice is harmless.
type task struct {
	step step
	key  key
}

// blocker is what a refused task parks on. Only a change there wakes it.
type blocker struct {
	kind blockerKind
	name string
}

type blockerKind int

const (
	onUnits      blockerKind = iota // units of a resource came free
	onFewerUnits                    // some were taken, which changes only the numbers in a message
	onSpare                         // there may be more of them to borrow
	onFreeable                      // there may be a node to earmark for them
	onEarmarks                      // a namespace's earmark ended
	onRoom                          // a pod left a node that has a resource
	onNode                          // a node, or what is booked on it, changed
	onTopology                      // any node or namespace changed, or a pod with anti-affinity left
	onPods                          // a pod of a namespace ("": of any) came or went
	onVolumes                       // any claim, volume or storage class changed
	onTenant                        // use changed in a namespace's subtree
	onTerms                         // a namespace's budgets, quotas or parent changed
)

// recountAfter is how stale the count of free units in a message may be. Without
// it, every start and stop in the cluster would cost a write for each waiting order.
const recountAfter = 5 * time.Second

type queue struct {
	// active is false until the first Plan, so a replica that only serves admission keeps no queue.
	active  bool
	ready   ordered[ticket]
	queued  sets.Set[task]
	parked  index.Index[blocker, task]
	blocked map[task][]blocker
	signals []blocker
	timers  ordered[timer]
	due     map[task]time.Time // a timer that is not here is stale
}

// ticket is a task's place in the queue.
type ticket struct {
	task
	rank step
	age  time.Time
	who  key
}

type timer struct {
	task
	at time.Time
}

func newQueue() queue {
	return queue{
		ready: ordered[ticket]{compare: func(a, b ticket) int {
			return cmp.Or(cmp.Compare(a.rank, b.rank), a.age.Compare(b.age), byKey(a.who, b.who), cmp.Compare(a.step, b.step), byKey(a.key, b.key))
		}},
		queued:  sets.Set[task]{},
		parked:  index.Index[blocker, task]{},
		blocked: map[task][]blocker{},
		timers:  ordered[timer]{compare: func(a, b timer) int { return a.at.Compare(b.at) }},
		due:     map[task]time.Time{},
	}
}

func (s *Snapshot) enqueue(st step, k key) {
	t := ticket{task: task{st, k}, rank: st, who: k}
	if !s.queue.active || s.queue.queued.Has(t.task) {
		return
	}
	if st == orderDevice {
		t.rank = startPod
	}
	if d := s.devices[k]; d != nil && (st == orderDevice || st == rebindDevice) {
		t.age = d.obj.CreationTimestamp.Time
	}
	if p := s.pods[k]; p != nil && p.obj != nil && st == startPod {
		t.age = p.obj.CreationTimestamp.Time
		if p.vmi != nil {
			if !p.vmi.exists && p.gated {
				return // Its age is its VMI's, whose arrival queues it.
			}
			if t.age, t.who = p.vmi.created, p.vmi.key; p.vmi.preemptible() {
				t.rank = borrow
			}
		}
	}
	s.queue.queued.Insert(t.task)
	heap.Push(&s.queue.ready, t)
}

// wakeAll follows a change that could bear on any waiting task.
func (s *Snapshot) wakeAll() {
	for t := range s.queue.blocked {
		s.enqueue(t.step, t.key)
	}
}

func (q *queue) signal(b blocker) {
	if len(q.parked[b]) > 0 {
		q.signals = append(q.signals, b)
	}
}

func (q *queue) park(t task, blockers ...blocker) {
	q.blocked[t] = append(q.blocked[t], blockers...)
	for _, b := range blockers {
		q.parked.Add(b, t)
	}
}

func (q *queue) wakeAt(t task, at time.Time) {
	if due, ok := q.due[t]; !ok || at.Before(due) {
		q.due[t] = at
		heap.Push(&q.timers, timer{t, at})
	}
}

// reset takes a task off whatever it waits for.
func (q *queue) reset(t task) {
	for _, b := range q.blocked[t] {
		q.parked.Remove(b, t)
	}
	delete(q.blocked, t)
	delete(q.due, t)
}

// wake queues the tasks that have been signalled, or whose time has come.
func (s *Snapshot) wake(now time.Time) {
	q := &s.queue
	for _, b := range q.signals {
		for t := range q.parked[b] {
			if b.kind == onFewerUnits {
				q.parked.Remove(b, t)
				q.wakeAt(t, now.Add(recountAfter))
				continue
			}
			q.reset(t)
			s.enqueue(t.step, t.key)
		}
	}
	q.signals = q.signals[:0]
	for len(q.timers.items) > 0 {
		next := q.timers.items[0]
		live := q.due[next.task].Equal(next.at)
		if live && next.at.After(now) {
			return
		}
		heap.Pop(&q.timers)
		if live {
			q.reset(next.task)
			s.enqueue(next.step, next.key)
		}
	}
}

func (q *queue) pop() task {
	t := q.ready.items[0].task
	heap.Pop(&q.ready)
	q.queued.Delete(t)
	q.reset(t)
	return t
}

// ordered is a heap with its least item first.
type ordered[T any] struct {
	items   []T
	compare func(a, b T) int
}

func (o *ordered[T]) Len() int           { return len(o.items) }
func (o *ordered[T]) Less(i, j int) bool { return o.compare(o.items[i], o.items[j]) < 0 }
func (o *ordered[T]) Swap(i, j int)      { o.items[i], o.items[j] = o.items[j], o.items[i] }

func (o *ordered[T]) Push(item any) {
	if item, ok := item.(T); ok {
		o.items = append(o.items, item)
	}
}

// Pop returns nothing: callers read items[0] first.
func (o *ordered[T]) Pop() any {
	o.items = o.items[:len(o.items)-1]
	return nil
}
