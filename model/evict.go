package model

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// killAfter is what KubeVirt adds to a VMI's grace period for its pod's.
const killAfter = 30 * time.Second

// capGrace keeps a preemptible VMI from taking longer to shut down than the reclaim grace.
func (s *Snapshot) capGrace(obj *virtv1.VirtualMachineInstance) {
	asked := ptr.Deref(obj.Spec.TerminationGracePeriodSeconds, virtv1.DefaultGracePeriodSeconds)
	obj.Spec.TerminationGracePeriodSeconds = ptr.To(min(asked, int64(s.options.ReclaimGrace/time.Second)))
}

// evict ends a borrower. One that is still at the gate only loses its devices.
func (c *cycle) evict(v *vmi, why *Refusal) {
	switch {
	case v.leaving():
	case v.launched():
		c.plan.Warnings = append(c.plan.Warnings, Warning{Subject: vmiSubject(v), Reason: why.Reason, Message: why.Message})
		c.send(&v.flight, &Action{Verb: Delete, Before: &virtv1.VirtualMachineInstance{ObjectMeta: identity(v.key, v.uid)}, Subject: vmiSubject(v), Reason: why.Reason})
	default:
		for p := range v.pods {
			c.unseat(p)
		}
		for _, d := range oldestFirst(v.devices) {
			if d.settled() {
				c.decide(d, placement{phase: v1alpha1.PhasePending})
			}
		}
	}
}

// hurry has kubelet kill a borrower's pod that has outstayed its grace. Its
// tenant can delete it first with a longer one, or hide it from KubeVirt.
// It is never deleted by force, which would free its units while the guest runs.
func (c *cycle) hurry(p *pod) {
	v := p.vmi
	if v == nil || !v.borrows() || v.live() && !v.deleting || p.busy() || p.hurried {
		return
	}
	if v.noteEnding(c.now); !v.exists && !p.deletedAt.IsZero() {
		v.noteEnding(p.deletedAt) // All that a new leader can know.
	}
	if !c.waitUntil(v.endingSince.Add(c.options.ReclaimGrace + killAfter)) {
		c.send(&p.flight, &Action{Verb: Delete, Before: &corev1.Pod{ObjectMeta: identity(p.key, p.uid)}, GracePeriod: ptr.To[int64](1), Subject: podSubject(p)})
	}
}

func (v *vmi) noteEnding(at time.Time) {
	if v.endingSince.IsZero() || at.Before(v.endingSince) {
		v.endingSince = at
	}
}

// identity has no resource version, so that a tenant cannot stave a deletion off by writing to the object.
func identity(k key, uid types.UID) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: k.Namespace, Name: k.Name, UID: uid}
}
