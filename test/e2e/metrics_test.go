package e2e

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// scrape sums our series over some replicas.
func scrape(r *rig.Test, binders ...*rig.Binder) map[string]float64 {
	sums := map[string]float64{}
	for _, binder := range binders {
		text, err := binder.Metrics(context.Background())
		r.Must(err)
		for line := range strings.Lines(text) {
			if fields := strings.Fields(line); strings.HasPrefix(line, "gpuberth_") {
				value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
				r.Must(err)
				sums[fields[0]] += value
			}
		}
	}
	return sums
}

func TestMetricsSummedOverReplicasCountEachUnitOnce(t *testing.T) {
	r := rig.Use(t)
	before := scrape(r, r.Binders()...)
	running, waiting := rig.VM(ns, "running", rig.Class("h100", 2)), rig.VM(ns, "waiting", rig.Class("h100", 9))
	r.Create(running, waiting, rig.Device(ns, "idle", "h100", 3))
	r.Running(running)
	r.DeviceIn(ns, "idle", v1alpha1.PhaseBound)
	r.Event(waiting, "NoCapacity")
	require.Error(t, r.Client.Create(t.Context(), rig.VMI(ns, "refused", rig.Class("a100", 1))))
	require.Error(t, r.Client.Create(t.Context(), rig.VMI(ns, "tried", rig.Class("a100", 1)), client.DryRunAll))

	want := map[string]float64{
		`gpuberth_leader`: 1,
		`gpuberth_units{class="h100",namespace="e2e",state="attached"}`: 2,
		`gpuberth_units{class="h100",namespace="e2e",state="held"}`:     3,
		`gpuberth_units{class="h100",namespace="e2e",state="pending"}`:  9,
		`gpuberth_class_allocatable_units{class="h100"}`:                16,
		`gpuberth_class_free_units{class="h100"}`:                       11,
		`gpuberth_class_ready{class="h100"}`:                            1,
		`gpuberth_waiting{kind="start",reason="NoCapacity"}`:            1,
	}
	for _, once := range []string{
		`gpuberth_wait_seconds_count{kind="start"}`, `gpuberth_wait_seconds_count{kind="order"}`,
		`gpuberth_refusals_total{reason="ClassNotFound",resource="virtualmachineinstances"}`,
	} {
		want[once] = before[once] + 1
	}
	r.Eventually("the metrics to settle", func(context.Context) error {
		got := scrape(r, r.Binders()...)
		for series, value := range want {
			if got[series] != value {
				return fmt.Errorf("%s is %v, not %v", series, got[series], value)
			}
		}
		return nil
	})
	assert.Positive(t, scrape(r, r.Leader())[`gpuberth_longest_wait_seconds{kind="start",reason="NoCapacity"}`])
}
