package kubevirt

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
)

// ConflictError says that KubeVirt refuses a VM, because the VM and its instance type set the same fields.
type ConflictError struct {
	Instancetype string
	// Fields are paths in the VM.
	Fields []string
}

func (e *ConflictError) Error() string {
	return "KubeVirt refuses a VM that sets " + strings.Join(e.Fields, " and ") + " when its instance type " +
		e.Instancetype + " does too; remove that from the VM, or choose another type"
}

// VMIOf returns the VMI that KubeVirt would make for a VM: its template, with its instance type and its
// preference applied. Those two come from the revisions that the VM has stored, if it has any.
//
// The VMI is never nil. Beside an error it is the best guess. The error is a *ConflictError, a
// *MissingError, or one from get.
func VMIOf(vm *virtv1.VirtualMachine, get Getter) (*virtv1.VirtualMachineInstance, error) {
	template := cmp.Or(vm.Spec.Template.DeepCopy(), &virtv1.VirtualMachineInstanceTemplateSpec{})
	vmi := &virtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: vm.Name,
			Labels: template.ObjectMeta.Labels, Annotations: template.ObjectMeta.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)},
		},
		Spec: template.Spec,
	}
	instancetype, err := instancetypeOf(vm, get)
	if instancetype != nil {
		if fields := conflicts(instancetype, vmi); len(fields) > 0 {
			return vmi, cmp.Or[error](err, &ConflictError{vm.Spec.Instancetype.Name, fields})
		}
		applyInstancetype(instancetype.DeepCopy(), vmi)
	}
	preference, preferenceErr := preferenceOf(vm, get)
	if preference != nil {
		applyPreference(preference.DeepCopy(), vmi)
	}
	return vmi, cmp.Or(err, preferenceErr)
}

