// Package launcher works out the VMI and the pod that KubeVirt would make, as
// far as they bear on where a VM can run. It imports nothing from this module.
package launcher

import (
	"cmp"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
)

// Platform is an installation of KubeVirt.
type Platform struct {
	Config virtv1.KubeVirtConfiguration
	// Known holds the label keys and the resource names that some node has. A pod
	// asks for those of KubeVirt only if they are here: which ones are in use
	// depends on KubeVirt's version and hypervisor.
	Known sets.Set[string]
}

// OwnsLabel reports whether a node's label is KubeVirt's to set.
func OwnsLabel(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return key == virtv1.NodeSchedulable || key == virtv1.CPUManager || strings.HasSuffix(domain, ".node.kubevirt.io")
}

// OwnsResource reports whether KubeVirt offers a resource.
func OwnsResource(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), devicePrefix)
}

// VMI returns the VMI of a VM that has a template. The instance type may be nil.
func VMI(vm *virtv1.VirtualMachine, instancetype *instancetypev1.VirtualMachineInstancetypeSpec) *virtv1.VirtualMachineInstance {
	template := vm.Spec.Template.DeepCopy()
	vmi := &virtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: vm.Name,
			Labels: template.ObjectMeta.Labels, Annotations: template.ObjectMeta.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)},
		},
		Spec: template.Spec,
	}
	if instancetype != nil {
		apply(instancetype.DeepCopy(), &vmi.Spec)
	}
	return vmi
}

func apply(instancetype *instancetypev1.VirtualMachineInstancetypeSpec, spec *virtv1.VirtualMachineInstanceSpec) {
	cpu, memory, domain := instancetype.CPU, instancetype.Memory, &spec.Domain
	domain.CPU = &virtv1.CPU{
		Sockets: cpu.Guest, Model: ptr.Deref(cpu.Model, ""),
		DedicatedCPUPlacement: ptr.Deref(cpu.DedicatedCPUPlacement, false),
		IsolateEmulatorThread: ptr.Deref(cpu.IsolateEmulatorThread, false),
	}
	domain.Memory = &virtv1.Memory{Guest: &memory.Guest, Hugepages: memory.Hugepages}
	if memory.OvercommitPercent > 0 {
		domain.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: scale(memory.Guest, float64(100-memory.OvercommitPercent)/100)}
	}
	domain.Devices.GPUs = append(domain.Devices.GPUs, instancetype.GPUs...)
	domain.Devices.HostDevices = append(domain.Devices.HostDevices, instancetype.HostDevices...)
	spec.NodeSelector = labels.Merge(spec.NodeSelector, instancetype.NodeSelector)
}

// Pod returns a VMI's launcher.
func (p Platform) Pod(vmi *virtv1.VirtualMachineInstance) *corev1.Pod {
	spec := vmi.Spec.DeepCopy()
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vmi.Namespace, Name: "virt-launcher-" + vmi.Name + "-" + string(vmi.UID),
			Labels: labels.Merge(vmi.Labels, labels.Set{
				virtv1.AppLabel: "virt-launcher", virtv1.CreatedByLabel: string(vmi.UID),
				"vm.kubevirt.io/name": vmi.Name, "vmi.kubevirt.io/id": vmi.Name,
			}),
			Annotations:     maps.Clone(vmi.Annotations),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vmi, virtv1.VirtualMachineInstanceGroupVersionKind)},
		},
		Spec: corev1.PodSpec{
			Containers:                []corev1.Container{{Name: "compute", Resources: corev1.ResourceRequirements{Requests: p.requests(spec)}}},
			NodeSelector:              p.nodeSelector(spec),
			Affinity:                  p.affinity(spec),
			Tolerations:               spec.Tolerations,
			TopologySpreadConstraints: spec.TopologySpreadConstraints,
			Volumes:                   claims(spec),
		},
	}
}

func (p Platform) cpuModel(spec *virtv1.VirtualMachineInstanceSpec) string {
	return cmp.Or(ptr.Deref(spec.Domain.CPU, virtv1.CPU{}).Model, p.Config.CPUModel, virtv1.CPUModeHostModel)
}

func (p Platform) nodeSelector(spec *virtv1.VirtualMachineInstanceSpec) map[string]string {
	selector := labels.Set{
		virtv1.NodeSchedulable:                  "true",
		virtv1.CPUModelLabel + p.cpuModel(spec): "true",
	}
	if machine := spec.Domain.Machine; machine != nil {
		selector[virtv1.SupportedMachineTypeLabel+machine.Type] = "true"
	}
	if spec.Architecture != "" {
		selector[corev1.LabelArchStable] = spec.Architecture
	}
	if cpu := spec.Domain.CPU; cpu != nil && cpu.DedicatedCPUPlacement {
		selector[virtv1.CPUManager] = "true"
	}
	maps.DeleteFunc(selector, func(key, _ string) bool { return !p.Known.Has(key) })
	return labels.Merge(labels.Merge(selector, spec.NodeSelector), p.developer().NodeSelectors)
}

func (p Platform) developer() virtv1.DeveloperConfiguration {
	return ptr.Deref(p.Config.DeveloperConfiguration, virtv1.DeveloperConfiguration{})
}

// affinity keeps a VM that takes its host's CPU model off hosts whose model is obsolete.
func (p Platform) affinity(spec *virtv1.VirtualMachineInstanceSpec) *corev1.Affinity {
	if p.cpuModel(spec) != virtv1.CPUModeHostModel {
		return spec.Affinity
	}
	all := ptr.Deref(spec.Affinity, corev1.Affinity{})
	terms := []corev1.NodeSelectorTerm{{}}
	if all.NodeAffinity != nil && all.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms = all.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	current := corev1.NodeSelectorRequirement{Key: virtv1.NodeHostModelIsObsoleteLabel, Operator: corev1.NodeSelectorOpDoesNotExist}
	for i := range terms {
		terms[i].MatchExpressions = append(terms[i].MatchExpressions, current)
	}
	all.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	return &all
}

// claims leaves out hot-plugged disks, which have a pod of their own.
func claims(spec *virtv1.VirtualMachineInstanceSpec) (volumes []corev1.Volume) {
	for _, volume := range spec.Volumes {
		var claim string
		switch {
		case volume.DataVolume != nil && !volume.DataVolume.Hotpluggable:
			claim = volume.DataVolume.Name
		case volume.PersistentVolumeClaim != nil && !volume.PersistentVolumeClaim.Hotpluggable:
			claim = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil && volume.Ephemeral.PersistentVolumeClaim != nil:
			claim = volume.Ephemeral.PersistentVolumeClaim.ClaimName
		default:
			continue
		}
		volumes = append(volumes, corev1.Volume{Name: volume.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	return volumes
}
