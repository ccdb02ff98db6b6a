package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func median(samples []time.Duration) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)/2]) / float64(time.Millisecond)
}

// BenchmarkRefusal lets dry runs of an admitted VMI and of a refused one take turns. Each turn is in one
// of many namespaces, so that no refusal is spared its read by the rate limit.
func BenchmarkRefusal(b *testing.B) {
	r := rig.Use(b)
	const namespaces = 20
	for i := range namespaces {
		r.Namespace(fmt.Sprint("refusal-", i))
	}
	samples := map[string][]time.Duration{}
	for turn := 0; b.Loop(); turn++ {
		for _, class := range []string{"h100", "typo"} {
			began := time.Now()
			err := r.Client.Create(b.Context(), rig.VMI(fmt.Sprint("refusal-", turn%namespaces), "vm", rig.Class(class, 1)), client.DryRunAll)
			samples[class] = append(samples[class], time.Since(began))
			require.Equal(b, class == "typo", err != nil, err)
		}
	}
	b.ReportMetric(median(samples["h100"]), "ms/admission")
	b.ReportMetric(median(samples["typo"])/median(samples["h100"]), "refusal/admission")
}

// BenchmarkStartBesideRefusals times a VM with no GPU from its creation until it runs: alone, and then just after
// 100 VMs that name an unknown class have each been refused once, when KubeVirt retries them most often.
func BenchmarkStartBesideRefusals(b *testing.B) {
	r := rig.Use(b)
	r.Namespace("typos")
	r.Namespace(ns)
	start := func(name string) time.Duration {
		vm := rig.VM(ns, name)
		began := time.Now()
		r.Must(r.Client.Create(b.Context(), vm))
		r.Running(vm)
		took := time.Since(began)
		r.Delete(vm)
		r.Gone(vm)
		return took
	}
	var alone, beside []time.Duration
	for b.Loop() {
		alone = append(alone, start("alone"))
		var typos []*kubevirtv1.VirtualMachine
		for i := range 100 {
			typos = append(typos, rig.VM("typos", fmt.Sprint("vm", i), rig.Class("typo", 1)))
			r.Must(r.Client.Create(b.Context(), typos[i]))
		}
		for _, vm := range typos {
			r.Refusal(vm)
		}
		beside = append(beside, start("beside"))
		r.Must(r.Client.DeleteAllOf(b.Context(), &kubevirtv1.VirtualMachine{}, client.InNamespace("typos")))
		for _, vm := range typos {
			r.Gone(vm)
		}
	}
	b.ReportMetric(median(alone), "ms/alone")
	b.ReportMetric(median(beside)/median(alone), "beside/alone")
}
