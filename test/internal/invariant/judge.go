package invariant

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// claim is a VMI's use of a resource name.
type claim struct {
	vmi      types.UID
	resource corev1.ResourceName
}

// judge replays changes, which are in order, and returns the violations.
func judge(changes []change) (faults []string) {
	resources := map[string]corev1.ResourceName{}
	for _, c := range changes {
		if class, ok := c.object.(*v1alpha1.GPUClass); ok {
			resources[class.Name] = class.Resource()
		}
	}
	claimOf := func(device *v1alpha1.GPUDevice) claim {
		return claim{ptr.Deref(device.Status.AttachedTo, v1alpha1.Attachment{}).UID, resources[device.Spec.ClassName]}
	}
	// Outside gpuberth.io/, what tells a class's pod from a raw-name one is that its VMI has a device at some time.
	throughClass := map[claim]bool{}
	for _, c := range changes {
		if device, ok := c.object.(*v1alpha1.GPUDevice); ok && device.Status.AttachedTo != nil {
			throughClass[claimOf(device)] = true
		}
	}

	devices := map[types.UID]*v1alpha1.GPUDevice{}
	attached := func(want claim, pod *corev1.Pod) (units int64) {
		for _, device := range devices {
			if claimOf(device) == want && device.Namespace == pod.Namespace &&
				device.Status.Phase == v1alpha1.PhaseAttached && device.Status.NodeName == pod.Spec.NodeName {
				units += int64(ptr.Deref(device.Spec.Count, 1))
			}
		}
		return units
	}
	scheduled := map[types.UID]bool{}
	for _, c := range changes {
		switch object := c.object.(type) {
		case *v1alpha1.GPUDevice:
			devices[object.UID] = object
			if c.deleted {
				delete(devices, object.UID)
			}
		case *corev1.Pod:
			if reason := object.Status.Reason; reason == "UnexpectedAdmissionError" || strings.HasPrefix(reason, "OutOf") && strings.Contains(reason, "/") {
				faults = append(faults, fmt.Sprintf("kubelet on %s rejected %s/%s: %s", object.Spec.NodeName, object.Namespace, object.Name, object.Status.Message))
			}
			if object.Spec.NodeName == "" || scheduled[object.UID] {
				continue
			}
			scheduled[object.UID] = true
			for name, requested := range resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{}) {
				want := claim{ptr.Deref(metav1.GetControllerOf(object), metav1.OwnerReference{}).UID, name}
				if (throughClass[want] || strings.HasPrefix(string(name), naming.ClassPrefix)) && attached(want, object) < requested.Value() {
					faults = append(faults, fmt.Sprintf("%s/%s was scheduled to %s for %d of %s, with %d Attached there",
						object.Namespace, object.Name, object.Spec.NodeName, requested.Value(), name, attached(want, object)))
				}
			}
		}
	}
	return faults
}
