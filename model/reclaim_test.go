package model_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

func TestAnOwnerTakesItsUnitsBack(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("owner", 2, "*")
	w.borrower("other/b", 2)
	require.Equal(t, "n1", w.nodeOf("other/b"))

	w.start("owner")
	assert.Equal(t, []string{"b"}, w.evicted())
	assert.Empty(t, w.nodeOf("owner"))
	assert.Equal(t, "Reclaiming: preemptible VMs have what it needs on node n1; they are being stopped, and it starts by itself when they have ended, which they must within 2m30s", w.lastEvent("owner"))
	assert.Equal(t, "Reclaimed: this preemptible VM was stopped for a guaranteed VM in another namespace, which needs its GPUs, its room on the node or its budget", w.lastEvent("other/b"))

	w.store.Remove(w.vmi("other/b"))
	w.settle()
	assert.Empty(t, w.nodeOf("owner"), "the borrower's pod still has the cards")

	w.removePods("other/b")
	w.start("other/b")
	assert.Equal(t, states{"owner-gpu-0": "Attached n1", "b-gpu-1": "Pending NoCapacity"}, w.devices())
	assert.Equal(t, "n1", w.nodeOf("owner"))
}

func TestNothingThatAWaitingVMNeedsIsLentAgain(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("owner", 2, "*")
	w.borrower("quick", 1)
	w.borrower("slow", 1)
	w.borrower("next", 1)
	w.start("owner")
	assert.Contains(t, w.lastEvent("slow"), "stopped for the VirtualMachine owner")
	w.stop("quick")
	assert.Empty(t, w.nodeOf("next"))
	w.reap()
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("owner"), w.nodeOf("next")})
}

func TestTheFewestBorrowersAreEvictedAndThenTheYoungest(t *testing.T) {
	for need, want := range map[int][]string{1: nil, 2: {"d1"}, 3: {"b2"}, 4: {"a3"}, 5: {"a3", "d1"}, 6: {"a3", "b2"}, 7: {"a3", "b2", "d1"}, 8: {"a3", "b2", "c1", "d1"}, 9: nil} {
		w := newWorld(t)
		w.node("n1", 8)
		for i, count := range []int{3, 2, 1, 1} {
			w.borrower(fmt.Sprintf("%c%d", 'a'+i, count), count)
		}
		w.run("guaranteed", h100s(need))
		assert.Equal(t, want, w.evicted(), "for %d", need)
		w.reap()
		assert.Equal(t, need <= 8, w.nodeOf("guaranteed") == "n1", "for %d", need)
	}
}

func TestAGuaranteedVMGoesWhereTheFewestAreInItsWay(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.node("n2", 2)
	w.borrower("one", 1)
	w.borrower("another", 1)
	w.run("first", h100s(2))
	assert.Equal(t, "n2", w.nodeOf("first"))

	w.stop("first")
	w.borrower("both", 2)
	w.start("first")
	assert.Equal(t, []string{"both"}, w.evicted())
}

func TestBorrowersGiveWayForCPUAndAntiAffinity(t *testing.T) {
	repelling := func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"vm": "owner"}},
		}}}}
	}
	for name, change := range map[string]func(*corev1.Pod){"CPU": cpus(40), "anti-affinity": repelling} {
		w := newWorld(t)
		w.node("n1", 8)
		w.lender("owner", 1, "")
		w.vm("hog", h100s(1), preemptible)
		w.start("hog", change)
		w.borrower("modest", 1)
		w.start("owner", cpus(40))
		assert.Equal(t, []string{"hog"}, w.evicted(), name)
		assert.Empty(t, w.nodeOf("owner"), name)
		w.reap()
		assert.Equal(t, "n1", w.nodeOf("owner"), name)
	}
}

