package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

const floodTenant = "flood"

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
	ctx, stop := context.WithCancel(p.ctx) // It ends the loops, and cuts no request short.
	var flood sync.WaitGroup
	var admitted, refused atomic.Int64
	for range 16 {
		flood.Go(func() {
			for ctx.Err() == nil {
				// No node is that large, so each waits.
				order := rig.Device(floodTenant, "", "h100", nodeSize+1)
				order.GenerateName = "order-"
				if err := p.admin.Create(p.ctx, order); err == nil {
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

// measureMisfits returns the longest time at the gate while another tenant's older VMs wait for more CPU than any node has. Every stop wakes them all.
func (p *plane) measureMisfits(c *cloud) time.Duration {
	const count = 1000
	objects := c.waitingVMs(floodTenant, count, func(*corev1.Pod) {})
	waiting := p.watchFor(&v1alpha1.GPUDeviceList{}, count, func(obj runtime.Object) bool { return obj.(*v1alpha1.GPUDevice).Labels[naming.TemplateLabel] != "" })
	p.put(p.ctx, objects)
	<-waiting
	p.calm()
	defer p.remove(p.ctx, objects)
	return slices.Max(p.gateTimes(c, 100))
}
