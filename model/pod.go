package model

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// pod is a pod that has not finished, and is no bystander. It is seated on the node that it runs on,
// is pinned to, or has been chosen for.
type pod struct {
	flight
	key       key
	uid       types.UID
	facts     *fit.Pod
	vmi       *vmi // nil unless admission saw KubeVirt create it
	gated     bool
	obj       *corev1.Pod // only while it is gated, or pinned and not yet scheduled
	claims    []claim     // unless it has a VMI
	reclaim   *reclaim    // while it waits for borrowers to end
	promised  []claim     // what is set aside for it meanwhile, if its devices cannot bind yet
	deletedAt time.Time   // zero if it is not being deleted
	hurried   bool        // it is being deleted with next to no grace
	refusal   *Refusal    // why it waits
	told      time.Time   // when that last changed
	warned    time.Time   // when an event last said so

	atQuotaGate bool      // it is pinned, and was last seen with QuotaGate
	ungatedAt   time.Time // when that gate was seen lifted
	rejected    bool      // its scheduler's refusal has been recorded at its VM
}

func byPodName(a, b *pod) int {
	return byKey(a.key, b.key)
}

// byPodAge is for pods at the gate.
func byPodAge(a, b *pod) int {
	return cmp.Or(a.obj.CreationTimestamp.Compare(b.obj.CreationTimestamp.Time), byPodName(a, b))
}

func finished(obj *corev1.Pod) bool {
	return obj.Status.Phase == corev1.PodSucceeded || obj.Status.Phase == corev1.PodFailed
}

func isOurGate(gate corev1.PodSchedulingGate) bool {
	return gate.Name == naming.Gate
}

// launched reports whether the pod is past the gate, or may be.
func (p *pod) launched() bool {
	return !p.gated || p.doing(Update)
}

func (p *pod) preemptible() bool {
	return p.vmi != nil && p.vmi.preemptible()
}

func (p *pod) vmiUID() types.UID {
	if p.vmi == nil {
		return ""
	}
	return p.vmi.uid
}

func (s *Snapshot) setPod(k key, obj *corev1.Pod) {
	if obj == nil {
		with(s.pods[k], s.dropPod)
		s.dropBystander(k)
		return
	}
	facts := fit.NewPod(obj)
	facts.Owner = types.UID(obj.Annotations[naming.VMIAnnotation])
	if isBystander(obj, facts) {
		with(s.pods[k], s.dropPod)
		s.setBystander(k, facts, obj.Spec.NodeName)
		return
	}
	s.dropBystander(k)
	s.followPod(k, obj, facts)
}

func (s *Snapshot) followPod(k key, obj *corev1.Pod, facts *fit.Pod) {
	p := s.pods[k]
	if p != nil && (obj.UID != p.uid || facts.Owner != p.vmiUID()) {
		s.dropPod(p)
		p = nil
	}
	if p == nil {
		p = &pod{key: k, uid: obj.UID, facts: facts}
		s.pods[k] = p
		if facts.Owner != "" {
			p.vmi = s.vmi(facts.Owner)
			p.vmi.pods.Insert(p)
		}
	}
	p.observe(obj.ResourceVersion)
	if p.hurried = obj.DeletionGracePeriodSeconds != nil && *obj.DeletionGracePeriodSeconds <= 1; p.hurried && p.doing(Delete) {
		p.settle()
	}
	if obj.DeletionTimestamp != nil {
		p.deletedAt = obj.DeletionTimestamp.Add(-time.Duration(ptr.Deref(obj.DeletionGracePeriodSeconds, 0)) * time.Second)
	}
	wasUnscheduled := p.obj != nil

	p.gated, p.obj = slices.ContainsFunc(obj.Spec.SchedulingGates, isOurGate), nil
	at := obj.Spec.NodeName
	if p.gated {
		at, p.obj = p.facts.Node(), obj
	} else if pin := obj.Annotations[naming.NodeAnnotation]; at == "" && pin != "" {
		at, p.obj = pin, obj
	}
	if !p.gated {
		s.await(p, nil)
	}
	if at != p.facts.Node() || !p.facts.Same(facts) {
		s.unseat(p)
		p.facts = facts
		s.seat(p, at)
	}

	if p.obj != nil || wasUnscheduled {
		s.enqueue(startPod, k)
		if p.vmi != nil {
			s.touchVMI(p.vmi)
		}
	}
	if p.vmi != nil && p.vmi.borrows() {
		s.enqueue(hurryPod, k)
	}
}

func (s *Snapshot) dropPod(p *pod) {
	p.settle()
	s.unseat(p)
	s.await(p, nil)
	delete(s.pods, p.key)
	if p.obj != nil {
		s.enqueue(startPod, p.key)
	}
	if v := p.vmi; v != nil {
		v.pods.Delete(p)
		s.touchVMI(v)
		s.prune(v)
	}
}

// seat books an unseated pod on a node, if it is given one.
func (s *Snapshot) seat(p *pod, nodeName string) {
	if nodeName == "" {
		return
	}
	s.cluster.Seat(p.facts, nodeName)
	s.postPod(p)
	s.signalPods(p.key.Namespace)
}

func (s *Snapshot) unseat(p *pod) {
	if p.facts.Node() == "" {
		return
	}
	s.vacate(p.key.Namespace, p.facts)
	s.post(&p.promised, nil)
	s.postPod(p)
}

// vacate takes a pod off its node, and wakes whoever it may have been in the way of.
func (s *Snapshot) vacate(namespace string, facts *fit.Pod) {
	if n := s.nodes[facts.Node()]; n != nil {
		for _, entry := range n.entries {
			s.queue.signal(blocker{onRoom, string(entry.pool.resource)})
		}
	}
	s.cluster.Unseat(facts)
	s.signalPods(namespace)
	if facts.Repels() {
		s.queue.signal(blocker{onTopology, ""})
	}
	if facts.HasClaims() {
		s.queue.signal(blocker{onVolumes, ""})
	}
}

func (s *Snapshot) signalPods(namespace string) {
	s.queue.signal(blocker{onPods, namespace})
	s.queue.signal(blocker{onPods, ""})
}
