package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

// boundLine is in the binder's log once for each order that it binds.
const boundLine = "phase=Bound"

const floodTenant = "flood"

// measureCluster runs the scheduler and the binder, one after the other, on a real API server. It returns the time of the scheduler's decision.
func measureCluster(ctx context.Context, r *report, dir string, c *cloud) time.Duration {
	progress("loading it into a real API server")
	p := newPlane(ctx, dir)
	defer p.Stop()
	p.load(ctx, store.List[model.Object](c.store))
	batch := c.nodes * 3 / 10

	progress("measuring kube-scheduler, and bare writes")
	scheduler := p.measureScheduler(c, batch)
	bareRate, bareWrite := p.measureBareWrites(c, batch)

	progress("measuring the binder")
	binder := p.startBinder(false)
	atRest := peakRSS(binder.PID())
	idle := p.gateTimes(c, 100)
	r.atMost("Time at the gate, median, against a bare write", millis(median(idle)), millis(bareWrite), 10)
	p.calm(binder)
	rate := p.measureBinding(r, c, binder, batch)
	r.atLeast("Orders bound, against kube-scheduler's pods", rate, scheduler.rate, 1)
	r.atLeast("Orders bound, against bare, watched writes", rate, bareRate, 0.8)
	p.calm(binder)
	r.atMost("The binder's peak RSS, against kube-scheduler's", peakRSS(binder.PID()), scheduler.memory, 1)
	r.adds("The longest time at the gate under a flood, against the median", millis(p.measureFlood(r, c)), millis(median(idle)), 1000)
	p.calm(binder)
	p.measureTakeOver(r, c, binder)

	progress("adding pods that ask for no GPU")
	for first := 0; first < 20*c.nodes; first += c.nodes {
		pods := make([]model.Object, c.nodes)
		for i := range pods {
			pods[i] = c.plainPod(first + i)
		}
		p.load(ctx, pods)
	}
	binder = p.startBinder(false)
	defer binder.Kill()
	r.adds("The binder's peak RSS with 100,000 plain pods, against none", peakRSS(binder.PID()), atRest, 100)
	return scheduler.decision
}

func (p *plane) binderWrites(since time.Time, resource string) []cluster.Write {
	return slices.DeleteFunc(must(p.Writes(rig.Namespace, rig.BinderName, since)), func(w cluster.Write) bool { return !strings.HasPrefix(w.Resource, resource) })
}

// measureBinding has orders arrive while the binder is stopped, and times them from when it goes on.
func (p *plane) measureBinding(r *report, c *cloud, binder program, count int) amount {
	orders := c.orders(count)
	binder.Signal(syscall.SIGSTOP)
	p.put(p.ctx, orders)
	time.Sleep(time.Second)
	began := time.Now()
	binder.Signal(syscall.SIGCONT)
	p.await("the orders to be bound", func() bool { return binder.said(boundLine) >= count })
	binds := p.binderWrites(began, "gpudevices")
	last := slices.MaxFunc(binds, func(a, b cluster.Write) int { return a.At.Compare(b.At) }).At
	statuses := slices.DeleteFunc(slices.Concat(p.binderWrites(began, "gpubudgets"), p.binderWrites(began, "gpuclasses")), func(w cluster.Write) bool { return w.At.After(last) })
	r.note("Binding %d orders took %d writes to devices, and meanwhile %d to budgets and classes.", count, len(binds), len(statuses))
	p.calm(binder)
	p.remove(p.ctx, orders)
	return amount{float64(count) / last.Sub(began).Seconds(), "/s"}
}

