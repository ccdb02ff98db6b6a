package model

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// permitWithin is how long admission counts on the binder to add a new class to KubeVirt's permitted list.
const permitWithin = 30 * time.Second

// LookupKind is the kind of object that a Lookup reads.
type LookupKind string

// The kinds of Lookup.
const (
	LookupClass     LookupKind = "GPUClass"
	LookupDevice    LookupKind = "GPUDevice"
	LookupNamespace LookupKind = "Namespace"
	// LookupBudgets has no name. It reads every GPUBudget of a namespace.
	LookupBudgets LookupKind = "GPUBudget"
)

// Lookup is one read from the API server.
type Lookup struct {
	Kind            LookupKind
	Namespace, Name string
}

// Lookups returns the reads that could overturn a refusal in a namespace, if the watches are behind.
func (s *Snapshot) Lookups(namespace string, refusal *Refusal) []Lookup {
	switch {
	case refusal.missing != Lookup{}:
		return []Lookup{refusal.missing}
	case refusal.Reason == OverMaxPerVM, refusal.Reason == NotPermitted:
		return []Lookup{{Kind: LookupClass, Name: refusal.Class}}
	case refusal.Namespace == "" || !slices.Contains([]Reason{NotEntitled, OverBudget, RawQuota}, refusal.Reason):
		return nil
	case len(s.budgets[refusal.Namespace]) > 0 || refusal.Reason != NotEntitled:
		return []Lookup{{Kind: LookupBudgets, Namespace: refusal.Namespace}}
	}
	// No budget is known on the whole path, so the grant may be anywhere on it.
	var lookups []Lookup
	path, _ := s.tree.Path(namespace)
	for _, at := range path {
		lookups = append(lookups, Lookup{Kind: LookupBudgets, Namespace: at})
		if !s.namespaces.Has(at) {
			lookups = append(lookups, Lookup{Kind: LookupNamespace, Name: at})
		}
	}
	return lookups
}

// With returns the snapshot as admission would see it once the watches had shown what some lookups found.
// It changes nothing in s. The result shares most of s, and answers only AdmitVMI, CheckVM, CheckDevice and Lookups.
func (s *Snapshot) With(now time.Time, found ...Object) *Snapshot {
	view := *s
	for _, obj := range found {
		switch obj := obj.(type) {
		case *v1alpha1.GPUClass:
			view.overlayClass(obj)
			if now.Sub(obj.CreationTimestamp.Time) < permitWithin {
				view.newClasses = append(slices.Clip(view.newClasses), obj.Name)
			}
		case *v1alpha1.GPUDevice:
			view.overlayDevice(obj)
		case *v1alpha1.GPUBudget:
			view.budgets = maps.Clone(view.budgets)
			inNamespace := map[string]*budget{}
			maps.Copy(inNamespace, view.budgets[obj.Namespace])
			inNamespace[obj.Name], view.budgets[obj.Namespace] = &budget{obj: obj}, inNamespace
		case *corev1.Namespace:
			view.tree = view.tree.Clone()
			view.tree.Label(obj.Name, obj.Labels[naming.ParentLabel])
		}
	}
	return &view
}

// overlayClass leaves the class with no pool: finding its nodes would take a visit to each.
func (s *Snapshot) overlayClass(obj *v1alpha1.GPUClass) {
	old, c := s.classes[obj.Name], newClass(obj)
	if old != nil && old.deleting() == c.deleting() && equality.Semantic.DeepEqual(&old.obj.Spec, &obj.Spec) {
		return
	}
	s.classes, s.byResource = maps.Clone(s.classes), map[corev1.ResourceName]*offer{}
	s.classes[c.name] = c
	for _, each := range s.sortedClasses() {
		s.byResource[each.resource] = &offer{classes: append(s.classesOn(each.resource), each)}
	}
	s.devices = maps.Clone(s.devices)
	for k, d := range s.devices {
		if d.className() == c.name {
			changed := *d
			changed.class, s.devices[k] = c, &changed
		}
	}
}

func (s *Snapshot) overlayDevice(obj *v1alpha1.GPUDevice) {
	if old := s.devices[keyOf(obj)]; old != nil && old.obj.UID == obj.UID {
		return
	}
	d := &device{key: keyOf(obj), class: s.classes[obj.Spec.ClassName], count: countOf(obj)}
	d.read(obj)
	s.devices = maps.Clone(s.devices)
	s.devices[d.key] = d
}
