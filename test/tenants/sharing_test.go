package tenants_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/node"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// oneNode leaves gpu-1 as the only place for the class h100.
func (c cloud) oneNode() {
	c.t.Helper()
	c.EditNode("gpu-2", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	c.Free("h100", 8)
}

// lender returns a stopped VM that holds and lends all of gpu-1.
func (c cloud) lender() *virtv1.VirtualMachine {
	c.t.Helper()
	c.oneNode()
	owner := c.vm(acme, "owner", rig.Class("h100", 8), rig.Hold(), rig.LendTo("*"))
	c.runs(owner, "gpu-1", 8)
	c.StopVM(owner)
	c.is(templateOf(owner, 0), v1alpha1.PhaseBound, "gpu-1")
	return owner
}

// borrowers runs VMIs of one size on gpu-1, and returns them oldest first. Ties in age go by name.
func (c cloud) borrowers(vmis, units int, options ...rig.VMOption) (running []*virtv1.VirtualMachineInstance) {
	c.t.Helper()
	for i := range vmis {
		running = append(running, rig.VMI(other, fmt.Sprint("borrower-", i), append(options, rig.Class("h100", units), rig.Preemptible())...))
		c.admitted(c.Client, running[i])
	}
	for i, vmi := range running {
		running[i] = c.runs(vmi, "gpu-1", units)
	}
	return running
}

// stopLingering lets the pod of a VMI that is being deleted end.
func (c cloud) stopLingering(pod *corev1.Pod) {
	c.t.Helper()
	c.Must(c.patch(c.Client, pod, `{"metadata": {"annotations": {%q: null}}}`, node.LingerAnnotation))
}

func (c cloud) evicted(vmi *virtv1.VirtualMachineInstance) {
	c.t.Helper()
	c.Eventually(vmi.Name+" to be evicted", func(ctx context.Context) error {
		var now virtv1.VirtualMachineInstance
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(vmi), &now); err != nil || now.UID != vmi.UID || now.DeletionTimestamp != nil {
			return client.IgnoreNotFound(err)
		}
		return errors.New("it has not been deleted")
	})
}

// killLeader waits until the other replica has taken over and planned.
func (c cloud) killLeader() {
	c.t.Helper()
	leader := c.Leader()
	leader.Kill()
	c.Must(leader.ExpireLease(c.t.Context()))
	c.Leader()
	c.Eventually("admission by the other replica", func(ctx context.Context) error {
		return c.Client.Create(ctx, rig.Device("default", "probe", "no-such-class", 1), client.DryRunAll)
	})
	c.Settle()
}

// evicting matches the deletion of a VMI.
func evicting(vmi client.Object) func(rig.Request) bool {
	return func(request rig.Request) bool {
		return request.Method == http.MethodDelete && strings.HasSuffix(request.Path, "/virtualmachineinstances/"+vmi.GetName())
	}
}

// dropFrom loses the present leader's matching writes on their way.
func (c cloud) dropFrom(matches func(rig.Request) bool) {
	leader := c.Leader()
	c.Intercept(func(request rig.Request, forward func() int) {
		if request.From != leader || !matches(request) {
			forward()
		}
	})
}

func (c cloud) metric(line string) {
	c.t.Helper()
	c.Eventually("the metric "+line, func(ctx context.Context) error {
		text, err := c.Leader().Metrics(ctx)
		if err == nil && !slices.Contains(strings.Split(text, "\n"), line) {
			return errors.New("it is not among the leader's")
		}
		return err
	})
}

