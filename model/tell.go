package model

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// remindEvery is well within the hour for which the API server keeps an event.
const remindEvery = 20 * time.Minute

// tell records why a pod waits, for its devices' conditions, and says so in an event.
func (c *cycle) tell(p *pod, refusal *Refusal) {
	changed := c.isNews(p.refusal, refusal, p.told)
	if changed {
		if !sameCause(p.refusal, refusal) {
			p.warned = time.Time{}
		}
		p.refusal, p.told = refusal, c.now
	}
	if changed && p.vmi != nil {
		for _, ref := range p.vmi.refs {
			if d := c.deviceFor(p.vmi, ref); d != nil {
				c.enqueue(writeDevice, d.key)
			}
		}
	}
	if refusal == nil {
		return
	}
	if !c.now.Before(p.warned.Add(remindEvery)) {
		p.warned = c.now
		c.plan.Warnings = append(c.plan.Warnings, Warning{Subject: podSubject(p), Reason: p.refusal.Reason, Message: p.refusal.Message})
	}
	c.park() // At least for a change of the classes.
	c.waitUntil(p.warned.Add(remindEvery))
}

// sameCause reports whether two refusals differ only in what others are using.
// That changes with every start and stop, and is not worth an event each time.
func sameCause(a, b *Refusal) bool {
	return a != nil && b != nil && a.Reason == b.Reason && (a.Reason == NoCapacity || a.Reason == OverBudget || a.Reason == Reclaiming || sameMisfits(a, b)) &&
		a.Namespace == b.Namespace && a.Key == b.Key && a.Limit == b.Limit
}

func sameMisfits(a, b *Refusal) bool {
	return a.Reason == NoFit && b.Reason == NoFit && a.misfits != "" && a.misfits == b.misfits
}

// podSubject is where a user would look: the VM, or else the VMI, or else the pod.
func podSubject(p *pod) corev1.ObjectReference {
	if p.vmi != nil && p.vmi.exists {
		return vmiSubject(p.vmi)
	}
	return referTo(corev1.SchemeGroupVersion.WithKind("Pod"), p.key, p.uid)
}

func vmiSubject(v *vmi) corev1.ObjectReference {
	if v.vm != "" {
		return referTo(virtv1.VirtualMachineGroupVersionKind, v.key, v.vm)
	}
	return referTo(virtv1.VirtualMachineInstanceGroupVersionKind, v.key, v.uid)
}
