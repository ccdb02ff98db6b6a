package model

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// remindEvery is well within the hour for which the API server keeps an event.
const remindEvery = 20 * time.Minute

// start takes a pod that asks for GPUs one step towards its node.
func (c *cycle) start(p *pod) {
	switch v := p.vmi; {
	case p.obj == nil || p.busy():
		return
	case !p.gated:
		c.watchPin(p)
		return
	case p.obj.DeletionTimestamp != nil || v != nil && (!v.live() || v.deleting):
		c.unseat(p)
		return
	case !c.knowsTenant(p.key.Namespace):
		return
	}

	// 1. Find or make its devices. If one is on its way somewhere, its arrival runs this again.
	dm, refusal := c.demandOf(p)
	if !allSettled(dm.devices) || !allSettled(dm.replaced) {
		return
	}

	// 2. Choose a node, as if the pod were on none. If it is the same one, nothing has happened to wake others for.
	was, signals := p.facts.Node(), len(c.queue.signals)
	c.unseat(p)
	if refusal = cmp.Or(refusal, c.checkStart(p, dm)); refusal == nil && len(dm.devices)+len(dm.loose) == 0 {
		c.pin(p, "", nil) // Its class has gone, and with it any reason to gate it.
		return
	}
	var n *node
	if refusal == nil {
		n, refusal = c.chooseNode(p, dm)
	}
	c.tell(p, refusal)
	if refusal != nil {
		c.rollBack(p.vmi)
		return
	}

	// 3. Attach every device there.
	for _, d := range dm.devices {
		c.decide(d, placement{phase: v1alpha1.PhaseAttached, node: n.name, vmi: p.vmi.attachment()}, dm.replaced...)
	}
	c.seat(p, n.name)
	if n.name == was && allSettled(dm.devices) {
		c.queue.signals = c.queue.signals[:signals]
	}

	for _, d := range dm.replaced {
		c.enqueue(releaseDevice, d.key)
	}

	// 4. Once that has been seen stored, and what they replace is gone, let the pod through.
	if allSettled(dm.devices) && len(dm.replaced) == 0 {
		c.pin(p, n.name, c.tolerationsFor(dm.units("")))
	}
}

// demandOf returns what a pod needs. With a refusal, it is what could be found.
func (c *cycle) demandOf(p *pod) (*demand, *Refusal) {
	dm := &demand{loose: c.gpuRequests(p.facts.Requests), forPod: true}
	v := p.vmi
	if v == nil {
		return dm, nil
	}
	var refusal *Refusal
	for _, ref := range v.refs {
		d := c.deviceFor(v, ref)
		if d == nil && ref.Device == "" {
			if _, refused := c.orderable(ref.Class); refused != nil {
				refusal = cmp.Or(refusal, refused)
				continue
			}
			d = c.newTemplate(v, ref)
		}
		switch {
		case d == nil:
			refusal = cmp.Or(refusal, refuse(DeviceNotFound,
				"the GPUDevice %s, with %d of class %s, has been deleted; create it again, or restart the VM with other GPUs", ref.Device, ref.Count, ref.Class))
		case d.class == nil:
			refusal = cmp.Or(refusal, c.noSuchClass(ref.Class))
		case d.class.resource != ref.Resource:
			refusal = cmp.Or(refusal, refuse(ClassNotFound, "class %s has been replaced by one with another resource name; restart the VM", ref.Class))
		default:
			dm.devices = append(dm.devices, d)
			dm.loose[ref.Resource] -= d.count
		}
	}
	maps.DeleteFunc(dm.loose, func(_ corev1.ResourceName, count int64) bool { return count <= 0 })
	for _, d := range oldestFirst(c.templates[v.key]) {
		if v.owns(d) && c.isHeld(d) && !c.needs(v, d) {
			dm.replaced = append(dm.replaced, d)
		}
	}
	return dm, refusal
}

// gpuRequests returns the requests that are for some class, or look as if they were.
func (s *Snapshot) gpuRequests(requests fit.Resources) fit.Resources {
	units := fit.Resources{}
	for resource, count := range requests {
		if count > 0 && (s.byResource[resource] != nil || ownName(resource)) {
			units[resource] = count
		}
	}
	return units
}

// newTemplate takes the lowest free name, so a tenant's own device is never adopted.
func (c *cycle) newTemplate(v *vmi, ref reference) *device {
	k := key{Namespace: v.key.Namespace}
	for n := 0; k.Name == "" || c.devices[k] != nil; n++ {
		k.Name = naming.TemplateDevice(v.key.Name, n)
	}
	d := c.addDevice(&v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: k.Namespace, Name: k.Name,
			Labels:          map[string]string{naming.TemplateLabel: "true"},
			Finalizers:      []string{naming.Finalizer},
			OwnerReferences: []metav1.OwnerReference{c.templateOwner(v)},
		},
		Spec: v1alpha1.GPUDeviceSpec{ClassName: ref.Class, Count: ptr.To(int32(ref.Count))}, // referencesIn has checked the range.
	})
	c.write(d)
	return d
}

// templateOwner is the VM if that holds its GPUs, and otherwise the VMI.
func (s *Snapshot) templateOwner(v *vmi) metav1.OwnerReference {
	kind, uid := virtv1.VirtualMachineInstanceGroupVersionKind, v.uid
	if m := s.vmWith(v.key, v.vm); m != nil && m.hold {
		kind, uid = virtv1.VirtualMachineGroupVersionKind, m.uid
	}
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: v.key.Name, UID: uid, Controller: ptr.To(true)}
}

