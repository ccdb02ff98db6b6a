package tenants_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// order is one unit that a tenant asks for.
type order struct {
	tenant client.Client
	object client.Object
	err    error
}

func (o *order) device() *v1alpha1.GPUDevice {
	if _, ok := o.object.(*v1alpha1.GPUDevice); ok {
		return rig.Device(o.object.GetNamespace(), o.object.GetName(), "", 0)
	}
	return templateOf(o.object, 0)
}

func byAge(a, b *order) int {
	return cmp.Or(a.object.GetCreationTimestamp().Compare(b.object.GetCreationTimestamp().Time),
		cmp.Compare(a.object.GetNamespace(), b.object.GetNamespace()), cmp.Compare(a.object.GetName(), b.object.GetName()))
}

// fiftyOrders come from five children of acme. Ten are VMIs, which are never refused for budget, so some orders always wait.
func (c cloud) fiftyOrders() (orders []*order) {
	c.t.Helper()
	for team := range 5 {
		namespace := fmt.Sprintf("%s-team%d", acme, team)
		tenant := c.Tenant(namespace)
		for i := range 10 {
			o := &order{tenant: tenant, object: rig.Device(namespace, fmt.Sprint("order-", i), "h100", 1)}
			if i%5 == 4 {
				o.object = rig.VMI(namespace, o.object.GetName(), rig.Class("h100", 1))
			}
			orders = append(orders, o)
		}
	}
	return orders
}

// race places all orders at once. One that no replica has answered is placed again.
func (c cloud) race(orders []*order) (wait func()) {
	var racing sync.WaitGroup
	for _, o := range orders {
		racing.Go(func() {
			_ = c.Await(c.t.Context(), "an answer", func(ctx context.Context) error { // The last answer is judged later.
				if o.err = o.tenant.Create(ctx, o.object); o.err != nil && lacks(o.err.Error(), "failed calling webhook") == nil {
					return o.err
				}
				return nil
			})
		})
	}
	return racing.Wait
}

func overBudget(limit, used int) []string {
	return []string{"1 of class h100", "in namespace " + acme + " ", fmt.Sprintf("total to %d,", limit), fmt.Sprintf("with %d in use", used)}
}

// outcome waits until every order is bound, or has been told the limit, the use and who set it. Those that wait are returned oldest first.
func (c cloud) outcome(orders []*order, limit, used int) (bound, waiting []*order) {
	c.t.Helper()
	c.Eventually("every order to be bound or told why not", func(context.Context) error {
		bound, waiting = nil, nil
		devices := c.Devices("")
		for _, o := range orders {
			if o.err != nil {
				continue
			}
			key := client.ObjectKeyFromObject(o.device())
			i := slices.IndexFunc(devices, func(d v1alpha1.GPUDevice) bool { return client.ObjectKeyFromObject(&d) == key })
			if i < 0 {
				return fmt.Errorf("there is no device %s", key)
			}
			if counted(&devices[i]) {
				bound = append(bound, o)
				continue
			}
			if err := lacks(fmt.Sprint(devices[i].Status.Conditions), append(overBudget(limit, used), "OverBudget")...); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			waiting = append(waiting, o)
		}
		return nil
	})
	slices.SortFunc(waiting, byAge)
	return bound, waiting
}

func (c cloud) checkRefusals(orders []*order) {
	c.t.Helper()
	for _, o := range orders {
		if o.err != nil {
			require.IsType(c.t, &v1alpha1.GPUDevice{}, o.object, "%v", o.err)
			c.forbidden(o.err, "OverBudget")
			c.Must(lacks(o.err.Error(), overBudget(7, 7)...))
		}
	}
}

var admissions = regexp.MustCompile(`(?m)^controller_runtime_webhook_requests_total\{code="200",webhook="/(?:gpudevices|vmis)"\} (\d+)`)

// answered returns how many orders each replica has judged.
func (c cloud) answered() (counts []int) {
	c.t.Helper()
	for _, binder := range c.Binders() {
		metrics, err := binder.Metrics(c.t.Context())
		c.Must(err)
		count := 0
		for _, match := range admissions.FindAllStringSubmatch(metrics, -1) {
			n, err := strconv.Atoi(match[1])
			c.Must(err)
			count += n
		}
		counts = append(counts, count)
	}
	return counts
}

func TestFiftyOrdersRaceForABudgetOfSeven(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(7))
	orders := c.fiftyOrders()
	before := c.answered()
	c.race(orders)()

	bound, waiting := c.outcome(orders, 7, 7)
	require.Len(t, bound, 7)
	c.checkRefusals(orders)
	c.used(budget, 7)
	assert.EqualValues(t, 7, history.peak(acme))
	for i, count := range c.answered() {
		assert.Greater(t, count, before[i], "orders judged by replica %d", i+1)
	}
	t.Logf("%d orders wait and %d were refused", len(waiting), 43-len(waiting))
	c.refused(orders[0].tenant, rig.Device(orders[0].object.GetNamespace(), "too-late", "h100", 1), overBudget(7, 7)...)

	// The latecomer would be first by name.
	c.nextSecond()
	latecomer := &order{object: rig.VMI(acme, "a-latecomer", rig.Class("h100", 1))}
	c.Create(latecomer.object)
	c.waits(latecomer.object, "OverBudget", overBudget(7, 7)...)
	orders = append(orders, latecomer)
	c.Edit(budget, func() { budget.Spec = total(10) })
	raised, _ := c.outcome(orders, 10, 10)
	assert.ElementsMatch(t, names(slices.Concat(bound, waiting[:3])), names(raised))

	c.Edit(budget, func() { budget.Spec = total(2) })
	lowered, _ := c.outcome(orders, 2, 10)
	assert.ElementsMatch(t, names(raised), names(lowered))
	for _, o := range lowered {
		device := o.device()
		c.Get(device)
		assert.Len(t, history.of(device), 1, "the places of %s", device.Name)
		if device.Status.Phase == v1alpha1.PhaseAttached {
			c.Running(o.object)
		}
	}
	c.used(budget, 10)
}

func names(orders []*order) (names []string) {
	for _, o := range orders {
		names = append(names, client.ObjectKeyFromObject(o.object).String())
	}
	return names
}

func TestALeadersLateBindsCannotBreakABudget(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(7))
	orders := c.fiftyOrders()

	// Three of the first leader's binds land. The rest are still on their way when it dies.
	leader := c.Leader()
	var binds atomic.Int32
	late := c.delay(func(r rig.Request) bool {
		return r.From == leader && storing(r, v1alpha1.PhaseBound, v1alpha1.PhaseAttached) && binds.Add(1) > 3
	})
	wait := c.race(orders)
	late.caught()
	leader.Kill()

	// They arrive at the worst time: the next leader has made its own decisions, and has stored none.
	next := c.delay(func(r rig.Request) bool {
		return r.From != leader && storing(r, v1alpha1.PhasePending, v1alpha1.PhaseBound, v1alpha1.PhaseAttached)
	})
	c.Must(leader.ExpireLease(t.Context()))
	next.caught()
	for _, answer := range late.land() {
		assert.Equal(t, http.StatusConflict, answer)
	}
	next.release()
	wait()

	bound, _ := c.outcome(orders, 7, 7)
	require.Len(t, bound, 7)
	c.checkRefusals(orders)
	c.used(budget, 7)
	assert.EqualValues(t, 7, history.peak(acme))
}
