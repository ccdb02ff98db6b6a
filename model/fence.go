package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// Undecided returns the objects that a new leader must change before it decides. A former
// leader's late write to one of them could take units, or take a device from under a pod.
func Undecided(devices []v1alpha1.GPUDevice, pods []corev1.Pod) []Object {
	var undecided []Object
	starting := sets.Set[types.UID]{}
	for i := range pods {
		if slices.ContainsFunc(pods[i].Spec.SchedulingGates, isOurGate) {
			undecided = append(undecided, &pods[i])
			starting.Insert(types.UID(pods[i].Annotations[naming.VMIAnnotation]))
		}
	}
	for i := range devices {
		at := placementOf(&devices[i])
		if !at.occupies() || at.attached() && starting.Has(at.vmi.UID) || metav1.HasAnnotation(devices[i].ObjectMeta, naming.MovingAnnotation) {
			undecided = append(undecided, &devices[i])
		}
	}
	return undecided
}

// announceMove marks a device before it goes from one node to another, and unmarks it afterwards,
// so that a new leader need not touch every hold. It reports whether it changed anything.
func announceMove(d *device, obj *v1alpha1.GPUDevice) bool {
	moving := d.seen.occupies() && d.target().occupies() && d.target().node != d.seen.node
	if moving == metav1.HasAnnotation(obj.ObjectMeta, naming.MovingAnnotation) {
		return false
	}
	if moving {
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, naming.MovingAnnotation, "true")
	} else {
		delete(obj.Annotations, naming.MovingAnnotation)
	}
	return true
}
