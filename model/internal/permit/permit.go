// Package permit keeps the classes in KubeVirt's permittedHostDevices, or says what an operator must add to it.
package permit

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/naming"
)

// Check says what to add where, if KubeVirt would leave a class's VMIs Pending without a word.
func Check(v *state.View, c *state.Class) *refusal.Refusal {
	for _, key := range slices.SortedFunc(maps.Keys(v.KubeVirts), object.CompareKeys) {
		kv, who := v.KubeVirts[key], "an operator must add"
		switch {
		case kv.Permitted.Has(string(c.Resource)):
			continue
		case kubevirt.HyperConvergedOf(kv.Object) != "":
			return refuseUnderHCO(v, kv, c)
		case !v.Options.ManagePermittedHostDevices:
		case slices.Contains(v.Classes.JustCreated, c.Name):
			continue // KubeVirt tries the VMI's pod again until the entry is there.
		default:
			who = "the binder is adding it, and if this lasts an operator must add"
		}
		return refusal.New(refusal.NotPermitted, "KubeVirt's permittedHostDevices leaves out %s, the resource name of class %s; "+
			"%s %s to spec.configuration.permittedHostDevices of the KubeVirt %s", c.Resource, c.Name, who, toJSON(entriesFor(v, c, virtv1.PermittedHostDevices{})), key)
	}
	return nil
}

func toJSON(entries any) string {
	text, _ := json.Marshal(entries) // Strings and booleans always marshal.
	return string(text)
}

// Updated returns a KubeVirt object with its list in step with the classes, or nil if the binder is not to change it.
// An annotation records the entries that the binder added, and it changes no others.
func Updated(v *state.View, obj *virtv1.KubeVirt) *virtv1.KubeVirt {
	if !v.Options.ManagePermittedHostDevices || kubevirt.HyperConvergedOf(obj) != "" {
		return nil
	}
	var before, ours virtv1.PermittedHostDevices
	_ = json.Unmarshal([]byte(obj.Annotations[naming.PermittedAnnotation]), &before) // What cannot be read claims no entry.
	after := obj.DeepCopy()
	list := after.Spec.Configuration.PermittedHostDevices
	theirs := state.PermittedNames(&virtv1.PermittedHostDevices{
		PciHostDevices:  lists.Without(list.PciHostDevices, before.PciHostDevices),
		MediatedDevices: lists.Without(list.MediatedDevices, before.MediatedDevices),
		USB:             list.USB,
	})
	for _, c := range v.Classes.Sorted() {
		// A name that the operator has listed too keeps the entries of ours that it has, and gains none.
		entries := entriesFor(v, c, before)
		if theirs.Has(string(c.Resource)) {
			entries.PciHostDevices = lists.Within(entries.PciHostDevices, before.PciHostDevices)
			entries.MediatedDevices = lists.Within(entries.MediatedDevices, before.MediatedDevices)
		}
		ours.PciHostDevices = lists.Union(ours.PciHostDevices, entries.PciHostDevices...)
		ours.MediatedDevices = lists.Union(ours.MediatedDevices, entries.MediatedDevices...)
	}
	list.PciHostDevices = replace(list.PciHostDevices, before.PciHostDevices, ours.PciHostDevices)
	list.MediatedDevices = replace(list.MediatedDevices, before.MediatedDevices, ours.MediatedDevices)
	delete(after.Annotations, naming.PermittedAnnotation)
	if len(state.PermittedNames(&ours)) > 0 {
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.PermittedAnnotation, toJSON(ours))
	}
	if equality.Semantic.DeepEqual(after, obj) {
		return nil
	}
	return after
}

// replace swaps some entries of a list for others. An entry that is in both keeps its place.
func replace[T comparable](list, before, after []T) []T {
	return lists.Union(lists.Without(list, lists.Without(before, after)), after...)
}
