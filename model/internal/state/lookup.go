package state

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/naming"
)

// permitWithin is how long admission counts on the binder to add a new class to KubeVirt's permitted list.
const permitWithin = 30 * time.Second

// With returns the view that admission would have once the watches had shown some objects: classes, devices,
// budgets and namespaces. It shares most of v, and books nothing. A class in it that is new or changed has no pool.
func (v *View) With(now time.Time, found ...object.Object) *View {
	view, facts := *v, *v.Facts
	for _, obj := range found {
		switch obj := obj.(type) {
		case *v1alpha1.GPUClass:
			facts.overlayClass(obj)
			if now.Sub(obj.CreationTimestamp.Time) < permitWithin {
				facts.Classes.JustCreated = append(slices.Clip(facts.Classes.JustCreated), obj.Name)
			}
		case *v1alpha1.GPUDevice:
			if old := facts.Devices.ByKey[object.KeyOf(obj)]; old == nil || old.Object.UID != obj.UID {
				facts.Devices.ByKey = maps.Clone(facts.Devices.ByKey)
				facts.Devices.ByKey[object.KeyOf(obj)] = facts.NewDevice(obj)
			}
		case *v1alpha1.GPUBudget:
			inNamespace := map[string]*Budget{}
			maps.Copy(inNamespace, facts.Tenants.Budgets[obj.Namespace])
			inNamespace[obj.Name] = &Budget{Object: obj}
			facts.Tenants.Budgets = maps.Clone(facts.Tenants.Budgets)
			facts.Tenants.Budgets[obj.Namespace] = inNamespace
		case *corev1.Namespace:
			facts.Tenants.Tree, facts.Tenants.Seen = facts.Tenants.Tree.Clone(), facts.Tenants.Seen.Clone().Insert(obj.Name)
			facts.Tenants.Tree.Label(obj.Name, obj.Labels[naming.ParentLabel])
		}
	}
	view.Facts, view.Ledger = &facts, v.Ledger.Under(facts.Tenants.Tree)
	return &view
}

// overlayClass is for a copy of the facts. It replaces each map that it has to change.
func (f *Facts) overlayClass(obj *v1alpha1.GPUClass) {
	old, c := f.Classes.ByName[obj.Name], newClass(obj)
	if old != nil && old.Deleting() == c.Deleting() && equality.Semantic.DeepEqual(&old.Object.Spec, &obj.Spec) {
		return
	}
	f.Classes.ByName = maps.Clone(f.Classes.ByName)
	f.Classes.ByName[c.Name] = c
	f.Classes.indexByResource()
	f.Devices.ByKey = maps.Clone(f.Devices.ByKey)
	for key, d := range f.Devices.ByKey {
		if d.ClassName() == c.Name {
			changed := *d
			changed.Class = c
			f.Devices.ByKey[key] = &changed
		}
	}
}
