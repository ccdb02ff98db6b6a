package model

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// placement is the part of a device's status that is a decision.
type placement struct {
	phase    v1alpha1.Phase
	node     string
	vmi      v1alpha1.Attachment
	borrowed bool    // only while it is attached
	earmark  earmark // only while it is idle and occupies no node
}

func placementOf(obj *v1alpha1.GPUDevice) placement {
	p := placement{
		phase: cmp.Or(obj.Status.Phase, v1alpha1.PhasePending),
		node:  obj.Status.NodeName,
		vmi:   ptr.Deref(obj.Status.AttachedTo, v1alpha1.Attachment{}),
	}
	p.borrowed = obj.Status.Borrowed && p.attached()
	if e := obj.Status.Earmark; e != nil && !p.occupies() && !p.attached() {
		p.earmark = earmark{e.NodeName, e.Until.Unix()}
	}
	return p
}

func (p placement) counted() bool {
	return p.phase != v1alpha1.PhasePending
}

func (p placement) occupies() bool {
	return p.phase == v1alpha1.PhaseBound || p.phase == v1alpha1.PhaseAttached
}

// attached is also true of a Lost device whose VMI has not ended.
func (p placement) attached() bool {
	return p.phase == v1alpha1.PhaseAttached || p.vmi != v1alpha1.Attachment{}
}

func (p placement) detached() placement {
	if p.phase == v1alpha1.PhaseAttached {
		p.phase = v1alpha1.PhaseBound
	}
	return placement{phase: p.phase, node: p.node}
}

type device struct {
	flight
	key    key
	obj    *v1alpha1.GPUDevice // as last seen, or as it is to be created
	stored bool
	class  *class // nil if there is none of that name
	count  int64

	template bool
	owner    metav1.OwnerReference // of a template device

	seen placement
	want *placement // decided, and not yet seen
	// replaces are the devices whose units and budget that decision counted on.
	replaces []types.UID
	refusal  *Refusal  // why it is Pending or Lost
	told     time.Time // when that last changed
	// expired is when its last earmark did, which may not be stored yet.
	expired time.Time
	claims  []claim
}

func (d *device) className() string {
	return d.obj.Spec.ClassName
}

// target is where the device is, or is about to be.
func (d *device) target() placement {
	return ptr.Deref(d.want, d.seen)
}

func (d *device) placements() []placement {
	if d.want == nil {
		return []placement{d.seen}
	}
	return []placement{d.seen, *d.want}
}

// placementOn returns how a device occupies a node, or is about to.
func (d *device) placementOn(nodeName string) (placement, bool) {
	if d.occupies(nodeName) {
		return d.target(), true
	}
	return d.seen, d.seen.occupies() && d.seen.node == nodeName
}

func uncounted(devices []*device) []*device {
	return slices.DeleteFunc(slices.Clone(devices), func(d *device) bool { return d.seen.counted() })
}

// settled devices are the only ones that may be decided about.
func (d *device) settled() bool {
	return d.want == nil
}

func (d *device) leaving() bool {
	return d.obj.DeletionTimestamp != nil || d.doing(Delete)
}

// superseded reports whether another device has been bound in this one's place.
func (s *Snapshot) superseded(d *device) bool {
	return len(s.successors[d.obj.UID]) > 0
}

func (d *device) occupies(nodeName string) bool {
	return d.target().occupies() && d.target().node == nodeName
}

func (d *device) ownerKey() key {
	return key{Namespace: d.key.Namespace, Name: d.owner.Name}
}

