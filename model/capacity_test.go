package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
)

func (w *world) capacity(class string) [2]int64 {
	free, most := w.ClassCapacity(class)
	return [2]int64{free, most}
}

func (w *world) getClass(name string) *v1alpha1.GPUClass {
	return store.Get[*v1alpha1.GPUClass](w.store, "", name)
}

func TestCapacity(t *testing.T) {
	w := tenants(t, "", "acme 2 h100; acme 1 h100 Attached; acme 1 h100 Lost; acme 1 pod")
	w.node("n1", 9)
	w.node("n2", 4)
	w.device(acme, "on-n2", "h100", 1, in(v1alpha1.PhaseBound, "n2"))
	w.runningPod(acme, "big", "n2", 5)
	w.node("n3", 8, cordoned(true))
	w.node("n4", 8, labelled("gpu", "h100-alt"))

	for node, want := range map[string]int64{"n1": 4, "n2": 0, "n3": 0, "n4": 0, "absent": 0} {
		assert.Equal(t, want, w.UnitsOn(node, "h100").Free, node)
	}
	assert.Equal(t, int64(1), w.UnitsOn("n1", "h100").Kept)
	assert.Equal(t, [2]int64{4, 4}, w.capacity("h100"))
}

func TestANodeThatMatchesTwoClassesOnOneNameServesNeither(t *testing.T) {
	w := tenants(t, "", "")
	w.node("both", 8)
	w.node("alt", 2, labelled("gpu", "h100-alt"))
	w.editClass("h100-alt", func(c *v1alpha1.GPUClassSpec) { c.NodeSelector = nil })
	w.settle()

	assert.Equal(t, []string{"h100", "h100-alt"}, w.Conflicts("both"))
	assert.Empty(t, w.Conflicts("alt"))
	assert.Equal(t, []bool{false, false, true}, []bool{w.Serves("both", "h100"), w.Serves("both", "h100-alt"), w.Serves("alt", "h100-alt")})
	for class, free := range map[string]int64{"h100": 0, "h100-alt": 2} {
		status := w.getClass(class).Status
		assert.Equal(t, free, status.Free, class)
		assert.Equal(t, "SharedResourceName", meta.FindStatusCondition(status.Conditions, "Conflict").Reason, class)
	}

	w.store.Remove(store.Get[*corev1.Node](w.store, "", "both"))
	w.after(time.Second)
	assert.Nil(t, meta.FindStatusCondition(w.getClass("h100-alt").Status.Conditions, "Conflict"))
}

func TestTheNewerOfTwoClassesThatMatchOneUnitSaysSo(t *testing.T) {
	w := newWorld(t)
	for _, c := range [][2]string{{"older", "NVIDIA L40S-24Q"}, {"newer", "l40s-24q"}, {"apart", "L40S-12Q"}} {
		w.class(c[0], func(s *v1alpha1.GPUClassSpec) { s.Mode, s.Match = v1alpha1.ModeVGPU, &v1alpha1.Match{Profiles: c[1:]} })
	}
	w.node("n1", 0, offering("gpuberth.io/older", 2))
	w.settle()
	assert.Contains(t, whyNot(w.getClass("newer").Status.Conditions), "Conflict: on 1 node, units that also match the older class older go to that one")
	assert.Nil(t, meta.FindStatusCondition(w.getClass("older").Status.Conditions, "Conflict"))
	assert.Nil(t, meta.FindStatusCondition(w.getClass("apart").Status.Conditions, "Conflict"))
}

