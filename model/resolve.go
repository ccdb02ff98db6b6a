package model

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// entry is one item of a VM's gpus or hostDevices.
type entry struct {
	hostDevice       bool
	index            int
	name, deviceName string

	// What it names, if that is ours.
	class  *class
	device *device
}

func entriesOf(devices *virtv1.Devices) []entry {
	var entries []entry
	for i, gpu := range devices.GPUs {
		entries = append(entries, entry{index: i, name: gpu.Name, deviceName: gpu.DeviceName})
	}
	for i, hostDevice := range devices.HostDevices {
		entries = append(entries, entry{hostDevice: true, index: i, name: hostDevice.Name, deviceName: hostDevice.DeviceName})
	}
	return entries
}

func (e *entry) count() int64 {
	if e.device != nil {
		return e.device.count
	}
	return 1
}

// cutPrefixFold cuts a prefix in any letter case. What follows is an object's name, so it is in lower case too.
func cutPrefixFold(text, prefix string) (string, bool) {
	return strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), prefix)
}

// resolve finds what each of a VM's entries names. It refuses only what waiting cannot mend.
func (s *Snapshot) resolve(namespace string, devices *virtv1.Devices, preemptible bool) ([]entry, *Refusal) {
	entries := entriesOf(devices)
	var total int64
	for i := range entries {
		e := &entries[i]
		if refusal := s.resolveEntry(namespace, e); refusal != nil {
			return nil, refusal
		}
		if byName := e.class == nil && s.byResource[corev1.ResourceName(e.deviceName)] != nil; preemptible && (byName || e.device != nil) {
			return nil, refuse(InvalidRequest, "a preemptible VM runs on spare units, so it cannot name %s; name a class, as %s<class>", e.deviceName, naming.ClassPrefix)
		}
		if total += e.count(); total > maxUnits {
			return nil, refuse(InvalidRequest, "the VM asks for more than %d units in its %d entries, and that is the most that one may have; ask for fewer", maxUnits, len(entries))
		}
		if e.device != nil && slices.ContainsFunc(entries[:i], func(other entry) bool { return other.device == e.device }) {
			return nil, refuse(InvalidRequest, "the GPUDevice %s is named twice; one entry gives the VM all of its units", e.device.key.Name)
		}
	}
	if refusal := s.checkLists(entries); refusal != nil {
		return nil, refusal
	}
	return entries, s.checkClasses(entries)
}

func (s *Snapshot) resolveEntry(namespace string, e *entry) *Refusal {
	if name, ok := cutPrefixFold(e.deviceName, naming.DevicePrefix); ok {
		switch d := s.devices[key{Namespace: namespace, Name: name}]; {
		case d == nil:
			return refuse(DeviceNotFound, "there is no GPUDevice %q in namespace %s; create it there, or name a class as %s<class>", name, namespace, naming.ClassPrefix).
				lacking(LookupDevice, namespace, name)
		case d.template:
			return refuse(DeviceNotFound, "the GPUDevice %s belongs to the VM %s; to hand GPUs from one VM to another, create a GPUDevice of your own", name, d.owner.Name)
		case d.leaving():
			return refuse(DeviceNotFound, "the GPUDevice %s is being deleted", name).lacking(LookupDevice, namespace, name)
		case d.class == nil:
			return s.noSuchClass(d.className())
		default:
			e.class, e.device = d.class, d
			return nil
		}
	}
	name, isClass := cutPrefixFold(e.deviceName, naming.ClassPrefix)
	if e.class = s.classes[name]; isClass && e.class != nil {
		return nil
	}
	e.class = nil
	onName := s.classesOn(corev1.ResourceName(e.deviceName))
	switch asClass := slices.DeleteFunc(slices.Clone(onName), func(c *class) bool { return !c.asClass() }); {
	case len(asClass) == 1:
		e.class = asClass[0]
	case len(asClass) > 1:
		return refuse(InvalidRequest, "%s is the resource name of the classes %s; name one, as %s<class>", e.deviceName, strings.Join(classNames(asClass), " and "), naming.ClassPrefix)
	case isClass && s.devices[key{Namespace: namespace, Name: name}] != nil:
		return refuse(ClassNotFound, "there is no GPUClass %q; to name the GPUDevice, write %[2]s%[1]s", name, naming.DevicePrefix).lacking(LookupClass, "", name)
	case isClass:
		return s.noSuchClass(name)
	case len(onName) == 0 && strings.Contains(strings.ToLower(e.deviceName), "."+naming.ClassPrefix):
		return refuse(InvalidRequest, "the deviceName %q is neither %s<class> nor %s<device>", e.deviceName, naming.ClassPrefix, naming.DevicePrefix)
	}
	return nil
}

// checkLists refuses a name that is in both lists: virt-launcher would give both entries the same address.
func (s *Snapshot) checkLists(entries []entry) *Refusal {
	inHostDevices := map[corev1.ResourceName]bool{}
	for _, e := range entries {
		resource := corev1.ResourceName(e.deviceName)
		if e.class != nil {
			resource = e.class.resource
		}
		if was, ok := inHostDevices[resource]; ok && was != e.hostDevice && s.byResource[resource] != nil {
			return refuse(InvalidRequest, "%s is in both gpus and hostDevices, so KubeVirt would give the VM one unit twice; put all of its entries in one list", resource)
		}
		inHostDevices[resource] = e.hostDevice
	}
	return nil
}

func (s *Snapshot) checkClasses(entries []entry) *Refusal {
	counts := map[*class]int64{}
	for _, e := range entries {
		if e.class != nil {
			counts[e.class] += e.count()
		}
	}
	classes := slices.SortedFunc(maps.Keys(counts), byClassName)
	for i, c := range classes {
		if refusal := checkMaxPerVM(c, counts[c]); refusal != nil {
			return refusal
		}
		for _, other := range classes[:i] {
			if c.obj.Spec.Mode == v1alpha1.ModeVGPU && other.obj.Spec.Mode == v1alpha1.ModeVGPU {
				return refuse(InvalidRequest, "a VM can have only one vGPU class, and this one names %s and %s", other.name, c.name)
			}
			if c.resource == other.resource {
				return refuse(InvalidRequest, "the classes %s and %s share the resource name %s, so no node serves both; choose one", other.name, c.name, c.resource)
			}
		}
		if refusal := s.checkPermitted(c); refusal != nil {
			return refusal.of(c.name, counts[c])
		}
	}
	return nil
}

// referencesOf returns one reference for each GPUDevice, and one for each class's entries.
func referencesOf(entries []entry, preemptible bool) []reference {
	var refs []reference
	for _, e := range entries {
		if e.class == nil {
			continue
		}
		ref := reference{Class: e.class.name, Resource: e.class.resource, Count: e.count(), Preemptible: preemptible}
		if e.device != nil {
			ref.Device = e.device.key.Name
		}
		if i := slices.IndexFunc(refs, func(r reference) bool { return r.Device == ref.Device && r.Class == ref.Class }); i >= 0 {
			refs[i].Count++
		} else {
			refs = append(refs, ref)
		}
	}
	return refs
}
