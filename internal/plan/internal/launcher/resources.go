package launcher

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

const devicePrefix = "devices.kubevirt.io/"

// The memory that a launcher of KubeVirt 1.9 needs beside the guest's.
const (
	mebi               = 1 << 20
	processOverhead    = 220 * mebi
	graphicsOverhead   = 32 * mebi
	vCPUOverhead       = 8 * mebi
	dedicatedOverhead  = 100 * mebi
	hostDeviceOverhead = 1024 * mebi
	pageTableShare     = 1.0 / 512
)

// The requests of the sidecar that logs the guest's console.
const (
	consoleMilliCPU = 5
	consoleMemory   = 35_000_000
)

const (
	defaultCPURatio  = 10
	ephemeralStorage = 50_000_000
)

// DeviceNames returns the deviceName of each entry in gpus and hostDevices.
func DeviceNames(spec *virtv1.VirtualMachineInstanceSpec) (names []string) {
	for _, gpu := range spec.Domain.Devices.GPUs {
		names = append(names, gpu.DeviceName)
	}
	for _, device := range spec.Domain.Devices.HostDevices {
		names = append(names, device.DeviceName)
	}
	// An entry with no name is served by a resource claim.
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// requests are those of the whole pod.
func (p Platform) requests(spec *virtv1.VirtualMachineInstanceSpec) corev1.ResourceList {
	requests := corev1.ResourceList{}
	add := func(name corev1.ResourceName, amount resource.Quantity) {
		sum := requests[name]
		sum.Add(amount)
		requests[name] = sum
	}
	addIfKnown := func(name corev1.ResourceName, amount resource.Quantity) {
		if p.Known.Has(string(name)) {
			add(name, amount)
		}
	}
	domain := &spec.Domain
	add(corev1.ResourceCPU, p.cpu(domain))
	if memory := domain.Memory; memory != nil && memory.Hugepages != nil {
		add(corev1.ResourceName(corev1.ResourceHugePagesPrefix+memory.Hugepages.PageSize), p.memory(domain))
	} else {
		add(corev1.ResourceMemory, p.memory(domain))
	}
	if !domain.Resources.OvercommitGuestOverhead {
		add(corev1.ResourceMemory, p.overhead(spec))
	}
	if p.logsConsole(&domain.Devices) {
		add(corev1.ResourceCPU, *resource.NewMilliQuantity(consoleMilliCPU, resource.DecimalSI))
		add(corev1.ResourceMemory, quantity(consoleMemory))
	}
	addIfKnown(corev1.ResourceEphemeralStorage, quantity(ephemeralStorage))
	addIfKnown(corev1.ResourceEphemeralStorage, domain.Resources.Requests[corev1.ResourceEphemeralStorage])
	for _, device := range []corev1.ResourceName{"kvm", "tun", "vhost-net"} {
		if device != "kvm" || !p.developer().UseEmulation {
			addIfKnown(devicePrefix+device, quantity(1))
		}
	}
	for _, name := range DeviceNames(spec) {
		add(corev1.ResourceName(name), quantity(1))
	}
	return requests
}

func (p Platform) logsConsole(devices *virtv1.Devices) bool {
	byDefault := p.Config.VirtualMachineOptions == nil || p.Config.VirtualMachineOptions.DisableSerialConsoleLog == nil
	return ptr.Deref(devices.AutoattachSerialConsole, true) && ptr.Deref(devices.LogSerialConsole, byDefault)
}

// stated returns a resource's request, for which a limit alone stands in.
func stated(domain *virtv1.DomainSpec, name corev1.ResourceName) (resource.Quantity, bool) {
	if request, ok := domain.Resources.Requests[name]; ok {
		return request, true
	}
	limit, ok := domain.Resources.Limits[name]
	return limit, ok
}

func vCPUs(domain *virtv1.DomainSpec) float64 {
	if cpu := domain.CPU; cpu != nil && max(cpu.Cores, cpu.Sockets, cpu.Threads) > 0 {
		return float64(max(cpu.Cores, 1)) * float64(max(cpu.Sockets, 1)) * float64(max(cpu.Threads, 1))
	}
	request, _ := stated(domain, corev1.ResourceCPU)
	return max(math.Ceil(request.AsApproximateFloat64()), 1)
}

func (p Platform) cpu(domain *virtv1.DomainSpec) resource.Quantity {
	count := vCPUs(domain)
	if cpu := domain.CPU; cpu != nil && cpu.DedicatedCPUPlacement {
		if cpu.IsolateEmulatorThread {
			count++
		}
		return quantity(count)
	}
	if request, ok := stated(domain, corev1.ResourceCPU); ok {
		return request
	}
	milli := quantity(1000 * count / float64(cmp.Or(p.developer().CPUAllocationRatio, defaultCPURatio)))
	return *resource.NewMilliQuantity(milli.Value(), resource.DecimalSI)
}

func (p Platform) memory(domain *virtv1.DomainSpec) resource.Quantity {
	request, ok := stated(domain, corev1.ResourceMemory)
	if ok || domain.Memory == nil || domain.Memory.Guest == nil {
		return request
	}
	return scale(*domain.Memory.Guest, 100/float64(cmp.Or(p.developer().MemoryOvercommit, 100)))
}

func (p Platform) overhead(spec *virtv1.VirtualMachineInstanceSpec) resource.Quantity {
	domain := &spec.Domain
	memory := p.memory(domain)
	bytes := processOverhead + vCPUOverhead*vCPUs(domain) + pageTableShare*memory.AsApproximateFloat64()
	if ptr.Deref(domain.Devices.AutoattachGraphicsDevice, true) {
		bytes += graphicsOverhead
	}
	if len(domain.Devices.GPUs)+len(domain.Devices.HostDevices) > 0 {
		bytes += hostDeviceOverhead
	}
	if domain.CPU != nil && domain.CPU.DedicatedCPUPlacement {
		bytes += dedicatedOverhead
	}
	if ratio, err := strconv.ParseFloat(ptr.Deref(p.Config.AdditionalGuestMemoryOverheadRatio, ""), 64); err == nil {
		bytes *= ratio
	}
	return quantity(bytes)
}

func scale(amount resource.Quantity, factor float64) resource.Quantity {
	return quantity(amount.AsApproximateFloat64() * factor)
}

// quantity caps an absurd amount, which then fits nowhere instead of wrapping round.
func quantity(amount float64) resource.Quantity {
	return *resource.NewQuantity(int64(min(amount, 1<<60)), resource.BinarySI)
}