func TestAnOwnerLendsItsGPUsAndTakesThemBack(t *testing.T) {
	c := use(t)
	owner := c.lender()
	borrower := c.vm(other, "batch", rig.Class("h100", 8), rig.Preemptible(), rig.Annotation(node.LingerAnnotation, ""), func(t *rig.Template) {
		t.Spec.TerminationGracePeriodSeconds = new(int64(86400))
	})
	vmi := c.runs(borrower, "gpu-1", 8)
	pod, borrowed := c.Launcher(borrower), templateOf(borrower, 0)
	c.Get(borrowed)
	assert.True(t, borrowed.Status.Borrowed)
	assert.Equal(t, int64(120), *vmi.Spec.TerminationGracePeriodSeconds)
	c.metric(`gpuberth_units{class="h100",namespace="tenant-other",state="borrowed"} 8`)
	c.metric(`gpuberth_class_lent_units{class="h100"} 8`)

	c.StartVM(owner)
	c.evicted(vmi)
	said := c.Event(borrower, "Reclaimed")
	assert.Contains(t, said, "stopped for a guaranteed VM in another namespace")
	assert.NotContains(t, said, "acme")
	c.Settle()
	c.waits(owner, "Reclaiming", "node gpu-1", "2m30s")

	c.stopLingering(pod)
	assert.ElementsMatch(t, rig.Addresses(vmi), rig.Addresses(c.runs(owner, "gpu-1", 8)))
	c.waits(borrower, "NoCapacity", "free or lent")
	c.metric(`gpuberth_waiting{kind="borrow",reason="NoCapacity"} 1`)

	c.StopVM(owner)
	c.runs(borrower, "gpu-1", 8)
}

// The model's tests show the bound itself, on their own clock.
func TestNoBorrowerCanKeepTheOwnerWaiting(t *testing.T) {
	c := use(t)
	c.RestartBinders("--reclaim-grace=1s")
	owner := c.lender()
	borrowers := c.borrowers(4, 2, rig.Annotation(node.DeafAnnotation, ""))
	tenant := c.Tenant(other)

	// All ignore their shutdown. The first does no more.
	const finalizer = `{"metadata": {"finalizers": %s}}`
	guarded := []client.Object{borrowers[1], c.Launcher(borrowers[1]), templateOf(borrowers[1], 0)}
	for _, object := range guarded {
		c.Edit(object, func() { object.SetFinalizers(append(object.GetFinalizers(), "example.com/mine")) })
	}
	c.Must(tenant.Delete(t.Context(), c.Launcher(borrowers[2]), client.GracePeriodSeconds(86400)))
	// KubeVirt finds a VMI's pods by this label, and so will never delete this one.
	hidden := c.Launcher(borrowers[3])
	c.Must(c.patch(tenant, hidden, `{"metadata": {"labels": {%q: null}}}`, virtv1.CreatedByLabel))

	c.StartVM(owner)
	c.waits(owner, "Reclaiming", "within 31s")
	c.runs(owner, "gpu-1", 8)
	for _, object := range guarded {
		c.Must(client.IgnoreNotFound(c.patch(c.Client, object, finalizer, "null")))
	}
}

func TestALeaderThatDiesInAReclaimLeavesItToTheNext(t *testing.T) {
	c := use(t)
	c.oneNode()
	guaranteed := c.runs(c.vm(ops, "guaranteed", rig.Class("h100", 2)), "gpu-1", 2)
	borrowers := c.borrowers(3, 2)

	hopeless := c.vm(dev, "hopeless", rig.Class("h100", 2), rig.CPU("100"))
	c.waits(hopeless, "NoFit", "cpu")
	c.dropFrom(evicting(borrowers[1]))
	vm := c.vm(acme, "needs-three", rig.Class("h100", 3))
	c.evicted(borrowers[2])
	c.waits(vm, "Reclaiming")
	c.undisturbed(borrowers[1])

	c.killLeader()
	c.runs(vm, "gpu-1", 3)
	c.evicted(borrowers[1])
	c.metric(`gpuberth_evictions_total{reason="Reclaimed"} 1`)
	c.undisturbed(borrowers[0])
	c.undisturbed(guaranteed)
}

// hours returns hours in Kathmandu, which is 5:45 ahead of UTC, from some time from now to another.
func hours(from, to time.Duration) string {
	now := time.Now().UTC().Add(5*time.Hour + 45*time.Minute)
	return now.Add(from).Format("15:04-") + now.Add(to).Format("15:04")
}

