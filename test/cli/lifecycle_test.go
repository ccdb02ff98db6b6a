package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// `make test-kubevirt` runs these under KubeVirt's own control plane too.

// obey runs, as a tenant, the commands that follow some words in a verb's output.
// Under the stand-in, which has no virtctl, it reports false if they need that.
func (r *test) obey(tenant user, got result, words string) bool {
	r.t.Helper()
	_, commands, found := strings.Cut(got.stdout, words)
	require.True(r.t, found, got.stdout)
	commands, _, _ = strings.Cut(commands, "\n")
	if r.KubeVirt == nil && strings.Contains(commands, "virtctl") {
		return false
	}
	for command := range strings.SplitSeq(commands, " && ") {
		args := strings.Fields(command)
		if args[0] == "virtctl" {
			_, err := r.KubeVirt.Virtctl(r.t.Context(), r.TenantConfig(bolt), args[1:]...)
			r.Must(err)
		} else {
			done := tenant.kubectl("", "", args[1:]...)
			require.Zero(r.t, done.code, done.stderr)
		}
	}
	return true
}

func TestWhyFollowsALostStart(t *testing.T) {
	r := use(t)
	tenant, vm := r.as("edit", bolt), rig.VM(bolt, "rerun", rig.Class("h100", 1))
	r.Create(vm)
	r.Running(vm)
	r.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready })
	r.StopVM(vm)
	r.Until("the VM to be at rest", vm, func() bool { return !vm.Status.Created })
	r.Binders()[0].Kill()
	r.Edit(vm, func() { vm.Spec.RunStrategy = new(virtv1.RunStrategyRerunOnFailure) })
	r.Until("the one try to be used up", vm, func() bool { return vm.Status.RunStrategy == virtv1.RunStrategyRerunOnFailure })
	r.RestartBinders()

	r.operator.sees("doctor", "Error StartLost vm/rerun\n", "To mend it: virtctl start rerun -n tenant-bolt\n")
	got := tenant.sees("why vm/rerun", "is Stopped: StartLost\n", "KubeVirt does not try again", "To start it: virtctl start rerun -n tenant-bolt\n")
	if r.obey(tenant, got, "To start it: ") {
		r.Running(vm)
	}
}

func TestWhyFollowsEachRunStrategy(t *testing.T) {
	r := use(t)
	tenant := r.as("edit", bolt)
	for strategy, after := range map[virtv1.VirtualMachineRunStrategy]string{
		virtv1.RunStrategyAlways: "", virtv1.RunStrategyOnce: "a shutdown or a drain", virtv1.RunStrategyRerunOnFailure: "a shutdown, a drain or a reclaim",
	} {
		vm := rig.VM(bolt, strings.ToLower(string(strategy)), rig.Class("h100", 1), rig.CPU("100"))
		vm.Spec.RunStrategy = &strategy
		r.Create(vm)
		got := tenant.sees("why vm/"+vm.Name, "is Waiting: NoFit")
		r.Edit(vm, func() { vm.Spec.Template.Spec.Domain.Resources.Requests = nil })
		if !r.obey(tenant, got, "start it afresh: ") {
			continue
		}
		old := r.Running(vm)
		r.Until("the VM to be ready", vm, func() bool { return vm.Status.Ready })
		if after == "" {
			continue
		}

		// An edit while it is down must not look like a lost start.
		r.Delete(r.Launcher(vm))
		r.Until("the VM to be down", vm, func() bool { return vm.Status.PrintableStatus == virtv1.VirtualMachineStatusStopped })
		r.Edit(vm, func() { vm.Spec.Template.Spec.Hostname = "renamed" })
		got = tenant.sees("why vm/"+vm.Name, "is Stopped\n", fmt.Sprintf("Under runStrategy %s it stays down after %s.", strategy, after))
		if r.obey(tenant, got, "To start it: ") {
			vmi := rig.VMI(bolt, vm.Name)
			r.Until("a new VMI to run", vmi, func() bool { return vmi.UID != old.UID && vmi.IsRunning() })
		}
	}
}

