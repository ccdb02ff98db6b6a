package model

import (
	"fmt"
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
	// These say which nodes would do.
	selector    map[string]string
	mayTolerate bool
}

// lineKey tells apart the lines that wait for one change.
type lineKey struct {
	class       string
	selector    string // quoted, as nothing has checked that it holds only labels
	count       int64
	mayTolerate bool
}

type line struct {
	want
	key     lineKey
	waiting []*ticket // the next to be served is last, since that end is the one that comes and goes
	// woken is the last to have been since the change, or nil.
	woken *ticket
}

func (l *line) find(t *ticket) (at int, there bool) {
	return slices.BinarySearchFunc(l.waiting, t, func(a, b *ticket) int { return byService(b, a) })
}

// stand parks the running task in the line for something that cannot be had now.
func (c *cycle) stand(w want) {
	q, k := &c.queue, lineKey{w.class, "", w.count, w.mayTolerate}
	if len(w.selector) > 0 {
		k.selector = fmt.Sprintf("%q", w.selector)
	}
	if q.lines[w.on] == nil {
		q.lines[w.on] = map[lineKey]*line{}
	}
	l := q.lines[w.on][k]
	if l == nil {
		l = &line{want: w, key: k}
		q.lines[w.on][k] = l
	}
	t := new(c.ticket)
	if at, there := l.find(t); !there {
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
		at, _ := p.find(p.ticket)
		if p.waiting = slices.Delete(p.waiting, at, at+1); len(p.waiting) == 0 {
			if delete(q.lines[p.on], p.key); len(q.lines[p.on]) == 0 {
				delete(q.lines, p.on)
			}
		}
	}
	delete(q.places, t)
}

// callNext wakes the next in a line, if what it waits for can be had. The one after that is called when this one has run.
func (s *Snapshot) callNext(l *line) {
	for s.available(l.want) {
		left := len(l.waiting)
		if l.woken != nil {
			left, _ = l.find(l.woken)
		}
		if left == 0 {
			return
		}
		l.woken = l.waiting[left-1]
		t := s.queue.queued[l.woken.task]
		if t == nil {
			s.enqueue(l.woken.step, l.woken.key)
			if t = s.queue.queued[l.woken.task]; t == nil {
				continue
			}
			t.onlyCalled = true
		}
		t.calledBy = union(t.calledBy, []*line{l})
		return
	}
}

// tooLate reports whether only its lines woke a task, and an older one has since taken what they wait for. It then waits on as it was.
func (s *Snapshot) tooLate(t *turn) bool {
	return t.onlyCalled && !slices.ContainsFunc(t.calledBy, func(l *line) bool { return s.available(l.want) })
}

// available may be true of what a task still cannot have, and is never false of what it can.
func (s *Snapshot) available(w want) bool {
	c := s.classes[w.class]
	if c == nil || w.on.kind == onTenant {
		return s.budgetLeft(w.on.name, c) >= w.count
	}
	for b, nodes := range c.pool.buckets {
		if w.isIn(b) && slices.ContainsFunc(nodes, func(n *node) bool { return n.matches(w.selector) }) {
			return true
		}
	}
	return false
}

// budgetLeft returns how many units of a class one namespace's budgets have room for, if every borrower left.
func (s *Snapshot) budgetLeft(namespace string, c *class) int64 {
	if c != nil {
		if limits := s.budgetLimits(nil, namespace, c, s.useAt(namespace, guaranteed(premise{}))); len(limits) > 0 {
			return tightest(limits).remainder()
		}
	}
	return math.MaxInt64
}

func (w *want) isIn(b bucket) bool {
	if b.tainted && !w.mayTolerate {
		return false
	}
	if w.on.kind == onUnits {
		return b.free >= w.count
	}
	return b.freeable >= w.count
}

func (w *want) isOn(n *node) bool {
	for _, entry := range n.entries {
		if entry.pool.class != nil && entry.pool.class.name == w.class {
			return w.isIn(entry.bucket) && n.matches(w.selector)
		}
	}
	return false
}

// callFirsts starts each line that a change has opened from its head again.
func (s *Snapshot) callFirsts(change signal) {
	left := map[string]int64{}
	opens := func(w *want) bool {
		if change.kind != onTenant {
			return w.isOn(change.node)
		}
		if _, known := left[w.class]; !known {
			left[w.class] = s.budgetLeft(change.name, s.classes[w.class])
		}
		return left[w.class] >= w.count
	}
	for _, l := range s.queue.lines[change.blocker] {
		if opens(&l.want) {
			l.woken = nil
			s.callNext(l)
		}
	}
}

// standOrPark waits for a change in a class's pool: in a line if no node that would do has enough, and otherwise for any.
func (c *cycle) standOrPark(kind blockerKind, dm *demand) {
	units := dm.units("")
	for _, d := range dm.devices {
		w := want{
			on: blocker{kind, string(d.class.resource)}, class: d.className(), count: units[d.class.resource],
			selector: d.obj.Spec.NodeSelector, mayTolerate: dm.mayTolerate(),
		}
		if !c.available(w) {
			c.stand(w)
			return
		}
	}
	for resource := range units {
		c.park(blocker{kind, string(resource)})
	}
}
