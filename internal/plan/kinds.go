package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/gpuberth/gpuberth/internal/manifest"
)

// kindOf finds an object's kind among those that a plan reads. It notes a skipped one that was probably meant to count.
func (r *reader) kindOf(object manifest.Object) (k kind, watched bool) {
	named := object.GroupVersionKind()
	switch i := slices.IndexFunc(kinds, func(k kind) bool { return strings.EqualFold(k.Kind, named.Kind) }); {
	case i >= 0 && named.GroupKind() == kinds[i].GroupKind():
		return kinds[i], true
	case i >= 0:
		r.in.note("%s is skipped: it is not a %s of %s", object.Source, kinds[i].Kind, kinds[i].GroupVersion())
	case named.Kind == "VirtualMachinePool" || named.Kind == "VirtualMachineInstanceReplicaSet":
		r.in.note("%s is not planned: only those of its replicas that are in the input count", object.Source)
	case holdsVMs(object):
		r.in.note("%s is not planned: only those of its VMs that are in the input by themselves count", object.Source)
	case r.scheme.IsVersionRegistered(named.GroupVersion()) && !r.scheme.Recognizes(named):
		r.in.note("%s is skipped: no kind %q is known in %s", object.Source, object.Kind, object.APIVersion)
	}
	return kind{}, false
}

// checkQuantities comes before the schema's rules, and also looks into what a ControllerRevision stores.
func checkQuantities(k kind, object manifest.Object) error {
	type revisionOf[T any] struct {
		Data T `json:"data"`
	}
	if k.Kind != "ControllerRevision" {
		return object.CheckQuantities(k.goType)
	}
	return cmp.Or(object.CheckQuantities(reflect.TypeFor[revisionOf[instancetypev1.VirtualMachineInstancetype]]()),
		object.CheckQuantities(reflect.TypeFor[revisionOf[instancetypev1.VirtualMachinePreference]]()))
}

// holdsVMs reports whether an object makes VMs, or has a VM's spec somewhere in it, as an OpenShift Template does.
func holdsVMs(object manifest.Object) bool {
	content, _ := object.Content() // One that cannot be read holds nothing.
	return object.Kind == "VMInstance" && object.GroupVersionKind().Group == "apps.cozystack.io" || hasVM(content)
}

func hasVM(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, hasVM)
	case map[string]any:
		domain, _ := value["domain"].(map[string]any)
		return domain["devices"] != nil ||
			(value["kind"] == vmKind || value["kind"] == vmiKind) && value["spec"] != nil ||
			slices.ContainsFunc(slices.Collect(maps.Values(value)), hasVM)
	}
	return false
}
