package model_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
)

func TestAReleaseIsWrittenOnlyToTheOrdersThatItLetsIn(t *testing.T) {
	for reason, limit := range map[string]func(*world){
		"NoCapacity": func(w *world) { w.node("n1", 3) },
		"OverBudget": func(w *world) { w.node("n1", 8); w.budget(acme, "b", total(3)) },
	} {
		w := newWorld(t, noEarmarks)
		limit(w)
		w.device(acme, "first", "h100", 3)
		for i := range 300 {
			w.device(acme, fmt.Sprintf("order-%03d", i), "h100", 2-i%2)
		}
		w.after(time.Hour)
		written := func(d time.Duration) (names []string) {
			w.now = w.now.Add(d)
			for _, action := range w.Plan(w.now).Actions {
				if w.store.Apply(action, w.now); action.Subject.Kind == "GPUDevice" {
					names = append(names, action.Object().GetName())
				}
			}
			return names
		}
		w.store.Remove(w.getDevice("first"))
		assert.Equal(t, []string{"order-000", "order-001"}, written(0), reason)

		w.store.Remove(w.getDevice("order-000"))
		w.store.Remove(w.getDevice("order-001"))
		assert.Equal(t, []string{"order-002", "order-003"}, written(0), reason)
		assert.Equal(t, "Pending "+reason, w.devices()["order-299"])
	}
}

func TestUnitsThatAnOrderCannotUseDoNotWakeIt(t *testing.T) {
	for name, tc := range map[string]struct {
		closed, opened func(*corev1.Node)
		order          func(*v1alpha1.GPUDevice)
	}{
		"tainted":      {tainted("dedicated", corev1.TaintEffectNoSchedule), func(n *corev1.Node) { n.Spec.Taints = nil }, selecting(nil)},
		"not selected": {labelled("zone", "b"), labelled("zone", "a"), selecting(map[string]string{"zone": "a"})},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.node("n1", 2, labelled("zone", "a"))
			w.node("n2", 4, tc.closed)
			w.device(acme, "here", "h100", 2, in(v1alpha1.PhaseBound, "n1"))
			w.device(acme, "there", "h100", 1, in(v1alpha1.PhaseBound, "n2"))
			// One call to Plan could not look at them all.
			for i := range 600 {
				w.device(acme, fmt.Sprintf("order-%03d", i), "h100", 2, tc.order)
			}
			w.after(time.Hour)
			w.store.Remove(w.getDevice("there"))
			plan := w.Plan(w.now)
			assert.NotEqual(t, w.now, plan.Wake)
			for _, action := range plan.Actions {
				w.store.Apply(action, w.now)
			}

			w.store.Remove(w.getDevice("here"))
			w.settle()
			assert.Equal(t, "Bound n1", w.devices()["order-000"])
			w.editNode("n2", tc.opened)
			w.settle()
			devices := w.devices()
			assert.Equal(t, []string{"Bound n2", "Bound n2", "Pending NoCapacity"}, []string{devices["order-001"], devices["order-002"], devices["order-003"]})
		})
	}
}

func TestAMalformedSelectorHoldsUpNoOtherOrder(t *testing.T) {
	w := newWorld(t)
	w.device("other", "malformed", "h100", 1, selecting(map[string]string{"gpu": "h100,zone=a"}))
	w.device(acme, "sound", "h100", 1, selecting(map[string]string{"gpu": "h100", "zone": "a"}))
	w.settle()
	w.node("n1", 2, labelled("zone", "a"))
	w.settle()
	assert.Equal(t, states{"malformed": "Pending NoCapacity", "sound": "Bound n1"}, w.devices())
}

func TestStaleNumbersAreMendedTwentyASecond(t *testing.T) {
	w := newWorld(t, noEarmarks)
	w.node("n1", 8)
	w.device(acme, "held", "h100", 1)
	for i := range 100 {
		w.device(acme, fmt.Sprint("order-", i), "h100", 8)
	}
	w.after(time.Hour)
	w.device(acme, "small", "h100", 1)
	current := func() (count int) {
		for i := range 100 {
			if strings.Contains(whyNot(w.getDevice(fmt.Sprint("order-", i)).Status.Conditions), "6 free in all") {
				count++
			}
		}
		return count
	}
	w.after(6 * time.Second)
	assert.Equal(t, 41, current())
	w.after(4 * time.Second)
	assert.Equal(t, 100, current())
}

