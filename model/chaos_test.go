package model_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

const (
	chaosBudget   = 7
	chaosNodeSize = 4
)

// chaos is a world whose admission is current, but whose leader sees each kind
// late, has its writes delayed and reordered, and is replaced now and then.
type chaos struct {
	*world
	t       *rapid.T
	leader  *model.Snapshot
	unseen  map[string][]func()
	unsent  []*model.Action
	healthy bool // no node fails, so nothing may ever be over-booked
}

func newChaos(t *rapid.T, healthy bool) *chaos {
	c := &chaos{t: t, healthy: healthy, leader: model.New(testOptions()), unseen: map[string][]func(){}}
	c.world = &world{TestingT: t, options: testOptions(), Snapshot: model.New(testOptions()), now: epoch}
	c.store = store.New(func(obj model.Object, exists bool) {
		store.Feed(c.Snapshot)(obj, exists)
		kind := reflect.TypeOf(obj).String()
		c.unseen[kind] = append(c.unseen[kind], func() { store.Feed(c.leader)(obj, exists) })
	})
	c.classes()
	c.budget(acme, "b", total(chaosBudget))
	for _, name := range chaosNodes {
		c.node(name, chaosNodeSize, offering(l40s, 2))
	}
	for i, vm := range chaosVMs {
		c.vm(vm, append(chaosTerms[i%len(chaosTerms)], h100s(1))...)
	}
	c.quiesce()
	return c
}

var (
	chaosNodes   = []string{"n1", "n2", "n3"}
	chaosVMs     = []string{"a", "b", "c", "tenant-acme-dev/d", "other/e", "other/f", "tenant-acme-dev/g", "h"}
	chaosDevices = []string{"x", "y"}
	chaosTerms   = [][]func(*template){
		nil, {holding}, {preemptible}, {holding, annotated(naming.LendToAnnotation, "*")}, {preemptible},
		{holding, annotated(naming.LendToAnnotation, acme)}, {preemptible, annotated(naming.DisruptionGroupAnnotation, "g")},
	}
	chaosShapes = [][]string{
		{h100}, {h100, h100}, {h100, h100, h100, h100}, {h100, l40s}, {rawName}, {rawName, h100},
		{"device.gpuberth.io/x"}, {"device.gpuberth.io/x", "device.gpuberth.io/y"}, {"device.gpuberth.io/y", h100},
	}
)

func pick[T any](c *chaos, from []T) T {
	return rapid.SampledFrom(from).Draw(c.t, "pick")
}

func (c *chaos) user() {
	vm, device := pick(c, chaosVMs), pick(c, chaosDevices)
	switch running := c.vmi(vm); pick(c, []string{"edit", "start", "start", "start", "stop", "reap", "reap", "device", "pod", "window"}) {
	case "edit":
		c.editVM(vm, gpus(pick(c, chaosShapes)...))
		terms := pick(c, chaosTerms)
		c.editVM(vm, func(t *template) {
			t.ObjectMeta.Annotations = nil
			apply(t, terms)
		})
	case "start":
		if v := c.newVMI(vm); running == nil && c.AdmitVMI(v) == nil {
			c.store.Put(v)
			c.launch(vm, cpus(pick(c, []int{1, 1, 40})))
		}
	case "stop":
		if running != nil {
			c.store.Remove(running)
		}
	case "window":
		if w := store.Get[*v1alpha1.GPUWindow](c.store, "", "w"); w != nil {
			c.store.Remove(w)
		} else {
			opens, only := c.now.Add(pick(c, []time.Duration{-time.Hour, 3 * time.Minute})), pick(c, []bool{false, true})
			c.window("w", opens.Format("15:04-")+c.now.Add(8*time.Minute).Format("15:04"), func(spec *v1alpha1.GPUWindowSpec) {
				spec.NodeSelector, spec.PreemptibleOnly = map[string]string{corev1.LabelHostname: "n1"}, only
			})
		}
	case "reap":
		c.reapVM(vm)
	case "device":
		if d := c.getDevice(device); d != nil {
			c.store.Delete(d, c.now)
		} else {
			c.device(acme, device, "h100", pick(c, []int{1, 2}), lendingTo(pick(c, []string{"", "*", acme})))
		}
	case "pod":
		if len(c.pods(device)) > 0 {
			c.removePods(device)
		} else {
			c.rawPod(acme, device, 1)
		}
	}
}

// reapVM ends an evicted VMI, and the pods of VMIs that have gone.
func (c *chaos) reapVM(vm string) {
	running := c.vmi(vm)
	if running != nil && running.DeletionTimestamp != nil {
		c.store.Remove(running)
		running = nil
	}
	for _, p := range c.pods(vm) {
		if running == nil || p.OwnerReferences[0].UID != running.UID {
			c.store.Remove(p)
		}
	}
}

