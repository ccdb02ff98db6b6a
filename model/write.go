package model

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// createTimeout is how long a creation is counted on. A watch that has to list
// again never shows a device that was created and deleted meanwhile.
const createTimeout = time.Minute

// The reasons of the condition NodeAvailable.
const (
	reasonNotReady    = "NodeNotReady"
	reasonTooFewUnits = "TooFewUnits"
	reasonCordoned    = "NodeCordoned"
)

func (c *cycle) writeDevice(d *device) {
	if d.doing(Create) && !c.waitUntil(d.obj.CreationTimestamp.Add(createTimeout)) {
		d.settle()
	}
	c.write(d)
	if d.doing(Create) {
		c.waitUntil(d.obj.CreationTimestamp.Add(createTimeout))
	}
}

// write sends the next of the writes that make the stored device what has been decided.
func (c *cycle) write(d *device) {
	if d.busy() {
		return
	}
	action, after := &Action{Before: d.obj, Subject: c.deviceSubject(d)}, d.obj.DeepCopy()
	switch {
	case !d.stored:
		action.Verb, action.Before = Create, nil
		d.obj.CreationTimestamp, after.CreationTimestamp = metav1.NewTime(c.now), metav1.Time{}
	case c.mendMetadata(d, after), announceMove(d, after):
		action.Verb = Update
	default:
		action.Verb = UpdateStatus
		c.setStatus(d, &after.Status)
		if d.settled() && equality.Semantic.DeepEqual(&after.Status, &d.obj.Status) {
			return
		}
	}
	action.After = after
	c.send(&d.flight, action)
}

func (s *Snapshot) deviceSubject(d *device) corev1.ObjectReference {
	if vmis := s.wanting(d); d.template && len(vmis) > 0 {
		return vmiSubject(vmis[0])
	}
	return referTo(v1alpha1.GroupVersion.WithKind("GPUDevice"), d.key, d.obj.UID)
}

// mendMetadata gives a device that lacks it its finalizer before it is attached, and
// gives a template device to its VM once that holds its GPUs. It reports whether it changed anything.
func (s *Snapshot) mendMetadata(d *device, obj *v1alpha1.GPUDevice) bool {
	if obj.DeletionTimestamp != nil {
		return false
	}
	changed := false
	if d.target().attached() && !slices.Contains(obj.Finalizers, naming.Finalizer) {
		obj.Finalizers, changed = append(obj.Finalizers, naming.Finalizer), true
	}
	if v := s.vmiByName[d.ownerKey()]; d.template && v != nil && d.owner.UID == v.uid {
		if owner := s.templateOwner(v); owner.UID != v.uid {
			obj.OwnerReferences, changed = []metav1.OwnerReference{owner}, true
		}
	}
	return changed
}

func (c *cycle) setStatus(d *device, status *v1alpha1.GPUDeviceStatus) {
	at := d.target()
	status.Phase, status.NodeName, status.AttachedTo = at.phase, at.node, nil
	status.Borrowed, status.Earmark = at.borrowed, nil
	if at.earmark.node != "" {
		status.Earmark = &v1alpha1.Earmark{NodeName: at.earmark.node, Until: metav1.NewTime(at.earmark.expiry())}
	}
	if at.occupies() {
		d.expired, status.EarmarkExpiredAt = time.Time{}, nil
	} else if !d.expired.IsZero() {
		status.EarmarkExpiredAt = &metav1.Time{Time: d.expired}
	}
	if at.vmi.Name != "" {
		status.AttachedTo = &at.vmi
	}
	switch {
	case !at.counted():
		status.BoundAt, status.Replaces = nil, nil
	case at.occupies() && (at.node != d.seen.node || !d.seen.occupies() && !d.seen.attached()):
		status.BoundAt = ptr.To(c.timestamp())
	}

	if !d.settled() && len(d.replaces) > 0 {
		status.Replaces = d.replaces
	}

	c.setConditions(d, conditions{&status.Conditions, d.obj.Generation, c.timestamp()})

	// Tables show the first that is False, so the one that says most comes first.
	order := []string{v1alpha1.ConditionReady, v1alpha1.ConditionStartable, v1alpha1.ConditionNodeAvailable}
	slices.SortStableFunc(status.Conditions, func(a, b metav1.Condition) int { return slices.Index(order, a.Type) - slices.Index(order, b.Type) })
}