func TestANamespaceHasAtMostAThousandOrdersWaiting(t *testing.T) {
	w := newWorld(t)
	check := func(namespace string) (*model.Refusal, bool) {
		return w.CheckDevice(&v1alpha1.GPUDevice{ObjectMeta: w.meta(namespace, "more"), Spec: v1alpha1.GPUDeviceSpec{ClassName: "h100"}})
	}
	for i := range 1000 {
		w.device(acme, fmt.Sprint("order-", i), "h100", 1)
	}
	refusal, admitted := check(acme)
	require.False(t, admitted)
	assert.Equal(t, "TooManyOrders: namespace tenant-acme has 1000 Pending GPUDevices, which is the most that one may have; delete some, or wait until they have bound", refusal.String())
	_, admitted = check("tenant-acme-dev")
	assert.True(t, admitted)

	w.node("n1", 1)
	w.settle()
	_, admitted = check(acme)
	assert.True(t, admitted)
}

func TestTurnsThatAreNotTakenDelayNoMessage(t *testing.T) {
	w := newWorld(t, noEarmarks)
	w.node("n1", 8)
	w.device(acme, "held", "h100", 1)
	w.device(acme, "large", "h100", 8)
	// Each bind gives these a turn, and each release wakes them before it has come.
	for i := range 100 {
		w.rawPod(acme, fmt.Sprint("raw-", i), 8)
	}
	for range 100 {
		w.device(acme, "brief", "h100", 1)
		w.settle()
		w.store.Remove(w.getDevice("brief"))
		w.settle()
	}
	w.device(acme, "small", "h100", 1)
	w.after(20 * time.Second)
	assert.Contains(t, whyNot(w.getDevice("large").Status.Conditions), "6 free in all")
}

func TestVMsThatFitNowhereDoNotKeepAYoungerOneFromBeingLookedAt(t *testing.T) {
	w := newWorld(t, noEarmarks)
	for i := range 500 {
		w.node(fmt.Sprint("n", i), 8)
	}
	for i := range 600 {
		w.vm(fmt.Sprint("flood/vm-", i), h100s(1))
		w.begin(fmt.Sprint("flood/vm-", i), cpus(1000))
	}
	w.after(time.Minute)
	w.vm("other/vm", h100s(1))
	w.begin("other/vm")

	// A pod leaves between any two calls, and each time they could all fit.
	for range 6 {
		w.runningPod("other", "brief", "n0", 0)
		w.removePods("other/brief")
		for _, action := range w.Plan(w.now).Actions {
			w.store.Apply(action, w.now)
		}
	}
	assert.Contains(t, w.pods("other/vm")[0].Annotations, "gpuberth.io/node")

	w.node("large", 8, offering("cpu", 1001))
	w.settle()
	assert.Contains(t, slices.Collect(maps.Values(w.devices())), "Attached large")
}

func TestACountOfNodesIsNoNewsToAVMThatFitsNowhere(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.node("n2", 8)
	w.vm("large", h100s(1))
	w.start("large", cpus(1000))
	said := func() string { return whyNot(w.getDevice("large-gpu-0").Status.Conditions) }
	require.Contains(t, said(), "on 2 nodes")

	w.node("n3", 8)
	plan := w.Plan(w.now)
	assert.Empty(t, plan.Warnings)
	for _, action := range plan.Actions {
		w.store.Apply(action, w.now)
	}
	w.settle()
	assert.Contains(t, said(), "on 2 nodes")
	w.after(time.Minute)
	assert.Contains(t, said(), "on 3 nodes")
}

func TestAnOrderThatIsWokenTooLateIsNotLookedAt(t *testing.T) {
	w := newWorld(t, noEarmarks)
	w.node("n1", 3)
	w.device(acme, "first", "h100", 3)
	w.device(acme, "older", "h100", 2)
	w.device(acme, "younger", "h100", 3)
	w.after(time.Hour)

	w.store.Remove(w.getDevice("first"))
	w.settle()
	assert.Equal(t, "Bound n1", w.devices()["older"])
	assert.Contains(t, whyNot(w.getDevice("younger").Status.Conditions), "0 free in all")
	w.after(6 * time.Second)
	assert.Contains(t, whyNot(w.getDevice("younger").Status.Conditions), "1 free in all")
}

func TestAnOrderThatIsWokenTooLateMissesNothing(t *testing.T) {
	w := newWorld(t, noEarmarks)
	w.node("n1", 3)
	w.device(acme, "first", "h100", 3)
	w.device(acme, "oldest", "h100", 3)
	w.device("other", "capped", "h100", 2)
	w.device(acme, "youngest", "h100", 1)
	w.after(time.Hour)

	// Each is first in a line of its own, so the release wakes all three.
	w.store.Remove(w.getDevice("first"))
	w.budget("other", "b", total(1))
	w.settle()
	assert.Equal(t, states{"oldest": "Bound n1", "capped": "Pending OverBudget", "youngest": "Pending NoCapacity"}, w.devices())

	w.store.Remove(w.getDevice("oldest"))
	w.settle()
	assert.Equal(t, states{"capped": "Pending OverBudget", "youngest": "Bound n1"}, w.devices())
}
