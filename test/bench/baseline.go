package main

import (
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// schedulerFigures are kube-scheduler's, for one-GPU launchers on the large cluster.
type schedulerFigures struct {
	decision     time.Duration
	rate, memory amount
}

func (p *plane) measureScheduler(c *cloud, count int) schedulerFigures {
	address, certificate := must(cluster.ReservePort()), filepath.Join(p.dir, "ca")
	scheduler := p.run(must(cluster.Tool(p.ctx, "kube-scheduler")), "--kubeconfig", p.kubeconfig("scheduler", must(p.User("system:kube-scheduler"))),
		"--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=5000", "--bind-address=127.0.0.1", "--secure-port", strconv.Itoa(int(address.Port())),
		"--tls-cert-file", certificate+".crt", "--tls-private-key-file", certificate+".key", "--authorization-always-allow-paths=/metrics,/readyz")
	defer scheduler.Kill()
	https := must(rest.HTTPClientFor(rest.AnonymousClientConfig(p.Admin)))
	metric := func(name string) float64 {
		found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.*)$`).FindStringSubmatch(p.get(https, "https://"+address.String()+"/metrics"))
		expect(found != nil, "kube-scheduler has no metric %s", name)
		return must(strconv.ParseFloat(found[1], 64))
	}
	p.await("kube-scheduler", func() bool { return p.get(https, "https://"+address.String()+"/readyz") == "ok" })
	p.calm()

	var pods []model.Object
	for range count {
		tenant, class, _ := c.draw()
		vmi := rig.VMI(tenant, c.name("vm"), rig.Class(class, 1))
		vmi.UID = uuid.NewUUID()
		pods = append(pods, launcher(vmi))
	}
	scheduler.Signal(syscall.SIGSTOP)
	p.put(p.ctx, pods)
	defer p.remove(p.ctx, pods)
	p.calm()
	bound := p.watchFor(&corev1.PodList{}, count, func(obj runtime.Object) bool { return obj.(*corev1.Pod).Spec.NodeName != "" })
	began := time.Now()
	scheduler.Signal(syscall.SIGCONT)
	rate := perSecond(count, began, <-bound)
	const algorithm = "scheduler_scheduling_algorithm_duration_seconds"
	return schedulerFigures{
		rate:     rate,
		decision: time.Duration(metric(algorithm+"_sum") / metric(algorithm+"_count") * float64(time.Second)),
		memory:   peakRSS(scheduler.PID()),
	}
}

// orders returns new orders that all fit.
func (c *cloud) orders(count int) (orders []model.Object) {
	for range count {
		orders = append(orders, c.order(c.draw()))
	}
	return orders
}

// measureBareWrites does what the binder would to bind orders, with its rights and as many writers, and decides nothing.
// It returns the rate until a watch has shown them all, and the median time of one write when there is no other.
func (p *plane) measureBareWrites(c *cloud, count int) (rate amount, one time.Duration) {
	const writers, singles = 16, 200
	binder, label := must(rig.NewClient(p.account(rig.Namespace, rig.BinderName))), map[string]string{"bare": "true"}
	orders := c.orders(singles + count)
	for _, order := range orders {
		order.SetLabels(label)
	}
	p.put(p.ctx, orders)
	defer p.remove(p.ctx, orders)
	var list v1alpha1.GPUDeviceList
	check(binder.List(p.ctx, &list, client.MatchingLabels(label)))
	bind := func(device *v1alpha1.GPUDevice) error {
		device.Status = v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseBound, NodeName: "node-0000", BoundAt: new(metav1.Now())}
		meta.SetStatusCondition(&device.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Bound", Message: "held on node node-0000"})
		return binder.Status().Update(p.ctx, device)
	}

	p.calm()
	var times []time.Duration
	for i := range singles {
		began := time.Now()
		check(bind(&list.Items[i]))
		times = append(times, time.Since(began))
		time.Sleep(10 * time.Millisecond)
	}
	var group errgroup.Group
	group.SetLimit(writers)
	bound := p.watchFor(&v1alpha1.GPUDeviceList{}, count, isBound)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return bind(&list.Items[singles+i]) })
	}
	check(group.Wait())
	return perSecond(count, began, <-bound), median(times)
}

func isBound(obj runtime.Object) bool {
	return obj.(*v1alpha1.GPUDevice).Status.Phase == v1alpha1.PhaseBound
}

func perSecond(count int, from, to time.Time) amount {
	return amount{float64(count) / to.Sub(from).Seconds(), "/s"}
}
