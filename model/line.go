package model

import (
	"math"
	"slices"
)

// want is what a line of tasks waits for. While it cannot be had none of them can go on, so a change
// wakes them one at a time, in the order of service, and only for as long as it can.
type want struct {
	// on is the change that may bring it: onUnits, onFreeable or onTenant.
	on    blocker
	class string
	count int64
}

type line struct {
	want
	waiting []*ticket // in the order of service
	// woken is the last to have been since the change, or nil.
	woken *ticket
}

// stand parks the running task in the line for something that cannot be had now.
func (c *cycle) stand(w want) {
	q := &c.queue
	if q.lines[w.on] == nil {
		q.lines[w.on] = map[want]*line{}
	}
	l := q.lines[w.on][w]
	if l == nil {
		l = &line{want: w}
		q.lines[w.on][w] = l
	}
	t := new(c.ticket)
	if at, there := slices.BinarySearchFunc(l.waiting, t, byService); !there {
		l.waiting = slices.Insert(l.waiting, at, t)
		q.places[t.task] = append(q.places[t.task], place{l, t})
		q.park(t.task)
	}
}

// place is where a task stands in a line.
type place struct {
	*line
	ticket *ticket
}

func (q *queue) leaveLines(t task) {
	for _, p := range q.places[t] {
		at, _ := slices.BinarySearchFunc(p.waiting, p.ticket, byService)
		if p.waiting = slices.Delete(p.waiting, at, at+1); len(p.waiting) == 0 {
			if delete(q.lines[p.on], p.want); len(q.lines[p.on]) == 0 {
				delete(q.lines, p.on)
			}
		}
	}
	delete(q.places, t)
}

// callNext wakes the next in a line, if what it waits for can be had. The one after that is called when this one has run.
func (s *Snapshot) callNext(l *line) {
	for s.available(l.want) {
		at := 0
		if l.woken != nil {
			var there bool
			if at, there = slices.BinarySearchFunc(l.waiting, l.woken, byService); there {
				at++
			}
		}
		if at == len(l.waiting) {
			return
		}
		l.woken = l.waiting[at]
		t := l.woken.task
		if s.enqueue(t.step, t.key); s.queue.queued.Has(t) {
			s.queue.called[t] = union(s.queue.called[t], []*line{l})
			return
		}
	}
}

// available may be true of what a task still cannot have, and is never false of what it can.
func (s *Snapshot) available(w want) bool {
	return s.most(w.on, w.class) >= w.count
}

// most returns the largest count of a class that is available.
func (s *Snapshot) most(on blocker, className string) (most int64) {
	c := s.classes[className]
	if c == nil {
		return math.MaxInt64
	}
	if on.kind == onTenant {
		if limits := s.budgetLimits(nil, on.name, c, s.useAt(on.name, guaranteed(premise{}))); len(limits) > 0 {
			return tightest(limits).remainder()
		}
		return math.MaxInt64
	}
	for b := range c.pool.buckets {
		if on.kind == onUnits {
			most = max(most, b.free)
		} else {
			most = max(most, b.freeable)
		}
	}
	return most
}

// callFirsts starts each line that a change has opened from its head again.
func (s *Snapshot) callFirsts(on blocker) {
	most := map[string]int64{}
	for w, l := range s.queue.lines[on] {
		if _, known := most[w.class]; !known {
			most[w.class] = s.most(on, w.class)
		}
		if l.woken = nil; most[w.class] >= w.count {
			s.callNext(l)
		}
	}
}

// standOrPark waits for a change in a class's pool: in a line if no node has enough, and otherwise for any.
func (c *cycle) standOrPark(kind blockerKind, dm *demand) {
	units := dm.units("")
	for _, d := range dm.devices {
		if w := (want{blocker{kind, string(d.class.resource)}, d.className(), units[d.class.resource]}); !c.available(w) {
			c.stand(w)
			return
		}
	}
	for resource := range units {
		c.park(blocker{kind, string(resource)})
	}
}
