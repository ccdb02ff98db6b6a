package controller

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/queue"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// remindEvery is well within the hour for which the API server keeps an event.
const remindEvery = 20 * time.Minute

// recordWaitReason keeps why a pod waits, for its devices' conditions, and says so in an event. With nil it does not wait.
func recordWaitReason(c *cycle, p *state.Pod, no *refusal.Refusal) {
	if reasonChanged(c, p.Wait, no) {
		if !sameCause(p.Wait.Refusal, no) {
			p.WarnedAt = time.Time{}
		}
		p.Wait = state.WaitReason{Refusal: no, ChangedAt: c.now}
		for _, ref := range ptr.Deref(p.VMI, state.VMI{}).References {
			if d := c.view.DeviceFor(p.VMI, ref); d != nil {
				c.add(stepWriteDevice, d.Key)
			}
		}
	}
	if no == nil {
		return
	}
	if !c.now.Before(p.WarnedAt.Add(remindEvery)) {
		p.WarnedAt = c.now
		c.warn(p.Subject(), p.Wait.Refusal)
	}
	c.park()
	c.retryAt(p.WarnedAt.Add(remindEvery))
}

// recordOrderReason keeps why a device is Pending or Lost, for its conditions.
func recordOrderReason(c *cycle, d *state.Device, no *refusal.Refusal) {
	if reasonChanged(c, d.Wait, no) {
		d.Wait = state.WaitReason{Refusal: no, ChangedAt: c.now}
		c.add(stepWriteDevice, d.Key)
	}
}

// reasonChanged reports whether a refusal should replace the one that is shown.
// One that differs only in its counts has to wait its turn, since every start and stop may change those.
func reasonChanged(c *cycle, shown state.WaitReason, no *refusal.Refusal) bool {
	switch old := shown.Refusal; {
	case old == nil || no == nil:
		return old != no
	case *old == *no:
		return false
	case old.Reason == refusal.NoCapacity && no.Reason == refusal.NoCapacity:
		return !c.waitUntil(shown.ChangedAt.Add(queue.LazyDelay))
	case sameFilterReasons(old, no):
		return !c.waitUntil(shown.ChangedAt.Add(time.Minute))
	}
	return true
}

// sameCause reports whether two refusals differ only in what others are using, which is not worth a new event.
func sameCause(a, b *refusal.Refusal) bool {
	if a == nil || b == nil || a.Reason != b.Reason || a.Namespace != b.Namespace || a.Key != b.Key || a.Limit != b.Limit {
		return false
	}
	return a.Reason == refusal.NoCapacity || a.Reason == refusal.OverBudget || a.Reason == refusal.Reclaiming || sameFilterReasons(a, b)
}

func sameFilterReasons(a, b *refusal.Refusal) bool {
	return a.Reason == refusal.NoFit && b.Reason == refusal.NoFit && a.FilterReasons != "" && a.FilterReasons == b.FilterReasons
}
