package feed

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// trim drops the bulk that the model never reads, since it keeps some objects whole.
func trim(item any) {
	if obj, ok := item.(metav1.Object); ok {
		obj.SetManagedFields(nil)
	}
	switch obj := item.(type) {
	case *corev1.Pod:
		for _, containers := range [][]corev1.Container{obj.Spec.InitContainers, obj.Spec.Containers} {
			for i, c := range containers {
				containers[i] = corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
			}
		}
		for _, statuses := range [][]corev1.ContainerStatus{obj.Status.InitContainerStatuses, obj.Status.ContainerStatuses} {
			for i, c := range statuses {
				statuses[i] = corev1.ContainerStatus{Name: c.Name, Resources: c.Resources, AllocatedResources: c.AllocatedResources}
			}
		}
		var claims []corev1.Volume
		for _, volume := range obj.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
				claims = append(claims, volume)
			}
		}
		obj.Spec.Volumes = claims
	case *corev1.Node:
		obj.Annotations, obj.Status.Images = nil, nil
	case *corev1.PersistentVolume:
		obj.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{}
	case *virtv1.VirtualMachineInstance:
		obj.Spec, obj.Status = virtv1.VirtualMachineInstanceSpec{}, virtv1.VirtualMachineInstanceStatus{Phase: obj.Status.Phase}
	}
}
