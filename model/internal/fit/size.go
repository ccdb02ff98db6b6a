package fit

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server bounds a pod only by its bytes. These bound what is kept of one, and the time that it can take.
const (
	// maxNodeRules bounds what is tested on each node.
	maxNodeRules = 1024
	// maxPodRules bounds what is tested on each other pod.
	maxPodRules = 128
	// maxLabels are kept of a pod, the first by name.
	maxLabels = 100
)

// CheckSize says why a pod has too many rules to be placed.
func CheckSize(spec *corev1.PodSpec) error {
	if count := nodeRules(spec); count > maxNodeRules {
		return fmt.Errorf("its node selector, required node affinity, tolerations, volume claims and resource names come to %d items, "+
			"and %d is the most", count, maxNodeRules)
	}
	if count := podRules(spec); count > maxPodRules {
		return fmt.Errorf("its required pod affinity and anti-affinity, hard topology spread and host ports come to %d items, "+
			"and %d is the most", count, maxPodRules)
	}
	return nil
}

// RequiredNodeAffinity returns nil if the pod has none.
func RequiredNodeAffinity(spec *corev1.PodSpec) *corev1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// NodeAffinitySize counts each term, requirement and value.
func NodeAffinitySize(required *corev1.NodeSelector) (count int) {
	if required == nil {
		return 0
	}
	for _, t := range required.NodeSelectorTerms {
		count++
		for _, rules := range [][]corev1.NodeSelectorRequirement{t.MatchExpressions, t.MatchFields} {
			for _, rule := range rules {
				count += 1 + len(rule.Values)
			}
		}
	}
	return count
}

func nodeRules(spec *corev1.PodSpec) int {
	count := len(spec.NodeSelector) + NodeAffinitySize(RequiredNodeAffinity(spec)) + len(spec.Tolerations)
	for i := range spec.Volumes {
		if spec.Volumes[i].PersistentVolumeClaim != nil || spec.Volumes[i].Ephemeral != nil {
			count++
		}
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			count += max(len(containers[i].Resources.Requests), len(containers[i].Resources.Limits))
		}
	}
	return count
}

func podRules(spec *corev1.PodSpec) int {
	count := len(hostPorts(spec))
	for _, terms := range [][]corev1.PodAffinityTerm{requiredAffinity(spec), requiredAntiAffinity(spec)} {
		for i := range terms {
			count += termSize(&terms[i])
		}
	}
	for _, c := range spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			count += 1 + selectorSize(c.LabelSelector) + len(c.MatchLabelKeys)
		}
	}
	return count
}

func requiredAffinity(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if spec.Affinity == nil || spec.Affinity.PodAffinity == nil {
		return nil
	}
	return spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func requiredAntiAffinity(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	if spec.Affinity == nil || spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func termSize(t *corev1.PodAffinityTerm) int {
	return 1 + selectorSize(t.LabelSelector) + selectorSize(t.NamespaceSelector) + len(t.Namespaces)
}

func selectorSize(selector *metav1.LabelSelector) int {
	if selector == nil {
		return 0
	}
	count := len(selector.MatchLabels)
	for _, rule := range selector.MatchExpressions {
		count += 1 + len(rule.Values)
	}
	return count
}

// first returns at most so many items, in a list that keeps no others alive.
func first[T any](items []T, most int) []T {
	if len(items) <= most {
		return items
	}
	return append([]T(nil), items[:most]...)
}
