package kubevirt

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// DrainEffect is what a drain does to a VMI on its node.
type DrainEffect string

// The effects.
const (
	// DrainStops means that the pod is evicted and the guest shuts down. StartsAfterEviction says what follows.
	DrainStops DrainEffect = "Stops"
	// DrainMigrates means that KubeVirt moves the running VMI to another node.
	DrainMigrates DrainEffect = "Migrates"
	// DrainBlocked means that KubeVirt refuses the eviction, and the drain waits until someone stops the VM.
	DrainBlocked DrainEffect = "Blocked"
)

// EvictionStrategy returns the strategy of a VMI, or of a VM's template: its own, else the cluster's, else None.
// kv may be nil.
func EvictionStrategy(spec *virtv1.VirtualMachineInstanceSpec, kv *virtv1.KubeVirt) virtv1.EvictionStrategy {
	switch {
	case spec.EvictionStrategy != nil:
		return *spec.EvictionStrategy
	case kv != nil && kv.Spec.Configuration.EvictionStrategy != nil:
		return *kv.Spec.Configuration.EvictionStrategy
	default:
		return virtv1.EvictionStrategyNone
	}
}

// OnDrain returns what a drain does to a VMI. kv may be nil.
//
// pinned says that the VMI has a class's GPUs, and so that the binder refuses its migration. Where KubeVirt takes
// such a VMI for migratable, even LiveMigrateIfPossible blocks: KubeVirt tries to migrate it again and again.
func OnDrain(vmi *virtv1.VirtualMachineInstance, kv *virtv1.KubeVirt, pinned bool) DrainEffect {
	switch strategy, migratable := EvictionStrategy(&vmi.Spec, kv), migratable(vmi, kv); {
	case strategy == virtv1.EvictionStrategyExternal:
		return DrainBlocked
	case strategy == virtv1.EvictionStrategyLiveMigrate, strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && migratable:
		if migratable && !pinned {
			return DrainMigrates
		}
		return DrainBlocked
	default:
		return DrainStops
	}
}

// migratable reports whether KubeVirt would try to migrate a VMI. Until virt-handler has said, the devices decide.
func migratable(vmi *virtv1.VirtualMachineInstance, kv *virtv1.KubeVirt) bool {
	for _, c := range vmi.Status.Conditions {
		if c.Type == virtv1.VirtualMachineInstanceIsMigratable {
			return c.Status == corev1.ConditionTrue
		}
	}
	switch devices := &vmi.Spec.Domain.Devices; {
	case len(devices.HostDevices) > 0 || len(devices.GPUs) > 1:
		return false
	case len(devices.GPUs) == 1:
		return kv != nil && migratesVGPU(&kv.Spec.Configuration, devices.GPUs[0].DeviceName)
	default:
		return true
	}
}

func migratesVGPU(config *virtv1.KubeVirtConfiguration, resource string) bool {
	return config.DeveloperConfiguration != nil && slices.Contains(config.DeveloperConfiguration.FeatureGates, "VGPULiveMigration") &&
		config.PermittedHostDevices != nil && slices.ContainsFunc(config.PermittedHostDevices.MediatedDevices,
		func(entry virtv1.MediatedHostDevice) bool { return entry.ResourceName == resource })
}
