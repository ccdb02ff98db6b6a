//go:build kubevirt

package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	poolv1 "kubevirt.io/api/pool/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// Only KubeVirt's own control plane can show what is in this file.

func virtctl(t *testing.T, r *rig.Test, verb string, vm *kubevirtv1.VirtualMachine) {
	t.Helper()
	_, err := r.KubeVirt.Virtctl(t.Context(), r.TenantConfig(ns), verb, vm.Name, "-n", ns)
	require.NoError(t, err)
}

func TestVirtctlStartsStopsAndRestartsAHeldVM(t *testing.T) {
	r := rig.Use(t)
	for _, strategy := range []kubevirtv1.VirtualMachineRunStrategy{
		kubevirtv1.RunStrategyHalted, kubevirtv1.RunStrategyManual, kubevirtv1.RunStrategyRerunOnFailure,
	} {
		vm := rig.VM(ns, strings.ToLower(string(strategy)), rig.Class("h100", 2), rig.Hold())
		vm.Spec.RunStrategy = &strategy
		r.Create(vm)
		if strategy != kubevirtv1.RunStrategyRerunOnFailure {
			virtctl(t, r, "start", vm)
		}
		first := r.Running(vm)
		r.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready && len(vm.Status.StateChangeRequests) == 0 })
		device := r.DeviceIn(ns, vm.Name+"-gpu-0", v1alpha1.PhaseAttached)

		virtctl(t, r, "restart", vm)
		awaitOutcome(r, vm, first.UID, true)
		r.Running(vm)
		r.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready && len(vm.Status.StateChangeRequests) == 0 })
		virtctl(t, r, "stop", vm)
		r.Gone(rig.VMI(ns, vm.Name))
		r.DeviceIn(ns, device.Name, v1alpha1.PhaseBound)

		r.Until("the VM to be at rest", vm, func() bool { return len(vm.Status.StateChangeRequests) == 0 })
		virtctl(t, r, "start", vm)
		assert.Len(t, rig.Addresses(r.Running(vm)), 2)
		assert.Equal(t, device.UID, r.DeviceIn(ns, device.Name, v1alpha1.PhaseAttached).UID)
	}
}

func TestVirtctlRestartsAVMOnTheGPUsThatItHad(t *testing.T) {
	c := contest(t)
	for _, strategy := range []kubevirtv1.VirtualMachineRunStrategy{
		kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyManual, kubevirtv1.RunStrategyRerunOnFailure,
	} {
		c.keeps(strategy, func(*kubevirtv1.VirtualMachineInstance) { virtctl(t, c.Test, "restart", c.vms[strategy]) })
	}
	virtctl(t, c.Test, "stop", c.vms[kubevirtv1.RunStrategyRerunOnFailure])
	c.DeviceIn(ns, c.order.Name, v1alpha1.PhaseBound)
}

func TestAPoolFillsTheClassAndGivesItBack(t *testing.T) {
	r := rig.Use(t)
	member := map[string]string{"pool": "workers"}
	pool := &poolv1.VirtualMachinePool{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "workers"}, Spec: poolv1.VirtualMachinePoolSpec{
		Replicas: new(int32(5)), Selector: &metav1.LabelSelector{MatchLabels: member},
		VirtualMachineTemplate: &poolv1.VirtualMachineTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: member}, Spec: rig.VM(ns, "", rig.Class("h100", 4), rig.Label("pool", "workers")).Spec,
		},
	}}
	r.Create(pool)
	t.Cleanup(func() { r.Must(r.Client.Delete(context.Background(), pool)) })
	r.Until("four of five to run", pool, func() bool { return pool.Status.Replicas == 5 && pool.Status.ReadyReplicas == 4 })
	r.Free("h100", 0)
	r.Edit(pool, func() { pool.Spec.Replicas = new(int32(1)) })
	r.Until("one to run", pool, func() bool { return pool.Status.Replicas == 1 && pool.Status.ReadyReplicas == 1 })
	r.Free("h100", 12)
}

func TestAPersistentTPMsClaimChoosesTheNode(t *testing.T) {
	r := rig.Use(t)
	r.Delete(localDisk(r, "state", "gpu-2", storagev1.VolumeBindingWaitForFirstConsumer))
	class, kv := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "state"}}, rig.KubeVirt()
	r.Edit(class, func() {
		metav1.SetMetaDataAnnotation(&class.ObjectMeta, "storageclass.kubernetes.io/is-default-class", "true")
	})
	r.Get(kv)
	r.Settle()
	vm := rig.VM(ns, "windows", rig.Class("h100", 1), func(t *rig.Template) {
		t.Spec.Domain.Devices.TPM = &kubevirtv1.TPMDevice{Persistent: new(true)}
	})
	r.Create(vm)
	vmi := r.Running(vm)
	assert.Equal(t, "gpu-2", vmi.Status.NodeName)

	var claims corev1.PersistentVolumeClaimList
	r.Must(r.Client.List(t.Context(), &claims, client.InNamespace(ns)))
	require.Len(t, claims.Items, 1)
	assert.Equal(t, "windows", kubevirt.StateClaimOwner(&claims.Items[0]))
	assert.Equal(t, needsOf(r.Launcher(vm)), needsOf(kubevirt.InstallationOf(kv).Launcher(vmi, claims.Items[0].Name)))
}

// The webhook for migrations lets them pass while the binder is down.
func TestAMigrationThatAdmissionMissedFails(t *testing.T) {
	r := rig.Use(t)
	vm := migratableVM(r)
	before := r.Running(vm)
	for _, binder := range r.Binders() {
		binder.Kill()
	}
	migration := migrationOf(vm)
	r.Create(migration)
	r.RestartBinders()
	r.Until("the migration to fail", migration, func() bool { return migration.Status.Phase == kubevirtv1.MigrationFailed })
	assert.Contains(t, r.Event(migration, "NotMigratable"), "cannot migrate; stop it and start it again")
	assert.Equal(t, before.UID, r.Running(vm).UID)
}
