package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

var gpuTaint = corev1.Taint{Key: "gpu", Value: "yes", Effect: corev1.TaintEffectNoSchedule}

// gpu-2 is the fullest node. A tie would go to gpu-1, so the cases that end on gpu-2 show that it is preferred.
func TestVMLandsOnTheFullestNodeThatTakesIt(t *testing.T) {
	neighbours := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "trainer"}}
	nothing := func(*rig.Template) {}
	taint := func(r *rig.Test) {
		r.EditNode("gpu-2", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{gpuTaint} })
	}
	for _, c := range []struct {
		name    string
		arrange func(*rig.Test)
		option  rig.VMOption
		node    string
	}{
		{"no constraint", nil, nothing, "gpu-2"},
		{"node selector", nil, rig.OnNode("gpu-1"), "gpu-1"},
		{"node affinity of several terms", nil, func(t *rig.Template) {
			t.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: hostIn("cpu-1", "gpu-1")}}
		}, "gpu-1"},
		// Each launcher's sidecar asks for 5m.
		{"the last of the CPU", nil, rig.CPU("23990m"), "gpu-2"},
		{"more CPU than is left", nil, rig.CPU("23991m"), "gpu-1"},
		{"more memory than is left", nil, func(t *rig.Template) { t.Spec.Domain.Memory.Guest = ptr.To(resource.MustParse("510Gi")) }, "gpu-1"},
		{"bound volume", func(r *rig.Test) {
			claim := localDisk(r, "disk", "gpu-1", storagev1.VolumeBindingImmediate)
			r.Until("the claim to be bound", claim, func() bool { return claim.Status.Phase == corev1.ClaimBound })
		}, withClaim("disk"), "gpu-1"},
		{"unbound volume", func(r *rig.Test) {
			localDisk(r, "disk", "gpu-1", storagev1.VolumeBindingWaitForFirstConsumer)
		}, withClaim("disk"), "gpu-1"},
		{"anti-affinity", nil, func(t *rig.Template) {
			t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: neighbours, TopologyKey: corev1.LabelHostname}},
			}}
		}, "gpu-1"},
		{"topology spread", nil, func(t *rig.Template) {
			t.ObjectMeta.Labels = neighbours.MatchLabels
			t.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: neighbours,
			}}
		}, "gpu-1"},
		{"cordon", func(r *rig.Test) {
			r.EditNode("gpu-2", func(n *corev1.Node) { n.Spec.Unschedulable = true })
			r.Free("h100", 8)
		}, nothing, "gpu-1"},
		{"taint", func(r *rig.Test) {
			taint(r)
			r.Free("h100", 8)
		}, nothing, "gpu-1"},
		{"taint that the class tolerates", func(r *rig.Test) {
			taint(r)
			class := r.Free("h100", 8)
			r.Edit(class, func() {
				class.Spec.Tolerations = []v1alpha1.Toleration{{Key: gpuTaint.Key, Operator: corev1.TolerationOpExists}}
			})
			r.Free("h100", 12)
		}, nothing, "gpu-2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rig.Use(t)
			neighbour := rig.VM(ns, "neighbour", rig.Class("h100", 4), rig.OnNode("gpu-2"), rig.CPU("40"), rig.Label("app", "trainer"))
			r.Create(neighbour)
			r.Running(neighbour)
			if c.arrange != nil {
				c.arrange(r)
			}
			vm := rig.VM(ns, "train", rig.Class("h100", 1), c.option)
			r.Create(vm)
			first := r.Launcher(vm)
			assert.Equal(t, c.node, r.Running(vm).Status.NodeName)
			assert.Equal(t, first.UID, r.Launcher(vm).UID, "the first pin was right")
		})
	}
}

// The second is decided while the first is pinned but, perhaps, not yet scheduled.
func TestVMsThatShunEachOtherStartTogether(t *testing.T) {
	r := rig.Use(t)
	apart := func(t *rig.Template) {
		t.ObjectMeta.Labels = map[string]string{"app": "pair"}
		t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: &metav1.LabelSelector{MatchLabels: t.ObjectMeta.Labels}, TopologyKey: corev1.LabelHostname,
		}}}}
	}
	a, b := rig.VM(ns, "a", rig.Class("h100", 1), apart), rig.VM(ns, "b", rig.Class("h100", 1), apart)
	r.Create(a, b)
	assert.ElementsMatch(t, []string{"gpu-1", "gpu-2"}, []string{r.Running(a).Status.NodeName, r.Running(b).Status.NodeName})
}

func TestVMWaitsForCPUAndSaysSo(t *testing.T) {
	r := rig.Use(t)
	hog := rig.VM(ns, "hog", rig.OnNode("gpu-3"), rig.CPU("60"))
	r.Create(hog)
	r.Running(hog)

	vm := rig.VM(ns, "desktop", rig.Class("l40s-24q", 1), rig.CPU("8"))
	r.Create(vm)
	assert.Contains(t, r.Event(vm, "NoFit"), "cpu")
	requireGated(t, r, vm)

	r.StopVM(hog)
	assert.Equal(t, "gpu-3", r.Running(vm).Status.NodeName)
}

