package kubevirt_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
)

func TestOnDrain(t *testing.T) {
	for name, c := range map[string]struct {
		own, cluster virtv1.EvictionStrategy
		gpu          string
		gate, pinned bool
		migratable   corev1.ConditionStatus
		want         kubevirt.DrainEffect
	}{
		"no strategy":                     {gpu: "card", pinned: true, want: kubevirt.DrainStops},
		"its own LiveMigrate":             {own: "LiveMigrate", gpu: "card", pinned: true, want: kubevirt.DrainBlocked},
		"the cluster's LiveMigrate":       {cluster: "LiveMigrate", gpu: "card", pinned: true, want: kubevirt.DrainBlocked},
		"its own None wins":               {own: "None", cluster: "LiveMigrate", gpu: "card", pinned: true, want: kubevirt.DrainStops},
		"External":                        {own: "External", want: kubevirt.DrainBlocked},
		"no GPU":                          {cluster: "LiveMigrate", want: kubevirt.DrainMigrates},
		"no GPU, and a local disk":        {cluster: "LiveMigrate", migratable: "False", want: kubevirt.DrainBlocked},
		"if possible, with a card":        {own: "LiveMigrateIfPossible", gpu: "card", gate: true, pinned: true, want: kubevirt.DrainStops},
		"if possible, without the gate":   {own: "LiveMigrateIfPossible", gpu: "vgpu", pinned: true, want: kubevirt.DrainStops},
		"if possible, a class's vGPU":     {own: "LiveMigrateIfPossible", gpu: "vgpu", gate: true, pinned: true, want: kubevirt.DrainBlocked},
		"if possible, another's vGPU":     {own: "LiveMigrateIfPossible", gpu: "vgpu", gate: true, want: kubevirt.DrainMigrates},
		"virt-handler's word comes first": {own: "LiveMigrateIfPossible", gpu: "vgpu", gate: true, pinned: true, migratable: "False", want: kubevirt.DrainStops},
	} {
		vmi, kv := &virtv1.VirtualMachineInstance{}, &virtv1.KubeVirt{}
		config := &kv.Spec.Configuration
		config.PermittedHostDevices = &virtv1.PermittedHostDevices{MediatedDevices: []virtv1.MediatedHostDevice{{ResourceName: "vgpu"}}}
		if c.own != "" {
			vmi.Spec.EvictionStrategy = &c.own
		}
		if c.cluster != "" {
			config.EvictionStrategy = &c.cluster
		}
		if c.gpu != "" {
			vmi.Spec.Domain.Devices.GPUs = []virtv1.GPU{{DeviceName: c.gpu}}
		}
		if c.gate {
			config.DeveloperConfiguration = &virtv1.DeveloperConfiguration{FeatureGates: []string{"VGPULiveMigration"}}
		}
		if c.migratable != "" {
			vmi.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstanceIsMigratable, Status: c.migratable}}
		}
		if got := kubevirt.OnDrain(vmi, kv, c.pinned); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