func TestBorrowersGiveWayForBudget(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(3))
	w.borrower("old", 2)
	w.borrower("tenant-acme-dev/young", 1)
	w.borrower("other/stranger", 1)
	w.borrower("next", 1)

	w.run("guaranteed", h100s(1))
	assert.Equal(t, []string{"young"}, w.evicted())
	assert.Contains(t, w.lastEvent("guaranteed"), "Reclaiming: preemptible VMs have the budget that it needs in namespace tenant-acme")
	assert.Equal(t, "Pending Reclaiming", w.devices()["guaranteed-gpu-0"], "no first bind exceeds a budget")

	w.restart()
	w.settle()
	assert.Equal(t, []string{"young"}, w.evicted())
	w.reap()
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("guaranteed"), w.nodeOf("next")})
	assert.Equal(t, int64(3), w.used(acme))
}

func TestNobodyIsEvictedForAVMThatCouldNotStartAnyway(t *testing.T) {
	for reason, start := range map[string]func(*world){
		"NoCapacity": func(w *world) { w.run("x", h100s(4)) },
		"NoFit":      func(w *world) { w.run("x", h100s(2), onNode("elsewhere")) },
		"OverBudget": func(w *world) { w.budget(acme, "b", total(1)); w.run("x", h100s(2)) },
		"NoFit, for CPU that a guaranteed VM has": func(w *world) { w.vm("x", h100s(2)); w.start("x", cpus(64)) },
		"NoFit, for an owner":                     func(w *world) { w.start("owner", cpus(64)) },
		"NodeUnavailable":                         func(w *world) { w.editNode("n1", cordoned(true)); w.start("owner") },
	} {
		w := newWorld(t)
		w.node("n1", 4)
		w.run("other/guaranteed", h100s(1))
		w.lender("owner", 1, "*")
		w.borrower("other/b", 3)
		start(w)
		w.after(10 * time.Minute)
		assert.Empty(t, w.evicted(), reason)
		assert.Contains(t, reason, string(w.warnings[len(w.warnings)-1].Reason))
	}
}

func TestAnIdleHoldThatDoesNotLendIsKeptClear(t *testing.T) {
	for to, want := range map[string][]string{"": {"young"}, "*": nil} {
		w := newWorld(t)
		w.node("n1", 2)
		w.borrower("other/old", 1)
		w.borrower("other/young", 1)
		w.device(acme, "mine", "h100", 1, lendingTo(to))
		w.settle()
		assert.Equal(t, v1alpha1.PhaseBound, w.getDevice("mine").Status.Phase)
		assert.Equal(t, want, w.evicted())
	}
}

func TestARawNamePodTakesFreeUnitsBackButNoLentOnes(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("owner", 1, "*")
	w.borrower("old", 1)
	w.borrower("young", 1)
	w.rawPod("other", "first", 1)
	w.rawPod("other", "second", 1)
	w.settle()
	assert.Equal(t, []string{"young"}, w.evicted())
	w.reap()
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("other/first"), w.nodeOf("other/second")})
}

func TestALostCardEvictsOnlyForAHoldThatNeedsAnother(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.borrower("b", 3)
	for _, left := range []int{0, 2, 4} {
		w.editNode("n1", offering(rawName, left))
		w.after(time.Minute)
		assert.Empty(t, w.evicted(), "with %d", left)
	}
	w.lender("owner", 1, "")
	w.editNode("n1", offering(rawName, 0))
	w.after(time.Minute)
	assert.Empty(t, w.evicted(), "the agent may be restarting")
	w.editNode("n1", offering(rawName, 3))
	w.settle()
	assert.Equal(t, []string{"b"}, w.evicted())
}

func TestABorrowerCannotOutstayTheGrace(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.lender("owner", 1, "*")
	w.borrower("other/b", 1)
	// Its tenant has deleted the pod first, with a day's grace.
	edit(w, "other", w.pods("other/b")[0].Name, func(p *corev1.Pod) {
		p.DeletionTimestamp, p.DeletionGracePeriodSeconds = &metav1.Time{Time: w.now.Add(24 * time.Hour)}, new(int64(86400))
	})
	w.start("owner")
	w.after(time.Minute)
	w.restart()
	w.after(89 * time.Second)
	assert.Len(t, w.pods("other/b"), 1, "it has its whole grace")

	w.after(time.Second)
	assert.Empty(t, w.pods("other/b"))
	w.reap()
	assert.Equal(t, "n1", w.nodeOf("owner"))
}

