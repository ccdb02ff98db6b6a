package virt

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

const (
	compute          = "compute"
	endOfEnvironment = "end of environment"
	// report does not use env: busybox's shell drops variables with a dash in their name.
	report = `tr '\0' '\n' </proc/1/environ; echo ` + endOfEnvironment + `; find /dev/vfio ! -type d; `
	// idle waits in the background, because a shell runs no trap while a command has the foreground.
	idle = `trap exit TERM; sleep inf & wait`
)

// Launcher returns the pod that the stand-in would make for a VMI on a simulated kubelet.
func Launcher(vmi *kubevirtv1.VirtualMachineInstance) *corev1.Pod {
	return launcher(vmi, false, "")
}

// launcher returns a VMI's pod: the launcher, or the temporary pod that binds
// its volumes. With no image, the pod is for a simulated kubelet.
func launcher(vmi *kubevirtv1.VirtualMachineInstance, temporary bool, image string) *corev1.Pod {
	vmi = vmi.DeepCopy()
	container := corev1.Container{
		Name:      compute,
		Image:     cmp.Or(image, "virt-launcher:simulated"),
		Command:   []string{"sh", "-c", report + idle},
		Resources: resources(&vmi.Spec, image == ""),
	}
	pod := &corev1.Pod{
		ObjectMeta: podMeta(vmi),
		Spec: corev1.PodSpec{
			InitContainers: []corev1.Container{{
				Name: "guest-console-log", Image: container.Image, Command: []string{"sh", "-c", idle},
				RestartPolicy: ptr.To(corev1.ContainerRestartPolicyAlways),
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("5m"), corev1.ResourceMemory: resource.MustParse("35M"),
				}},
			}},
			NodeSelector: labels.Merge(vmi.Spec.NodeSelector, NodeLabels),
			Affinity:     affinity(vmi.Spec.Affinity), Tolerations: vmi.Spec.Tolerations,
			TopologySpreadConstraints: vmi.Spec.TopologySpreadConstraints,
			PriorityClassName:         vmi.Spec.PriorityClassName, SchedulerName: vmi.Spec.SchedulerName,

			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  ptr.To(false),
			EnableServiceLinks:            ptr.To(false),
			TerminationGracePeriodSeconds: ptr.To(ptr.Deref(vmi.Spec.TerminationGracePeriodSeconds, 30) + 30),
			SecurityContext:               &corev1.PodSecurityContext{RunAsUser: ptr.To[int64](107), RunAsNonRoot: ptr.To(true)},
		},
	}
	for _, volume := range vmi.Spec.Volumes {
		if name := claimName(volume); name != "" {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			}})
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/vmi-disks/" + volume.Name})
		}
	}
	if temporary {
		pod.Annotations[kubevirtv1.EphemeralProvisioningObject] = "true"
		container.Command = []string{"/bin/sh", "-c", "echo", "bound PVCs"}
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

// podMeta copies whatever the VMI carries, forged marks included.
func podMeta(vmi *kubevirtv1.VirtualMachineInstance) metav1.ObjectMeta {
	host, _, _ := strings.Cut(vmi.Name, ".")
	host = strings.TrimRight(host[:min(len(host), validation.DNS1123LabelMaxLength)], "-")
	return metav1.ObjectMeta{
		Namespace: vmi.Namespace, GenerateName: "virt-launcher-" + vmi.Name + "-",
		Labels: labels.Merge(vmi.Labels, labels.Set{
			kubevirtv1.AppLabel: "virt-launcher", kubevirtv1.CreatedByLabel: string(vmi.UID), "vm.kubevirt.io/name": host,
		}),
		Annotations:     labels.Merge(vmi.Annotations, labels.Set{kubevirtv1.DomainAnnotation: vmi.Name}),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vmi, kubevirtv1.VirtualMachineInstanceGroupVersionKind)},
	}
}

// affinity adds to every required term, or as the only one, what KubeVirt asks for the host-model CPU.
func affinity(affinity *corev1.Affinity) *corev1.Affinity {
	affinity = cmp.Or(affinity, &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}})
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: kubevirtv1.NodeHostModelIsObsoleteLabel, Operator: corev1.NodeSelectorOpDoesNotExist,
		})
	}
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	return affinity
}

// resources follows KubeVirt's defaults: a tenth of a CPU for each vCPU, and the
// guest's memory plus an overhead that is 1Gi larger with a host device.
func resources(spec *kubevirtv1.VirtualMachineInstanceSpec, nodeResources bool) corev1.ResourceRequirements {
	domain, names := spec.Domain, slices.Concat(deviceNames(spec))

	topology := ptr.Deref(domain.CPU, kubevirtv1.CPU{})
	vCPUs := int64(max(topology.Cores, 1) * max(topology.Sockets, 1) * max(topology.Threads, 1))
	cpu, given := domain.Resources.Requests[corev1.ResourceCPU]
	switch {
	case topology.DedicatedCPUPlacement:
		cpu = *resource.NewQuantity(vCPUs, resource.DecimalSI)
	case !given:
		cpu = *resource.NewMilliQuantity(100*vCPUs, resource.DecimalSI)
	}

	memory, given := domain.Resources.Requests[corev1.ResourceMemory]
	if !given && domain.Memory != nil && domain.Memory.Guest != nil {
		memory = *domain.Memory.Guest
	}
	memory.Add(resource.MustParse("276Mi"))
	if len(names) > 0 {
		memory.Add(resource.MustParse("1Gi"))
	}

	result := corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory, corev1.ResourceEphemeralStorage: resource.MustParse("50M")},
		Limits:   corev1.ResourceList{},
	}
	if nodeResources {
		for name := range NodeResources {
			names = append(names, string(name))
		}
	}
	for _, name := range names {
		count := result.Limits[corev1.ResourceName(name)]
		count.Add(resource.MustParse("1"))
		result.Limits[corev1.ResourceName(name)], result.Requests[corev1.ResourceName(name)] = count, count
	}
	return result
}

func deviceNames(spec *kubevirtv1.VirtualMachineInstanceSpec) (gpus, hostDevices []string) {
	for _, gpu := range spec.Domain.Devices.GPUs {
		gpus = append(gpus, gpu.DeviceName)
	}
	for _, device := range spec.Domain.Devices.HostDevices {
		hostDevices = append(hostDevices, device.DeviceName)
	}
	return gpus, hostDevices
}

func claimName(volume kubevirtv1.Volume) string {
	switch {
	case volume.DataVolume != nil:
		return volume.DataVolume.Name
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	default:
		return ""
	}
}
