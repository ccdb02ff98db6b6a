package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// reference is one class, or one GPUDevice, that a VMI named. A JSON list of
// them is stored in naming.ReferencesAnnotation, so fields may only be added.
type reference struct {
	Device   string              `json:"device,omitempty"` // empty for class entries
	Class    string              `json:"class"`
	Resource corev1.ResourceName `json:"resourceName"`
	Count    int64               `json:"count"`
	// Preemptible is the same in all of a VMI's references. Unlike the VMI's own annotation, it cannot be changed.
	Preemptible bool `json:"preemptible,omitempty"`
}

// referencesIn takes an annotation that admission cannot have written as naming nothing.
func referencesIn(annotations map[string]string) []reference {
	var refs []reference
	text := annotations[naming.ReferencesAnnotation]
	if text == "" || json.Unmarshal([]byte(text), &refs) != nil {
		return nil
	}
	seen := sets.Set[reference]{}
	for _, ref := range refs {
		id := reference{Device: ref.Device, Class: ref.Class}
		if ref.Count < 1 || ref.Count > maxUnits || seen.Has(id) {
			return nil
		}
		seen.Insert(id)
	}
	return refs
}

// vmi is a VirtualMachineInstance. Its entry outlives the object for as long as a pod or a device refers to it.
type vmi struct {
	flight
	uid types.UID
	vmiFacts
	refs []reference

	pods    sets.Set[*pod]
	devices sets.Set[*device] // attached to it, or about to be
	claims  []claim           // of its pods
	// endingSince is the earliest that it is known to have been deleted, final or gone.
	endingSince time.Time
}

type vmiFacts struct {
	key        key
	exists     bool
	created    time.Time
	scheduled  bool
	final      bool
	deleting   bool
	vm         types.UID
	disruption disruption
}

func (v *vmi) live() bool {
	return v.exists && !v.final
}

// leaving reports whether it has ended, or is on its way to.
func (v *vmi) leaving() bool {
	return !v.live() || v.deleting || v.busy()
}

// running reports whether it is on a node, and staying there.
func (v *vmi) running() bool {
	return !v.leaving() && (v.scheduled || slices.ContainsFunc(v.pods.UnsortedList(), func(p *pod) bool { return p.obj == nil }))
}

func (v *vmi) preemptible() bool {
	return len(v.refs) > 0 && v.refs[0].Preemptible
}

// borrows reports whether it has borrowed devices. Only such a VMI is ever evicted.
func (v *vmi) borrows() bool {
	for d := range v.devices {
		if d.seen.borrowed || d.target().borrowed {
			return true
		}
	}
	return false
}

// namespace is known from its devices even if the VMI has gone.
func (v *vmi) namespace() string {
	for d := range v.devices {
		return d.key.Namespace
	}
	return v.key.Namespace
}

// node is where its devices are.
func (v *vmi) node() string {
	for d := range v.devices {
		return cmp.Or(d.target().node, d.seen.node)
	}
	return ""
}

func (v *vmi) attachment() v1alpha1.Attachment {
	return v1alpha1.Attachment{Name: v.key.Name, UID: v.uid}
}

// owns reports whether a template device of this name belongs to the VMI or its VM. A preemptible VMI leaves its VM's hold alone.
func (v *vmi) owns(d *device) bool {
	return d.owner.UID == v.uid || v.vm != "" && d.owner.UID == v.vm && !v.preemptible()
}

// launched reports whether any of its pods may be using its devices.
func (v *vmi) launched() bool {
	for p := range v.pods {
		if p.launched() {
			return true
		}
	}
	return false
}

func (v *vmi) deviceKey(ref reference) key {
	return key{Namespace: v.key.Namespace, Name: ref.Device}
}

func (s *Snapshot) vmi(uid types.UID) *vmi {
	if s.vmis[uid] == nil {
		s.vmis[uid] = &vmi{uid: uid, pods: sets.Set[*pod]{}, devices: sets.Set[*device]{}}
	}
	return s.vmis[uid]
}

func (s *Snapshot) prune(v *vmi) {
	if !v.exists && len(v.pods) == 0 && len(v.devices) == 0 {
		delete(s.vmis, v.uid)
	}
}

