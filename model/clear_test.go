package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

func TestABorrowerWhoseLoanEndsBeyondABudgetIsEvicted(t *testing.T) {
	for name, end := range map[string]func(*world){
		"withdrawn":  func(w *world) { edit(w, acme, "hold", lendingTo("")) },
		"moved away": func(w *world) { edit(w, acme, "hold", selecting(map[string]string{"kubernetes.io/hostname": "n2"})) },
	} {
		w := newWorld(t)
		w.node("n1", 16)
		w.node("n2", 16)
		w.budget(acme, "b", total(6))
		w.device(acme, "hold", "h100", 4, lendingTo(acme))
		for _, vm := range []string{"oldest", "older", "youngest"} {
			w.borrower("tenant-acme-dev/"+vm, 2, onNode("n1"))
		}
		w.after(time.Hour)
		require.Empty(t, w.evicted())
		end(w)
		w.restart()
		w.settle()
		assert.Equal(t, []string{"older", "youngest"}, w.evicted(), name)
		assert.Contains(t, w.lastEvent("tenant-acme-dev/youngest"), "Reclaimed: this preemptible VM was stopped because the budget of namespace tenant-acme")
		w.reap()
		assert.Equal(t, int64(6), w.used(acme), name)
	}
}

func TestLoweringABudgetEvictsNoBorrower(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(8))
	w.device(acme, "hold", "h100", 2, lendingTo(acme))
	w.run("guaranteed", h100s(2))
	w.borrower("borrower", 4)
	edit(w, acme, "b", func(b *v1alpha1.GPUBudget) { b.Spec = total(1) })
	w.after(time.Hour)
	assert.Empty(t, w.evicted())
}

func TestEditsEvictForOneNamespaceOnceInTenMinutes(t *testing.T) {
	for name, toggle := range map[string]func(w *world, held bool){
		"lendTo": func(w *world, held bool) {
			if w.getDevice("hold") == nil {
				w.device(acme, "hold", "h100", 4)
			}
			edit(w, acme, "hold", lendingTo(map[bool]string{false: "*"}[held]))
		},
		"create and delete": func(w *world, held bool) {
			if held {
				w.device(acme, "hold", "h100", 4)
			} else if d := w.getDevice("hold"); d != nil {
				w.store.Delete(d, w.now)
			}
		},
	} {
		w := newWorld(t)
		w.node("n1", 4)
		w.vm("other/borrower", h100s(4), preemptible)
		began, evictions := w.now, 0
		for w.now.Sub(began) < 29*time.Minute {
			toggle(w, false)
			w.settle()
			if w.vmi("other/borrower") == nil {
				w.start("other/borrower")
			}
			w.after(10 * time.Second)
			toggle(w, true)
			w.after(10 * time.Second)
			evictions += len(w.evicted())
			w.reap()
		}
		assert.Equal(t, 3, evictions, name)
	}
}

func TestTheLimitOnEditsSlowsNoStartAndNoOtherNamespace(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.device(acme, "hold", "h100", 4, lendingTo("*"))
	w.device("third", "theirs", "h100", 4, lendingTo("*"))
	w.borrower("other/a", 4)
	w.borrower("other/b", 4)
	edit(w, acme, "hold", lendingTo(""))
	w.settle()
	require.Equal(t, []string{"b"}, w.evicted())
	w.reap()
	edit(w, acme, "hold", lendingTo("*"))
	w.borrower("other/c", 4)
	edit(w, acme, "hold", lendingTo(""))
	w.after(time.Minute)
	assert.Empty(t, w.evicted())

	edit(w, "third", "theirs", lendingTo(""))
	w.settle()
	assert.Equal(t, []string{"c"}, w.evicted())
	w.run("vm", gpus("device.gpuberth.io/hold"))
	assert.Equal(t, []string{"a", "c"}, w.evicted())
}
