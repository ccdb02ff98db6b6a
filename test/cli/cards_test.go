package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func (r *test) gpuNode(name string) *v1alpha1.GPUNode {
	r.t.Helper()
	inventory := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	r.Get(inventory)
	return inventory
}

func TestACordonUnderOneVMLeavesTheOtherHoldItsCards(t *testing.T) {
	r := use(t)
	a := rig.VM(acme, "a", rig.Class("h100", 1), rig.OnNode("gpu-1"))
	b := rig.VM(rival, "b", rig.Class("h100", 7), rig.OnNode("gpu-1"), rig.Hold())
	r.Create(a, b)
	card := rig.Addresses(r.Running(a))[0]
	r.Running(b)
	r.StopVM(b)
	before := r.DeviceIn(rival, "b-gpu-0", v1alpha1.PhaseBound)

	r.operator.ok("cordon", "gpu-1", card)
	inventory := r.gpuNode("gpu-1")
	r.Until("the agent to withhold the card", inventory, func() bool { return inventory.Status.Withheld == 1 })
	r.Settle()
	r.operator.sees("nodes gpu-1", "[H][H][H][H][H][H][H][C]  7 held, 1 cordoned", card+"  tenant-acme vm/a; cordoned")
	after := r.DeviceIn(rival, "b-gpu-0", v1alpha1.PhaseBound)
	assert.Equal(t, before.Status.BoundAt, after.Status.BoundAt)

	r.StartVM(b)
	addresses := rig.Addresses(r.Running(b))
	assert.Len(t, addresses, 7)
	assert.NotContains(t, addresses, card)
}

func TestACordonsReasonIsShownUntilTheUncordon(t *testing.T) {
	r := use(t)
	const card = "0000:11:00.0"
	assert.Equal(t, card+" on gpu-1 cordoned: RMA 4711\n", r.operator.ok("cordon", "gpu-1", card, "--reason", "RMA 4711"))
	notes := r.gpuNode("gpu-1").Spec.Notes
	require.Len(t, notes, 1)
	r.operator.ok("cordon", "gpu-1", card, "--reason", "fan\x1b[2J\nError")
	r.operator.ok("cordon", "gpu-1", card)
	assert.Equal(t, []v1alpha1.CordonNote{{ID: card, Reason: "fan\x1b[2J\nError", Since: notes[0].Since}}, r.gpuNode("gpu-1").Spec.Notes)

	line := card + " is cordoned since " + notes[0].Since.UTC().Format("2006-01-02T15:04:05Z") + `: fan\x1b[2J\nError` + "\n"
	r.operator.sees("nodes gpu-1", "gpu-1\n  "+line)
	r.operator.shows("doctor", "\nNote gpunode/gpu-1: "+line+"Nothing is wrong: the agents offer 27 units on 4 nodes.\n")

	r.operator.ok("cordon", "gpu-1", card, "--reason", strings.Repeat("é", 256))
	assert.Contains(t, r.operator.run("cordon", "gpu-1", card, "--reason", strings.Repeat("é", 257)).stderr, "has 257 characters, and may have 256")
	r.operator.ok("uncordon", "gpu-1", card)
	assert.Zero(t, r.gpuNode("gpu-1").Spec)
}

func TestAMissingCardIsShownUntilItIsForgotten(t *testing.T) {
	r := use(t)
	const card = "0000:3b:00.0"
	n := r.AddNode(rig.NodeSpec{Name: "t4s", Host: host.T4MDevs})
	r.Free("t4-4q", 16)
	assert.Contains(t, r.operator.run("forget", "t4s", card).stderr, card+" on t4s is not Missing")

	n.Agent.Kill()
	for _, u := range r.gpuNode("t4s").Status.Units {
		if u.Card == card {
			n.Host.Remove(u.ID)
		}
	}
	n.Host.Remove(card)
	r.Must(n.StartAgent(t.Context()))
	const wayOut = "run `kubectl gpuberth forget t4s " + card + "`"
	r.operator.sees("nodes t4s", "[ ][ ][ ][ ][M][M][M][M]  4 free, 4 missing", "Missing: has gone from the host with its card "+card, wayOut)
	assert.Contains(t, r.operator.finds("Error Missing gpunode/t4s"), wayOut)

	const first = "4b20d080-1b54-4048-85b3-000000000065"
	assert.Equal(t, first+" on t4s forgotten\n", r.operator.ok("forget", "t4s", first))
	r.operator.sees("nodes t4s", "4 free, 3 missing")
	assert.Equal(t, 3, strings.Count(r.operator.ok("forget", "t4s", "3b:00.0"), " on t4s forgotten\n"))
	assert.Len(t, r.gpuNode("t4s").Spec.Forgotten, 3, "the first entry has done its work")
	r.operator.sees("nodes t4s", "[ ][ ][ ][ ]  4 free\n")
	r.operator.finds()
}
