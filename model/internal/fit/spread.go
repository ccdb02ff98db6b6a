package fit

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// spread is a hard topology spread constraint, with the pods that it counts.
type spread struct {
	key      string
	maxSkew  int
	self     int // 1 if the pod counts itself
	byDomain map[string]int
	byNode   map[string]int
	lowest   int
	// A pin narrows the pod's node affinity to one node, and so the scheduler's
	// view to one domain. If that is fewer than minDomains, it takes the lowest count as 0.
	aloneCountsFromZero bool
}

func (k *Check) spreadOf(obj *corev1.Pod) []spread {
	var hard []corev1.TopologySpreadConstraint
	for _, constraint := range obj.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			hard = append(hard, constraint)
		}
	}
	if len(hard) == 0 {
		return nil
	}
	var nodes []spreadNode
	for _, node := range k.view.cluster.nodes {
		unlabelled := func(c corev1.TopologySpreadConstraint) bool {
			return !labels.Set(node.Object.Labels).Has(c.TopologyKey)
		}
		if !slices.ContainsFunc(hard, unlabelled) {
			nodes = append(nodes, spreadNode{node.Object, k.selects(node), k.keptOff(node)})
		}
	}
	spreads := make([]spread, len(hard))
	for i := range hard {
		spreads[i] = k.count(&hard[i], nodes)
	}
	return spreads
}

// spreadNode has the labels of all of a pod's constraints.
type spreadNode struct {
	*corev1.Node
	selected, keptOff bool
}

func (k *Check) count(constraint *corev1.TopologySpreadConstraint, nodes []spreadNode) spread {
	k.view.Test(len(nodes) + len(k.view.cluster.inNamespace[k.pod.namespace])*selectorSize(constraint.LabelSelector))
	selector := selectorOf(constraint.LabelSelector)
	for _, key := range constraint.MatchLabelKeys {
		if value, ok := k.pod.labels.Lookup(key); ok {
			same, _ := labels.SelectorFromValidatedSet(labels.Set{key: value}).Requirements()
			selector = selector.Add(same...)
		}
	}
	honorAffinity := ptr.Deref(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor
	honorTaints := ptr.Deref(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor
	minDomains := int(ptr.Deref(constraint.MinDomains, 1))

	s := spread{
		key: constraint.TopologyKey, maxSkew: int(constraint.MaxSkew),
		byDomain: map[string]int{}, byNode: map[string]int{},
		aloneCountsFromZero: honorAffinity && minDomains > 1,
	}
	if selector.Matches(k.pod.labels) {
		s.self = 1
	}
	for other := range k.view.present(k.view.cluster.inNamespace[k.pod.namespace]) {
		if !other.terminating && !selector.Empty() && selector.Matches(other.labels) {
			s.byNode[other.node]++
		}
	}
	for _, node := range nodes {
		if (node.selected || !honorAffinity) && (!node.keptOff || !honorTaints) {
			s.byDomain[node.Labels[s.key]] += s.byNode[node.Name]
		}
	}
	if len(s.byDomain) >= max(minDomains, 1) {
		s.lowest = slices.Min(slices.Collect(maps.Values(s.byDomain)))
	}
	return s
}

func (k *Check) spreadFilter(node *Node) string {
	for _, s := range k.spread {
		value, ok := node.Object.Labels[s.key]
		if !ok {
			return fmt.Sprintf("the label %s, which topology spread needs, is missing", s.key)
		}
		if s.byDomain[value]+s.self-s.lowest > s.maxSkew || s.aloneCountsFromZero && s.byNode[node.Object.Name]+s.self > s.maxSkew {
			return fmt.Sprintf("topology spread over %s would pass a skew of %d", s.key, s.maxSkew)
		}
	}
	return ""
}