// DeviceNames returns the deviceName of each entry in gpus and hostDevices. An entry that a DRA claim serves has none.
func DeviceNames(spec *virtv1.VirtualMachineInstanceSpec) (names []string) {
	for _, gpu := range spec.Domain.Devices.GPUs {
		names = append(names, gpu.DeviceName)
	}
	for _, device := range spec.Domain.Devices.HostDevices {
		names = append(names, device.DeviceName)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// conflicts returns the fields of a VM that it must leave to its instance type, and does not.
func conflicts(from *instancetypev1.VirtualMachineInstancetypeSpec, vmi *virtv1.VirtualMachineInstance) (fields []string) {
	spec, domain := &vmi.Spec, &vmi.Spec.Domain
	cpu, memory := ptr.Deref(domain.CPU, virtv1.CPU{}), ptr.Deref(domain.Memory, virtv1.Memory{})
	has := func(list corev1.ResourceList, name corev1.ResourceName) bool {
		_, ok := list[name]
		return ok
	}
	for path, conflict := range map[string]bool{
		"nodeSelector":                     len(spec.NodeSelector) > 0 && len(from.NodeSelector) > 0,
		"schedulerName":                    spec.SchedulerName != "" && from.SchedulerName != "",
		"domain.cpu.sockets":               cpu.Sockets != 0,
		"domain.cpu.cores":                 cpu.Cores != 0,
		"domain.cpu.threads":               cpu.Threads != 0,
		"domain.cpu.model":                 cpu.Model != "" && from.CPU.Model != nil,
		"domain.cpu.dedicatedCpuPlacement": cpu.DedicatedCPUPlacement && from.CPU.DedicatedCPUPlacement != nil,
		"domain.cpu.isolateEmulatorThread": cpu.IsolateEmulatorThread && from.CPU.IsolateEmulatorThread != nil,
		"domain.cpu.numa":                  cpu.NUMA != nil && from.CPU.NUMA != nil,
		"domain.cpu.realtime":              cpu.Realtime != nil && from.CPU.Realtime != nil,
		"domain.memory.guest":              memory.Guest != nil,
		"domain.memory.hugepages":          memory.Hugepages != nil && from.Memory.Hugepages != nil,
		"domain.memory.maxGuest":           memory.MaxGuest != nil && from.Memory.MaxGuest != nil,
		"domain.resources.requests.cpu":    has(domain.Resources.Requests, corev1.ResourceCPU),
		"domain.resources.requests.memory": has(domain.Resources.Requests, corev1.ResourceMemory),
		"domain.resources.limits.cpu":      has(domain.Resources.Limits, corev1.ResourceCPU),
		"domain.resources.limits.memory":   has(domain.Resources.Limits, corev1.ResourceMemory),
		"domain.ioThreads":                 poolThreads(domain.IOThreads) != nil && poolThreads(from.IOThreads) != nil,
		"domain.ioThreadsPolicy":           domain.IOThreadsPolicy != nil && from.IOThreadsPolicy != nil,
		"domain.launchSecurity":            domain.LaunchSecurity != nil && from.LaunchSecurity != nil,
		"domain.devices.gpus":              len(domain.Devices.GPUs) > 0 && len(from.GPUs) > 0,
		"domain.devices.hostDevices":       len(domain.Devices.HostDevices) > 0 && len(from.HostDevices) > 0,
	} {
		if conflict {
			fields = append(fields, "spec.template.spec."+path)
		}
	}
	for name, value := range from.Annotations {
		if own, ok := vmi.Annotations[name]; ok && own != value {
			fields = append(fields, "spec.template.metadata.annotations["+name+"]")
		}
	}
	slices.Sort(fields)
	return fields
}

// poolThreads returns the size of the supplemental pool of I/O threads, or nil.
func poolThreads(threads *virtv1.DiskIOThreads) *uint32 {
	return ptr.Deref(threads, virtv1.DiskIOThreads{}).SupplementalPoolThreadCount
}

// applyInstancetype needs a VMI that has no conflict with the type.
func applyInstancetype(from *instancetypev1.VirtualMachineInstancetypeSpec, vmi *virtv1.VirtualMachineInstance) {
	spec, domain := &vmi.Spec, &vmi.Spec.Domain

	cpu := cmp.Or(domain.CPU, &virtv1.CPU{})
	cpu.Sockets, cpu.Cores, cpu.Threads = from.CPU.Guest, 1, 1
	cpu.Model = ptr.Deref(from.CPU.Model, cpu.Model)
	cpu.DedicatedCPUPlacement = ptr.Deref(from.CPU.DedicatedCPUPlacement, cpu.DedicatedCPUPlacement)
	cpu.IsolateEmulatorThread = ptr.Deref(from.CPU.IsolateEmulatorThread, cpu.IsolateEmulatorThread)
	cpu.NUMA, cpu.Realtime = cmp.Or(from.CPU.NUMA, cpu.NUMA), cmp.Or(from.CPU.Realtime, cpu.Realtime)
	domain.CPU = cpu

	memory := cmp.Or(domain.Memory, &virtv1.Memory{})
	memory.Guest, memory.Hugepages = &from.Memory.Guest, cmp.Or(from.Memory.Hugepages, memory.Hugepages)
	domain.Memory = memory
	if percent := from.Memory.OvercommitPercent; percent > 0 {
		// KubeVirt works this out in single precision.
		request := float32(whole(from.Memory.Guest)) * (1 - float32(percent)/100)
		requests := corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(capped(float64(request)), resource.BinarySI)}
		maps.Copy(requests, domain.Resources.Requests)
		domain.Resources.Requests = requests
	}

	if poolThreads(from.IOThreads) != nil {
		domain.IOThreads = from.IOThreads
	}
	domain.IOThreadsPolicy = cmp.Or(from.IOThreadsPolicy, domain.IOThreadsPolicy)
	domain.LaunchSecurity = cmp.Or(from.LaunchSecurity, domain.LaunchSecurity)
	domain.Devices.GPUs = append(domain.Devices.GPUs, from.GPUs...)
	domain.Devices.HostDevices = append(domain.Devices.HostDevices, from.HostDevices...)
	spec.SchedulerName = cmp.Or(from.SchedulerName, spec.SchedulerName)
	spec.NodeSelector = labels.Merge(spec.NodeSelector, from.NodeSelector)
	vmi.Annotations = labels.Merge(vmi.Annotations, from.Annotations)
}

// applyPreference fills in what a VMI leaves open, in the fields that bear on its launcher.
func applyPreference(from *instancetypev1.VirtualMachinePreferenceSpec, vmi *virtv1.VirtualMachineInstance) {
	spec, domain, devices := &vmi.Spec, &vmi.Spec.Domain, &vmi.Spec.Domain.Devices
	vmi.Annotations = labels.Merge(from.Annotations, vmi.Annotations)
	spec.Architecture = cmp.Or(spec.Architecture, ptr.Deref(from.PreferredArchitecture, ""))
	domain.LaunchSecurity = cmp.Or(domain.LaunchSecurity, from.PreferredLaunchSecurity)
	if from.Machine != nil && ptr.Deref(domain.Machine, virtv1.Machine{}).Type == "" {
		domain.Machine = &virtv1.Machine{Type: from.Machine.PreferredMachineType}
	}
	if from.CPU != nil {
		domain.CPU = cmp.Or(domain.CPU, &virtv1.CPU{})
		for _, feature := range from.CPU.PreferredCPUFeatures {
			if !slices.ContainsFunc(domain.CPU.Features, func(own virtv1.CPUFeature) bool { return own.Name == feature.Name }) {
				domain.CPU.Features = append(domain.CPU.Features, feature)
			}
		}
	}
	if from.Devices != nil {
		devices.TPM = cmp.Or(devices.TPM, from.Devices.PreferredTPM)
		devices.AutoattachGraphicsDevice = cmp.Or(devices.AutoattachGraphicsDevice, from.Devices.PreferredAutoattachGraphicsDevice)
		devices.AutoattachSerialConsole = cmp.Or(devices.AutoattachSerialConsole, from.Devices.PreferredAutoattachSerialConsole)
		devices.AutoattachPodInterface = cmp.Or(devices.AutoattachPodInterface, from.Devices.PreferredAutoattachPodInterface)
		devices.Interfaces = interfacesOf(spec)
		for i := range devices.Interfaces {
			devices.Interfaces[i].Model = cmp.Or(devices.Interfaces[i].Model, from.Devices.PreferredInterfaceModel)
		}
		if len(devices.Interfaces) > 0 && len(spec.Networks) == 0 {
			spec.Networks = []virtv1.Network{*virtv1.DefaultPodNetwork()}
		}
	}
	if loader := bootloaderOf(domain); from.Firmware != nil && from.Firmware.PreferredEfi != nil && loader.BIOS == nil && loader.EFI == nil {
		domain.Firmware = cmp.Or(domain.Firmware, &virtv1.Firmware{})
		domain.Firmware.Bootloader = &virtv1.Bootloader{EFI: from.Firmware.PreferredEfi}
	}
	if from.Features != nil && from.Features.PreferredHyperv != nil {
		domain.Features = cmp.Or(domain.Features, &virtv1.Features{})
		domain.Features.Hyperv = cmp.Or(domain.Features.Hyperv, &virtv1.FeatureHyperv{})
		preferHyperv(from.Features.PreferredHyperv, domain.Features.Hyperv)
	}
}

func preferHyperv(from, own *virtv1.FeatureHyperv) {
	own.VPIndex, own.Runtime = cmp.Or(own.VPIndex, from.VPIndex), cmp.Or(own.Runtime, from.Runtime)
	own.SyNIC, own.SyNICTimer = cmp.Or(own.SyNIC, from.SyNIC), cmp.Or(own.SyNICTimer, from.SyNICTimer)
	own.Reset, own.Frequencies = cmp.Or(own.Reset, from.Reset), cmp.Or(own.Frequencies, from.Frequencies)
	own.TLBFlush, own.IPI = cmp.Or(own.TLBFlush, from.TLBFlush), cmp.Or(own.IPI, from.IPI)
	own.EVMCS, own.Reenlightenment = cmp.Or(own.EVMCS, from.EVMCS), cmp.Or(own.Reenlightenment, from.Reenlightenment)
}

func bootloaderOf(domain *virtv1.DomainSpec) virtv1.Bootloader {
	return ptr.Deref(ptr.Deref(domain.Firmware, virtv1.Firmware{}).Bootloader, virtv1.Bootloader{})
}

// interfacesOf includes the interface on the pod network that a VMI gets if it names none.
func interfacesOf(spec *virtv1.VirtualMachineInstanceSpec) []virtv1.Interface {
	devices := &spec.Domain.Devices
	if len(devices.Interfaces)+len(spec.Networks) == 0 && ptr.Deref(devices.AutoattachPodInterface, true) {
		return []virtv1.Interface{*virtv1.DefaultBridgeNetworkInterface()}
	}
	return devices.Interfaces
}
