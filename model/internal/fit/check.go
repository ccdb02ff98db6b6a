package fit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Check tests nodes for one pod. It holds only until the cluster changes.
type Check struct {
	view         View
	pod          *Pod
	tolerations  []corev1.Toleration
	nodeAffinity nodeaffinity.RequiredNodeAffinity
	affinity     affinity
	spread       []spread
	volumes      volumes
	evictable    func(*Pod) bool
	nodeRules    int
}

// Check prepares to test nodes for a pod that is on no node in this view, and that will be given some more tolerations.
// The requests, ports and anti-affinity of evictable pods do not count. With nil, no pod is evictable.
func (v View) Check(obj *corev1.Pod, pod *Pod, tolerations []corev1.Toleration, evictable func(*Pod) bool) *Check {
	if evictable == nil {
		evictable = func(*Pod) bool { return false }
	}
	check := &Check{
		evictable:    evictable,
		view:         v,
		pod:          pod,
		tolerations:  slices.Concat(obj.Spec.Tolerations, tolerations),
		nodeAffinity: nodeaffinity.GetRequiredNodeAffinity(obj),
		affinity:     v.affinityOf(obj, pod, evictable),
		volumes:      v.volumesOf(pod),
		nodeRules:    nodeRules(&obj.Spec),
	}
	check.spread = check.spreadOf(obj)
	return check
}

// Watched returns the namespaces whose pods bear on the answer, through the
// pod's own affinity and spread. "" stands for all.
func (k *Check) Watched() []string {
	namespaces := namespacesOf(slices.Concat(k.affinity.required, k.pod.antiAffinity))
	if len(k.spread) > 0 {
		namespaces = append(namespaces, k.pod.namespace)
	}
	return namespaces
}

// Filter says why the scheduler would refuse a node, or "" if it would not.
// The words do not name the node, so that nodes can be counted by cause.
func (k *Check) Filter(node *Node) string {
	if !k.selects(node) {
		return "the node selector or node affinity does not match"
	}
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Object.Spec.Unschedulable && !schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, k.tolerations, &cordon, false) {
		return "the node is cordoned"
	}
	if taint, found := node.Untolerated(k.tolerations); found {
		return fmt.Sprintf("the taint %s is not tolerated", taint.ToString())
	}
	if name, found := k.lacks(node); found {
		return fmt.Sprintf("insufficient %s (the pod asks for %s)", name, Format(name, k.pod.Requests[name]))
	}
	for _, filter := range []func(*Node) string{k.portFilter, k.affinity.filter, k.spreadFilter, k.volumeFilter} {
		if why := filter(node); why != "" {
			return why
		}
	}
	return ""
}

func (k *Check) lacks(node *Node) (corev1.ResourceName, bool) {
	requested := k.view.Requested(node.Object.Name)
	if _, found := Lacks(node.Allocatable, requested, k.pod.Requests); !found {
		return "", false
	}
	return Lacks(node.Allocatable, k.view.Lasting(node, k.evictable), k.pod.Requests)
}

// Blockers returns the evictable pods that keep this one off a node by a port or by anti-affinity.
func (k *Check) Blockers(node *Node) []*Pod {
	var blockers []*Pod
	for other, domains := range k.affinity.ruledOutBy {
		if within(domains, node) {
			blockers = append(blockers, other)
		}
	}
	for _, port := range k.pod.ports {
		for other := range k.view.podsOn(node) {
			if slices.ContainsFunc(other.ports, port.collides) {
				blockers = append(blockers, other)
			}
		}
	}
	return blockers
}

// Anchors returns the evictable pods that must stay for this one's affinity to be met on a node:
// one for each term that no other pod meets.
func (k *Check) Anchors(node *Node) (anchors []*Pod) {
	for _, t := range k.affinity.required {
		value := node.Object.Labels[t.topologyKey]
		var anchor *Pod
		for other, domains := range k.affinity.wantedFor {
			if domains[t.topologyKey].Has(value) && (anchor == nil || other.Owner < anchor.Owner) {
				anchor = other
			}
		}
		if anchor != nil && !k.affinity.lasting[t.topologyKey].Has(value) {
			anchors = append(anchors, anchor)
		}
	}
	return anchors
}

func (k *Check) selects(node *Node) bool {
	k.view.Test(k.nodeRules)
	// The error is that of a malformed term, which matches nothing.
	match, _ := k.nodeAffinity.Match(node.Object)
	return match
}

func (k *Check) portFilter(node *Node) string {
	for _, port := range k.pod.ports {
		for other := range k.view.podsOn(node) {
			if slices.ContainsFunc(other.ports, port.collides) && !k.evictable(other) {
				return fmt.Sprintf("host port %d is taken", port.port)
			}
		}
	}
	return ""
}

// Untolerated returns a taint that keeps a pod with these tolerations off the
// node. It passes over the taints that only mirror a cordon or the Ready condition.
func (n *Node) Untolerated(tolerations []corev1.Toleration) (corev1.Taint, bool) {
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, n.Object.Spec.Taints, tolerations, func(taint *corev1.Taint) bool {
		switch taint.Key {
		case corev1.TaintNodeUnschedulable, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable:
			return false
		}
		return repels(taint)
	}, false)
}

// keptOff is the scheduler's own test, which passes over no taint.
func (k *Check) keptOff(node *Node) bool {
	_, found := schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, node.Object.Spec.Taints, k.tolerations, repels, false)
	return found
}

func repels(taint *corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectNoSchedule || taint.Effect == corev1.TaintEffectNoExecute
}