func TestVMWithAWaitForFirstConsumerVolume(t *testing.T) {
	r := rig.Use(t)
	claim := localDisk(r, "root", "gpu-2", storagev1.VolumeBindingWaitForFirstConsumer)
	r.DataVolume(claim, cdiv1.WaitForFirstConsumer)

	vm := rig.VM(ns, "train", rig.Class("h100", 8), func(t *rig.Template) {
		t.Spec.Volumes = []kubevirtv1.Volume{{Name: "root", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: "root"}}}}
	})
	r.Create(vm)
	first, pods := r.Launcher(vm), corev1.PodList{}
	r.Until("the temporary pod to finish", first, func() bool { return first.Status.Phase == corev1.PodSucceeded })
	r.DataVolume(claim, cdiv1.ImportInProgress)
	r.Gone(first.DeepCopy())
	r.Settle()
	assert.NoError(t, r.Client.List(t.Context(), &pods, client.InNamespace(ns)))
	assert.Empty(t, pods.Items, "there is no pod while the disk imports")
	r.Free("h100", 8)

	r.DataVolume(claim, cdiv1.Succeeded)
	vmi := r.Running(vm)
	assert.Equal(t, "gpu-2", vmi.Status.NodeName)
	assert.Len(t, rig.Addresses(vmi), 8)
	assert.Len(t, r.Devices(ns), 1, "both pods share one device")

	assert.Contains(t, first.Annotations, kubevirtv1.EphemeralProvisioningObject)
	assert.NotEqual(t, first.UID, r.Launcher(vm).UID)
}

// The binder does not check how many volumes a node can attach; kube-scheduler does.
func TestPinnedPodThatTheSchedulerRefuses(t *testing.T) {
	r := rig.Use(t)
	r.RestartBinders("--schedule-grace=10s")
	const driver = "disks.example.com"
	limit := &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu-1"},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
			Name: driver, NodeID: "gpu-1", Allocatable: &storagev1.VolumeNodeResources{Count: ptr.To[int32](0)},
		}}},
	}
	r.Create(limit)

	start := func(name string, strategy kubevirtv1.VirtualMachineRunStrategy) *kubevirtv1.VirtualMachine {
		volume, claim := disk(name)
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}
		r.Create(volume, claim)
		r.Until("the claim to be bound", claim, func() bool { return claim.Status.Phase == corev1.ClaimBound })
		vm := rig.VM(ns, name, rig.Class("h100", 1), withClaim(name))
		vm.Spec.RunStrategy = &strategy
		r.Create(vm)
		return vm
	}
	once, always := start("once", kubevirtv1.RunStrategyOnce), start("always", kubevirtv1.RunStrategyAlways)
	waiting := r.Launcher(once)

	assert.Contains(t, r.Event(always, "NoFit"), "max volume count")
	assert.Equal(t, "gpu-2", r.Running(always).Status.NodeName)

	// This one would stay down if its pod were deleted, so it waits for its node.
	assert.Contains(t, r.Event(once, "NoFit"), "max volume count")
	// kube-scheduler looks again when a CSINode is added, not when one changes.
	r.Delete(limit)
	r.Create(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "gpu-1"}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{}}})
	assert.Equal(t, "gpu-1", r.Running(once).Status.NodeName)
	assert.Equal(t, waiting.UID, r.Launcher(once).UID)
}

func hostIn(nodes ...string) *corev1.NodeSelector {
	selector := &corev1.NodeSelector{}
	for _, name := range nodes {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{
			Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{name},
		}}})
	}
	return selector
}

func withClaim(name string) rig.VMOption {
	return func(t *rig.Template) {
		t.Spec.Volumes = append(t.Spec.Volumes, kubevirtv1.Volume{Name: name, VolumeSource: kubevirtv1.VolumeSource{
			PersistentVolumeClaim: &kubevirtv1.PersistentVolumeClaimVolumeSource{PersistentVolumeClaimVolumeSource: corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}},
		}})
	}
}

// disk returns a volume with no source and the only claim that matches it. They and their storage class share a name.
func disk(name string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PersistentVolumeSpec{StorageClassName: name, AccessModes: modes, Capacity: size},
	}
	return volume, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: &name, AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}
}

func localDisk(r *rig.Test, name, node string, mode storagev1.VolumeBindingMode) *corev1.PersistentVolumeClaim {
	volume, claim := disk(name)
	volume.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/" + name}
	volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: hostIn(node)}
	r.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: "kubernetes.io/no-provisioner", VolumeBindingMode: &mode}, volume, claim)
	return claim
}
