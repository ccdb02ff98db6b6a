package model_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/model/internal/queue"
)

// earmarks returns the nodes by device.
func (w *world) earmarks() states {
	all := states{}
	for _, d := range store.List[*v1alpha1.GPUDevice](w.store) {
		if d.Status.Earmark != nil {
			all[d.Name] = d.Status.Earmark.NodeName
		}
	}
	return all
}

// fill runs VMs of one GPU on a node. They are called other/<node>-<i>.
func (w *world) fill(node string, vms int) {
	for i := range vms {
		w.run(fmt.Sprintf("other/%s-%d", node, i), h100s(1), onNode(node))
	}
}

func TestAnEarmarkComparesWithTheNodesTotal(t *testing.T) {
	for _, c := range []struct {
		class string
		count int
		want  states
	}{{"h100", 5, states{"order": "n1"}}, {"h100", 15, states{}}, {"l40s", 5, states{}}, {"h100", 1, states{}}} {
		w := newWorld(t)
		w.budget(acme, "b", total(100))
		w.node("n1", 10)
		w.fill("n1", 10)
		w.device(acme, "order", c.class, c.count)
		w.after(59 * time.Second)
		assert.Empty(t, w.earmarks())
		w.after(time.Second)
		assert.Equal(t, c.want, w.earmarks(), "%+v", c)
	}
}

func TestALargeOrderBindsUnderAStreamOfSmallOnesOnlyWithEarmarks(t *testing.T) {
	for kind, order := range map[string]func(*world){
		"VM":     func(w *world) { w.run("large", h100s(8)) },
		"device": func(w *world) { w.device(acme, "large-gpu-0", "h100", 8) },
	} {
		for after, want := range map[time.Duration]string{time.Minute: "n1", 0: ""} {
			w := newWorld(t, func(o *model.Options) { o.EarmarkAfter = after })
			w.node("n1", 8)
			w.node("n2", 8)
			for i := range 60 {
				if i == 16 {
					order(w)
				}
				w.run(fmt.Sprint("other/small", i), h100s(1))
				if w.after(time.Minute); i >= 16 {
					w.stop(fmt.Sprint("other/small", i-16))
				}
			}
			assert.Equal(t, want, w.getDevice("large-gpu-0").Status.NodeName, "a %s, with earmarks after %s", kind, after)
			assert.Empty(t, w.earmarks())
		}
	}
}

func TestTheEarmarkIsOnTheSmallestShortfallThatVMsCouldFree(t *testing.T) {
	w := newWorld(t)
	for _, node := range []string{"far", "held", "near", "unfit"} {
		w.node(node, 4)
	}
	w.fill("far", 3)
	w.fill("near", 2)
	w.fill("unfit", 1)
	w.editNode("unfit", offering("cpu", 2))
	w.run("other/keeper", h100s(1), holding, onNode("held"))
	w.vm("large", h100s(4))
	w.start("large", cpus(8))
	w.after(time.Minute)
	assert.Equal(t, states{"large-gpu-0": "near"}, w.earmarks())
	assert.Contains(t, whyNot(w.getDevice("large-gpu-0").Status.Conditions), "node near is earmarked for it until 2026-01-06T00:0")
	assert.Zero(t, w.UnitsOn("near", "h100").Free)
	assert.Equal(t, int64(2), w.Census().Classes["h100"].Earmarked)

	w.node("new", 4)
	w.settle()
	assert.Equal(t, "new", w.nodeOf("large"), "it may still land elsewhere")
	assert.Equal(t, int64(2), w.UnitsOn("near", "h100").Free)
}

func TestOneEarmarkForEachNodeAndNamespaceAndNoneOverBudget(t *testing.T) {
	w := newWorld(t)
	for _, node := range []string{"n1", "n2"} {
		w.node(node, 2)
		w.fill(node, 1)
	}
	w.budget("poor", "b", total(1))
	for i, namespace := range []string{"poor", "a", "a", "b", "c"} {
		w.device(namespace, fmt.Sprint(namespace, i), "h100", 2)
	}
	w.after(time.Minute)
	assert.Equal(t, states{"a1": "n1", "b3": "n2"}, w.earmarks())

	w.budget("b", "b", total(1))
	w.settle()
	assert.Equal(t, states{"a1": "n1", "c4": "n2"}, w.earmarks())
}

func TestBorrowersUseEarmarkedUnitsMeanwhile(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.fill("n1", 1)
	w.run("large", h100s(2))
	w.after(time.Minute)
	w.run("small", h100s(1))
	assert.Contains(t, w.lastEvent("small"), "0 free in all, at most 0 on one node, and 1 earmarked")
	w.borrower("b", 1)
	assert.Equal(t, "n1", w.nodeOf("b"))

	w.stop("other/n1-0")
	assert.Equal(t, []string{"b"}, w.evicted())
	w.reap()
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("large"), w.nodeOf("small")})
}

func TestAnEarmarkExpires(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.fill("n1", 1)
	w.run("large", h100s(2))
	w.after(time.Minute)
	w.run("small", h100s(1))
	w.after(12*time.Hour - time.Minute)
	assert.Empty(t, w.nodeOf("small"))
	w.after(time.Minute)
	assert.Equal(t, "n1", w.nodeOf("small"))
	w.after(time.Minute)
	assert.Equal(t, states{"large-gpu-0": "n1"}, w.earmarks(), "it tries again")
}

