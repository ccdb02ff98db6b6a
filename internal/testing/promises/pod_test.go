package promises

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// The other checks are shown to fail by the bugs that model's simulation plants.

type change struct {
	object  metav1.Object
	deleted bool
}

func attachedDevice(class, node string, count int32, vmi types.UID) change {
	return change{object: &v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", UID: "device"},
		Spec:       v1alpha1.GPUDeviceSpec{ClassName: class, Count: &count},
		Status:     v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseAttached, NodeName: node, AttachedTo: &v1alpha1.Attachment{UID: vmi}},
	}}
}

// launcher is the pod of the VMI "vmi", with two units.
func launcher(name corev1.ResourceName, node, reason string) change {
	return change{object: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", UID: "pod", Annotations: map[string]string{naming.VMIAnnotation: "vmi"}},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{name: resource.MustParse("2")}},
		}}},
		Status: corev1.PodStatus{Reason: reason, Message: reason},
	}}
}

func TestPodRunsOnlyOnItsDevices(t *testing.T) {
	const own, other = "gpuberth.io/h100", "nvidia.com/A100"
	attached := attachedDevice("h100", "gpu-1", 2, "vmi")
	created, scheduled := launcher(own, "", ""), launcher(own, "gpu-1", "")
	none := []string{"ns/pod was scheduled to gpu-1 for 2 of gpuberth.io/h100, with 0 Attached there"}
	for name, c := range map[string]struct {
		changes []change
		want    []string
	}{
		"attached first":          {[]change{created, attached, scheduled}, nil},
		"attached too late":       {[]change{created, scheduled, attached}, none},
		"deleted before":          {[]change{created, attached, {object: attached.object, deleted: true}, scheduled}, none},
		"on another node":         {[]change{created, attachedDevice("h100", "gpu-2", 2, "vmi"), scheduled}, none},
		"attached to another VMI": {[]change{created, attachedDevice("h100", "gpu-1", 2, "rival"), scheduled}, none},
		"too few": {
			[]change{created, attachedDevice("h100", "gpu-1", 1, "vmi"), scheduled},
			[]string{"ns/pod was scheduled to gpu-1 for 2 of gpuberth.io/h100, with 1 Attached there"},
		},
		"raw name": {[]change{launcher(other, "", ""), launcher(other, "gpu-1", "")}, nil},
		"class on another name, too late": {
			[]change{launcher(other, "", ""), launcher(other, "gpu-1", ""), attachedDevice("a100", "gpu-1", 2, "vmi")},
			[]string{"ns/pod was scheduled to gpu-1 for 2 of nvidia.com/A100, with 0 Attached there"},
		},
		"no devices left": {
			[]change{created, attached, scheduled, launcher(own, "gpu-1", "UnexpectedAdmissionError")},
			[]string{"kubelet on gpu-1 rejected ns/pod: UnexpectedAdmissionError"},
		},
		"no CPU left": {[]change{created, attached, scheduled, launcher(own, "gpu-1", "OutOfcpu")}, nil},
	} {
		checker := New("")
		checker.Observe(&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "h100"}}, true)
		checker.Observe(&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "a100"}, Spec: v1alpha1.GPUClassSpec{ResourceName: other}}, true)
		checker.Observe(&virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{UID: "vmi"}}, true)
		for _, change := range c.changes {
			checker.Observe(change.object, !change.deleted)
		}
		assert.Equal(t, c.want, checker.Faults(), name)
	}
}
