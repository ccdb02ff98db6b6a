package model_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/naming"
)

// The world's clock starts at noon.
const (
	untilOne = "11:00-13:00"
	atNight  = "22:00-06:00"
)

// window selects the nodes whose label "pool" is its name.
func (w *world) window(name, hours string, changes ...func(*v1alpha1.GPUWindowSpec)) {
	window := &v1alpha1.GPUWindow{ObjectMeta: w.meta("", name), Spec: v1alpha1.GPUWindowSpec{Hours: hours, NodeSelector: map[string]string{"pool": name}}}
	apply(&window.Spec, changes)
	w.store.Put(window)
}

func preemptibleOnly(spec *v1alpha1.GPUWindowSpec) {
	spec.PreemptibleOnly = true
}

// until lets time pass until so long after noon.
func (w *world) until(d time.Duration) {
	w.after(epoch.Add(d).Sub(w.now))
}

// group runs five VMs, of which some are preemptible. The budget is as in "max 30%" or "min 2 max 1".
func (w *world) group(name string, preemptibles int, budget string) {
	changes := []func(*template){h100s(1), annotated(naming.DisruptionGroupAnnotation, name)}
	for words := strings.Fields(budget); len(words) > 0; words = words[2:] {
		changes = append(changes, annotated(map[string]string{"max": naming.MaxUnavailableAnnotation, "min": naming.MinAvailableAnnotation}[words[0]], words[1]))
	}
	for i := range 5 {
		w.run(fmt.Sprint(name, i), append(changes, annotated(naming.PreemptibleAnnotation, fmt.Sprint(i < preemptibles)))...)
	}
	w.schedule()
}

func TestWhoMayUseWhichNodes(t *testing.T) {
	for _, c := range []struct {
		preemptible string
		want        []string
		says        string
	}{
		{"true", []string{"n1", "n2", "n3", "n4", ""}, "WindowClosed: the nodes that have spare GPUs for it take preemptible VMs only at certain hours; it waits for the GPUWindow night, which opens at 2026-01-05T22:00:00Z"},
		{"false", []string{"n3", "n4", "", "", ""}, "NoCapacity"},
	} {
		w := newWorld(t)
		w.window("day", untilOne, preemptibleOnly)
		w.window("night", atNight, preemptibleOnly)
		// The larger nodes would score lower.
		w.node("n1", 3, labelled("pool", "day"))
		w.node("n2", 3, labelled("pool", "day"))
		w.node("n3", 2)
		w.node("n4", 2)
		w.node("n5", 2, labelled("pool", "night"))
		var got []string
		for i := range 5 {
			w.run(fmt.Sprint("vm", i), h100s(2), annotated(naming.PreemptibleAnnotation, c.preemptible))
			got = append(got, w.nodeOf(fmt.Sprint("vm", i)))
		}
		assert.Equal(t, c.want, got)
		assert.Contains(t, w.lastEvent("vm4"), c.says)
	}
}

func TestABorrowerStartsWhenItsWindowOpens(t *testing.T) {
	w := newWorld(t)
	w.window("night", atNight, func(spec *v1alpha1.GPUWindowSpec) { spec.TimeZone = "Europe/Berlin" })
	w.node("n1", 2, labelled("pool", "night"))
	w.borrower("b", 1)
	w.run("guaranteed", h100s(1))
	assert.Equal(t, "n1", w.nodeOf("guaranteed"))
	w.until(9*time.Hour - time.Second)
	assert.Empty(t, w.nodeOf("b"))
	assert.Equal(t, map[string]bool{"night": false}, w.Census().Windows)
	w.after(time.Second)
	assert.Equal(t, "n1", w.nodeOf("b"))
	assert.Equal(t, map[string]bool{"night": true}, w.Census().Windows)
}

func TestEvictionsPerRound(t *testing.T) {
	const absent = "-"
	for _, c := range []struct {
		open bool
		a, b string
		want int
	}{
		{false, "max 30%", absent, 2},
		{true, "max 30%", absent, 0},
		{false, "max 99%", absent, 3},
		{false, absent, "max 50%", 3},
		{false, "max 90%", "max 50%", 6},
		{false, absent, "max 3", 3},
		{false, absent, "min 3", 2},
		{false, absent, "min 30%", 3},
		{false, "max 3", "min 2", 6},
		{false, absent, "min 6", 0},
		{false, absent, "min 1 max 1", 4},
		{false, "", "", 2},
	} {
		w := newWorld(t)
		w.window("day", untilOne)
		w.node("n1", 10, labelled("pool", "day"))
		var all []string
		if c.a != absent {
			w.group("a", 3, c.a)
			all = append(all, "a0", "a1", "a2")
		}
		if c.b != absent {
			w.group("b", 5, c.b)
			all = append(all, "b0", "b1", "b2", "b3", "b4")
		}
		if w.until(time.Hour - time.Second); !c.open {
			w.after(time.Second)
		}
		assert.Len(t, w.evicted(), c.want, "%+v", c)
		w.until(90 * time.Minute)
		assert.Equal(t, all, w.evicted(), "%+v, at the deadline", c)
	}
}

