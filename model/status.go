package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// statusInterval keeps a burst of binds from costing a class or a budget a write each.
const statusInterval = time.Second

// maxMessage is the longest message that the API server takes in a condition.
const maxMessage = 32768

// conditions edits the conditions of one object.
type conditions struct {
	list       *[]metav1.Condition
	generation int64
	now        metav1.Time
}

func (c conditions) set(kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(c.list, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
		ObservedGeneration: c.generation, LastTransitionTime: c.now,
	})
}

// refuse sets a condition to False, or with no refusal removes it.
func (c conditions) refuse(kind string, refusal *Refusal) {
	if refusal == nil {
		meta.RemoveStatusCondition(c.list, kind)
		return
	}
	c.set(kind, false, string(refusal.Reason), refusal.Message)
}

// timestamp is now, as the API server will store it.
func (c *cycle) timestamp() metav1.Time {
	return metav1.NewTime(c.now.Truncate(time.Second))
}

func (c *cycle) writeClass(cl *class) {
	if cl.busy() {
		return
	}
	after := cl.obj.DeepCopy()
	action := &Action{Verb: Update, Before: cl.obj, After: after, Subject: referTo(v1alpha1.GroupVersion.WithKind("GPUClass"), keyOf(after), after.UID)}
	switch guarded := slices.Contains(after.Finalizers, naming.Finalizer); {
	case !guarded && !cl.deleting():
		after.Finalizers = append(after.Finalizers, naming.Finalizer)
	case guarded && cl.deleting() && len(c.devicesOf[cl.name]) == 0:
		after.Finalizers = withoutFinalizer(after.Finalizers)
	default:
		if c.waitUntil(cl.written.Add(statusInterval)) {
			return
		}
		c.setClassStatus(cl, &after.Status)
		if equality.Semantic.DeepEqual(&after.Status, &cl.obj.Status) {
			return
		}
		action.Verb, cl.written = UpdateStatus, c.now
	}
	c.send(&cl.flight, action)
}

func (c *cycle) setClassStatus(cl *class, status *v1alpha1.GPUClassStatus) {
	status.Free, status.MaxFreePerNode = c.ClassCapacity(cl.name)
	conditions := conditions{&status.Conditions, cl.obj.Generation, c.timestamp()}

	if refusal := c.unready(cl); refusal != nil {
		conditions.refuse(v1alpha1.ConditionReady, refusal)
	} else {
		conditions.set(v1alpha1.ConditionReady, true, "Ready", "offered as "+string(cl.resource))
	}
	conditions.refuse(v1alpha1.ConditionPermitted, c.checkPermitted(cl))
	if reason, conflict := conflictsOf(cl); conflict == "" {
		meta.RemoveStatusCondition(conditions.list, v1alpha1.ConditionConflict)
	} else {
		conditions.set(v1alpha1.ConditionConflict, true, reason, conflict)
	}
}

// unready says why no VM could start with a class, however much of it were free.
func (s *Snapshot) unready(cl *class) *Refusal {
	_, conflict := conflictsOf(cl)
	have := cl.pool.capacity()
	switch offered := have.size+have.reserved > 0; {
	case cl.deleting():
		return refuse("Deleting", "it takes no new orders, and goes when its last device does; %d remain", len(s.devicesOf[cl.name]))
	case !s.isGated(cl):
		return notGated(cl)
	case !offered && conflict != "":
		return refuse(v1alpha1.ConditionConflict, "%s", conflict)
	case !offered:
		return refuse("NoNodes", "no node that is ready, schedulable, selected and tolerated offers %s; each GPUNode says what its units are and why they are withheld", cl.resource)
	}
	return s.checkPermitted(cl)
}

func conflictsOf(cl *class) (reason, message string) {
	reason = "SharedUnits"
	var parts []string
	for _, rival := range slices.SortedFunc(maps.Keys(cl.rivals), byClassName) {
		nodes := plural(cl.rivals[rival], "node")
		if rival.resource == cl.resource {
			reason = "SharedResourceName"
			parts = append(parts, fmt.Sprintf("class %s has the same resource name and also selects %s, where neither is served; make their nodeSelectors disjoint", rival.name, nodes))
		} else {
			parts = append(parts, fmt.Sprintf("on %s, units that also match the older class %s go to that one; narrow match or nodeSelector", nodes, rival.name))
		}
	}
	return reason, strings.Join(parts, "; ")
}

func (c *cycle) writeBudget(b *budget) {
	if b.resting = !b.busy() && c.waitUntil(b.written.Add(statusInterval)); b.busy() || b.resting {
		return
	}
	used := new(c.Usage(b.obj.Namespace))
	if equality.Semantic.DeepEqual(used, b.obj.Status.Used) {
		return
	}
	after := b.obj.DeepCopy()
	after.Status.Used, b.written = used, c.now
	c.send(&b.flight, &Action{Verb: UpdateStatus, Before: b.obj, After: after, Subject: referTo(v1alpha1.GroupVersion.WithKind("GPUBudget"), keyOf(after), after.UID)})
}
