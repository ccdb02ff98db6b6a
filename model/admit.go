package model

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// AdmitVMI rewrites a new VMI's references to resource names, one entry per
// unit, and records them in an annotation. It refuses only what waiting cannot mend.
func (s *Snapshot) AdmitVMI(obj *virtv1.VirtualMachineInstance) *Refusal {
	preemptible, _ := flagIn(obj.Annotations, naming.PreemptibleAnnotation) // CheckVM warns of a bad value.
	entries, refusal := s.resolve(obj.Namespace, &obj.Spec.Domain.Devices, preemptible)
	if refusal != nil {
		return refusal
	}
	refs := referencesOf(entries, preemptible)
	orders, _ := s.newOrders(keyOf(obj), vmOf(obj), refs)
	for _, o := range orders {
		// A shortage of budget, or anything else about it, is waited for at the gate.
		refusal := s.CheckOrder(obj.Namespace, o.class, o.count)
		if refusal != nil && (refusal.Reason == ClassNotFound || refusal.Reason == NotEntitled) {
			return refusal
		}
	}
	delete(obj.Annotations, naming.ReferencesAnnotation)
	if len(refs) > 0 {
		text, _ := json.Marshal(refs) // Strings and numbers always marshal.
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, naming.ReferencesAnnotation, string(text))
		rewrite(&obj.Spec.Domain.Devices, entries)
		s.evictWithoutMigration(obj, entries)
		if preemptible {
			s.capGrace(obj)
		}
	}
	return nil
}

// newOrders returns what a VM's start would bind for the first time, and the VM's devices that this would replace.
func (s *Snapshot) newOrders(k key, vm types.UID, refs []reference) (orders []order, replaced []*device) {
	v := s.vmiByName[k]
	replaced = slices.DeleteFunc(oldestFirst(s.templates[k]), func(d *device) bool {
		ours := vm != "" && (d.owner.UID == vm || v != nil && v.vm == vm && v.owns(d))
		return !ours || !d.target().counted() || d.target().borrowed != (len(refs) > 0 && refs[0].Preemptible)
	})
	for _, ref := range refs {
		if ref.Device != "" {
			if !s.devices[key{Namespace: k.Namespace, Name: ref.Device}].target().counted() {
				orders = append(orders, order{ref.Class, ref.Count})
			}
		} else if i := slices.IndexFunc(replaced, func(d *device) bool { return d.className() == ref.Class && d.count == ref.Count }); i >= 0 {
			replaced = slices.Delete(replaced, i, i+1)
		} else {
			orders = append(orders, order{ref.Class, ref.Count})
		}
	}
	return orders, replaced
}

// rewrite adds a device's further units at the end of their list, so that no
// entry moves away from fields that a later KubeVirt may have given it.
func rewrite(devices *virtv1.Devices, entries []entry) {
	taken, kept := sets.Set[string]{}, sets.Set[string]{}
	for _, e := range entries {
		taken.Insert(e.name)
		if e.class == nil {
			kept.Insert(e.name)
		}
	}
	unique := func(name string) string {
		candidate := name
		for n := 1; kept.Has(candidate) || candidate != name && taken.Has(candidate); n++ {
			candidate = name + "-" + strconv.Itoa(n)
		}
		kept.Insert(candidate)
		return candidate
	}
	for _, e := range entries {
		if e.class == nil {
			continue
		}
		resource := string(e.class.resource)
		if e.hostDevice {
			first := &devices.HostDevices[e.index]
			first.Name, first.DeviceName = unique(e.name), resource
			for tag, n := first.Tag, int64(1); n < e.count(); n++ {
				devices.HostDevices = append(devices.HostDevices, virtv1.HostDevice{Name: unique(e.name), DeviceName: resource, Tag: tag})
			}
			continue
		}
		// Only the first keeps virtualGPUOptions: KubeVirt refuses two displays with ramFB.
		first := &devices.GPUs[e.index]
		first.Name, first.DeviceName = unique(e.name), resource
		for tag, n := first.Tag, int64(1); n < e.count(); n++ {
			devices.GPUs = append(devices.GPUs, virtv1.GPU{Name: unique(e.name), DeviceName: resource, Tag: tag})
		}
	}
}