func TestRoundsWaitForTheGroupToRecoverUntilTheDeadline(t *testing.T) {
	w := newWorld(t)
	w.window("day", untilOne)
	w.node("n1", 5, labelled("pool", "day"))
	w.group("b", 5, "max 2")
	w.until(time.Hour)
	assert.Equal(t, []string{"b3", "b4"}, w.evicted())
	assert.Equal(t, "WindowClosed: this preemptible VM was stopped because the GPUWindow day, in which its node is, closed at 2026-01-05T13:00:00Z; it opens again at 2026-01-06T11:00:00Z", w.lastEvent("b4"))
	w.reap()
	w.after(time.Minute)
	assert.Empty(t, w.evicted(), "two are between one VMI and the next")
	w.start("b3")
	w.start("b4")
	w.after(time.Minute)
	assert.Empty(t, w.evicted(), "two are waiting")

	w.node("n2", 1)
	w.after(time.Second)
	assert.Empty(t, w.evicted(), "a round has just been")
	w.after(time.Minute)
	assert.Equal(t, []string{"b2"}, w.evicted())
	w.until(90*time.Minute - time.Second)
	assert.Equal(t, []string{"b2"}, w.evicted())
	w.after(time.Second)
	assert.Equal(t, []string{"b0", "b1", "b2"}, w.evicted())
}

func TestAGroupsAllowanceSpansAllWindows(t *testing.T) {
	for budget, want := range map[string]int{"max 3": 3, "": 1} {
		w := newWorld(t)
		for _, name := range []string{"x", "y"} {
			w.window(name, untilOne)
			w.node(name, 3, labelled("pool", name))
		}
		w.group("b", 5, budget)
		w.until(time.Hour)
		assert.Len(t, w.evicted(), want, budget)
	}
}

func TestANodeIsOpenWhileAnyOfItsWindowsIs(t *testing.T) {
	w := newWorld(t)
	w.window("day", untilOne)
	w.window("afternoon", "12:30-15:00", func(spec *v1alpha1.GPUWindowSpec) { spec.NodeSelector = nil })
	w.node("n1", 1, labelled("pool", "day"))
	w.borrower("b", 1)
	w.until(3*time.Hour - time.Second)
	assert.Empty(t, w.evicted())
	w.after(time.Second)
	assert.Contains(t, w.lastEvent("b"), "the GPUWindow afternoon")
}

func TestAWindowThatIsMadeWhileClosedGivesItsWholeDeadline(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 5, labelled("pool", "night"))
	w.group("b", 5, "min 5")
	w.window("night", atNight)
	w.after(29 * time.Minute)
	assert.Empty(t, w.evicted())
	w.after(time.Minute)
	assert.Len(t, w.evicted(), 5)
}

func TestAWindowThatCannotBeReadAdmitsAndEvictsNobody(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2, labelled("pool", "odd"))
	w.borrower("running", 1)
	w.window("odd", untilOne, func(spec *v1alpha1.GPUWindowSpec) { spec.TimeZone = "Mars/Olympus" })
	w.borrower("waiting", 1)
	w.after(24 * time.Hour)
	assert.Empty(t, w.evicted())
	assert.Contains(t, w.lastEvent("waiting"), `which an operator must mend: the time zone "Mars/Olympus" is not in the IANA database`)
	assert.Contains(t, whyNot(store.Get[*v1alpha1.GPUWindow](w.store, "", "odd").Status.Conditions), "Invalid")
}

func TestAHoldStaysOnANodeThatBecomesPreemptibleOnly(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2, labelled("pool", "day"))
	w.lender("owner", 1, "")
	w.window("day", untilOne, preemptibleOnly)
	w.rawPod(acme, "raw", 1)
	w.start("owner")
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("owner"), w.nodeOf("raw")})
	w.editNode("n1", func(n *corev1.Node) { delete(n.Labels, "pool") })
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("raw"))
}

func TestANewLeaderFinishesARoundAndEvictsNobodyElse(t *testing.T) {
	crashes(t, func(w *world) {
		w.window("day", untilOne)
		w.node("n1", 10, labelled("pool", "day"))
		w.group("a", 5, "")
		w.group("b", 5, "max 2")
		w.settle()
		w.now = epoch.Add(time.Hour)
	}, func(w *world) {
		w.after(59 * time.Second)
		require.Equal(t, []string{"a4", "b3", "b4"}, w.evicted())
		w.after(time.Second)
		require.Equal(t, []string{"a3", "a4", "b3", "b4"}, w.evicted())
	})
}

func TestANodeThatComesUnderAClosedWindowGetsItsRounds(t *testing.T) {
	for how, change := range map[string]func(*world){
		"a label":        func(w *world) { w.editNode("n1", labelled("pool", "night")) },
		"a new selector": func(w *world) { edit(w, "", "night", func(x *v1alpha1.GPUWindow) { x.Spec.NodeSelector = nil }) },
	} {
		w := newWorld(t)
		w.window("night", atNight)
		w.window("day", "11:00-20:00", func(spec *v1alpha1.GPUWindowSpec) { spec.NodeSelector = nil })
		w.node("n1", 5)
		w.group("b", 5, "max 1")
		w.after(time.Hour)
		change(w)
		w.store.Remove(store.Get[*v1alpha1.GPUWindow](w.store, "", "day"))
		w.after(29 * time.Minute)
		assert.Len(t, w.evicted(), 1, how)
		w.after(time.Minute)
		assert.Len(t, w.evicted(), 5, how)
	}
}

func TestABorrowerThatIsTooLargeIsToldSo(t *testing.T) {
	w := newWorld(t)
	w.window("day", untilOne, preemptibleOnly)
	w.node("n1", 4, labelled("pool", "day"))
	w.borrower("b", 8)
	assert.Equal(t, "NoCapacity: no room: needs, on one node, 8 of class h100 (no node has more than 4); ask for fewer", w.lastEvent("b"))
}