func TestALostDeviceNeedsNoEarmarkForItsOldNode(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.node("n2", 2)
	w.fill("n1", 1)
	w.fill("n2", 2)
	w.device(acme, "lost", "h100", 2, in(v1alpha1.PhaseLost, "n2"))
	w.settle()
	assert.Empty(t, w.earmarks())
	w.stop("other/n2-0")
	w.run("small", h100s(1), onNode("n2"))
	w.stop("other/n2-1")
	assert.Equal(t, "Bound n2", w.devices()["lost"])
}

func TestAnEarmarkLeavesANodeThatNoLongerSuits(t *testing.T) {
	for name, change := range map[string]func(*corev1.Node){"cordoned": cordoned(true), "smaller": offering(rawName, 1)} {
		w := newWorld(t)
		for _, node := range []string{"n1", "n2"} {
			w.node(node, 2)
			w.fill(node, 1)
		}
		w.device(acme, "order", "h100", 2)
		w.after(time.Minute)
		w.editNode("n1", change)
		w.settle()
		assert.Equal(t, states{"order": "n2"}, w.earmarks(), name)
	}
}

func TestANewLeaderKeepsAnEarmark(t *testing.T) {
	crashes(t, func(w *world) {
		w.node("n1", 3)
		w.fill("n1", 3)
		w.run("older", h100s(1), onNode("n1"), func(t *template) { t.Spec.NodeSelector["late"] = "true" })
		w.run("large", h100s(3))
		w.now = w.now.Add(time.Minute)
	}, func(w *world) {
		w.stop("other/n1-0")
		w.editNode("n1", labelled("late", "true"))
		w.restart()
		w.stop("other/n1-1")
		w.stop("other/n1-2")
		require.Equal(t, []string{"n1", ""}, []string{w.nodeOf("large"), w.nodeOf("older")})
	})
}

func TestALostDeviceWhoseNodeHasGoneEarmarksAnother(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.lender("large", 8, "")
	w.node("n2", 8)
	w.fill("n2", 2)
	w.store.Remove(store.Get[*corev1.Node](w.store, "", "n1"))
	w.after(59 * time.Second)
	assert.Empty(t, w.earmarks())
	w.after(time.Second)
	assert.Equal(t, states{"large-gpu-0": "n2"}, w.earmarks())
}

func TestOthersHaveTheirTurnUnderANewLeaderToo(t *testing.T) {
	crashes(t, func(w *world) {
		w.node("n1", 2)
		w.fill("n1", 1)
		w.run("large", h100s(2))
		w.after(time.Minute)
		w.run("small", h100s(1))
		w.now = w.now.Add(12 * time.Hour)
	}, func(w *world) {
		require.Equal(t, "n1", w.nodeOf("small"))
	})
}

func TestATenantEarmarksNoMoreThanItsBudget(t *testing.T) {
	w := newWorld(t)
	w.budget(acme, "b", total(8))
	for i := range 4 {
		w.node(fmt.Sprint("n", i), 8)
		w.fill(fmt.Sprint("n", i), 1)
	}
	for i := range 4 {
		child := fmt.Sprint(acme, "-", i)
		w.store.Put(&corev1.Namespace{ObjectMeta: w.meta("", child)})
		w.device(child, fmt.Sprint("order", i), "h100", 8)
	}
	w.after(2 * time.Minute)
	assert.Equal(t, states{"order0": "n0"}, w.earmarks())
	assert.Zero(t, store.Get[*v1alpha1.GPUBudget](w.store, acme, "b").Status.Used.Total)
	assert.Nil(t, w.CheckOrder(acme, "h100", 8), "an earmark refuses no other order")

	w.store.Delete(w.getDevice(acme+"-0/order0"), w.now)
	w.after(queue.LazyDelay)
	assert.Equal(t, states{"order1": "n0"}, w.earmarks())

	edit(w, acme, "b", func(b *v1alpha1.GPUBudget) { b.Spec = total(16) })
	w.settle()
	assert.Len(t, w.earmarks(), 2)
	oldest := w.getDevice(acme + "-1/order1").Status.Earmark
	w.after(time.Minute)
	w.device(acme, "small", "h100", 1)
	w.after(2 * queue.LazyDelay)
	assert.Len(t, w.earmarks(), 1)
	assert.Equal(t, oldest, w.getDevice(acme+"-1/order1").Status.Earmark, "the older one stands as it was")
}

func TestAnEarmarkOutlastsARestartOfItsNodesAgent(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.fill("n1", 1)
	w.device(acme, "large", "h100", 8)
	w.after(2 * time.Minute)
	earmark := w.getDevice("large").Status.Earmark
	require.NotNil(t, earmark)
	for range 2 {
		w.editNode("n1", offering(rawName, 0))
		w.after(4 * time.Minute)
		w.editNode("n1", offering(rawName, 8))
		w.settle()
		assert.Equal(t, earmark, w.getDevice("large").Status.Earmark)
	}
	w.editNode("n1", offering(rawName, 0))
	w.after(5 * time.Minute)
	assert.Empty(t, w.earmarks())
}