func TestWhyFollowsWhatKubeVirtWouldStart(t *testing.T) {
	r := use(t)
	tenant := r.as("edit", bolt)
	kind, typed := rig.Instancetype("large", "gpuberth.io/h100"), stopped(rig.TypedVM(bolt, "typed", "large"))
	mixed := stopped(rig.VM(bolt, "mixed", rig.HostDevices("gpuberth.io/h100", 9), func(t *rig.Template) {
		t.Spec.ResourceClaims = []virtv1.VirtualMachineInstanceResourceClaim{{Name: "other", ResourceClaimName: new("other")}}
		t.Spec.Domain.Devices.GPUs = append(t.Spec.Domain.Devices.GPUs,
			virtv1.GPU{Name: "dra", ClaimRequest: &virtv1.ClaimRequest{ClaimName: "other", RequestName: "gpu"}})
	}))
	r.Create(kind, typed, mixed)
	tenant.sees("why vm/mixed", "is Stopped: NoCapacity\n", "9 of class h100")

	r.Until("the type to be stored", typed, func() bool {
		return typed.Status.InstancetypeRef != nil && typed.Status.InstancetypeRef.ControllerRevisionRef != nil
	})
	r.Edit(kind, func() { kind.Spec.GPUs[0].DeviceName = "gpuberth.io/typo" })
	assert.Contains(t, tenant.ok("why", "vm/typed"), "a start now would get its GPUs")
	r.Delete(kind)
	assert.Contains(t, tenant.ok("why", "vm/typed"), "a start now would get its GPUs")
}

func TestWhyFollowsADiskThatImports(t *testing.T) {
	r := use(t)
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: bolt, Name: "root"}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("local"), AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}
	r.Create(claim,
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "local"}, Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "root"}, Spec: corev1.PersistentVolumeSpec{
			StorageClassName: "local", AccessModes: modes, Capacity: size,
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/root"}},
		}})
	r.DataVolume(claim, cdiv1.WaitForFirstConsumer)
	vm := rig.VM(bolt, "new", rig.Class("h100", 1), func(t *rig.Template) {
		t.Spec.Volumes = []virtv1.Volume{{Name: "root", VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: "root"}}}}
	})
	r.Create(vm)
	tenant, temporary := r.as("edit", bolt), r.Launcher(vm)
	answer := []string{"is Starting\n", "KubeVirt makes its launcher once its disks are ready", "kubectl get datavolumes -n tenant-bolt"}
	tenant.sees("why vm/new", answer...)

	r.DataVolume(claim, cdiv1.ImportInProgress)
	r.Gone(temporary)
	tenant.sees("why vm/new", answer...)
}

func TestWhyOnOtherPlatforms(t *testing.T) {
	r := use(t)
	r.ApplicationAwareQuota(t, quotaed).Full.Store(true)
	r.Node("gpu-3").Kubelet.Misaligns.Store(true)
	once, always := rig.VM(bolt, "once", rig.Class("l40s-24q", 1)), rig.VM(bolt, "always", rig.Class("l40s-24q", 1))
	once.Spec.RunStrategy = new(virtv1.RunStrategyOnce)
	guarded := rig.VM(bolt, "guarded", rig.Class("h100", 1))
	guarded.Spec.Template.Spec.EvictionStrategy = new(virtv1.EvictionStrategyLiveMigrate)
	r.Create(rig.VM(quotaed, "gated", rig.Class("h100", 1)), once, always, guarded)

	tenant := r.as("edit", bolt)
	got := tenant.sees("why vm/always", "is Waiting: NotAligned\n", "kubelet on node gpu-3 rejected", "so KubeVirt waits until")
	if r.obey(tenant, got, "To try at once: ") {
		tenant.sees("why vm/always", "is Waiting: NoFit\n", "kubelet could not align this VM's last pod (TopologyAffinityError), so it is avoided until")
	}
	tenant.sees("why vm/once", "is Failed: NotAligned\n", "TopologyAffinityError", "To start it: kubectl delete vmi once -n tenant-bolt")
	r.as("edit", quotaed).sees("why vm/gated", "is Waiting: AtQuotaGate\n", "kubectl get applicationawareresourcequotas -n tenant-quota")
	r.operator.sees("doctor", "Warning BlocksDrain", "a drain would wait for them for ever: tenant-bolt/guarded\n")
}