func TestEligibility(t *testing.T) {
	for name, c := range map[string]struct {
		node       func(*corev1.Node)
		toleration corev1.Toleration
		free       int64
	}{
		"cordoned":                 {cordoned(true), corev1.Toleration{Operator: "Exists"}, 0},
		"not ready":                {func(n *corev1.Node) { n.Status.Conditions[0].Status = "Unknown" }, corev1.Toleration{Operator: "Exists"}, 0},
		"NoSchedule":               {tainted("a", "NoSchedule"), corev1.Toleration{Key: "b", Operator: "Exists"}, 0},
		"NoExecute":                {tainted("a", "NoExecute"), corev1.Toleration{Key: "b", Operator: "Exists"}, 0},
		"PreferNoSchedule":         {tainted("a", "PreferNoSchedule"), corev1.Toleration{Key: "b", Operator: "Exists"}, 8},
		"tolerated":                {tainted("a", "NoSchedule"), corev1.Toleration{Key: "a", Value: "5"}, 8},
		"Gt tolerates nothing":     {tainted("a", "NoSchedule"), corev1.Toleration{Key: "a", Operator: "Gt", Value: "1"}, 0},
		"Lt tolerates nothing":     {tainted("a", "NoSchedule"), corev1.Toleration{Key: "a", Operator: "Lt", Value: "9"}, 0},
		"a stale not-ready taint":  {tainted(corev1.TaintNodeNotReady, "NoExecute"), corev1.Toleration{Key: "b"}, 8},
		"a stale cordon taint":     {tainted(corev1.TaintNodeUnschedulable, "NoSchedule"), corev1.Toleration{Key: "b"}, 8},
		"does not list the GPUs":   {func(n *corev1.Node) { delete(n.Status.Allocatable, rawName) }, corev1.Toleration{Key: "b"}, 0},
		"a stale unreachable mark": {tainted(corev1.TaintNodeUnreachable, "NoExecute"), corev1.Toleration{Key: "b"}, 8},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.node("n1", 8, c.node)
			w.editClass("h100", func(s *v1alpha1.GPUClassSpec) {
				s.Tolerations = []v1alpha1.Toleration{v1alpha1.Toleration(c.toleration)}
			})
			assert.Equal(t, c.free, w.UnitsOn("n1", "h100").Free)
		})
	}
}

func TestPodsHoldWhatTheSchedulerSaysTheyDo(t *testing.T) {
	three := asking(corev1.ResourceList{rawName: units(3)})
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		free   int64
	}{
		"an init container": {func(p *corev1.Pod) { p.Spec.InitContainers = three }, 5},
		"a sidecar": {func(p *corev1.Pod) {
			p.Spec.InitContainers = asking(corev1.ResourceList{rawName: units(3)})
			p.Spec.InitContainers[0].RestartPolicy = ptr.To(corev1.ContainerRestartPolicyAlways)
		}, 4},
		"overhead": {func(p *corev1.Pod) { p.Spec.Overhead = corev1.ResourceList{rawName: units(1)} }, 6},
		"finished": {func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, 8},
		"terminating": {func(p *corev1.Pod) {
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: epoch}, ptr.To[int64](30)
		}, 7},
		"unscheduled": {func(p *corev1.Pod) { p.Spec.NodeName = "" }, 8},
		"pinned":      {func(p *corev1.Pod) { p.Spec.NodeName, p.Annotations = "", map[string]string{"gpuberth.io/node": "n1"} }, 7},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.node("n1", 8)
			w.runningPod(acme, "p", "n1", 1, c.change)
			assert.Equal(t, c.free, w.UnitsOn("n1", "h100").Free)
		})
	}
}

func TestTheFullestNodeWinsAndTiesGoToTheLowerName(t *testing.T) {
	w := newWorld(t)
	w.node("empty", 8)
	w.node("b-half", 4)
	w.node("a-half", 8)
	w.runningPod(acme, "a", "a-half", 2)
	w.device(acme, "tie", "h100", 2) // 4 of 8 and 2 of 4 both score 50.
	w.device(acme, "fuller", "h100", 1)
	w.device(acme, "exact", "h100", 4)
	w.device(acme, "whole", "h100", 8)
	w.device(acme, "more", "h100", 4)
	w.device(acme, "smaller", "h100", 3)
	w.device(acme, "huge", "h100", 9)
	w.settle()
	assert.Equal(t, states{
		"tie": "Bound a-half", "fuller": "Bound a-half", "exact": "Bound b-half", "whole": "Bound empty",
		"more": "Pending NoCapacity", "smaller": "Bound a-half", "huge": "Pending NoCapacity",
	}, w.devices())
	assert.Equal(t, "NoCapacity: no room: needs, on one node, 9 of class h100 (no node has more than 8); ask for fewer", whyNot(w.getDevice("huge").Status.Conditions))
}

