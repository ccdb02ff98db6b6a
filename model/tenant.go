package model

import (
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

type budget struct {
	flight
	obj     *v1alpha1.GPUBudget
	written time.Time // when its status last was
	// resting is true while a timer is set for its next status.
	resting bool
}

// TenantPath returns a namespace and its ancestors, nearest first. With an error it still returns each of them once.
func (s *Snapshot) TenantPath(namespace string) ([]string, error) {
	return s.tree.Path(namespace)
}

// Usage returns what counts against the budgets of a namespace: its own devices, and all below it.
func (s *Snapshot) Usage(namespace string) v1alpha1.Usage {
	use := s.useAt(namespace, premise{without: []claimKind{promised}})
	total, memory := s.totals(use)
	used := v1alpha1.Usage{Total: total, Classes: map[string]int64{}, Memory: *resource.NewQuantity(memory, resource.BinarySI)}
	for _, sum := range use {
		if sum.kind == charged {
			used.Classes[sum.name] = sum.count
		}
	}
	return used
}

// RawUnits returns what the pods of one namespace hold of a resource beyond their devices.
func (s *Snapshot) RawUnits(namespace string, name corev1.ResourceName) int64 {
	return s.ledger.namespaces[namespace].of(item{raw, string(name)})
}

func (s *Snapshot) setNamespace(name string, obj *corev1.Namespace) {
	var set labels.Set
	if obj == nil {
		s.namespaces.Delete(name)
	} else {
		set = obj.Labels
		s.namespaces.Insert(name)
	}
	if s.cluster.SetNamespace(name, set) {
		s.queue.signal(blocker{onTopology, ""})
	}
	if s.tree.Label(name, set[naming.ParentLabel]) && len(s.ledger.subtrees[name]) > 0 {
		s.resum()
		for nodeName := range s.borrowedOn {
			s.share(nodeName)
			s.enqueue(reclaimHeld, key{Name: nodeName})
		}
		s.enqueueBudgets()
		s.wakeAll()
	}
	s.queue.signal(blocker{onTerms, name})
}

func (s *Snapshot) setBudget(k key, obj *v1alpha1.GPUBudget) {
	b := s.budgets[k.Namespace][k.Name]
	if b == nil || obj == nil || !equality.Semantic.DeepEqual(&b.obj.Spec, &obj.Spec) {
		s.queue.signal(blocker{onTerms, k.Namespace})
	}
	if obj == nil {
		if b != nil {
			b.settle()
		}
		deleteNested(s.budgets, k)
		return
	}
	if b == nil {
		b = &budget{}
		setNested(s.budgets, k, b)
	}
	b.obj = obj
	b.observe(obj.ResourceVersion)
	s.enqueue(writeBudget, k)
}

func (s *Snapshot) enqueueBudgets() {
	for namespace, budgets := range s.budgets {
		for name := range budgets {
			s.enqueue(writeBudget, key{Namespace: namespace, Name: name})
		}
	}
}

// setQuota keeps a ResourceQuota's limits on extended resources.
func (s *Snapshot) setQuota(k key, obj *corev1.ResourceQuota) {
	limits := fit.Resources{}
	if obj != nil {
		for name, quantity := range obj.Spec.Hard {
			extended, ok := strings.CutPrefix(string(name), corev1.DefaultResourceRequestsPrefix)
			if ok && strings.Contains(extended, "/") {
				limits[corev1.ResourceName(extended)] = wholeUnits(quantity)
			}
		}
	}
	if maps.Equal(limits, s.quotas[k.Namespace][k.Name]) {
		return
	}
	if len(limits) == 0 {
		deleteNested(s.quotas, k)
	} else {
		setNested(s.quotas, k, limits)
	}
	s.queue.signal(blocker{onTerms, k.Namespace})
}

func setNested[V any](in map[string]map[string]V, k key, value V) {
	if in[k.Namespace] == nil {
		in[k.Namespace] = map[string]V{}
	}
	in[k.Namespace][k.Name] = value
}

func deleteNested[V any](in map[string]map[string]V, k key) {
	if delete(in[k.Namespace], k.Name); len(in[k.Namespace]) == 0 {
		delete(in, k.Namespace)
	}
}
