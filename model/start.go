package model

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// start takes a pod that asks for GPUs one step towards its node.
func (c *cycle) start(p *pod) {
	switch v := p.vmi; {
	case p.obj == nil || p.busy():
		return
	case !p.gated:
		c.watchPin(p)
		return
	case isMigrationTarget(p.obj, v):
		c.failMigration(p)
		return
	case p.obj.DeletionTimestamp != nil || v != nil && (!v.live() || v.deleting):
		c.unseat(p)
		c.await(p, nil)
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
		c.await(p, nil)
		c.pin(p, "", nil) // Its class has gone, and with it any reason to gate it.
		return
	}
	var n *node
	if refusal == nil {
		n, refusal = c.chooseNode(p, dm)
	}
	if refusal != nil {
		c.wait(p, dm, refusal)
		return
	}

	// 3. Attach every device there, unless borrowers must first leave its budget.
	v := c.judge(p, dm, n)
	c.tell(p, c.reclaiming(v))
	deferred := v.wait != nil && len(v.wait.budgets) > 0 && len(uncounted(dm.devices)) > 0
	if deferred {
		c.promise(p, dm, n)
	} else {
		c.attach(p, dm, n)
	}
	c.seat(p, n.name)
	if n.name == was && allSettled(dm.devices) {
		c.queue.signals = c.queue.signals[:signals]
	}
	// It keeps its place in the line until it is through.
	cleared := deferred || allSettled(dm.devices) && len(dm.replaced) == 0
	if v.wait != nil || cleared {
		c.await(p, v.wait)
	}

	// 4. Once that has been seen stored, and what they replace is gone, clear the way and let the pod through.
	if cleared {
		if c.carryOut(p, dm, v); v.wait == nil {
			c.pin(p, n.name, c.tolerationsFor(dm.units("")))
		}
	}
}

func (c *cycle) attach(p *pod, dm *demand, n *node) {
	for _, d := range dm.devices {
		c.decide(d, placement{phase: v1alpha1.PhaseAttached, node: n.name, vmi: p.vmi.attachment(), borrowed: dm.borrows()}, dm.replaced...)
	}
	for _, d := range dm.replaced {
		c.enqueue(releaseDevice, d.key)
	}
}

// wait deals with a pod that has found no node.
func (c *cycle) wait(p *pod, dm *demand, refusal *Refusal) {
	c.await(p, nil)
	c.tell(p, refusal)
	c.rollBack(p.vmi)
	if len(uncounted(dm.devices)) > 0 {
		c.parkForUse(p.key.Namespace)
	}
	if forRoom := refusal.Reason == NoCapacity || refusal.Reason == NoFit; forRoom && dm.object != nil && !dm.borrows() {
		c.earmarkForStart(p, dm)
	} else {
		c.dropEarmarks(pendingTemplates(dm))
	}
}

// demandOf returns what a pod needs. With a refusal, it is what could be found.
func (c *cycle) demandOf(p *pod) (*demand, *Refusal) {
	dm := &demand{loose: c.gpuRequests(p.facts.Requests), pod: p}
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
	if m := s.vmWith(v.key, v.vm); m != nil && m.hold && !v.preemptible() {
		kind, uid = virtv1.VirtualMachineGroupVersionKind, m.uid
	}
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: v.key.Name, UID: uid, Controller: ptr.To(true)}
}

// checkStart says what keeps a pod from every node alike.
func (c *cycle) checkStart(p *pod, dm *demand) *Refusal {
	if i := slices.IndexFunc(p.obj.Spec.SchedulingGates, func(g corev1.PodSchedulingGate) bool { return !isOurGate(g) && g.Name != QuotaGate }); i >= 0 {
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
	pending := uncounted(dm.devices)
	terms := guaranteed(replacing(dm.replaced))
	if dm.borrows() {
		if len(dm.loose) > 0 {
			return refuse(InvalidRequest, "the pod of a preemptible VM asks for GPUs beyond its classes' entries; remove them")
		}
		terms = onLoan(p.key.Namespace, ordersOf(pending))
	}
	if refusal := c.checkFirstBind(p.key.Namespace, pending, terms); refusal != nil {
		if dm.borrows() && refusal.Reason == OverBudget {
			return c.checkOrders(p.key.Namespace, ordersOf(pending), premise{}) // The true numbers.
		}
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

// rollBack keeps a waiting VMI from having only some of its devices, and a preemptible one from having any.
func (c *cycle) rollBack(v *vmi) {
	if v == nil || v.launched() || c.fullyAttached(v) && !v.preemptible() {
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
