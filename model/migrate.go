package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// CheckMigration refuses to migrate a VMI that has a class's GPUs: its devices are on one node.
func (s *Snapshot) CheckMigration(obj *virtv1.VirtualMachineInstanceMigration) *Refusal {
	if v := s.vmiByName[key{Namespace: obj.Namespace, Name: obj.Spec.VMIName}]; v != nil && len(v.refs) > 0 {
		return cannotMigrate(v.refs[0])
	}
	return nil
}

func cannotMigrate(ref reference) *Refusal {
	return refuse(NotMigratable, "a VM with GPUs of class %s cannot migrate; stop it and start it again", ref.Class).of(ref.Class, ref.Count)
}

// isMigrationTarget does not believe the label alone, since KubeVirt copies a VMI's labels to its first pod too.
func isMigrationTarget(obj *corev1.Pod, v *vmi) bool {
	_, labelled := obj.Labels[virtv1.MigrationJobLabel]
	return labelled && v != nil && v.scheduled && len(v.refs) > 0
}

// failMigration ends a migration that admission missed. KubeVirt fails a migration whose
// target pod is deleted, but tries for ever to create a target pod that is refused.
func (c *cycle) failMigration(p *pod) {
	if p.obj.DeletionTimestamp != nil {
		return
	}
	refusal := cannotMigrate(p.vmi.refs[0])
	migration := referTo(virtv1.VirtualMachineInstanceMigrationGroupVersionKind,
		key{Namespace: p.key.Namespace, Name: p.obj.Annotations[virtv1.MigrationJobNameAnnotation]}, types.UID(p.obj.Labels[virtv1.MigrationJobLabel]))
	for _, subject := range []corev1.ObjectReference{podSubject(p), migration} {
		if subject.Name != "" {
			c.plan.Warnings = append(c.plan.Warnings, Warning{Subject: subject, Reason: refusal.Reason, Message: refusal.Message})
		}
	}
	c.send(&p.flight, &Action{Verb: Delete, Before: p.obj, Subject: podSubject(p)})
}

// evictWithoutMigration spells out what LiveMigrateIfPossible means for a VMI with a class's vGPU.
// Under the gate VGPULiveMigration KubeVirt takes a migration for possible, and a drain would wait for it for ever.
func (s *Snapshot) evictWithoutMigration(obj *virtv1.VirtualMachineInstance, entries []entry) {
	strategy := obj.Spec.EvictionStrategy
	for _, kv := range s.kubeVirts { // Without a permitted list, KubeVirt takes no vGPU for migratable.
		if strategy == nil {
			strategy = kv.obj.Spec.Configuration.EvictionStrategy
		}
	}
	hasVGPU := slices.ContainsFunc(entries, func(e entry) bool { return e.class != nil && e.class.obj.Spec.Mode == v1alpha1.ModeVGPU })
	if hasVGPU && ptr.Deref(strategy, "") == virtv1.EvictionStrategyLiveMigrateIfPossible {
		obj.Spec.EvictionStrategy = ptr.To(virtv1.EvictionStrategyNone)
	}
}