func (c *chaos) fault() {
	name := pick(c, chaosNodes)
	n := store.Get[*corev1.Node](c.store, "", name)
	switch {
	case n == nil:
		c.node(name, chaosNodeSize, offering(l40s, 2))
	case c.healthy:
		c.editNode(name, cordoned(!n.Spec.Unschedulable))
	case pick(c, []int{0, 1, 2, 3, 4, 5}) == 0:
		c.store.Remove(n)
	default:
		c.editNode(name, pick(c, []func(*corev1.Node){
			c.ready(corev1.ConditionTrue), c.ready(corev1.ConditionUnknown), cordoned(!n.Spec.Unschedulable),
			offering(rawName, 2), offering(rawName, chaosNodeSize), labelled("gpu", "none"), labelled("gpu", "h100"),
		}))
	}
}

func (c *chaos) deliver(kind string, most int) {
	for ; most > 0 && len(c.unseen[kind]) > 0; most-- {
		next := c.unseen[kind][0]
		c.unseen[kind] = c.unseen[kind][1:]
		next()
	}
}

func (c *chaos) plan() {
	plan := c.leader.Plan(c.now)
	c.unsent, c.warnings = append(c.unsent, plan.Actions...), append(c.warnings, plan.Warnings...)
}

func (c *chaos) write(i int) {
	action := c.unsent[i]
	c.unsent = slices.Delete(c.unsent, i, i+1)
	if v, ok := action.Object().(*virtv1.VirtualMachineInstance); ok {
		if stored := c.vmi(v.Namespace + "/" + v.Name); stored != nil && stored.UID == v.UID {
			require.Equal(c.t, "true", stored.Annotations[naming.PreemptibleAnnotation], "the guaranteed VMI %s is evicted", v.Name)
		}
	}
	landed := c.store.Apply(action, c.now)
	if d, ok := action.Object().(*v1alpha1.GPUDevice); ok {
		c.t.Log(action.Verb, d.Name, *d.Spec.Count, outline(d), landed, whyNot(d.Status.Conditions))
	}
	c.checkSafety()
}

// lag does one small piece of the leader's work.
func (c *chaos) lag() {
	switch pick(c, []string{"see", "see", "plan", "write"}) {
	case "see":
		kinds := slices.DeleteFunc(slices.Sorted(maps.Keys(c.unseen)), func(kind string) bool { return len(c.unseen[kind]) == 0 })
		if len(kinds) > 0 {
			c.deliver(pick(c, kinds), pick(c, []int{1, 100}))
		}
	case "write":
		if len(c.unsent) > 0 {
			c.write(rapid.IntRange(0, len(c.unsent)-1).Draw(c.t, "write"))
		}
	}
	c.plan()
}

// failOver loses the leader with its unsent writes.
func (c *chaos) failOver() {
	c.unseen, c.unsent, c.leader = map[string][]func(){}, nil, c.rebuilt()
}

func (c *chaos) round() bool {
	for _, kind := range slices.Sorted(maps.Keys(c.unseen)) {
		c.deliver(kind, len(c.unseen[kind]))
	}
	c.plan()
	wrote := len(c.unsent) > 0
	for len(c.unsent) > 0 {
		c.write(0)
	}
	return wrote
}

func (c *chaos) quiesce() {
	for rounds := 0; c.round(); rounds++ {
		require.Less(c.t, rounds, 100, "the leader never comes to rest")
	}
}

