package queue

import (
	"fmt"
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// waitList holds the tasks that have one need. While it cannot be met none of them can go on, so an event
// wakes them one at a time, in the queue's order, and only for as long as it can be met.
type waitList struct {
	need    wake.Need
	id      listID
	waiting []*position // the first to be served is last, since that end is the one that comes and goes
	// lastWoken is nil if none has been woken since the last event.
	lastWoken *position
}

// listID tells apart the lists that wait for one key.
type listID struct {
	class       string
	selector    string // quoted, as nothing has checked that it holds only labels
	count       int64
	mayTolerate bool
}

func (l *waitList) find(p *position) (at int, found bool) {
	return slices.BinarySearchFunc(l.waiting, p, func(a, b *position) int { return comparePositions(b, a) })
}

// advance returns the task after the last one woken, or nil.
func (l *waitList) advance() *position {
	left := len(l.waiting)
	if l.lastWoken != nil {
		left, _ = l.find(l.lastWoken)
	}
	if left == 0 {
		return nil
	}
	l.lastWoken = l.waiting[left-1]
	return l.lastWoken
}

type waitLists struct {
	byKey  map[wake.Key]map[listID]*waitList
	byTask map[Task][]membership
}

type membership struct {
	list     *waitList
	position *position
}

func newWaitLists() waitLists {
	return waitLists{byKey: map[wake.Key]map[listID]*waitList{}, byTask: map[Task][]membership{}}
}

func (w *waitLists) join(p position, need wake.Need) {
	id := listID{class: need.Class, count: need.Count, mayTolerate: need.MayTolerate}
	if len(need.Selector) > 0 {
		id.selector = fmt.Sprintf("%q", need.Selector)
	}
	if w.byKey[need.On] == nil {
		w.byKey[need.On] = map[listID]*waitList{}
	}
	l := w.byKey[need.On][id]
	if l == nil {
		l = &waitList{need: need, id: id}
		w.byKey[need.On][id] = l
	}
	if at, found := l.find(&p); !found {
		l.waiting = slices.Insert(l.waiting, at, &p)
		w.byTask[p.Task] = append(w.byTask[p.Task], membership{l, &p})
	}
}

func (w *waitLists) leave(task Task) {
	for _, m := range w.byTask[task] {
		l := m.list
		at, _ := l.find(m.position)
		l.waiting = slices.Delete(l.waiting, at, at+1)
		if len(l.waiting) == 0 {
			delete(w.byKey[l.need.On], l.id)
		}
		if len(w.byKey[l.need.On]) == 0 {
			delete(w.byKey, l.need.On)
		}
	}
	delete(w.byTask, task)
}

// wakeHeads starts each list that an event has opened from its head again.
func (q *Queue) wakeHeads(event Event) {
	if len(q.lists.byKey[event.Key]) == 0 {
		return
	}
	opens := q.policy.Opens(event)
	for _, l := range q.lists.byKey[event.Key] {
		if opens(&l.need) {
			l.lastWoken = nil
			q.wakeNext(l)
		}
	}
}

// wakeNext queues the next task of a list, if the list's need can be met.
func (q *Queue) wakeNext(l *waitList) {
	for q.policy.Available(&l.need) {
		next := l.advance()
		if next == nil {
			return
		}
		turn := q.queued[next.Task]
		if turn == nil {
			q.Add(next.Task)
			turn = q.queued[next.Task]
			if turn == nil {
				continue
			}
			turn.onlyByLists = true
		}
		turn.wokenBy = lists.Union(turn.wokenBy, l)
		return
	}
}
