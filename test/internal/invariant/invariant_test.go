package invariant

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/kubelet"
)

func device(class, node string, count int32, vmi types.UID) change {
	return change{object: &v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", UID: "device"},
		Spec:       v1alpha1.GPUDeviceSpec{ClassName: class, Count: &count},
		Status:     v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseAttached, NodeName: node, AttachedTo: &v1alpha1.Attachment{UID: vmi}},
	}}
}

// scheduled is the pod of the VMI "vmi", on gpu-1 with two units.
func scheduled(name corev1.ResourceName, reason string) change {
	return change{object: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", UID: "pod", OwnerReferences: []metav1.OwnerReference{{UID: "vmi", Controller: new(true)}}},
		Spec: corev1.PodSpec{NodeName: "gpu-1", Containers: []corev1.Container{{
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{name: resource.MustParse("2")}},
		}}},
		Status: corev1.PodStatus{Reason: reason, Message: reason},
	}}
}

func TestJudge(t *testing.T) {
	const own, other = "gpuberth.io/h100", "nvidia.com/A100"
	classes := []change{
		{object: &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "h100"}}},
		{object: &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "a100"}, Spec: v1alpha1.GPUClassSpec{ResourceName: other}}},
	}
	attached, pod := device("h100", "gpu-1", 2, "vmi"), scheduled(own, "")
	none := []string{"ns/pod was scheduled to gpu-1 for 2 of gpuberth.io/h100, with 0 Attached there"}
	for name, c := range map[string]struct {
		changes []change
		want    []string
	}{
		"attached first":          {[]change{attached, pod}, nil},
		"attached too late":       {[]change{pod, attached}, none},
		"deleted before":          {[]change{attached, {object: attached.object, deleted: true}, pod}, none},
		"on another node":         {[]change{device("h100", "gpu-2", 2, "vmi"), pod}, none},
		"attached to another VMI": {[]change{device("h100", "gpu-1", 2, "rival"), pod}, none},
		"too few": {
			[]change{device("h100", "gpu-1", 1, "vmi"), pod},
			[]string{"ns/pod was scheduled to gpu-1 for 2 of gpuberth.io/h100, with 1 Attached there"},
		},
		"raw name": {[]change{scheduled(other, "")}, nil},
		"class on another name, too late": {
			[]change{scheduled(other, ""), device("a100", "gpu-1", 2, "vmi")},
			[]string{"ns/pod was scheduled to gpu-1 for 2 of nvidia.com/A100, with 0 Attached there"},
		},
		"no devices left": {
			[]change{attached, pod, scheduled(own, "UnexpectedAdmissionError")},
			[]string{"kubelet on gpu-1 rejected ns/pod: UnexpectedAdmissionError"},
		},
		"no CPU left": {[]change{attached, pod, scheduled(own, "OutOfcpu")}, nil},
	} {
		assert.Equal(t, c.want, judge(append(c.changes, classes...)), name)
	}
}

func TestUnitGivenTwice(t *testing.T) {
	card := func(variable, address, group string) kubelet.Admission {
		return kubelet.Admission{Env: map[string]string{variable: address}, DeviceNodes: []string{"/dev/vfio/" + group, "/dev/vfio/vfio"}}
	}
	var w Watcher
	w.Admitted("gpu-1", map[string]kubelet.Admission{"a": card("NEW", "0000:41:00.0", "1"), "b": card("NEW", "0000:81:00.0", "2")})
	assert.Empty(t, w.faults)

	w.Admitted("gpu-1", map[string]kubelet.Admission{"a": card("NEW", "0000:41:00.0", "1"), "b": card("OLD", "0000:41:00.0", "1")})
	assert.Equal(t, []string{"/dev/vfio/1 on gpu-1 was given to both a and b", "0000:41:00.0 on gpu-1 was given to both a and b"}, w.faults)
}