// checkStart says what keeps a pod from every node alike.
func (c *cycle) checkStart(p *pod, dm *demand) *Refusal {
	if i := slices.IndexFunc(p.obj.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) bool { return !isOurGate(g) }); i >= 0 {
		// Its owner may yet narrow where the pod can go, and a pin cannot be undone.
		return refuse(NoFit, "the pod is given its GPUs once its other scheduling gate, %s, has been lifted", p.obj.Spec.SchedulingGates[i].Name)
	}
	if len(dm.devices) > 0 && p.vmi.launched() {
		return refuse(DeviceInUse, "another pod of this VMI has its GPUs; this one follows when that has finished")
	}
	for _, d := range slices.Concat(dm.devices, dm.replaced) {
		if !d.seen.attached() || d.seen.vmi.UID == p.vmi.uid {
			continue
		}
		holder := c.vmis[d.seen.vmi.UID]
		if !yields(holder, p.vmi) {
			return inUse(d, holder).of(d.className(), d.count)
		}
		for other := range holder.pods {
			c.unseat(other) // It is seated again if it keeps the device.
		}
	}
	pending := slices.DeleteFunc(slices.Clone(dm.devices), func(d *device) bool { return d.seen.counted() })
	if refusal := c.checkFirstBind(p.key.Namespace, pending, dm.replaced); refusal != nil {
		return refusal
	}
	for _, resource := range slices.Sorted(maps.Keys(dm.loose)) {
		refusal := cmp.Or(c.checkRawName(resource), c.checkRawUse(p.key.Namespace, resource, dm.loose[resource], pending))
		if c.parkForTerms(p.key.Namespace, refusal); refusal != nil {
			return refusal
		}
	}
	return nil
}

func inUse(d *device, holder *vmi) *Refusal {
	if holder != nil && !holder.live() && len(holder.pods) > 0 {
		return refuse(DeviceInUse, "the GPUDevice %s is attached to a VMI of %s that has stopped; this VM starts when that VMI's pod %s has finished",
			d.key.Name, d.seen.vmi.Name, slices.MinFunc(holder.pods.UnsortedList(), byPodName).key.Name)
	}
	return refuse(DeviceInUse, "the GPUDevice %s is attached to the VMI %s; this VM starts when that one has ended", d.key.Name, d.seen.vmi.Name)
}

// yields reports whether a VMI must give its devices up to another: it is younger, and still at the gate.
func yields(holder, other *vmi) bool {
	return holder != nil && holder.live() && len(holder.pods) > 0 && !holder.launched() && byVMIAge(other, holder) < 0
}

func byVMIAge(a, b *vmi) int {
	return cmp.Or(a.created.Compare(b.created), byKey(a.key, b.key))
}

// rollBack keeps a waiting VMI from having only some of its devices.
func (c *cycle) rollBack(v *vmi) {
	if v == nil || v.launched() || c.fullyAttached(v) {
		return
	}
	for _, d := range oldestFirst(v.devices) {
		switch {
		case !d.settled():
		case d.template && !c.isHeld(d):
			c.decide(d, placement{phase: v1alpha1.PhasePending})
		default:
			c.decide(d, d.seen.detached())
		}
	}
}

// tell records why a pod waits, for its devices' conditions, and says so in an event.
func (c *cycle) tell(p *pod, refusal *Refusal) {
	changed := c.isNews(p.refusal, refusal, p.told)
	if changed {
		if !sameCause(p.refusal, refusal) {
			p.warned = time.Time{}
		}
		p.refusal, p.told = refusal, c.now
	}
	if changed && p.vmi != nil {
		for _, ref := range p.vmi.refs {
			if d := c.deviceFor(p.vmi, ref); d != nil {
				c.enqueue(writeDevice, d.key)
			}
		}
	}
	if refusal == nil {
		return
	}
	if !c.now.Before(p.warned.Add(remindEvery)) {
		p.warned = c.now
		c.plan.Warnings = append(c.plan.Warnings, Warning{Subject: podSubject(p), Reason: p.refusal.Reason, Message: p.refusal.Message})
	}
	c.park() // At least for a change of the classes.
	c.waitUntil(p.warned.Add(remindEvery))
}

// sameCause reports whether two refusals differ only in what others are using.
// That changes with every start and stop, and is not worth an event each time.
func sameCause(a, b *Refusal) bool {
	return a != nil && b != nil && a.Reason == b.Reason && (a.Reason == NoCapacity || a.Reason == OverBudget) &&
		a.Namespace == b.Namespace && a.Key == b.Key && a.Limit == b.Limit
}

// podSubject is where a user would look: the VM, or else the VMI, or else the pod.
func podSubject(p *pod) corev1.ObjectReference {
	if p.vmi != nil && p.vmi.exists {
		return vmiSubject(p.vmi)
	}
	return referTo(corev1.SchemeGroupVersion.WithKind("Pod"), p.key, p.uid)
}

func vmiSubject(v *vmi) corev1.ObjectReference {
	if v.vm != "" {
		return referTo(virtv1.VirtualMachineGroupVersionKind, v.key, v.vm)
	}
	return referTo(virtv1.VirtualMachineInstanceGroupVersionKind, v.key, v.uid)
}
