package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestStartCostsThreeWrites(t *testing.T) {
	r := rig.Use(t)
	r.Namespace(ns)
	r.Settle()
	awaitRenewals(r, 1)

	began := time.Now()
	vm := rig.VM(ns, "train", rig.Class("h100", 2))
	r.Create(vm)
	pod := r.Launcher(vm)
	r.Running(vm)
	awaitRenewals(r, 2)
	made := writes(r, rig.BinderName, began, "leases", "events", "gpuclasses/status")
	// virt-controller gives a new launcher one condition, and that write may beat the pin.
	if i := slices.Index(made, "patch pods e2e/"+pod.Name+": 409"); i >= 0 && r.KubeVirt != nil {
		made = slices.Delete(made, i, i+1)
	}
	assert.Equal(t, []string{
		"create gpudevices e2e/train-gpu-0: 201",
		"update gpudevices/status e2e/train-gpu-0: 200",
		"patch pods e2e/" + pod.Name + ": 200",
	}, made)
}

func TestIdleClusterCostsNoWrites(t *testing.T) {
	r := rig.Use(t)
	running, stopped := rig.VM(ns, "running", rig.Class("h100", 8), rig.OnNode("gpu-1")), rig.VM(ns, "stopped", rig.Class("h100", 2), rig.OnNode("gpu-2"), rig.Hold())
	r.Create(running, stopped)
	r.Running(running)
	r.Running(stopped)
	r.StopVM(stopped)
	waiting := rig.VM(ns, "waiting", rig.Class("h100", 8))
	r.Create(waiting)
	r.Event(waiting, "NoCapacity")
	r.DeviceSays(ns, "waiting-gpu-0", "NoCapacity")
	r.Free("h100", 6)
	awaitUsers(r, "gpu-1", r.Running(running))
	for _, node := range []string{"gpu-2", "gpu-3", "gpu-4"} {
		awaitUsers(r, node)
	}
	held := rig.Device(ns, "stopped-gpu-0", "", 0)
	r.Until("the hold's record", held, func() bool { return held.Annotations[naming.RecordAnnotation] != "" })
	awaitRenewals(r, 2)

	// Long enough for every node's heartbeat, and for the binder to check on its last writes.
	began := time.Now()
	awaitRenewals(r, 9)
	assert.Empty(t, writes(r, rig.BinderName, began, "leases"))
	assert.Empty(t, writes(r, rig.AgentName, began))
}

// awaitRenewals lets time pass by the leader's own clock: it renews its lease every two seconds.
func awaitRenewals(r *rig.Test, n int) {
	since := time.Now()
	r.Eventually("renewals of the lease", func(context.Context) error {
		all, err := r.Writes(rig.Namespace, rig.BinderName, since)
		if renewals := len(slices.DeleteFunc(all, func(w cluster.Write) bool { return w.Resource != "leases" })); err == nil && renewals < n {
			return fmt.Errorf("%d of %d", renewals, n)
		}
		return err
	})
}

// writes lists in order what a service account has written, but for some resources.
func writes(r *rig.Test, account string, since time.Time, except ...string) (texts []string) {
	all, err := r.Writes(rig.Namespace, account, since)
	r.Must(err)
	slices.SortFunc(all, func(a, b cluster.Write) int { return a.At.Compare(b.At) })
	for _, write := range all {
		if !slices.Contains(except, write.Resource) {
			texts = append(texts, write.String())
		}
	}
	return texts
}
