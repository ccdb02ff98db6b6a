package controller

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/permit"
	"github.com/gpuberth/gpuberth/model/internal/quota"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/status"
	"github.com/gpuberth/gpuberth/model/internal/write"
	"github.com/gpuberth/gpuberth/naming"
)

// statusInterval keeps a burst of binds from costing a class or a budget a write each.
const statusInterval = time.Second

// writeClass keeps a class's finalizer and status.
func writeClass(c *cycle, class *state.Class) {
	if class.Write.Busy() {
		return
	}
	guarded := slices.Contains(class.Object.Finalizers, naming.Finalizer)
	guard, unguard := !guarded && !class.Deleting(), guarded && class.Deleting() && len(c.view.Devices.OfClass[class.Name]) == 0
	if !guard && !unguard && c.waitUntil(class.StatusWrittenAt.Add(statusInterval)) {
		return
	}
	after := class.Object.DeepCopy()
	action := &write.Action{Verb: write.Update, Before: class.Object, After: after, Subject: referTo("GPUClass", after)}
	switch {
	case guard:
		after.Finalizers = append(after.Finalizers, naming.Finalizer)
	case unguard:
		after.Finalizers = lists.Without(after.Finalizers, []string{naming.Finalizer})
	default:
		after.Status = status.Class(c.view, class, c.now)
		if equality.Semantic.DeepEqual(&after.Status, &class.Object.Status) {
			return
		}
		action.Verb, class.StatusWrittenAt = write.UpdateStatus, c.now
	}
	c.send(&class.Write, action)
}

func writeBudget(c *cycle, b *state.Budget) {
	if b.Write.Busy() || c.waitUntil(b.StatusWrittenAt.Add(statusInterval)) {
		return
	}
	used := new(quota.Usage(c.view, b.Object.Namespace))
	if equality.Semantic.DeepEqual(used, b.Object.Status.Used) {
		return
	}
	after := b.Object.DeepCopy()
	after.Status.Used, b.StatusWrittenAt = used, c.now
	c.send(&b.Write, &write.Action{Verb: write.UpdateStatus, Before: b.Object, After: after, Subject: referTo("GPUBudget", after)})
}

func writeKubeVirt(c *cycle, kv *state.KubeVirt) {
	if kv.Write.Busy() {
		return
	}
	if after := permit.Updated(c.view, kv.Object); after != nil {
		subject := object.Reference(virtv1.KubeVirtGroupVersionKind, object.KeyOf(after), after.UID)
		c.send(&kv.Write, &write.Action{Verb: write.Update, Before: kv.Object, After: after, Subject: subject})
	}
}
