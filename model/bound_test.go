package model_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
)

// waitOf returns how long a VM stays at the gate if no borrower ends by itself. Every 140 seconds, somebody meddles.
func (w *world) waitOf(vm string, meddle func(round int)) time.Duration {
	began := w.now
	for second := 1; w.nodeOf(vm) == "" && second < 600; second++ {
		w.after(time.Second)
		for _, v := range store.List[*virtv1.VirtualMachineInstance](w.store) {
			if v.DeletionTimestamp != nil && len(w.pods(v.Namespace+"/"+v.Name)) == 0 {
				w.store.Remove(v)
			}
		}
		if w.settle(); second%140 == 0 {
			meddle(second/140 - 1)
		}
	}
	return w.now.Sub(began)
}

func TestNobodyCanMakeAnOwnerWaitForMoreThanTheGracePlusAMinute(t *testing.T) {
	oneBorrower := func(w *world) {
		w.editNode("n1", offering(rawName, 1))
		w.borrower("other/b", 1)
	}
	for name, scene := range map[string]func(*world) func(int){
		"loans are withdrawn, and their owners start": func(w *world) func(int) {
			for i := range 7 {
				w.lender(fmt.Sprint("other/lender", i), 1, "*")
			}
			for i := range 8 {
				w.borrower(fmt.Sprint("other/b", i), 1)
			}
			return func(round int) {
				w.editVM(fmt.Sprint("other/lender", round), annotated("gpuberth.io/lend-to", ""))
				w.start(fmt.Sprint("other/lender", round))
			}
		},
		"devices stop lending": func(w *world) func(int) {
			for i := range 7 {
				w.device("other", fmt.Sprint("d", i), "h100", 1, lendingTo("*"))
			}
			for i := range 8 {
				w.borrower(fmt.Sprint("other/b", i), 1)
			}
			return func(round int) { edit(w, "other", fmt.Sprint("d", round), lendingTo("")) }
		},
		"other holds want the CPU": func(w *world) func(int) {
			for i := range 4 {
				w.run(fmt.Sprint("other/held", i), h100s(1), holding)
				w.stop(fmt.Sprint("other/held", i))
			}
			for i := range 4 {
				w.vm(fmt.Sprint("other/b", i), h100s(1), preemptible)
				w.start(fmt.Sprint("other/b", i), cpus(16))
			}
			return func(round int) { w.start(fmt.Sprint("other/held", round), cpus(16)) }
		},
		"the borrower fails, and is deleted later": func(w *world) func(int) {
			oneBorrower(w)
			edit(w, "other", "b", func(v *virtv1.VirtualMachineInstance) { v.Status.Phase = virtv1.Failed })
			return func(int) { w.store.Delete(w.vmi("other/b"), w.now) }
		},
		"its VMI has gone, and the leader changes": func(w *world) func(int) {
			oneBorrower(w)
			w.store.Remove(w.vmi("other/b"))
			edit(w, "other", w.pods("other/b")[0].Name, func(p *corev1.Pod) {
				p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: w.now.Add(time.Hour)}, new(int64(3600))
			})
			return func(int) { w.restart() }
		},
	} {
		w := newWorld(t)
		w.node("n1", 8)
		w.lender("owner", 1, "*")
		meddle := scene(w)
		w.start("owner", cpus(16))
		assert.InDelta(t, 150, w.waitOf("owner", meddle).Seconds(), 10, name)
	}
}

func TestAReclaimOfBudgetKeepsItsPlace(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(2))
	w.borrower("b1", 1)
	w.borrower("b2", 1)
	w.run("first", h100s(1))
	assert.InDelta(t, 150, w.waitOf("first", func(round int) { w.run(fmt.Sprint("later", round), h100s(1)) }).Seconds(), 10)
}

func TestAHoldThatLendsNothingStartsAtOnceBesideAReclaim(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("owner", 1, "*")
	w.lender("unlent", 1, "")
	w.borrower("b", 1)
	w.start("owner")
	w.start("unlent")
	assert.Equal(t, []string{"", "n1"}, []string{w.nodeOf("owner"), w.nodeOf("unlent")})
}

func TestWritingToABorrowedDeviceKeepsNobodyWaiting(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.lender("owner", 1, "*")
	w.borrower("other/b", 1)
	w.start("owner")
	w.removePods("other/b")
	w.store.Remove(w.vmi("other/b"))
	for i := range 5 {
		actions := w.Plan(w.now).Actions
		edit(w, "other", "b-gpu-0", func(d *v1alpha1.GPUDevice) { d.Labels["n"] = fmt.Sprint(i) })
		for _, action := range actions {
			w.store.Apply(action, w.now)
		}
	}
	assert.Equal(t, "n1", w.nodeOf("owner"))
}
