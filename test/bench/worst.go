package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const (
	worstTenant = "worst"
	rawName     = "example.com/raw"
	crowd       = 10_000
)

// measureWorst times one tenant's starts while another does its worst. What that one has done stays, and then the leader is replaced.
func measureWorst(ctx context.Context, r *report, dir string, c *cloud) {
	progress("loading it into a real API server, for the worst tenant")
	p := newPlane(ctx, dir)
	defer p.Stop()
	p.load(ctx, slices.Concat(store.List[model.Object](c.store), c.rawNodes()))
	check(p.admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: worstTenant}}))
	binder := p.startBinder(false)
	idle := millis(median(p.gateTimes(c, 50)))
	beside := func(what string, times []time.Duration) {
		r.adds("The longest time at the gate beside "+what+", against the median", millis(slices.Max(times)), idle, 1000)
	}
	// The starts are timed from when the objects are stored, while the binder is still at work on them.
	for _, attack := range []struct {
		what    string
		objects []model.Object
	}{
		{"200 objects at the size limit", c.largeObjects(100)},
		{"pods with thousands of affinity terms", c.tangledPods(200)},
		{"10,000 waiting raw-name pods", c.waitingRawPods()},
		{"10,000 waiting VMs", c.waitingVMs(worstTenant, crowd, func(*corev1.Pod) {})},
	} {
		p.put(ctx, attack.objects)
		beside(attack.what, p.gateTimes(c, 50))
	}
	beside("edits to idle devices in a loop", p.whileEditing(r, c))
	binder, took := p.replace(c, binder)
	defer binder.Kill()
	r.note("With all that in place, a new leader's first bind came %s after its election.", took)
}

// rawNodes have a class that may be asked for by its resource name.
func (c *cloud) rawNodes() []model.Object {
	objects := []model.Object{&v1alpha1.GPUClass{
		ObjectMeta: metav1.ObjectMeta{Name: "raw"}, Spec: v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, ResourceName: rawName},
	}}
	for i := range c.nodes / 10 {
		node := c.node(c.nodes + i)
		delete(node.Status.Allocatable, corev1.ResourceName(naming.ClassPrefix+classes[(c.nodes+i)%len(classes)]))
		node.Status.Allocatable[rawName] = *resource.NewQuantity(nodeSize, resource.DecimalSI)
		objects = append(objects, node)
	}
	return objects
}

// waitingVMs returns VMIs and their launchers, which ask for more CPU than any node has. Every stop wakes them all.
func (c *cloud) waitingVMs(tenant string, count int, change func(*corev1.Pod)) (objects []model.Object) {
	for i := range count {
		vmi := rig.VMI(tenant, c.name("vm"), rig.Class(classes[i%len(classes)], 1))
		expect(c.AdmitVMI(vmi) == nil, "%s is refused", vmi.Name)
		vmi.UID, vmi.CreationTimestamp = uuid.NewUUID(), metav1.NewTime(c.now)
		pod := launcher(vmi)
		pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("1000")
		expect(c.AdmitPod(pod, true) == nil, "%s is refused", pod.Name)
		change(pod)
		objects = append(objects, vmi, pod)
	}
	return objects
}

func (c *cloud) waitingRawPods() (objects []model.Object) {
	for range crowd {
		pod := rig.Pod(worstTenant, c.name("raw"), rawName, 1)
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{rawName: resource.MustParse("1"), corev1.ResourceCPU: resource.MustParse("1000")}
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: naming.Gate}}
		pod.UID, pod.CreationTimestamp = uuid.NewUUID(), metav1.NewTime(c.now)
		objects = append(objects, pod)
	}
	return objects
}

// largeObjects are orders whose annotations are full, so that no leader can touch them, and launchers of over a mebibyte.
func (c *cloud) largeObjects(each int) (objects []model.Object) {
	for range each {
		order := c.order(worstTenant, "h100", nodeSize+1)
		order.Annotations = map[string]string{"pad": strings.Repeat("x", 256<<10-10)}
		objects = append(objects, order)
	}
	return append(objects, c.waitingVMs(worstTenant, each, func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 1400<<10)}
	})...)
}

// tangledPods are launchers at the limit on rules and past it, and running pods with no GPU, which admission never sees.
func (c *cloud) tangledPods(each int) []model.Object {
	shunning := func(terms int) func(*corev1.Pod) {
		return func(pod *corev1.Pod) {
			rules := &corev1.PodAntiAffinity{}
			for i := range terms {
				rules.RequiredDuringSchedulingIgnoredDuringExecution = append(rules.RequiredDuringSchedulingIgnoredDuringExecution, corev1.PodAffinityTerm{
					LabelSelector:     &metav1.LabelSelector{MatchLabels: map[string]string{"shunned": fmt.Sprint(i)}},
					NamespaceSelector: &metav1.LabelSelector{}, TopologyKey: corev1.LabelHostname,
				})
			}
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: rules}
		}
	}
	objects := slices.Concat(c.waitingVMs(worstTenant, each, shunning(64)), c.waitingVMs(worstTenant, each/4, shunning(4000)))
	for i := range each / 4 {
		pod := c.plainPod(i)
		pod.Namespace = worstTenant
		shunning(4000)(pod)
		objects = append(objects, pod)
	}
	return objects
}

// whileEditing times starts while four clients change the selectors and the loans of 200 holds as fast as they can.
func (p *plane) whileEditing(r *report, c *cloud) []time.Duration {
	var holds []model.Object
	for i := range 200 {
		hold := c.order(worstTenant, "raw", 1)
		hold.Status = v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseBound, NodeName: c.node(c.nodes + i).Name}
		holds = append(holds, hold)
	}
	p.put(p.ctx, holds)
	ctx, stop := context.WithCancel(p.ctx) // It ends the loops, and cuts no request short.
	var loops sync.WaitGroup
	var edits atomic.Int64
	for range 4 {
		loops.Go(func() {
			for ctx.Err() == nil {
				n := int(edits.Add(1))
				patch := fmt.Appendf(nil, `{"spec": {"lendTo": "n%d", "nodeSelector": {%q: "zone-%d"}}}`, n, corev1.LabelTopologyZone, n%7)
				check(p.admin.Patch(p.ctx, holds[n%len(holds)].DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch)))
			}
		})
	}
	times := p.gateTimes(c, 50)
	stop()
	loops.Wait()
	r.note("The loop made %d edits while 50 starts were timed.", edits.Load())
	return times
}
