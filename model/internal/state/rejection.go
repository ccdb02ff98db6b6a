package state

import (
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/wake"
	"github.com/gpuberth/gpuberth/naming"
)

const (
	// avoidGraces is for how many schedule graces a VM avoids a node that has refused its pod.
	avoidGraces = 5
	// maxDoublings limits how long a VM avoids a node that keeps rejecting it: 80 schedule graces.
	maxDoublings = 4
)

// Avoidance holds the nodes that have refused a VM's pods. It is not stored, so a new leader gives each one more try.
type Avoidance struct {
	unschedulable map[string]time.Time // until when each node that kube-scheduler refused is avoided
	rejections    map[string]Rejection // by node
}

// Rejection is a node's refusal of a VM's pod, by a rule that the binder cannot see and that is likely to last:
// kubelet's Topology Manager policy, or a rule of a scheduler other than kube-scheduler.
// The VM avoids the node until a time, and after that goes there only if no other node will do.
type Rejection struct {
	Cause string
	Until time.Time
	times int
	// requests are the rejected pod's. A VM that has been resized since may fit.
	requests fit.Resources
}

// UnschedulableUntil returns until when a node that kube-scheduler refused is avoided, or zero.
func (a *Avoidance) UnschedulableUntil(node string) time.Time {
	return a.unschedulable[node]
}

// RejectionOn returns the zero value if the node has not rejected such a pod.
func (a *Avoidance) RejectionOn(node string, p *Pod) Rejection {
	if r, ok := a.rejections[node]; ok && maps.Equal(r.requests, p.Fit.Requests) {
		return r
	}
	return Rejection{}
}

// Rejectors returns the nodes that have rejected such a pod.
func (a *Avoidance) Rejectors(p *Pod) (nodes []string) {
	for node := range a.rejections {
		if a.RejectionOn(node, p).times > 0 {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// MarkUnschedulable records that kube-scheduler has refused a VM's pod on a node.
func (s *State) MarkUnschedulable(vm *VM, node string, now time.Time) {
	maps.DeleteFunc(vm.Avoids.unschedulable, func(_ string, until time.Time) bool { return until.Before(now) })
	if vm.Avoids.unschedulable == nil {
		vm.Avoids.unschedulable = map[string]time.Time{}
	}
	vm.Avoids.unschedulable[node] = now.Add(avoidGraces * s.Options.ScheduleGrace)
}

// Reject records a Rejection at the VM of a pod, if the pod has one. Each repeat doubles the time to avoid the node.
func (s *State) Reject(p *Pod, node, cause string, at time.Time) {
	vm := s.VMs.OfPod(p)
	if vm == nil {
		return
	}
	maps.DeleteFunc(vm.Avoids.rejections, func(name string, r Rejection) bool {
		return s.Nodes[name] == nil || !maps.Equal(r.requests, p.Fit.Requests)
	})
	if vm.Avoids.rejections == nil {
		vm.Avoids.rejections = map[string]Rejection{}
	}
	before := vm.Avoids.rejections[node].times
	avoidFor := avoidGraces * s.Options.ScheduleGrace << min(before, maxDoublings)
	vm.Avoids.rejections[node] = Rejection{Cause: cause, Until: at.Add(avoidFor), times: before + 1, requests: p.Fit.Requests}
}

// isMisaligned reports whether kubelet rejected a pod because it could not align the pod's CPUs, memory and devices.
func isMisaligned(obj *corev1.Pod) bool {
	reason := obj.Status.Reason
	return obj.Status.Phase == corev1.PodFailed && (strings.HasSuffix(reason, "TopologyAffinityError") || reason == "SMTAlignmentError")
}

// observeKubelet learns whether kubelet accepted a pod that the binder had pinned.
func (s *State) observeKubelet(obj *corev1.Pod) {
	p, node := s.Pods.ByKey[object.KeyOf(obj)], obj.Annotations[naming.NodeAnnotation]
	if p == nil || p.UID != obj.UID || node == "" {
		return
	}
	if vm := s.VMs.OfPod(p); vm != nil && obj.Status.Phase == corev1.PodRunning {
		delete(vm.Avoids.rejections, node)
	}
	if isMisaligned(obj) {
		pinnedAt, _ := time.Parse(time.RFC3339, obj.Annotations[naming.PinnedAtAnnotation]) // Only the binder writes it.
		cause := fmt.Sprintf("kubelet could not align this VM's last pod (%s)", obj.Status.Reason)
		s.Reject(p, node, cause, wake.Later(pinnedAt, ptr.Deref(obj.Status.StartTime, metav1.Time{}).Time))
		s.report(PodMisaligned{p, node, obj.Status.Reason})
	}
}
