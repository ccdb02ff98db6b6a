package model

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// One call to Plan does at most this much, so that admission is never kept waiting long.
const (
	maxTasks   = 512
	maxActions = 128
)

// Plan is a batch of work.
type Plan struct {
	Actions  []*Action
	Warnings []Warning
	// Wake is when to plan again if nothing changes first. It is zero if there
	// is nothing to wait for, and the time of the call if there is more to do now.
	Wake time.Time
}

// cycle is one call to Plan.
type cycle struct {
	*Snapshot
	now    time.Time
	ticket ticket // of the running task
	timed  bool   // its time has come, whatever else woke it
	plan   Plan
}

// Plan decides what to bind, move, release and evict. Its decisions take their units at once.
func (s *Snapshot) Plan(now time.Time) Plan {
	if !s.queue.active {
		s.activate()
	}
	c := cycle{Snapshot: s, now: now}
	c.plan.Warnings, s.warnings = s.warnings, nil
	for done := 0; ; done++ {
		s.wake(now)
		if len(s.queue.queued) == 0 {
			clear(s.queue.vain)
			break
		}
		if done >= maxTasks || len(c.plan.Actions) >= maxActions {
			c.plan.Wake = now
			return c.plan
		}
		t, putOff := s.next()
		if delete(s.queue.queued, t.task); s.tooLate(t) {
			continue
		}
		c.ticket, c.timed = t.ticket, t.timed
		retry := s.isRetry(t)
		s.queue.reset(t.task)
		if c.run(); retry {
			s.countVain(t)
		}
		if putOff {
			done = maxTasks // Whatever has arrived meanwhile comes first.
		}
		for _, l := range t.calledBy {
			s.callNext(l)
		}
	}
	if timers := s.queue.timers.items; len(timers) > 0 {
		c.plan.Wake = timers[0].at
	}
	return c.plan
}

func (s *Snapshot) activate() {
	s.queue.active = true
	s.enqueueClasses()
	for _, d := range s.devices {
		s.touch(d)
	}
	for k, p := range s.pods {
		if p.obj != nil {
			s.enqueue(startPod, k)
		}
		if p.vmi != nil && p.vmi.borrows() {
			s.enqueue(hurryPod, k)
		}
	}
	s.enqueueWindows()
	s.enqueueBudgets()
}

func (c *cycle) run() {
	k := c.ticket.key
	switch c.ticket.step {
	case releaseDevice:
		with(c.devices[k], c.release)
	case repairNode:
		c.repair(k.Name)
	case rebindDevice:
		with(c.devices[k], c.rebind)
	case evacuateNode:
		with(c.nodes[k.Name], c.evacuate)
	case startPod:
		with(c.pods[k], c.start)
	case orderDevice:
		with(c.devices[k], c.order)
	case reclaimHeld:
		with(c.nodes[k.Name], c.reclaimHeld)
	case runWindow:
		with(c.windows[k.Name], c.runWindow)
	case hurryPod:
		with(c.pods[k], c.hurry)
	case borrow: // It is only a rank.
	case writeDevice:
		with(c.devices[k], c.writeDevice)
	case writeKubeVirt:
		with(c.kubeVirts[k], c.writeKubeVirt)
	case writeClass:
		with(c.classes[k.Name], c.writeClass)
	case writeBudget:
		with(c.budgets[k.Namespace][k.Name], c.writeBudget)
	}
}

func with[T any](entry *T, do func(*T)) {
	if entry != nil {
		do(entry)
	}
}

// park makes the running task wait for any of the blockers, or a change of the classes.
func (c *cycle) park(blockers ...blocker) {
	c.queue.park(c.ticket.task, blockers...)
}

// waitUntil runs the task again at a time, and reports whether that is still ahead.
func (c *cycle) waitUntil(at time.Time) bool {
	if at.After(c.now) {
		c.queue.wakeAt(c.ticket.task, at)
	}
	return at.After(c.now)
}

func (c *cycle) send(f *flight, action *Action) {
	f.action = action
	c.plan.Actions = append(c.plan.Actions, action)
}

// decide sends a settled device somewhere. If it takes the place of others, the
// same write says so, and then nothing that happens next can leave both standing.
func (c *cycle) decide(d *device, to placement, replaced ...*device) {
	if to == d.seen {
		return
	}
	d.replaces = nil
	if !d.occupies(to.node) {
		for _, old := range replaced {
			d.replaces = append(d.replaces, old.obj.UID)
		}
	}
	c.change(d, func() { d.want, d.refusal = &to, nil })
	c.write(d)
}

func referTo(kind schema.GroupVersionKind, k key, uid types.UID) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: k.Namespace, Name: k.Name, UID: uid}
}