func TestAWindowClosesInRoundsUnderALeaderThatDies(t *testing.T) {
	c := use(t)
	window := &v1alpha1.GPUWindow{ObjectMeta: metav1.ObjectMeta{Name: "night"}, Spec: v1alpha1.GPUWindowSpec{
		Hours: hours(-time.Hour, time.Hour), TimeZone: "Asia/Kathmandu", EvictPeriod: &metav1.Duration{Duration: time.Hour},
	}}
	c.oneNode()
	c.Create(window)
	c.metric(`gpuberth_window_open{window="night"} 1`)
	guaranteed := c.runs(c.vm(acme, "guaranteed", rig.Class("h100", 1)), "gpu-1", 1)
	borrowers := c.borrowers(4, 1, rig.Annotation("gpuberth.io/disruption-group", "farm"), rig.Annotation("gpuberth.io/max-unavailable", "30%"))

	c.dropFrom(evicting(borrowers[2]))
	c.Edit(window, func() { window.Spec.Hours = hours(2*time.Hour, 3*time.Hour) })
	c.evicted(borrowers[3])
	assert.Contains(t, c.Event(borrowers[3], "WindowClosed"), "the GPUWindow night")
	c.waits(c.vm(other, "late", rig.Class("h100", 1), rig.Preemptible()), "WindowClosed", "the GPUWindow night, which opens at")

	c.killLeader()
	c.Gone(borrowers[2])
	c.Settle()
	c.undisturbed(borrowers[0])
	c.undisturbed(borrowers[1])

	c.Edit(window, func() { window.Spec.Deadline = &metav1.Duration{} })
	c.evicted(borrowers[0])
	c.evicted(borrowers[1])
	c.undisturbed(guaranteed)
}

func TestABadWindowOrScoringIsRefusedWithTheCause(t *testing.T) {
	c := use(t)
	create := func(spec v1alpha1.GPUWindowSpec) error {
		return c.Client.Create(t.Context(), &v1alpha1.GPUWindow{ObjectMeta: metav1.ObjectMeta{Name: "w"}, Spec: spec}, client.DryRunAll)
	}
	for _, hours := range []string{"00:00_01:00", "0:00", "1:0-0:0", "63:59-23:59"} {
		require.ErrorContains(t, create(v1alpha1.GPUWindowSpec{Hours: hours}), "hours must be two times of day", hours)
	}
	for _, zone := range []string{"Mars/Olympus", "Local", "+02:00", "europe/berlin"} {
		require.ErrorContains(t, create(v1alpha1.GPUWindowSpec{Hours: "0:00-0:00", TimeZone: zone}), "timeZone must be a name in the IANA database", zone)
	}
	require.NoError(t, create(v1alpha1.GPUWindowSpec{Hours: " 1:00-0:00 ", TimeZone: "Europe/Berlin", Days: []string{"mon", "Friday"}}))
	require.NoError(t, c.Tenant(acme).List(t.Context(), &v1alpha1.GPUWindowList{}))

	for scoring, cause := range map[string]string{
		`{"strategy": "RequestedToCapacityRatio"}`: "needs a shape",
		`{"weights": {"gpu": 0}}`:                  "at least one of the weights",
	} {
		require.ErrorContains(t, c.patch(c.Client, classNamed("h100"), `{"spec": {"scoring": %s}}`, scoring), cause)
	}
}

// Each step ends the oldest VM of one GPU, when the next is already waiting.
func TestALargeOrderUnderAStreamOfSmallOnes(t *testing.T) {
	for name, earmarks := range map[string]bool{"binds with earmarks": true, "starves without": false} {
		t.Run(name, func(t *testing.T) {
			c := use(t)
			c.RestartBinders(map[bool]string{true: "--earmark-after=1s", false: "--earmark-after=0"}[earmarks])
			c.oneNode()
			var stream []*virtv1.VirtualMachineInstance
			arrive := func() *virtv1.VirtualMachineInstance {
				stream = append(stream, rig.VMI(other, fmt.Sprint("small-", len(stream)), rig.Class("h100", 1)))
				c.admitted(c.Client, stream[len(stream)-1])
				return stream[len(stream)-1]
			}
			for range 8 {
				arrive()
			}
			c.Free("h100", 0)
			large := c.vm(acme, "large", rig.Class("h100", 8))
			order := templateOf(large, 0)
			if c.waits(large, "NoCapacity"); earmarks {
				c.says(order, "NoCapacity", "node gpu-1 is earmarked for it")
			}
			for i := range 8 {
				c.Launcher(arrive())
				c.Delete(stream[i])
				c.Gone(stream[i])
				if !earmarks {
					c.runs(stream[8+i], "gpu-1", 1)
				} else if i == 3 {
					c.killLeader()
				}
			}
			if earmarks {
				c.runs(large, "gpu-1", 8)
			} else {
				c.waits(large, "NoCapacity")
			}
		})
	}
}
