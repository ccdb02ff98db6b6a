package model_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

func TestARawNamePodWaitsForItsBudgetAndCountsAgainstIt(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(0))
	w.rawPod("tenant-acme-dev", "pod", 3)
	w.settle()
	assert.Contains(t, w.lastEvent("tenant-acme-dev/pod"), "OverBudget: cannot have 3 of "+rawName+": GPUBudget b in namespace tenant-acme sets total to 0")

	edit(w, acme, "b", func(b *v1alpha1.GPUBudget) { b.Spec = total(4) })
	w.after(time.Second)
	assert.Equal(t, "n1", w.nodeOf("tenant-acme-dev/pod"))
	used := store.Get[*v1alpha1.GPUBudget](w.store, acme, "b").Status.Used
	assert.Equal(t, "3 map[h100:3] 240Gi", fmt.Sprint(used.Total, " ", used.Classes, " ", &used.Memory))

	w.device(acme, "order", "h100", 2)
	edit(w, acme, "b", func(b *v1alpha1.GPUBudget) { b.Spec = total(2) })
	w.after(time.Hour)
	assert.Equal(t, states{"order": "Pending OverBudget"}, w.devices())
	assert.Equal(t, "n1", w.nodeOf("tenant-acme-dev/pod"), "a running one is never evicted")

	w.removePods("tenant-acme-dev/pod")
	w.settle()
	assert.Equal(t, states{"order": "Bound n1"}, w.devices())
}

func TestEachKeyOfABudgetHoldsForRawNamePods(t *testing.T) {
	for _, spec := range []v1alpha1.GPUBudgetSpec{total(3), {Classes: map[string]int32{"h100": 3}}, {Memory: new(resource.MustParse("240Gi"))}} {
		w := newWorld(t)
		w.node("n1", 8)
		w.budget(acme, "b", spec)
		w.rawPod(acme, "first", 2)
		w.rawPod(acme, "second", 2)
		w.settle()
		assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("first"), w.nodeOf("second")}, "%+v", spec)
	}
}

func TestARawNamePodNeedsAGrantOnlyUnderABudget(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.Access = v1alpha1.AccessGranted })
	w.budget(acme, "b", total(9))
	w.rawPod("other", "free", 1)
	w.rawPod(acme, "pod", 1)
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("other/free"))
	assert.Contains(t, w.lastEvent("pod"), "NotEntitled")

	edit(w, acme, "b", func(b *v1alpha1.GPUBudget) { b.Spec.Grants = []string{"h100"} })
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("pod"))
}

func TestWhatADeadNodeKeepsOfAVMIsNotItsTenantsUse(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(2))
	w.run("vm", h100s(2))
	w.node("n2", 8)
	w.editNode("n1", w.ready(corev1.ConditionUnknown))
	w.store.Remove(w.vmi("vm"))
	w.after(10 * time.Minute)
	w.restart()
	require.Len(t, w.pods("vm"), 1)
	w.device(acme, "order", "h100", 2)
	w.settle()
	assert.Equal(t, states{"order": "Bound n2"}, w.devices())
}

func TestAHeldVMTakesARawNameAsIfItsHoldWereGone(t *testing.T) {
	for _, names := range [][]string{{rawName, rawName}, {"gpuberth.io/h100", "gpuberth.io/h100", rawName, rawName}} {
		w := tenants(t, "acme total=4", "")
		w.node("n1", 8)
		w.run("vm", h100s(4), holding)
		w.stop("vm")
		w.editVM("vm", gpus(names...))
		assert.Nil(t, w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, "vm")))
		w.start("vm")
		assert.Equal(t, "n1", w.nodeOf("vm"))
		assert.Equal(t, int64(len(names)), w.Usage(acme).Total)
	}
}

func TestARawNameVMTakesItsBudgetBackFromBorrowers(t *testing.T) {
	for _, names := range [][]string{{rawName, rawName}, {"gpuberth.io/h100", rawName}} {
		w := tenants(t, "acme total=2", "")
		w.node("n1", 8)
		w.run("borrower", h100s(2), preemptible)
		w.run("vm", gpus(names...))
		assert.Equal(t, []string{"borrower"}, w.evicted())
		assert.Empty(t, w.nodeOf("vm"))
		assert.Contains(t, w.lastEvent("vm"), "Reclaiming")

		w.device(acme, "order", "h100", 1)
		w.reap()
		assert.Equal(t, "n1", w.nodeOf("vm"))
		assert.Equal(t, "Pending OverBudget", w.devices()["order"])
	}
}

func TestARawNameVMThatWouldWaitIsWarnedOf(t *testing.T) {
	w := tenants(t, "acme total=2", "")
	w.node("n1", 8)
	w.run("running", gpus(rawName, rawName))
	w.vm("stopped", gpus(rawName))
	check := func(vm string) *model.Refusal { return w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, vm)) }
	assert.Nil(t, check("running"), "it is not in its own way")
	require.NotNil(t, check("stopped"))
	assert.Equal(t, model.OverBudget, check("stopped").Reason)
}