func (c *cycle) setConditions(d *device, conditions conditions) {
	at, waiting := d.target(), c.startRefusal(d)
	withEarmark := func(refusal *Refusal) *Refusal {
		if at.earmark.node == "" {
			return refusal
		}
		return refuse(refusal.Reason, "%s; node %s is earmarked for it until %s, so units that come free there go to it alone", refusal.Message, at.earmark.node, formatTime(at.earmark.expiry()))
	}
	switch {
	case at.phase == v1alpha1.PhaseAttached && at.borrowed:
		conditions.set(v1alpha1.ConditionReady, true, string(at.phase), fmt.Sprintf("borrowed by the preemptible VMI %s on node %s", at.vmi.Name, at.node))
	case at.phase == v1alpha1.PhaseBound && c.lendTo(d) != "":
		conditions.set(v1alpha1.ConditionReady, true, string(at.phase), fmt.Sprintf("held on node %s, and lent to %s while it is idle", at.node, c.lendTo(d)))
	case at.phase == v1alpha1.PhaseAttached:
		conditions.set(v1alpha1.ConditionReady, true, string(at.phase), fmt.Sprintf("attached to the VMI %s on node %s", at.vmi.Name, at.node))
	case at.phase == v1alpha1.PhaseBound:
		conditions.set(v1alpha1.ConditionReady, true, string(at.phase), "held on node "+at.node)
	case at.attached():
		conditions.refuse(v1alpha1.ConditionReady, refuse(NodeUnavailable,
			"node %s has gone or is not ready; the device returns with it, or is bound again once the VMI %s has ended", at.node, at.vmi.Name))
	case d.obj.DeletionTimestamp != nil && !at.counted():
		conditions.set(v1alpha1.ConditionReady, false, "Deleting", "it has given up its units, and goes when its finalizers do")
	case waiting != nil && !at.counted():
		conditions.refuse(v1alpha1.ConditionReady, withEarmark(waiting))
		waiting = nil
	case d.refusal != nil:
		conditions.refuse(v1alpha1.ConditionReady, withEarmark(d.refusal))
	case at.phase != d.seen.phase:
		conditions.refuse(v1alpha1.ConditionReady, refuse(NodeUnavailable, "it has lost its place on node %s", d.seen.node))
	}
	conditions.refuse(v1alpha1.ConditionStartable, waiting)
	c.setNodeAvailable(d, conditions)
}

// startRefusal returns why the oldest VM that waits for a device does.
func (s *Snapshot) startRefusal(d *device) *Refusal {
	vmis := s.wanting(d)
	slices.SortFunc(vmis, byVMIAge)
	for _, v := range vmis {
		if !v.live() || !s.needs(v, d) {
			continue
		}
		pods := slices.DeleteFunc(v.pods.UnsortedList(), func(p *pod) bool { return p.obj == nil || p.refusal == nil })
		if len(pods) > 0 {
			return slices.MinFunc(pods, byPodName).refusal
		}
	}
	return nil
}

func (s *Snapshot) setNodeAvailable(d *device, conditions conditions) {
	var reason, cause string
	switch n := s.nodes[d.target().node]; {
	case n == nil || !d.target().occupies() || d.class == nil:
	case !n.ready:
		reason, cause = reasonNotReady, "is not ready"
	case !n.shortSince[d.class.resource].IsZero():
		reason, cause = reasonTooFewUnits, s.shortage(n, d.class.resource)
	case n.cordoned():
		reason, cause = reasonCordoned, "is cordoned"
	}
	// Its transition time is a timer, so another cause or another node starts it afresh.
	old := meta.FindStatusCondition(*conditions.list, v1alpha1.ConditionNodeAvailable)
	if old != nil && (old.Reason != reason || d.target().node != d.seen.node) {
		meta.RemoveStatusCondition(conditions.list, v1alpha1.ConditionNodeAvailable)
	}
	if reason != "" {
		conditions.set(v1alpha1.ConditionNodeAvailable, false, reason, "node "+d.target().node+" "+cause)
	}
}
