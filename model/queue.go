package model

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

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

// signal is a change that some task waits for.
type signal struct {
	blocker
	node *node // where it was, for onUnits and onFreeable
}

type blockerKind int

const (
	onUnits    blockerKind = iota // units of a resource came free
	onRecount                     // their number changed, which is worth only a new message
	onSpare                       // there may be more of them to borrow
	onFreeable                    // there may be a node to earmark for them
	onEarmarks                    // a namespace's earmark ended
	onRoom                        // a pod left a node that has a resource
	onNode                        // a node, or what is booked on it, changed
	onGathered                    // likewise, but for units that came free and do not yet make up its earmark
	onTopology                    // any node or namespace changed, or a pod with anti-affinity left
	onPods                        // a pod of a namespace ("": of any) came or went
	onVolumes                     // any claim, volume or storage class changed
	onTenant                      // use changed in a namespace's subtree
	onUse                         // likewise, where that is worth only a new message, or can wait
	onTerms                       // a namespace's budgets, quotas or parent changed
)

// The numbers in a message are brought up to date so long after they change, and twenty messages a
// second. Otherwise every start and stop in the cluster would cost a write for each waiting order.
const (
	recountAfter = 5 * time.Second
	recountEvery = 50 * time.Millisecond
)

type queue struct {
	// active is false until the first Plan, so a replica that only serves admission keeps no queue.
	active  bool
	ready   ordered[*turn]
	queued  map[task]*turn
	parked  index.Index[blocker, task]
	blocked map[task][]blocker
	signals []signal
	timers  ordered[timer]
	due     map[task]time.Time // a timer that is not here is stale
	// nextRecount is when the next would be due, if they were evenly spaced.
	nextRecount time.Time

	lines  map[blocker]map[lineKey]*line
	places map[task][]place

	putOff []*turn        // queued tasks that come after all that are ready
	vain   map[string]int // the nodes that each namespace's retries have lately visited
}

// ticket is a task's place in the queue.
type ticket struct {
	task
	rank step
	age  time.Time
	who  key
}

// turn is a queued task, with what has woken it.
type turn struct {
	ticket
	timed      bool    // its time has come
	calledBy   []*line // their next task is called once this one has run
	onlyCalled bool    // nothing but those has woken it
}

func byService(a, b *ticket) int {
	if a.rank != b.rank {
		return cmp.Compare(a.rank, b.rank)
	}
	if order := a.age.Compare(b.age); order != 0 {
		return order
	}
	return cmp.Or(byKey(a.who, b.who), cmp.Compare(a.step, b.step), byKey(a.key, b.key))
}

type timer struct {
	task
	at time.Time
}

func newQueue() queue {
	return queue{
		ready:   ordered[*turn]{compare: func(a, b *turn) int { return byService(&a.ticket, &b.ticket) }},
		lines:   map[blocker]map[lineKey]*line{},
		places:  map[task][]place{},
		vain:    map[string]int{},
		queued:  map[task]*turn{},
		parked:  index.Index[blocker, task]{},
		blocked: map[task][]blocker{},
		timers:  ordered[timer]{compare: func(a, b timer) int { return a.at.Compare(b.at) }},
		due:     map[task]time.Time{},
	}
}

func (s *Snapshot) enqueue(st step, k key) {
	if !s.queue.active {
		return
	}
	if t := s.queue.queued[task{st, k}]; t != nil {
		t.onlyCalled = false
		return
	}
	t := &turn{ticket: ticket{task: task{st, k}, rank: st, who: k}}
	var p *pod
	switch st {
	case orderDevice:
		t.rank = startPod
		fallthrough
	case rebindDevice:
		with(s.devices[k], func(d *device) { t.age = d.obj.CreationTimestamp.Time })
	case startPod:
		p = s.pods[k]
	default:
	}
	if p != nil && p.obj != nil {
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
	s.queue.queued[t.task] = t
	heap.Push(&s.queue.ready, t)
}

// wakeAll follows a change that could bear on any waiting task.
func (s *Snapshot) wakeAll() {
	for t := range s.queue.blocked {
		s.enqueue(t.step, t.key)
	}
	s.queue.signals = nil // They could wake nobody else.
}

func (q *queue) signal(b blocker) {
	q.signalFrom(nil, b)
}

func (q *queue) signalFrom(n *node, b blocker) {
	if len(q.parked[b])+len(q.lines[b]) > 0 {
		q.signals = append(q.signals, signal{b, n})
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
	if blockers, parked := q.blocked[t]; parked {
		for _, b := range blockers {
			q.parked.Remove(b, t)
		}
		q.leaveLines(t)
		delete(q.blocked, t)
	}
	delete(q.due, t)
}

// wake queues the tasks that have been signalled, or whose time has come.
func (s *Snapshot) wake(now time.Time) {
	q := &s.queue
	for _, change := range q.signals {
		b := change.blocker
		if b.kind == onRecount || b.kind == onUse {
			q.recount(b, now)
			continue
		}
		for t := range q.parked[b] {
			q.reset(t)
			s.enqueue(t.step, t.key)
		}
		s.callFirsts(change)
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
			with(q.queued[next.task], func(t *turn) { t.timed = true })
		}
	}
}

// recount gives each task that is parked on a blocker its turn.
func (q *queue) recount(b blocker, now time.Time) {
	// A task that is woken sooner gives up its turn, and those must not add up.
	if last := now.Add(recountAfter + time.Duration(len(q.due))*recountEvery); q.nextRecount.After(last) {
		q.nextRecount = last
	}
	for _, t := range slices.SortedFunc(maps.Keys(q.parked[b]), func(x, y task) int { return cmp.Or(byKey(x.key, y.key), cmp.Compare(x.step, y.step)) }) {
		q.parked.Remove(b, t)
		at := later(now.Add(recountAfter), q.nextRecount.Add(-time.Second)) // A second's worth may go at once.
		if due, set := q.due[t]; !set || due.After(at) {
			q.wakeAt(t, at)
			q.nextRecount = later(at, q.nextRecount).Add(recountEvery)
		}
	}
}

func (q *queue) first() *turn {
	t := q.ready.items[0]
	heap.Pop(&q.ready)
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