// checkSafety reads only what is stored.
func (c *chaos) checkSafety() {
	devices := store.List[*v1alpha1.GPUDevice](c.store)
	replaced := map[types.UID]bool{}
	for _, d := range devices {
		for _, uid := range d.Status.Replaces {
			replaced[uid] = true
		}
	}
	booked, covered, charged := map[string]int64{}, map[string]int64{}, int64(0)
	var owed int64
	for _, d := range devices {
		count, occupies := int64(*d.Spec.Count), d.Status.Phase == v1alpha1.PhaseBound || d.Status.Phase == v1alpha1.PhaseAttached
		if replaced[d.UID] {
			continue
		}
		if d.Status.Borrowed {
			if d.Namespace != "other" {
				owed += count
			}
			continue
		}
		if d.Namespace != "other" && (occupies || d.Status.Phase == v1alpha1.PhaseLost) {
			charged += count
		}
		if occupies && d.Spec.ClassName == "h100" {
			booked[d.Status.NodeName] += count
			if d.Status.AttachedTo != nil {
				covered[d.Status.NodeName+string(d.Status.AttachedTo.UID)] += count
			}
		}
	}
	inPods := map[string]int64{}
	for _, p := range store.List[*corev1.Pod](c.store) {
		if node := p.Annotations[naming.NodeAnnotation]; node != "" {
			request := p.Spec.Containers[0].Resources.Requests[rawName]
			inPods[node] += request.Value()
			if p.Annotations[naming.PreemptibleAnnotation] != "true" {
				booked[node] += max(request.Value()-covered[node+p.Annotations[naming.VMIAnnotation]], 0)
			}
		}
	}
	require.LessOrEqual(c.t, max(charged, owed), int64(chaosBudget), "a budget is exceeded: %v", c.devices())
	for _, node := range chaosNodes {
		require.LessOrEqual(c.t, inPods[node], int64(chaosNodeSize), "a unit of %s is given twice", node)
		if c.healthy {
			require.LessOrEqual(c.t, booked[node], int64(chaosNodeSize), "a held unit of %s is taken: %v", node, c.devices())
		}
	}
}

// checkAtRest holds the leader to a snapshot that has seen only the present:
// any difference is a stale index, or a task that nothing woke.
func (c *chaos) checkAtRest() {
	for range 4 {
		c.quiesce()
		for _, vm := range chaosVMs {
			c.reapVM(vm)
		}
		c.quiesce()
		c.now = c.now.Add(6 * time.Minute)
	}
	c.quiesce()
	fresh := c.rebuilt()
	for _, class := range []string{"h100", "l40s"} {
		for _, node := range chaosNodes {
			require.Equal(c.t, fresh.FreeOnNode(node, class), c.leader.FreeOnNode(node, class), "%s on %s", class, node)
		}
		require.Equal(c.t, fresh.Census().Classes[class], c.leader.Census().Classes[class])
		require.Equal(c.t, fmt.Sprint(fresh.ClassCapacity(class)), fmt.Sprint(c.leader.ClassCapacity(class)))
		require.Equal(c.t, fresh.CheckOrder(acme, class, chaosBudget+1), c.leader.CheckOrder(acme, class, chaosBudget+1))
	}
	for _, action := range fresh.Plan(c.now).Actions {
		before, wasDevice := action.Before.(*v1alpha1.GPUDevice)
		require.True(c.t, wasDevice && action.Verb == model.UpdateStatus, "left undone: %s %T %s", action.Verb, action.Object(), action.Object().GetName())
		require.Equal(c.t, outline(before), outline(action.After.(*v1alpha1.GPUDevice)), before.Name)
	}

	for _, d := range store.List[*v1alpha1.GPUDevice](c.store) {
		if c.healthy && len(c.evicted()) == 0 {
			require.NotContains(c.t, whyNot(d.Status.Conditions), "Reclaiming", "%s waits for borrowers, and none is ending", d.Name)
		}
		if d.Status.Phase != v1alpha1.PhaseBound && d.Status.Phase != v1alpha1.PhaseAttached {
			require.NotEmpty(c.t, whyNot(d.Status.Conditions), "the device %s waits silently", d.Name)
		}
	}
	for _, v := range store.List[*virtv1.VirtualMachineInstance](c.store) {
		if vm := v.Namespace + "/" + v.Name; c.nodeOf(vm) == "" {
			require.NotEmpty(c.t, c.told(vm), "the VM %s waits silently", vm)
		}
	}
}

func outline(d *v1alpha1.GPUDevice) string {
	text := fmt.Sprint(d.Status.Phase, d.Status.NodeName, d.Status.AttachedTo, d.Status.Borrowed, d.Status.Earmark != nil)
	for _, condition := range d.Status.Conditions {
		text += " " + condition.Type + "=" + condition.Reason
	}
	return text
}

func TestAnySequenceOfEventsIsSafeAndEndsAsAFreshSnapshotWould(t *testing.T) {
	for name, healthy := range map[string]bool{"healthy nodes": true, "failing nodes": false} {
		t.Run(name, func(t *testing.T) {
			seeded(t, func(t *rapid.T) {
				c := newChaos(t, healthy)
				moves := slices.Concat(
					slices.Repeat([]func(){c.user, c.lag, c.user, c.lag, func() { c.round() }}, 4),
					[]func(){c.fault, c.fault, c.failOver, c.quiesce, c.schedule, func() { c.now = c.now.Add(2 * time.Minute) }},
				)
				for range 300 {
					moves[rapid.IntRange(0, len(moves)-1).Draw(t, "move")]()
				}
				c.checkAtRest()
			})
		})
	}
}