// gateTimes starts VMIs one after the other, through admission. It returns how long a watch saw each one's pod gated.
func (p *plane) gateTimes(c *cloud, count int) (times []time.Duration) {
	tenant := c.tenants[3]
	check(client.IgnoreAlreadyExists(p.admin.Create(p.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: "default"}})))
	kubeVirt := must(rig.NewClient(p.account(virt.Namespace, "kubevirt-controller")))
	var list corev1.PodList
	check(p.admin.List(p.ctx, &list, client.InNamespace(tenant)))
	watch := must(p.admin.Watch(p.ctx, &list, &client.ListOptions{Namespace: tenant, Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}))
	defer watch.Stop()
	for i := range count {
		vmi := rig.VMI(tenant, c.name("vm"), rig.Class(classes[i%len(classes)], 1))
		check(kubeVirt.Create(p.ctx, vmi))
		pod, created := launcher(vmi), make(chan error)
		name := pod.Name
		go func() { created <- kubeVirt.Create(p.ctx, pod) }()
		var gated time.Time
		for event := range watch.ResultChan() {
			if seen := event.Object.(*corev1.Pod); seen.Name != name {
				continue
			} else if len(seen.Spec.SchedulingGates) == 0 {
				break
			} else if gated.IsZero() {
				gated = time.Now()
			}
		}
		expect(!gated.IsZero(), "%s was never gated", name)
		times = append(times, time.Since(gated))
		check(<-created)
		p.remove(p.ctx, []model.Object{pod, vmi})
		time.Sleep(100 * time.Millisecond)
	}
	return times
}

// measureFlood returns the longest time at the gate while another tenant sends orders as fast as sixteen clients can, and goes on past its limit.
func (p *plane) measureFlood(r *report, c *cloud) time.Duration {
	check(p.admin.Create(p.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: floodTenant}}))
	ctx, stop := context.WithCancel(p.ctx)
	var flood sync.WaitGroup
	var admitted, refused atomic.Int64
	for range 16 {
		flood.Go(func() {
			for ctx.Err() == nil {
				// No node is that large, so each waits.
				order := rig.Device(floodTenant, "", "h100", nodeSize+1)
				order.GenerateName = "order-"
				if err := p.admin.Create(ctx, order); err == nil {
					admitted.Add(1)
				} else if strings.Contains(err.Error(), string(model.TooManyOrders)) {
					refused.Add(1)
				}
			}
		})
	}
	var times []time.Duration
	for deadline := time.Now().Add(cluster.Patience); refused.Load() < 500; {
		expect(time.Now().Before(deadline), "the flood has not reached its limit")
		times = append(times, p.gateTimes(c, 5)...)
	}
	stop()
	flood.Wait()
	r.note("The flood had %d orders admitted and %d refused. The median of %d times at the gate was %s.", admitted.Load(), refused.Load(), len(times), millis(median(times)))
	return slices.Max(times)
}

// measureTakeOver ends the leader twice: with the flood's orders waiting, and without.
func (p *plane) measureTakeOver(r *report, c *cloud, leader program) {
	var flood v1alpha1.GPUDeviceList
	check(p.admin.List(p.ctx, &flood, client.InNamespace(floodTenant)))
	leader, crowded := p.replace(c, leader)
	for i := range flood.Items {
		p.remove(p.ctx, []model.Object{&flood.Items[i]})
	}
	leader, alone := p.replace(c, leader)
	leader.Signal(syscall.SIGTERM)
	<-leader.Done()
	r.note("A new leader's first bind came %s after its election, and %s with %d orders waiting.", alone, crowded, len(flood.Items))
}

// replace has a standby take over while one new order fits. It returns the time from its election until that has bound.
func (p *plane) replace(c *cloud, leader program) (program, amount) {
	standby := p.startBinder(true)
	leader.Signal(syscall.SIGTERM)
	<-leader.Done()
	ended, orders := time.Now(), c.orders(1)
	p.put(p.ctx, orders)
	defer p.remove(p.ctx, orders)
	p.await("the first bind", func() bool { return standby.said(boundLine) > 0 })
	var lease coordinationv1.Lease
	check(p.admin.Get(p.ctx, client.ObjectKey{Namespace: rig.Namespace, Name: rig.BinderName}, &lease))
	binds := slices.DeleteFunc(p.binderWrites(ended, "gpudevices/status"), func(w cluster.Write) bool { return w.Name != orders[0].GetName() })
	return standby, amount{binds[0].At.Sub(lease.Spec.AcquireTime.Time).Seconds(), "s"}
}
