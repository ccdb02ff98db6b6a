package kubevirt

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

const (
	devicePrefix = "devices.kubevirt.io/"

	mebi = 1 << 20
	mega = 1_000_000
	// ceiling is beyond any real node. An absurd amount is capped there, so that it fits nowhere and no sum wraps round.
	ceiling = 1 << 52

	defaultCPURatio = 10
	// defaultMilliCPU is the configuration's cpuRequest that counts as not set.
	defaultMilliCPU = 100
	scratchSpace    = 50 * mega
)

// OwnsResource reports whether virt-handler offers a resource on nodes.
func OwnsResource(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), devicePrefix)
}

// amounts are requests: CPU in thousandths, and the rest whole.
type amounts map[corev1.ResourceName]int64

func (a amounts) add(name corev1.ResourceName, amount int64) {
	if amount > 0 {
		a[name] = min(a[name]+amount, ceiling)
	}
}

func capped(amount float64) int64 {
	if amount > 0 {
		return int64(min(amount, ceiling))
	}
	return 0
}

// scaled rounds up. Exact arithmetic on a quantity such as 1e999999999 would write out every digit.
func scaled(q resource.Quantity, scale resource.Scale) int64 {
	if rough := q.AsApproximateFloat64() * math.Pow10(-int(scale)); !(rough > 0 && rough < ceiling) {
		return capped(rough)
	}
	return q.ScaledValue(scale)
}

func whole(q resource.Quantity) int64 { return scaled(q, 0) }
func milli(q resource.Quantity) int64 { return scaled(q, resource.Milli) }

// requests returns those of the whole pod.
func (k Installation) requests(spec *virtv1.VirtualMachineInstanceSpec, annotations map[string]string) corev1.ResourceList {
	sum, stated := amounts{}, spec.Domain.Resources
	for name, limit := range stated.Limits {
		if name != corev1.ResourceEphemeralStorage {
			sum[name] = whole(limit)
		}
	}
	for name, request := range stated.Requests {
		sum[name] = whole(request)
	}
	delete(sum, corev1.ResourceMemory)
	sum[corev1.ResourceCPU] = k.milliCPU(&spec.Domain, annotations)
	sum.add(corev1.ResourceEphemeralStorage, scratchSpace)
	k.addMemory(sum, spec)
	k.addDevices(sum, spec)
	k.addSidecars(sum, spec)

	requests := make(corev1.ResourceList, len(sum))
	for name, amount := range sum {
		requests[name] = *resource.NewQuantity(amount, resource.BinarySI)
	}
	requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(sum[corev1.ResourceCPU], resource.DecimalSI)
	return requests
}

func vCPUs(domain *virtv1.DomainSpec) int64 {
	if cpu := domain.CPU; max(cpu.Cores, cpu.Sockets, cpu.Threads) > 0 {
		return capped(float64(max(cpu.Cores, 1)) * float64(max(cpu.Sockets, 1)) * float64(max(cpu.Threads, 1)))
	}
	return cmp.Or(whole(*domain.Resources.Limits.Cpu()), whole(*domain.Resources.Requests.Cpu()), 1)
}

func (k Installation) milliCPU(domain *virtv1.DomainSpec, annotations map[string]string) int64 {
	count := vCPUs(domain) + int64(ptr.Deref(poolThreads(domain.IOThreads), 0))
	if domain.CPU.DedicatedCPUPlacement {
		if domain.CPU.IsolateEmulatorThread {
			count++
			if _, even := annotations[virtv1.EmulatorThreadCompleteToEvenParity]; even {
				// KubeVirt counts the I/O threads twice here, so the parity is that of the vCPUs.
				count += 1 - vCPUs(domain)%2
			}
		}
		return capped(1000 * float64(count))
	}
	configured := milli(ptr.Deref(k.Config.CPURequest, resource.Quantity{}))
	if configured == defaultMilliCPU {
		configured = 0
	}
	share := capped(math.Ceil(1000 * float64(count) / float64(cmp.Or(k.developer().CPUAllocationRatio, defaultCPURatio))))
	return cmp.Or(milli(*domain.Resources.Requests.Cpu()), milli(*domain.Resources.Limits.Cpu()), configured, share)
}

// isGuaranteed reports whether a launcher is to be in the QoS class Guaranteed, which takes its sidecars' limits as requests.
func isGuaranteed(domain *virtv1.DomainSpec) bool {
	requests, limits := domain.Resources.Requests, domain.Resources.Limits
	cpu, memory := milli(*limits.Cpu()), whole(*limits.Memory())
	return domain.CPU.DedicatedCPUPlacement ||
		cpu > 0 && memory > 0 && cmp.Or(milli(*requests.Cpu()), cpu) == cpu && cmp.Or(whole(*requests.Memory()), memory) == memory
}

func (k Installation) addMemory(sum amounts, spec *virtv1.VirtualMachineInstanceSpec) {
	stated, memory := spec.Domain.Resources, spec.Domain.Memory
	guest := whole(ptr.Deref(memory.Guest, resource.Quantity{}))
	overcommitted := guest * 100 / int64(cmp.Or(max(k.developer().MemoryOvercommit, 0), 100))
	request := cmp.Or(whole(*stated.Requests.Memory()), whole(*stated.Limits.Memory()), overcommitted)
	if memory.Hugepages != nil {
		pages := min(request, cmp.Or(guest, request))
		sum.add(corev1.ResourceName(corev1.ResourceHugePagesPrefix+memory.Hugepages.PageSize), pages)
		request -= pages
	}
	sum.add(corev1.ResourceMemory, request)
	if memory.Hugepages != nil || !stated.OvercommitGuestOverhead {
		sum.add(corev1.ResourceMemory, k.overhead(spec))
	}
}

