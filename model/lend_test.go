package model_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// lender is a stopped VM that holds some H100s, and lends them.
func (w *world) lender(vm string, count int, to string) {
	w.run(vm, h100s(count), holding, annotated(naming.LendToAnnotation, to))
	w.stop(vm)
}

func (w *world) borrower(vm string, count int, changes ...func(*template)) {
	w.run(vm, append(changes, h100s(count), preemptible)...)
	w.schedule()
}

func lendingTo(to string) func(*v1alpha1.GPUDevice) {
	return func(d *v1alpha1.GPUDevice) { d.Spec.LendTo = to }
}

func (w *world) used(namespace string) int64 {
	return w.Usage(namespace).Total
}

func TestSpareCapacityIsCountedApartFromFree(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 9)
	w.borrower("five", 5)
	assert.True(t, w.getDevice("five-gpu-0").Status.Borrowed)
	assert.Equal(t, int64(9), w.UnitsOn("n1", "h100").Free)

	for range 2 {
		w.Set(w.getDevice("five-gpu-0"))
		w.Set(w.pods("five")[0])
	}
	w.borrower("five-more", 5)
	w.borrower("three", 3)
	assert.Equal(t, states{"five-gpu-0": "Attached n1", "five-more-gpu-0": "Pending NoCapacity", "three-gpu-0": "Attached n1"}, w.devices())

	gone := w.getDevice("three-gpu-0")
	w.stop("three")
	w.Delete(gone)
	w.settle()
	assert.Empty(t, w.nodeOf("five-more"), "unbooking twice frees no more")
	w.stop("five")
	assert.Equal(t, "n1", w.nodeOf("five-more"))
}

func TestOnlyThoseBelowTheNamedNamespaceBorrow(t *testing.T) {
	for to, want := range map[string][]string{
		"":                nil,
		"*":               {"tenant-acme", "tenant-acme-dev", "tenant-acmex", "other"},
		"tenant-root":     {"tenant-acme", "tenant-acme-dev", "tenant-acmex"},
		acme:              {"tenant-acme", "tenant-acme-dev"},
		"tenant-acme-dev": {"tenant-acme-dev"},
	} {
		w := newWorld(t)
		w.node("n1", 4)
		w.device("owner", "idle", "h100", 4, lendingTo(to))
		var running []string
		for _, namespace := range []string{"tenant-acme", "tenant-acme-dev", "tenant-acmex", "other"} {
			if w.borrower(namespace+"/b", 1); w.nodeOf(namespace+"/b") != "" {
				running = append(running, namespace)
			}
		}
		assert.Equal(t, want, running, to)
	}
}

func TestFreeUnitsAreBorrowedBeforeLentOnes(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("owner", 2, "*")
	w.node("n2", 1)
	w.borrower("other/first", 1)
	w.borrower("other/second", 1)
	assert.Equal(t, []string{"n2", "n1"}, []string{w.nodeOf("other/first"), w.nodeOf("other/second")})
	assert.Equal(t, model.ClassCensus{Allocatable: 3, Free: 1, Lendable: 2, Lent: 1, Ready: true}, w.Census().Classes["h100"])
	assert.Equal(t, int64(2), w.Census().Units[model.Holding{Namespace: "other", Class: "h100", State: "borrowed"}])
}

func TestAWaitingBorrowerStartsWhenUnitsAreLent(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.run("owner", h100s(1), holding)
	w.borrower("other/b", 1)
	w.stop("owner")
	assert.Contains(t, w.lastEvent("other/b"), "NoCapacity: no room: needs, on one node, 1 of class h100, and no node has that many unused units that are free or lent")

	w.editVM("owner", annotated(naming.LendToAnnotation, " * "))
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("other/b"))

	w.editVM("owner", annotated(naming.LendToAnnotation, acme))
	w.settle()
	assert.Equal(t, []string{"b"}, w.evicted(), "a loan that is withdrawn ends")
}

func TestABorrowedDeviceCannotBeHeld(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.borrower("b", 2, holding)
	w.editVM("b", annotated(naming.PreemptibleAnnotation, "false"))
	edit(w, acme, "b", func(v *virtv1.VirtualMachineInstance) { delete(v.Annotations, naming.PreemptibleAnnotation) })
	w.run("other/guaranteed", h100s(1))
	assert.Equal(t, []string{"b"}, w.evicted(), "it is preemptible for as long as its VMI lasts")
	w.reap()
	assert.Equal(t, states{"guaranteed-gpu-0": "Attached n1"}, w.devices())
}

func TestAGuaranteedVMIStaysSo(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.run("a", h100s(1))
	edit(w, acme, "a", func(v *virtv1.VirtualMachineInstance) { v.Annotations[naming.PreemptibleAnnotation] = "true" })
	w.restart()
	w.run("b", h100s(1))
	assert.Empty(t, w.evicted())
}