func byKey(a, b key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func byDeviceAge(a, b *device) int {
	boundAt := func(d *device) time.Time { return ptr.Deref(d.obj.Status.BoundAt, metav1.Time{}).Time }
	if order := a.obj.CreationTimestamp.Compare(b.obj.CreationTimestamp.Time); order != 0 {
		return order
	}
	return cmp.Or(boundAt(a).Compare(boundAt(b)), byKey(a.key, b.key))
}

func oldestFirst(devices sets.Set[*device]) []*device {
	sorted := devices.UnsortedList()
	slices.SortFunc(sorted, byDeviceAge)
	return sorted
}

func countOf(obj *v1alpha1.GPUDevice) int64 {
	return int64(ptr.Deref(obj.Spec.Count, 1))
}

func isTemplate(obj *v1alpha1.GPUDevice) bool {
	return obj.Labels[naming.TemplateLabel] == "true"
}

func ownerOf(obj metav1.Object) metav1.OwnerReference {
	return ptr.Deref(metav1.GetControllerOfNoCopy(obj), metav1.OwnerReference{})
}

// is reports whether an object is this device, and not another of the same name.
func (d *device) is(obj *v1alpha1.GPUDevice) bool {
	if obj.Spec.ClassName != d.className() || countOf(obj) != d.count {
		return false
	}
	if d.stored {
		return obj.UID == d.obj.UID
	}
	return isTemplate(obj) && ownerOf(obj).UID == d.owner.UID
}

func (s *Snapshot) setDevice(k key, obj *v1alpha1.GPUDevice) {
	d := s.devices[k]
	if d != nil && (obj == nil || !d.is(obj)) {
		s.forget(d)
		d = nil
	}
	switch {
	case obj == nil:
	case d == nil:
		d = s.addDevice(obj)
		d.stored, s.byUID[obj.UID] = true, d
	case obj.ResourceVersion == "" || obj.ResourceVersion != d.obj.ResourceVersion:
		// A new version settles the write in flight: it has landed, or its precondition will fail.
		// The decision stands, and is written again, unless it has come true or its grounds have changed.
		s.change(d, func() {
			if placementOf(obj) != d.seen || !obj.DeletionTimestamp.Equal(d.obj.DeletionTimestamp) || !maps.Equal(obj.Spec.NodeSelector, d.obj.Spec.NodeSelector) {
				d.want = nil
			}
			d.settle()
			d.read(obj)
			d.stored, s.byUID[obj.UID] = true, d
		})
	}
}

func (d *device) read(obj *v1alpha1.GPUDevice) {
	d.obj, d.seen, d.template, d.owner = obj, placementOf(obj), isTemplate(obj), metav1.OwnerReference{}
	if d.template {
		d.owner = ownerOf(obj)
	}
}

func (s *Snapshot) addDevice(obj *v1alpha1.GPUDevice) *device {
	d := &device{key: keyOf(obj), class: s.classes[obj.Spec.ClassName], count: countOf(obj)}
	d.read(obj)
	s.devices[d.key] = d
	s.devicesOf.Add(d.className(), d)
	s.change(d, func() {})
	return d
}

func (s *Snapshot) forget(d *device) {
	s.change(d, func() {
		d.settle()
		d.seen, d.want, d.template = placement{phase: v1alpha1.PhasePending}, nil, false
	})
	delete(s.devices, d.key)
	s.pendingIn.Remove(d.key.Namespace, d)
	delete(s.byUID, d.obj.UID)
	s.queue.reset(task{orderDevice, d.key})
	s.queue.reset(task{rebindDevice, d.key})
	s.devicesOf.Remove(d.className(), d)
	if d.class != nil && d.class.deleting() {
		s.enqueue(writeClass, key{Name: d.className()})
	}
}

// change is the only way to alter a device: it keeps the indexes and the ledger
// in step, and queues whatever the change may bear on.
func (s *Snapshot) change(d *device, alter func()) {
	s.touch(d)
	var users []types.UID
	before := d.placements()
	for _, at := range before {
		s.devicesOn.Remove(at.node, d)
		s.borrowedOn.Remove(at.node, d)
		if v := s.vmis[at.vmi.UID]; v != nil {
			v.devices.Delete(d)
			users = append(users, v.uid)
		}
	}
	s.templates.Remove(d.ownerKey(), d)
	for _, uid := range d.obj.Status.Replaces {
		s.successors.Remove(uid, d)
	}

	alter()

	for _, uid := range d.obj.Status.Replaces {
		if old := s.byUID[uid]; d.seen.counted() {
			s.successors.Add(uid, d)
			with(old, s.touch)
		}
	}
	if s.pendingIn.Remove(d.key.Namespace, d); d.template {
		s.templates.Add(d.ownerKey(), d)
	} else if !d.target().counted() {
		s.pendingIn.Add(d.key.Namespace, d)
	}
	for _, at := range d.placements() {
		if at.node != "" {
			s.devicesOn.Add(at.node, d)
		}
		if at.borrowed {
			s.borrowedOn.Add(at.node, d)
		}
		if at.vmi.UID != "" {
			s.vmi(at.vmi.UID).devices.Insert(d)
			users = append(users, at.vmi.UID)
		}
	}
	s.post(&d.claims, s.deviceClaims(d))
	s.followClaims(d, before)
	for _, uid := range users {
		if v := s.vmis[uid]; v != nil {
			s.postVMI(v)
			s.touchVMI(v)
			s.prune(v)
		}
	}
	s.touch(d)
}

// followClaims keeps up what sharing derives from a device's claims.
func (s *Snapshot) followClaims(d *device, before []placement) {
	for _, at := range append(before, d.placements()...) {
		s.share(at.node)
	}
	had := s.earmarks[d.key.Namespace].Has(d)
	s.earmarks.Remove(d.key.Namespace, d)
	for _, c := range d.claims {
		if c.kind == earmarked {
			s.earmarks.Add(d.key.Namespace, d)
		}
		if c.kind == lendable {
			s.queue.signal(blocker{onSpare, c.name}) // It may be lent to somebody else now.
		}
	}
	if had && !s.earmarks[d.key.Namespace].Has(d) {
		s.queue.signal(blocker{onEarmarks, d.key.Namespace})
	}
}

// touch queues everything that reads a device.
func (s *Snapshot) touch(d *device) {
	s.enqueue(releaseDevice, d.key)
	s.enqueue(writeDevice, d.key)
	if d.seen.phase == v1alpha1.PhaseLost {
		s.enqueue(rebindDevice, d.key)
	} else if d.seen.phase == v1alpha1.PhasePending && !d.template {
		s.enqueue(orderDevice, d.key)
	}
	for _, at := range d.placements() {
		if at.node != "" {
			s.enqueue(repairNode, key{Name: at.node})
			s.queue.signal(blocker{onNode, at.node})
		}
	}
	for _, v := range s.wanting(d) {
		s.enqueueStarts(v)
	}
}

// wanting returns the VMIs that name a device, or whose template device it may be.
func (s *Snapshot) wanting(d *device) []*vmi {
	if !d.template {
		return s.vmisNaming[d.key].UnsortedList()
	}
	if v := s.vmiByName[d.ownerKey()]; v != nil && v.owns(d) {
		return []*vmi{v}
	}
	return nil
}