// AdmitPod gates a new pod that asks for a class's resource name, and gives it
// the classes' tolerations. Tenants can write pods and VMI metadata, so it trusts
// nothing on the pod unless byKubeVirt says that KubeVirt's controller is creating it.
//
// It gates any pod that it is shown: another replica may know of a class first.
func (s *Snapshot) AdmitPod(obj *corev1.Pod, byKubeVirt bool) *Refusal {
	if obj.Spec.NodeName != "" {
		return refuse(InvalidRequest, "a pod that asks for GPUs cannot set nodeName, since it could take held units; use a node selector")
	}
	for _, annotation := range []string{naming.VMIAnnotation, naming.NodeAnnotation, naming.PinnedAtAnnotation} {
		delete(obj.Annotations, annotation)
	}
	units := s.gpuRequests(fit.NewPod(obj).Requests)
	beyond := maps.Clone(units)
	if owner := ownerOf(obj); byKubeVirt && owner.Kind == virtv1.VirtualMachineInstanceGroupVersionKind.Kind {
		metav1.SetMetaDataAnnotation(&obj.ObjectMeta, naming.VMIAnnotation, string(owner.UID))
		// KubeVirt has copied the annotation from the VMI, where only AdmitVMI can write it.
		for _, ref := range referencesIn(obj.Annotations) {
			if _, ok := obj.Labels[virtv1.MigrationJobLabel]; ok && !isMigrationTarget(obj, s.vmis[owner.UID]) {
				return cannotMigrate(ref) // A true target is gated instead, for failMigration.
			}
			beyond[ref.Resource] -= ref.Count
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(beyond)) {
		if refusal := s.checkRawName(resource); refusal != nil && beyond[resource] > 0 {
			return refusal
		}
	}
	tolerate(obj, s.tolerationsFor(units))
	if !slices.ContainsFunc(obj.Spec.SchedulingGates, isOurGate) {
		obj.Spec.SchedulingGates = append(obj.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: naming.Gate})
	}
	return nil
}

func (s *Snapshot) checkRawName(resource corev1.ResourceName) *Refusal {
	if s.allowsRaw(resource) {
		return nil
	}
	return refuse(NotEntitled, "%s is given only to a VM that names its class under gpus or hostDevices, not to a pod that asks for it directly", resource)
}

// CheckVM says why a VM, as written, would be refused or would wait for budget when it next starts.
func (s *Snapshot) CheckVM(obj *virtv1.VirtualMachine) *Refusal {
	if obj.Spec.Template == nil {
		return nil
	}
	annotations := obj.Spec.Template.ObjectMeta.Annotations
	preemptible, _ := flagIn(annotations, naming.PreemptibleAnnotation)
	entries, refusal := s.resolve(obj.Namespace, &obj.Spec.Template.Spec.Domain.Devices, preemptible)
	if refusal = cmp.Or(refusal, checkAnnotations(annotations, obj.Annotations)); refusal != nil {
		return refusal
	}
	orders, replaced := s.newOrders(keyOf(obj), obj.UID, referencesOf(entries, preemptible))
	if !preemptible {
		return s.checkOrders(obj.Namespace, orders, guaranteed(replacing(replaced)))
	}
	if refusal = s.checkOrders(obj.Namespace, orders, replacing(replaced)); refusal != nil && refusal.Reason == OverBudget {
		refusal.Message += "; it can also run on units that are lent from within that budget"
	}
	return refusal
}

// maxWaiting is how many devices of its own a tenant may have Pending in one namespace.
const maxWaiting = 1000

// CheckDevice judges a tenant's new device. It is refused if it breaks a budget
// or lacks a grant. One that lacks only capacity or its class is admitted, and waits.
func (s *Snapshot) CheckDevice(obj *v1alpha1.GPUDevice) (refusal *Refusal, admitted bool) {
	if len(s.pendingIn[obj.Namespace]) >= maxWaiting {
		return refuse(TooManyOrders, "namespace %s has %d Pending GPUDevices, which is the most that one may have; delete some, or wait until they have bound", obj.Namespace, maxWaiting), false
	}
	d := &device{class: s.classes[obj.Spec.ClassName], count: countOf(obj)}
	if refusal := s.CheckOrder(obj.Namespace, obj.Spec.ClassName, d.count); refusal != nil {
		if refusal.Reason == OverBudget && s.checkOrders(obj.Namespace, []order{{obj.Spec.ClassName, d.count}}, guaranteed(premise{})) == nil {
			refusal.Message += " (preemptible VMs have the rest, and only a guaranteed VM's start takes it back from them)"
		}
		return refusal, refusal.Reason == ClassNotFound && d.class == nil
	}
	if d.class.pool == nil {
		return nil, true // Only a lookup has shown the class, so its nodes are not known.
	}
	d.obj = obj
	dm := &demand{devices: []*device{d}}
	if n, _ := s.place(dm); n == nil {
		return s.noCapacity(dm), true
	}
	return nil, true
}
