package model_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

// busyCluster has 8 GPUs a node, 6 of them in running VMs and 1 held, and a tenant with a budget for every 10 nodes.
// A tenth of the tenants have an order that waits for its budget.
func busyCluster(b *testing.B, nodes int) *world {
	w := newWorld(b)
	w.budget("tenant-root", "b", total(1_000_000))
	for i := range nodes {
		name, tenant := fmt.Sprintf("n%04d", i), fmt.Sprintf("tenant-t%d", i/10)
		if i%10 == 0 {
			w.budget(tenant, "b", total(100))
		}
		if i%100 == 10 {
			w.device(tenant, "waiting", "h100", 101)
		}
		w.node(name, 8)
		w.device(tenant+"-dev", name, "h100", 1, in(v1alpha1.PhaseBound, name))
		for j := range 3 {
			vm := fmt.Sprintf("%s-prod/%s-%d", tenant, name, j)
			w.vm(vm, h100s(2))
			w.begin(vm)
		}
		w.settle()
	}
	return w
}

func startAndStop(w *world) {
	const vm = "tenant-t0-dev/bench"
	v := w.newVMI(vm)
	require.Nil(w, w.AdmitVMI(v))
	w.store.Put(v)
	p := w.newLauncher(v)
	require.Nil(w, w.AdmitPod(p, true))
	w.store.Put(p)
	w.settle()
	require.Equal(w, v.UID, w.getDevice(vm+"-gpu-0").Status.AttachedTo.UID)
	w.store.Remove(p)
	w.store.Remove(v)
	w.settle()
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkScale reports what ordinary work costs on 5,000 nodes as a multiple of its cost on 50.
func BenchmarkScale(b *testing.B) {
	small, large := busyCluster(b, 50), busyCluster(b, 5000)
	small.vm("tenant-t0-dev/bench", h100s(1))
	large.vm("tenant-t0-dev/bench", h100s(1))
	for _, work := range []struct {
		name string
		do   func(*world)
	}{
		{"StartAndStop", startAndStop},
		{"CheckOrder", func(w *world) { require.Nil(w, w.CheckOrder("tenant-t0-dev", "h100", 1)) }},
		{"NodeChange", func(w *world) {
			for _, gpus := range []int{9, 8} {
				w.editNode("n0025", offering(rawName, gpus))
				w.settle()
			}
		}},
	} {
		b.Run(work.name, func(b *testing.B) {
			var spent [2]time.Duration
			for b.Loop() {
				for i, w := range []*world{small, large} {
					began := time.Now()
					work.do(w)
					spent[i] += time.Since(began)
				}
			}
			b.ReportMetric(float64(spent[1].Nanoseconds())/float64(b.N), "ns/op")
			b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-of-50-nodes")
		})
	}
	b.Run("TakeOver", func(b *testing.B) {
		objects := store.List[model.Object](large.store)
		var grown float64
		for b.Loop() {
			before := heapInUse()
			fresh := large.rebuilt()
			for more := true; more; {
				more = fresh.Plan(large.now).Wake.Equal(large.now)
			}
			grown = heapInUse() - before
			runtime.KeepAlive(fresh)
		}
		b.ReportMetric(grown/(1<<20), "MiB")
		b.ReportMetric(float64(len(objects)), "objects")
	})
}