func TestAVMOfSeveralClassesAddsTheirScores(t *testing.T) {
	w := tenants(t, "acme", "")
	w.node("a", 2, offering(l40s, 10)) // 50 + 10
	w.node("b", 4, offering(l40s, 2))  // 25 + 50
	w.node("c", 1)
	w.run("vm", gpus(h100, l40s))
	assert.Equal(t, states{"vm-gpu-0": "Attached b", "vm-gpu-1": "Attached b"}, w.devices())
}

func TestAClassBindsNothingUntilItsNameIsGated(t *testing.T) {
	w := newWorld(t)
	w.SetGated(nil)
	w.node("n1", 8)
	w.device(acme, "d", "h100", 1)
	w.settle()
	assert.Equal(t, states{"d": "Pending ClassNotReady"}, w.devices())
	assert.Equal(t, []corev1.ResourceName{rawName}, w.NamesToGate())
	w.SetGated(w.NamesToGate())
	w.settle()
	assert.Equal(t, states{"d": "Bound n1"}, w.devices())
}

func TestADeletedClassStaysForItsDevicesAndTakesNoOrders(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.run("held", h100s(1), holding)
	w.stop("held")
	w.store.Delete(w.getClass("h100"), w.now)
	w.device(acme, "late", "h100", 1)
	w.start("held")
	assert.Equal(t, states{"held-gpu-0": "Attached n1", "late": "Pending ClassNotFound"}, w.devices())

	w.store.Remove(w.getDevice("late"))
	w.editVM("held", func(t *template) { t.ObjectMeta.Annotations = nil })
	w.settle()
	assert.NotNil(t, w.getClass("h100"))
	w.stop("held")
	assert.Nil(t, w.getClass("h100"))
}

func TestTheNumbersInAWaitFollowTheCluster(t *testing.T) {
	w := tenants(t, "acme total=4", "")
	w.node("n1", 8)
	w.device("other", "first", "h100", 1)
	w.device("other", "big", "h100", 8)
	w.device(acme, "over", "h100", 5)
	w.settle()
	w.device(acme, "small", "h100", 2)
	w.after(5 * time.Second)
	assert.Contains(t, whyNot(w.getDevice("other/big").Status.Conditions), "5 free in all")
	assert.Contains(t, whyNot(w.getDevice("over").Status.Conditions), "with 2 in use")
}

func TestAWaitCountsOnlyTheNodesThatCouldTakeIt(t *testing.T) {
	w := tenants(t, "acme", "")
	w.node("n1", 8)
	w.node("n2", 2)
	w.node("vgpu", 0, offering(l40s, 4))
	w.runningPod(acme, "pod", "n2", 1)
	for _, host := range []string{"n2", "misspelt"} {
		w.device(acme, host, "h100", 2, func(d *v1alpha1.GPUDevice) { d.Spec.NodeSelector = map[string]string{corev1.LabelHostname: host} })
	}
	w.run("both", gpus(h100, l40s))
	assert.Contains(t, whyNot(w.getDevice("n2").Status.Conditions), "hostname=n2, 2 of class h100 (1 free in all, at most 1 on one node); it goes ahead")
	assert.Contains(t, whyNot(w.getDevice("misspelt").Status.Conditions), "(none on such a node); no ready, schedulable node has all of that")
	assert.Contains(t, w.lastEvent("both"), "1 of class h100 (none on such a node) and 1 of class l40s (none on such a node)")
}