// vmOf returns the UID of the VM that controls a VMI, if one does.
func vmOf(obj *virtv1.VirtualMachineInstance) types.UID {
	if owner := ownerOf(obj); owner.Kind == virtv1.VirtualMachineGroupVersionKind.Kind && owner.Name == obj.Name {
		return owner.UID
	}
	return ""
}

func (s *Snapshot) setVMI(k key, obj *virtv1.VirtualMachineInstance) {
	if old := s.vmiByName[k]; old != nil && (obj == nil || obj.UID != old.uid) {
		s.touchVMI(old)
		s.setReferences(old, nil)
		s.vmisInGroup.Remove(old.disruption.groupIn(k.Namespace), old)
		old.settle()
		old.exists = false
		delete(s.vmiByName, k)
		s.prune(old)
	}
	if obj == nil {
		return
	}
	v, refs := s.vmi(obj.UID), referencesIn(obj.Annotations)
	facts := vmiFacts{
		key: k, exists: true, created: obj.CreationTimestamp.Time,
		scheduled: obj.IsScheduled() || obj.IsRunning(), final: obj.IsFinal(), deleting: obj.DeletionTimestamp != nil, vm: vmOf(obj),
		disruption: disruptionIn(obj.Annotations),
	}
	if facts == v.vmiFacts && slices.Equal(refs, v.refs) {
		return
	}
	if facts.deleting {
		v.settle()
		v.noteEnding(obj.DeletionTimestamp.Time)
	}
	s.vmisInGroup.Remove(v.disruption.groupIn(k.Namespace), v)
	if v.vmiFacts = facts; facts.disruption.group != "" {
		s.vmisInGroup.Add(facts.disruption.groupIn(k.Namespace), v)
	}
	s.vmiByName[k] = v
	s.setReferences(v, refs)
	s.touchVMI(v)
}

func (s *Snapshot) setReferences(v *vmi, refs []reference) {
	for _, ref := range v.refs {
		s.vmisNaming.Remove(v.deviceKey(ref), v)
	}
	v.refs = refs
	for _, ref := range v.refs {
		if ref.Device != "" {
			s.vmisNaming.Add(v.deviceKey(ref), v)
		}
	}
}

// touchVMI queues everything that reads a VMI.
func (s *Snapshot) touchVMI(v *vmi) {
	s.enqueueStarts(v)
	for d := range v.devices {
		s.touch(d)
		s.share(d.target().node)
	}
	if v.borrows() {
		for p := range v.pods {
			s.enqueue(hurryPod, p.key)
		}
	}
	for d := range s.templates[v.key] {
		s.touch(d)
	}
	for _, ref := range v.refs {
		if ref.Device != "" {
			s.enqueue(writeDevice, v.deviceKey(ref))
		}
	}
}

func (s *Snapshot) enqueueStarts(v *vmi) {
	for p := range v.pods {
		if p.obj != nil {
			s.enqueue(startPod, p.key)
		}
	}
}

// deviceFor returns the device that stands for one of a VMI's references, or nil.
func (s *Snapshot) deviceFor(v *vmi, ref reference) *device {
	usable := func(d *device) bool {
		return d.className() == ref.Class && d.count == ref.Count && (!d.leaving() && !s.superseded(d) || d.seen.vmi.UID == v.uid)
	}
	if ref.Device != "" {
		if d := s.devices[v.deviceKey(ref)]; d != nil && !d.template && usable(d) {
			return d
		}
		return nil
	}
	// There is more than one only after a late write by a former leader.
	var best *device
	merit := func(d *device) int {
		switch {
		case v.devices.Has(d):
			return 2
		case d.target().counted():
			return 1
		}
		return 0
	}
	for _, d := range oldestFirst(s.templates[v.key]) {
		if v.owns(d) && usable(d) && (best == nil || merit(d) > merit(best)) {
			best = d
		}
	}
	return best
}

// needs reports whether a device stands for one of a VMI's references.
func (s *Snapshot) needs(v *vmi, d *device) bool {
	return slices.ContainsFunc(v.refs, func(ref reference) bool { return s.deviceFor(v, ref) == d })
}

// fullyAttached reports whether every device that a VMI needs has been seen attached to it.
func (s *Snapshot) fullyAttached(v *vmi) bool {
	return !slices.ContainsFunc(v.refs, func(ref reference) bool {
		d := s.deviceFor(v, ref)
		return d == nil || d.seen.vmi.UID != v.uid
	})
}