func TestALaterReclaimDoesNotKeepAnEarlierOneWaiting(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.lender("first", 1, "*")
	w.lender("second", 1, "*")
	w.borrower("old", 1)
	w.borrower("young", 1)
	w.start("first")
	w.start("second")
	assert.Equal(t, []string{"old", "young"}, w.evicted())
	w.stop("young")
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("first"), w.nodeOf("second")})
}

// crashes plays a scene once for every write in it, with a leader that dies after that write.
func crashes(t *testing.T, scene func(*world), check func(*world)) {
	for survived, done := 0, false; !done; survived++ {
		w := newWorld(t)
		scene(w)
		done = w.writeOnly(survived)
		w.restart()
		w.settle()
		check(w)
	}
}

// writeOnly makes at most some of the writes that are due, and reports whether those were all.
func (w *world) writeOnly(most int) bool {
	for {
		actions := w.Plan(w.now).Actions
		for _, action := range actions {
			if most--; most < 0 {
				return false
			}
			w.store.Apply(action, w.now)
		}
		if len(actions) == 0 {
			return true
		}
	}
}

func TestANewLeaderFinishesAReclaimAndEvictsNobodyElse(t *testing.T) {
	crashes(t, func(w *world) {
		w.node("n1", 4)
		w.node("n2", 4)
		for i := range 8 {
			w.borrower(fmt.Sprint("b", i), 1)
		}
		w.vm("guaranteed", h100s(3))
		w.begin("guaranteed")
	}, func(w *world) {
		require.Equal(t, []string{"b1", "b2", "b3"}, w.evicted())
		w.reap()
		require.Equal(t, "n1", w.nodeOf("guaranteed"))
	})
}

func TestANewLeaderFinishesAReclaimOfBudgetAndEvictsNobodyElse(t *testing.T) {
	crashes(t, func(w *world) {
		w.node("n1", 4)
		w.node("n2", 4)
		w.budget(acme, "b", total(6))
		for i := range 6 {
			w.borrower(fmt.Sprint("b", i), 1)
		}
		w.vm("guaranteed", h100s(3))
		w.begin("guaranteed")
	}, func(w *world) {
		require.Equal(t, []string{"b1", "b2", "b3"}, w.evicted())
		w.reap()
		require.Equal(t, "n1", w.nodeOf("guaranteed"))
	})
}

func TestBudgetIsTakenFromABorrowerThatCanEnd(t *testing.T) {
	w := newWorld(t)
	w.budget(acme, "b", total(2))
	for _, name := range []string{"n1", "n2"} {
		w.node(name, 1)
		w.borrower("on-"+name, 1)
	}
	w.node("n3", 1)
	w.editNode("n2", w.ready(corev1.ConditionUnknown))
	w.store.Delete(w.vmi("on-n2"), w.now)
	w.run("guaranteed", h100s(1))
	assert.Equal(t, []string{"on-n1", "on-n2"}, w.evicted())
}

func TestABorrowerThatAVMMustRunBesideIsSpared(t *testing.T) {
	for size, want := range map[int][]string{1: nil, 2: {"old"}} {
		w := newWorld(t)
		w.node("n1", size)
		if size > 1 {
			w.borrower("old", 1)
		}
		w.borrower("friend", 1)
		w.vm("guaranteed", h100s(1))
		w.start("guaranteed", func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"vm": "friend"}},
			}}}}
		})
		assert.Equal(t, want, w.evicted())
		w.reap()
		assert.Equal(t, size > 1, w.nodeOf("guaranteed") == "n1", w.lastEvent("guaranteed"))
	}
}
