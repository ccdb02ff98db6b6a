package model

import "slices"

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
	c := s.classes[w.class]
	if c == nil {
		return true
	}
	if w.on.kind == onTenant {
		use := s.useAt(w.on.name, guaranteed(premise{}))
		limits := s.budgetLimits(w.on.name, c, use)
		return len(limits) == 0 || tightest(limits).remainder() >= w.count
	}
	for b := range c.pool.buckets {
		if w.on.kind == onUnits && b.free >= w.count || w.on.kind == onFreeable && b.freeable >= w.count {
			return true
		}
	}
	return false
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
