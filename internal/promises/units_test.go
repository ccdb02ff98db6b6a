package promises

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

func TestAHoldAndOnlyItsOwnFormerPodCountOnce(t *testing.T) {
	const name = "gpuberth.io/h100"
	bound := func(uid types.UID) *v1alpha1.GPUDevice {
		return &v1alpha1.GPUDevice{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: string(uid), UID: uid},
			Spec:       v1alpha1.GPUDeviceSpec{ClassName: "h100", Count: new(int32(2))},
			Status:     v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseBound, NodeName: "gpu-1"},
		}
	}
	for lastUser, want := range map[types.UID][]string{
		"vmi":   nil,
		"rival": {"a hold was taken: with the device ns/late, 6 of gpuberth.io/h100 are held or used on gpu-1, which has 4"},
	} {
		checker := New("")
		pending := bound("late")
		pending.Status = v1alpha1.GPUDeviceStatus{}
		for _, obj := range []metav1.Object{
			&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "h100"}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "gpu-1"}, Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{name: resource.MustParse("4")}}},
			attachedDevice("h100", "gpu-1", 2, "vmi").object, launcher(name, "", "").object, launcher(name, "gpu-1", "").object,
			attachedDevice("h100", "gpu-1", 2, lastUser).object, bound("device"),
			pending, bound("late"),
		} {
			checker.Observe(obj, true)
		}
		assert.Equal(t, want, checker.Faults(), lastUser)
	}
}