// overhead is the memory that a launcher needs beside the guest's.
func (k Installation) overhead(spec *virtv1.VirtualMachineInstanceSpec) int64 {
	domain, devices := &spec.Domain, &spec.Domain.Devices
	execProbes := int64(0)
	for _, probe := range []*virtv1.Probe{spec.LivenessProbe, spec.ReadinessProbe} {
		if probe != nil && probe.Exec != nil {
			execProbes++
		}
	}
	hasSRIOV := slices.ContainsFunc(devices.Interfaces, func(i virtv1.Interface) bool { return i.SRIOV != nil })
	hasMetrics := slices.ContainsFunc(spec.Volumes, func(v virtv1.Volume) bool { return v.DownwardMetrics != nil })

	// KubeVirt counts page tables only for a stated request.
	bytes := scaled(*domain.Resources.Requests.Memory(), resource.Kilo) * 1000 / 512
	bytes += capped(float64(vCPUs(domain)) * 8 * mebi)
	for _, part := range []struct {
		needed    bool
		mebibytes int64
	}{
		{true, 228}, // its processes, and one I/O thread
		{ptr.Deref(devices.AutoattachGraphicsDevice, true), 32},
		{spec.Architecture == "arm64", 128},
		{len(devices.GPUs)+len(devices.HostDevices) > 0 || hasSRIOV, 1024},
		{hasMetrics, 1},
		{execProbes > 0, 100 + 10*execProbes},
		{usesSEV(spec), 256},
		{hasTPM(spec), 53},
		{isGuaranteed(domain), 100},
	} {
		if part.needed {
			bytes += part.mebibytes * mebi
		}
	}
	if reserved := domain.Memory.ReservedOverhead; reserved != nil && reserved.AddedOverhead != nil {
		bytes += whole(*reserved.AddedOverhead)
	}
	if ratio, err := strconv.ParseFloat(ptr.Deref(k.Config.AdditionalGuestMemoryOverheadRatio, ""), 64); err == nil {
		bytes += 1000 * capped(math.Ceil(float64(bytes)/1000)*(ratio-1))
	}
	return bytes
}

func (k Installation) addDevices(sum amounts, spec *virtv1.VirtualMachineInstanceSpec) {
	devices, emulated := &spec.Domain.Devices, k.developer().UseEmulation
	isVirtio := func(i virtv1.Interface) bool { return i.Model == "" || i.Model == virtv1.VirtIO }
	for name, needed := range map[corev1.ResourceName]bool{
		"kvm":         !emulated,
		"tun":         len(devices.Interfaces) > 0 || ptr.Deref(devices.AutoattachPodInterface, true),
		"vhost-net":   !emulated && slices.ContainsFunc(interfacesOf(spec), isVirtio),
		"vhost-vsock": ptr.Deref(devices.AutoattachVSOCK, false),
		"pr-helper":   slices.ContainsFunc(devices.Disks, func(d virtv1.Disk) bool { return d.LUN != nil && d.LUN.Reservation }),
		"sev":         usesSEV(spec),
		"tdx":         spec.Domain.LaunchSecurity != nil && spec.Domain.LaunchSecurity.TDX != nil,
		"iommufd":     k.hasAlphaGate("IOMMUFD"),
	} {
		if needed {
			sum.add(devicePrefix+name, 1)
		}
	}
	for _, name := range DeviceNames(spec) {
		sum.add(corev1.ResourceName(name), 1)
	}
}

// size is a sidecar's requests, or its limits.
type size struct{ milliCPU, memory int64 }

func (k Installation) addSidecars(sum amounts, spec *virtv1.VirtualMachineInstanceSpec) {
	devices, guaranteed := &spec.Domain.Devices, isGuaranteed(&spec.Domain)
	add := func(kind virtv1.SupportContainerType, requests, limits size) {
		var configured virtv1.ResourceRequirementsWithoutClaims
		if i := slices.IndexFunc(k.Config.SupportContainerResources, func(c virtv1.SupportContainerResources) bool { return c.Type == kind }); i >= 0 {
			configured = k.Config.SupportContainerResources[i].Resources
		}
		given, byDefault := configured.Requests, requests
		if guaranteed {
			given, byDefault = configured.Limits, limits
		}
		sum.add(corev1.ResourceCPU, cmp.Or(milli(*given.Cpu()), byDefault.milliCPU))
		sum.add(corev1.ResourceMemory, cmp.Or(whole(*given.Memory()), byDefault.memory))
	}
	logs := k.Config.VirtualMachineOptions == nil || k.Config.VirtualMachineOptions.DisableSerialConsoleLog == nil
	if ptr.Deref(devices.AutoattachSerialConsole, true) && ptr.Deref(devices.LogSerialConsole, logs) {
		add(virtv1.GuestConsoleLog, size{5, 35 * mega}, size{15, 60 * mega})
	}
	for _, volume := range spec.Volumes {
		if volume.ContainerDisk != nil && !k.hasBetaGate("ImageVolume") {
			add(virtv1.ContainerDisk, size{1, mega}, size{10, 40 * mega})
			sum.add(corev1.ResourceEphemeralStorage, scratchSpace)
		}
		if volume.ContainerPath == nil && slices.ContainsFunc(devices.Filesystems, func(f virtv1.Filesystem) bool { return f.Name == volume.Name }) {
			add(virtv1.VirtioFS, size{10, mega}, size{100, 80 * mega})
		}
	}
}
