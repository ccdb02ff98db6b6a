package kubevirt

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
)

// ExtraPodGrace is what KubeVirt adds to a VMI's grace period for its pod's.
const ExtraPodGrace = 30 * time.Second

// VMOf returns the UID of the VM that controls a VMI, or "".
func VMOf(vmi *virtv1.VirtualMachineInstance) types.UID {
	owner := metav1.GetControllerOfNoCopy(vmi)
	if owner != nil && owner.Kind == virtv1.VirtualMachineGroupVersionKind.Kind && owner.Name == vmi.Name {
		return owner.UID
	}
	return ""
}
