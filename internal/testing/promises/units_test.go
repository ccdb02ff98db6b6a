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
)

// These histories have no CaughtUp, as the rig's have none.

const h100 = "gpuberth.io/h100"

// twoUnits is a version of a device on the node gpu-1.
func twoUnits(name string, phase v1alpha1.Phase, vmi types.UID) *v1alpha1.GPUDevice {
	d := &v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)},
		Spec:       v1alpha1.GPUDeviceSpec{ClassName: "h100", Count: new(int32(2))},
		Status:     v1alpha1.GPUDeviceStatus{Phase: phase},
	}
	if phase != v1alpha1.PhasePending {
		d.Status.NodeName = "gpu-1"
	}
	if vmi != "" {
		d.Status.AttachedTo = &v1alpha1.Attachment{UID: vmi}
	}
	return d
}

func faultsOn(size string, history ...metav1.Object) []string {
	checker := New("")
	checker.Observe(&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "h100"}}, true)
	checker.Observe(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns"}}, true)
	checker.Observe(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "gpu-1"}, Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{h100: resource.MustParse(size)}}}, true)
	for _, obj := range history {
		checker.Observe(obj, true)
	}
	return checker.Faults()
}

func TestAHoldAndOnlyItsOwnFormerPodCountOnce(t *testing.T) {
	for lastUser, want := range map[types.UID][]string{
		"vmi":   nil,
		"rival": {"a hold was taken: with the device ns/late, 6 of gpuberth.io/h100 are held or used on gpu-1, which has 4"},
	} {
		assert.Equal(t, want, faultsOn("4",
			twoUnits("hold", "Attached", "vmi"), launcher(h100, "", "").object, launcher(h100, "gpu-1", "").object,
			twoUnits("hold", "Attached", lastUser), twoUnits("hold", "Bound", ""),
			twoUnits("late", "Pending", ""), twoUnits("late", "Bound", ""),
		), lastUser)
	}
}

func TestAHoldThatHasReturnedWithItsNodeCannotBeTaken(t *testing.T) {
	assert.Equal(t, []string{"a hold was taken: with the device ns/late, 4 of gpuberth.io/h100 are held or used on gpu-1, which has 2"}, faultsOn("2",
		twoUnits("hold", "Attached", "vmi"), twoUnits("hold", "Lost", "vmi"), twoUnits("hold", "Attached", "vmi"), twoUnits("hold", "Bound", ""),
		twoUnits("late", "Pending", ""), twoUnits("late", "Bound", ""),
	))
}

func TestAHoldWhoseVMRunsLendsNoBudget(t *testing.T) {
	budget := &v1alpha1.GPUBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "b", UID: "b"},
		Spec:       v1alpha1.GPUBudgetSpec{Total: new(int32(2))},
	}
	budget.Status.Used = &v1alpha1.Usage{}
	hold, borrower := twoUnits("hold", "Attached", "vmi"), twoUnits("borrower", "Attached", "preemptible")
	hold.Spec.LendTo, borrower.Status.Borrowed = "*", true
	assert.Equal(t, []string{"a budget was exceeded: with the device ns/borrower, ns/b has 4 units against a total of 2"}, faultsOn("8",
		&virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{UID: "preemptible"}},
		budget, hold, launcher(h100, "gpu-1", "").object, twoUnits("borrower", "Pending", ""), borrower,
	))
}
