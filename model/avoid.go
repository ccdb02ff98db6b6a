package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// maxDoublings limits how long a VM avoids a node that keeps rejecting it: 80 schedule graces.
const maxDoublings = 4

// rejection is a node's refusal of a VM's pod, by a rule that the binder cannot see and that is likely to last:
// kubelet's Topology Manager policy, or a rule of a scheduler other than kube-scheduler.
// The VM avoids the node until a time, and after that goes there only if no other node will do.
type rejection struct {
	cause string
	until time.Time
	times int
	// requests are the rejected pod's. A VM that has been resized since may fit.
	requests fit.Resources
}

// reject records a rejection at the VM of a pod, if the pod has one. Each repeat doubles the time to avoid the node.
func (s *Snapshot) reject(p *pod, nodeName, cause string, at time.Time) {
	m := s.vmOfPod(p)
	if m == nil {
		return
	}
	maps.DeleteFunc(m.rejections, func(name string, r rejection) bool {
		return s.nodes[name] == nil || !maps.Equal(r.requests, p.facts.Requests)
	})
	if m.rejections == nil {
		m.rejections = map[string]rejection{}
	}
	before := m.rejections[nodeName].times
	avoidFor := avoidGraces * s.options.ScheduleGrace << min(before, maxDoublings)
	m.rejections[nodeName] = rejection{cause: cause, until: at.Add(avoidFor), times: before + 1, requests: p.facts.Requests}
}

// rejectionOn returns the zero value if the node has not rejected such a pod of this VM.
func (s *Snapshot) rejectionOn(p *pod, nodeName string) rejection {
	if m := s.vmOfPod(p); m != nil && maps.Equal(m.rejections[nodeName].requests, p.facts.Requests) {
		return m.rejections[nodeName]
	}
	return rejection{}
}

// placePod is place, with the nodes that have rejected the pod's VM as the last resort.
func (s *Snapshot) placePod(dm *demand) (*node, objections) {
	if m := s.vmOfPod(dm.pod); m != nil && len(m.rejections) > 0 {
		elsewhere := *dm
		elsewhere.exclude = slices.Clone(dm.exclude)
		for name := range m.rejections {
			if s.rejectionOn(dm.pod, name).times > 0 {
				elsewhere.exclude = append(elsewhere.exclude, name)
			}
		}
		if n, _ := s.place(&elsewhere); n != nil {
			return n, nil
		}
	}
	return s.place(dm)
}

// Misaligned reports whether kubelet rejected a pod because it could not align the pod's CPUs, memory and devices.
func Misaligned(obj *corev1.Pod) bool {
	reason := obj.Status.Reason
	return obj.Status.Phase == corev1.PodFailed && (strings.HasSuffix(reason, "TopologyAffinityError") || reason == "SMTAlignmentError")
}

// observeKubelet learns whether kubelet accepted a pod that the binder had pinned. It must run before a failed pod is dropped.
func (s *Snapshot) observeKubelet(obj *corev1.Pod) {
	p, nodeName := s.pods[keyOf(obj)], obj.Annotations[naming.NodeAnnotation]
	if p == nil || p.uid != obj.UID || nodeName == "" {
		return
	}
	m := s.vmOfPod(p)
	if m != nil && obj.Status.Phase == corev1.PodRunning {
		delete(m.rejections, nodeName)
	}
	if !Misaligned(obj) {
		return
	}
	pinnedAt, _ := time.Parse(time.RFC3339, obj.Annotations[naming.PinnedAtAnnotation]) // Only the binder writes it.
	s.reject(p, nodeName, fmt.Sprintf("kubelet could not align this VM's last pod (%s)", obj.Status.Reason), later(pinnedAt, ptr.Deref(obj.Status.StartTime, metav1.Time{}).Time))
	if !s.queue.active {
		return
	}
	subject, wayOut := podSubject(p), "ask for no more than one NUMA node has, or have an operator change that kubelet's policy"
	if m != nil {
		subject, wayOut = vmiSubject(p.vmi), "the VM's next start avoids that node; if no node will do, "+wayOut
	}
	s.warnings = append(s.warnings, Warning{Subject: subject, Reason: NotAligned, Message: fmt.Sprintf(
		"kubelet on node %s rejected the pod %s with %s, since it cannot align the pod's GPUs, CPUs and memory as its policy demands; %s",
		nodeName, obj.Name, obj.Status.Reason, wayOut)})
}

// schedulingClassAnnotation names rules that Cozystack's scheduler adds to a pod's own.
const schedulingClassAnnotation = "scheduler.cozystack.io/scheduling-class"

// schedulerOf names a pod's scheduler in a message, and reports whether that is kube-scheduler.
func schedulerOf(obj *corev1.Pod) (name string, standard bool) {
	if cmp.Or(obj.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName {
		return "kube-scheduler", true
	}
	name = fmt.Sprintf("the scheduler %q", obj.Spec.SchedulerName)
	if class := obj.Annotations[schedulingClassAnnotation]; class != "" {
		name += fmt.Sprintf(", which adds the rules of the SchedulingClass %.253q,", class)
	}
	return name, false
}
