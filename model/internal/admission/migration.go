package admission

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// CheckMigration refuses to migrate a VMI that has a class's GPUs: its devices are on one node.
func CheckMigration(v *state.View, obj *virtv1.VirtualMachineInstanceMigration) *refusal.Refusal {
	if vmi := v.VMIs.ByKey[object.Key{Namespace: obj.Namespace, Name: obj.Spec.VMIName}]; vmi != nil && len(vmi.References) > 0 {
		return cannotMigrate(vmi.References[0])
	}
	return nil
}

// CheckMigrationTarget refuses the pod that such a VMI would migrate to. The VMI may be nil.
// The label alone does not show one, since KubeVirt copies a VMI's labels to its first pod too.
func CheckMigrationTarget(obj *corev1.Pod, vmi *state.VMI) *refusal.Refusal {
	if _, labelled := obj.Labels[virtv1.MigrationJobLabel]; labelled && vmi != nil && vmi.Scheduled && len(vmi.References) > 0 {
		return cannotMigrate(vmi.References[0])
	}
	return nil
}

func cannotMigrate(ref message.Reference) *refusal.Refusal {
	return refusal.New(refusal.NotMigratable, "a VM with GPUs of class %s cannot migrate; stop it and start it again", ref.Class).
		Of(ref.Class, ref.Count)
}

// evictWithoutMigration spells out what LiveMigrateIfPossible means for a VMI with a class's vGPU. Under the
// gate VGPULiveMigration KubeVirt takes a migration for possible, and a drain would wait for it for ever.
func evictWithoutMigration(v *state.View, obj *virtv1.VirtualMachineInstance, entries []entry) {
	strategy := obj.Spec.EvictionStrategy
	for _, kv := range v.KubeVirts { // Without a permitted list, KubeVirt takes no vGPU for migratable.
		strategy = cmp.Or(strategy, kv.Object.Spec.Configuration.EvictionStrategy)
	}
	hasVGPU := slices.ContainsFunc(entries, func(e entry) bool { return e.class != nil && e.class.IsVGPU() })
	if hasVGPU && ptr.Deref(strategy, "") == virtv1.EvictionStrategyLiveMigrateIfPossible {
		obj.Spec.EvictionStrategy = new(virtv1.EvictionStrategyNone)
	}
}