func TestAdmissionCapsABorrowersGrace(t *testing.T) {
	w := newWorld(t)
	for asked, want := range map[int64]int64{0: 0, 60: 60, 86400: 120} {
		w.vm("b", h100s(1), preemptible, func(t *template) { t.Spec.TerminationGracePeriodSeconds = &asked })
		v := w.newVMI("b")
		require.Nil(t, w.AdmitVMI(v))
		assert.Equal(t, want, *v.Spec.TerminationGracePeriodSeconds)
	}
}

func TestWhatABorrowerMayNotName(t *testing.T) {
	w := newWorld(t)
	w.device(acme, "mine", "h100", 1)
	for _, name := range []string{"device.gpuberth.io/mine", rawName} {
		w.vm("b", gpus(name), preemptible)
		assert.Equal(t, "InvalidRequest: a preemptible VM runs on spare units, so it cannot name "+name+"; name a class, as gpuberth.io/<class>", fmt.Sprint(w.AdmitVMI(w.newVMI("b"))))
	}
}

func TestAnnotationsThatWouldHaveNoEffectAreWarnedOf(t *testing.T) {
	w := newWorld(t)
	for want, changes := range map[string][]func(*template){
		`preemptible is "yes", so it has no effect`:      {annotated(naming.PreemptibleAnnotation, "yes")},
		`must be "*" or the name of one namespace`:       {holding, annotated(naming.LendToAnnotation, "a,b")},
		"has no effect without gpuberth.io/hold":         {annotated(naming.LendToAnnotation, "*")},
		"a preemptible VM cannot hold":                   {holding, preemptible},
		"must be a number of VMs or a percentage":        {preemptible, annotated(naming.MaxUnavailableAnnotation, "120%")},
		"gpuberth.io/lendTo has no effect; those that a": {annotated("gpuberth.io/lendTo", "*")},
	} {
		w.vm("v", append(changes, h100s(1))...)
		assert.Contains(t, fmt.Sprint(w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, "v"))), want)
	}
}

func TestBorrowedUnitsCountAgainstBudgets(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(3))
	w.borrower("first", 2)
	w.borrower("second", 2)
	assert.Equal(t, int64(2), w.used(acme))
	assert.Contains(t, w.lastEvent("second"), "OverBudget: cannot have 2 of class h100: GPUBudget b in namespace tenant-acme sets total to 3, with 2 in use")
	w.stop("first")
	assert.Equal(t, "n1", w.nodeOf("second"))
}

func TestALentUnitCountsOnceWhereLenderAndBorrowerShareABudget(t *testing.T) {
	const dev, ops = "tenant-acme-dev", "tenant-acme-ops"
	w := newWorld(t)
	w.node("n1", 2)
	w.budget(acme, "b", total(2))
	w.lender(dev+"/owner", 2, acme)
	w.node("n0", 8)
	w.borrower(ops+"/b", 2)
	assert.Equal(t, "n1", w.nodeOf(ops+"/b"), "free units would be over the budget")
	for range 2 {
		assert.Equal(t, []int64{2, 2, 2}, []int64{w.used(acme), w.used(dev), w.used(ops)})
		w.restart()
	}
	w.borrower(ops+"/more", 1)
	assert.Contains(t, w.lastEvent(ops+"/more"), "OverBudget")

	w.start(dev + "/owner")
	assert.Equal(t, []string{"b"}, w.evicted())
	assert.Equal(t, int64(2), w.used(acme))
	w.reap()
	assert.Equal(t, "n1", w.nodeOf(dev+"/owner"))
	assert.Empty(t, w.nodeOf(ops+"/more"))
}

func TestALenderThatMovesLendsOnOneNode(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.budget(acme, "b", total(2))
	w.lender("owner", 1, "*")
	w.borrower("a", 1)
	w.node("n2", 4)
	w.borrower("b", 1)
	w.device(acme, "order", "h100", 1)
	w.editNode("n1", cordoned(true))
	w.settle()
	assert.Equal(t, states{"owner-gpu-0": "Bound n2", "a-gpu-0": "Attached n1 NodeCordoned", "b-gpu-0": "Attached n2", "order": "Pending OverBudget"}, w.devices())
}

func TestTheNarrowestLoanIsPairedFirst(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.budget(acme, "b", total(2))
	w.device(acme, "a-wide", "h100", 1, lendingTo(acme))
	w.device(acme, "b-narrow", "h100", 1, lendingTo("tenant-acme-dev"))
	w.borrower("tenant-acme-dev/first", 1)
	w.borrower("tenant-acme-ops/second", 1)
	assert.Equal(t, "n1", w.nodeOf("tenant-acme-ops/second"))
	assert.Equal(t, int64(2), w.used(acme))
}
