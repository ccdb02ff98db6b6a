package model

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/fit"
)

// isBystander reports whether a pod only takes room on a node: no class could ever count it, and the binder
// will never write to it. Most of a cluster's pods are, so of them only the facts are kept.
func isBystander(obj *corev1.Pod, facts *fit.Pod) bool {
	for resource := range facts.Requests {
		if strings.Contains(string(resource), "/") { // Every class's resource name has a domain.
			return false
		}
	}
	return obj.Spec.NodeName != "" && facts.Owner == ""
}

func (s *Snapshot) setBystander(k key, facts *fit.Pod, nodeName string) {
	if old := s.bystanders[k]; old != nil && old.Node() == nodeName && old.Same(facts) {
		return
	}
	s.dropBystander(k)
	s.bystanders[k] = facts
	s.cluster.Seat(facts, nodeName)
	s.signalPods(k.Namespace)
}

func (s *Snapshot) dropBystander(k key) {
	if facts := s.bystanders[k]; facts != nil {
		delete(s.bystanders, k)
		s.vacate(k.Namespace, facts)
	}
}
