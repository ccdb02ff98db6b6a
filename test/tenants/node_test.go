package tenants_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const h100Name = "gpuberth.io/h100"

func nodeNamed(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (c cloud) cordon(name string, cordoned bool) {
	c.t.Helper()
	c.EditNode(name, func(node *corev1.Node) { node.Spec.Unschedulable = cordoned })
}

// loseCards takes cards that are not in use off VFIO, until the test ends or mend is called.
func (c cloud) loseCards(name string, count int, inUse ...string) (mend func()) {
	c.t.Helper()
	host := c.Node(name).Host
	lost := slices.DeleteFunc(slices.Sorted(maps.Keys(host.Offered)), func(id string) bool { return slices.Contains(inUse, id) })[:count]
	mend = func() {
		for _, id := range lost {
			host.Bind(id, "vfio-pci")
		}
		lost = nil
		assert.NoError(c.t, host.Err())
	}
	c.t.Cleanup(mend)
	for _, id := range lost {
		host.Unbind(id)
	}
	c.Must(host.Err())
	c.offers(name, h100Name, int64(8-count))
	return mend
}

func TestACordonMovesIdleDevicesAsRoomAppears(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(8))
	small, large := c.order(acme, "small", "h100", 2, "gpu-1"), c.order(acme, "large", "h100", 4, "gpu-1")
	vm := c.vm(acme, "running", rig.Class("h100", 2), rig.Hold())
	vmi := c.runs(vm, "gpu-1", 2)
	filler := c.order(other, "filler", "h100", 6, "gpu-2")

	c.cordon("gpu-1", true)
	c.is(small, v1alpha1.PhaseBound, "gpu-2")
	c.says(large, "NodeCordoned", "gpu-1")
	c.Free("h100", 0)
	c.used(budget, 8)

	c.Delete(filler)
	c.is(large, v1alpha1.PhaseBound, "gpu-2")
	c.undisturbed(vmi)
	c.StopVM(vm)
	held := templateOf(vm, 0)
	c.is(held, v1alpha1.PhaseBound, "gpu-2")

	assert.Equal(t, []string{"Bound gpu-1", "Bound gpu-2"}, history.of(small))
	assert.Equal(t, []string{"Bound gpu-1", "Bound gpu-2"}, history.of(large))
	assert.Equal(t, []string{"Attached gpu-1", "Bound gpu-1", "Bound gpu-2"}, history.of(held))
}

func TestUnderStayADeviceAndItsVMWaitOutACordon(t *testing.T) {
	c := use(t)
	history := c.record()
	c.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.OnCordon = v1alpha1.CordonStay })
	vm, held := c.heldVM(2)

	c.cordon("gpu-1", true)
	c.nodeAvailable(held, false)
	c.StartVM(vm)
	c.waits(vm, "NodeUnavailable", "gpu-1", "cordoned", "Stay")
	c.says(held, "NodeUnavailable", "gpu-1")

	c.cordon("gpu-1", false)
	c.runs(vm, "gpu-1", 2)
	assert.Equal(t, []string{"Attached gpu-1", "Bound gpu-1", "Attached gpu-1"}, history.of(held))
}

func TestTheDevicesOfOneVMMoveTogether(t *testing.T) {
	c := use(t)
	history := c.record()
	own := c.order(acme, "own", "h100", 2, "gpu-1")
	vm := c.vm(acme, "trainer", rig.NamedDevice("own"), rig.Class("h100", 2), rig.Hold())
	c.runs(vm, "gpu-1", 4)
	c.StopVM(vm)
	held := templateOf(vm, 0)
	c.is(own, v1alpha1.PhaseBound, "gpu-1")
	c.is(held, v1alpha1.PhaseBound, "gpu-1")
	single := c.order(acme, "single", "h100", 1, "gpu-1")
	filler := c.order(other, "filler", "h100", 5, "gpu-2")

	// There is room for either, and not for both. The youngest device's move shows that they were considered.
	c.cordon("gpu-1", true)
	c.is(single, v1alpha1.PhaseBound, "gpu-2")
	c.says(own, "NodeCordoned")
	c.says(held, "NodeCordoned")
	c.StartVM(vm)
	c.waits(vm, "NodeUnavailable", "gpu-1", "cordoned", "4 of class h100")
	c.StopVM(vm)
	for _, device := range []*v1alpha1.GPUDevice{own, held} {
		assert.NotContains(t, history.of(device), "Bound gpu-2", device.Name)
	}

	c.Delete(filler)
	c.is(own, v1alpha1.PhaseBound, "gpu-2")
	c.is(held, v1alpha1.PhaseBound, "gpu-2")
	c.StartVM(vm)
	c.runs(vm, "gpu-2", 4)
}

func TestATaintIsNeverACordon(t *testing.T) {
	c := use(t)
	c.RestartBinders("--loss-grace=0s")
	history := c.record()
	idle := c.order(acme, "idle", "h100", 2, "gpu-1")
	vm, held := c.heldVM(2)

	taint := corev1.Taint{Key: "example.com/maintenance", Effect: corev1.TaintEffectNoSchedule}
	c.EditNode("gpu-1", func(node *corev1.Node) { node.Spec.Taints = []corev1.Taint{taint} })
	c.Free("h100", 8)
	c.order(acme, "new", "h100", 1, "gpu-2")
	assert.Equal(t, []string{"Attached gpu-1", "Bound gpu-1"}, history.of(held))

	// A VM that tolerates the taint has its node. One that does not takes its hold along.
	tolerant := c.vm(acme, "tolerant", rig.NamedDevice("idle"), func(template *rig.Template) {
		template.Spec.Tolerations = []corev1.Toleration{{Key: taint.Key, Operator: corev1.TolerationOpExists}}
	})
	c.StartVM(vm)
	c.runs(tolerant, "gpu-1", 2)
	c.runs(vm, "gpu-2", 2)
	assert.Equal(t, []string{"Bound gpu-1", "Attached gpu-1"}, history.of(idle))
	assert.Equal(t, []string{"Attached gpu-1", "Bound gpu-1", "Attached gpu-2"}, history.of(held))
}

func TestADipMovesNothing(t *testing.T) {
	c := use(t)
	history := c.record()
	idle := c.order(acme, "idle", "h100", 4, "gpu-1")
	vm, held := c.heldVM(2)
	vmi := c.runs(c.vm(acme, "running", rig.Class("h100", 2)), "gpu-1", 2)
	node := c.Node("gpu-1")

	for _, dip := range []struct {
		name       string
		begin, end func()
	}{
		{"the agent restarts", node.Agent.Kill, func() { c.Must(node.StartAgent(t.Context())) }},
		{"kubelet restarts", node.Kubelet.Devices.Stop, func() { c.Must(node.Kubelet.Devices.Resume()) }},
		{"the node is not ready", func() { c.Must(node.CutOff(t.Context())) }, func() { c.Must(node.Reconnect(t.Context())) }},
	} {
		t.Log(dip.name)
		dip.begin()
		c.nodeAvailable(idle, false)
		c.StartVM(vm)
		c.says(held, "NodeUnavailable", "gpu-1")
		dip.end()
		c.runs(vm, "gpu-1", 2)
		c.nodeAvailable(idle, true)
		c.StopVM(vm)
		c.is(held, v1alpha1.PhaseBound, "gpu-1")
	}

	c.undisturbed(vmi)
	attached := templateOf(vmi, 0)
	c.Get(attached)
	assert.Equal(t, []string{"Attached gpu-1"}, history.of(attached))
	assert.Equal(t, []string{"Bound gpu-1"}, history.of(idle))
	for _, place := range history.of(held) {
		assert.Contains(t, []string{"Bound gpu-1", "Attached gpu-1"}, place)
	}
}

func TestANodeThatStaysNotReadyLosesItsDevicesUntilItReturns(t *testing.T) {
	c := use(t)
	c.RestartBinders("--loss-grace=2s")
	history := c.record()
	budget := c.budget(acme, total(8))
	small, large := c.order(acme, "small", "h100", 2, "gpu-1"), c.order(acme, "large", "h100", 4, "gpu-1")
	vmi := c.runs(c.vm(acme, "running", rig.Class("h100", 2)), "gpu-1", 2)
	attached := templateOf(vmi, 0)
	c.order(other, "filler", "h100", 6, "gpu-2")

	began := time.Now().Truncate(time.Second)
	c.Must(c.Node("gpu-1").CutOff(t.Context()))
	c.is(small, v1alpha1.PhaseBound, "gpu-2")
	assert.GreaterOrEqual(t, small.Status.BoundAt.Sub(began), 2*time.Second)
	c.is(large, v1alpha1.PhaseLost, "gpu-1")
	c.says(large, "NoCapacity", "gpu-1", "4 of class h100")
	c.is(attached, v1alpha1.PhaseLost, "gpu-1")
	c.says(attached, "NodeUnavailable", "gpu-1", "running")
	c.refused(c.Tenant(dev), rig.Device(dev, "more", "t4-4q", 1), "OverBudget", "with 8 in use")
	c.used(budget, 8)

	// A Lost device is served before any order, and no budget is asked.
	c.Edit(budget, func() { budget.Spec = total(0) })
	rival := rig.Device(other, "rival", "h100", 4)
	c.Create(rival)
	c.says(rival, "NoCapacity")
	c.Must(c.Node("gpu-1").Reconnect(t.Context()))
	c.is(attached, v1alpha1.PhaseAttached, "gpu-1")
	c.is(large, v1alpha1.PhaseBound, "gpu-1")
	c.Free("h100", 2)
	c.undisturbed(vmi)

	assert.Equal(t, []string{"Attached gpu-1", "Lost gpu-1", "Attached gpu-1"}, history.of(attached))
	assert.Equal(t, []string{"Bound gpu-1", "Lost gpu-1", "Bound gpu-1"}, history.of(large))
	assert.Equal(t, []string{"Bound gpu-1", "Bound gpu-2"}, history.of(small))
	assert.Empty(t, history.of(rival))
}

func TestAStartingVMWaitsOnlyTheStartGrace(t *testing.T) {
	c := use(t)
	c.RestartBinders("--start-grace=2s")
	idle := c.order(acme, "idle", "h100", 2, "gpu-1")
	vm, held := c.heldVM(2)
	c.Must(c.Node("gpu-1").CutOff(t.Context()))
	c.nodeAvailable(held, false)

	c.StartVM(vm)
	vmi := c.runs(vm, "gpu-2", 2)
	c.is(held, v1alpha1.PhaseAttached, "gpu-2")
	assert.GreaterOrEqual(t, held.Status.BoundAt.Sub(vmi.CreationTimestamp.Time), 2*time.Second)
	c.is(idle, v1alpha1.PhaseBound, "gpu-1")
}

func TestLostCardsCostTheYoungestIdleDevices(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(8))
	// The oldest would be the last by name.
	oldest := c.order(acme, "z-oldest", "h100", 2, "gpu-1")
	c.nextSecond()
	older, younger := c.order(acme, "b", "h100", 2, "gpu-1"), c.order(acme, "c", "h100", 2, "gpu-1")
	vmi := c.runs(c.vm(acme, "youngest", rig.Class("h100", 2)), "gpu-1", 2)
	filler := c.order(other, "filler", "h100", 8, "gpu-2")

	mend := c.loseCards("gpu-1", 3, rig.Addresses(vmi)...)
	c.says(younger, "TooFewUnits", "offers 5", "8 are booked")
	assert.Equal(t, v1alpha1.PhaseBound, younger.Status.Phase)
	since := meta.FindStatusCondition(younger.Status.Conditions, "NodeAvailable").LastTransitionTime

	c.RestartBinders("--loss-grace=2s")
	c.is(younger, v1alpha1.PhaseLost, "gpu-1")
	c.is(older, v1alpha1.PhaseLost, "gpu-1")
	assert.GreaterOrEqual(t, meta.FindStatusCondition(older.Status.Conditions, "Ready").LastTransitionTime.Sub(since.Time), 2*time.Second)
	c.nodeAvailable(oldest, true)
	c.refused(c.Tenant(acme), rig.Device(acme, "more", "h100", 1), "OverBudget", "with 8 in use")

	c.Delete(filler)
	c.is(older, v1alpha1.PhaseBound, "gpu-2")
	c.is(younger, v1alpha1.PhaseBound, "gpu-2")
	mend()
	c.Free("h100", 8)
	c.used(budget, 8)
	c.undisturbed(vmi)
	assert.Equal(t, []string{"Bound gpu-1"}, history.of(oldest))
}

func TestADeletedNodeLosesItsDevicesAtOnce(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(8))
	small, large := c.order(acme, "small", "h100", 1, "gpu-1"), c.order(acme, "large", "h100", 5, "gpu-1")
	attached := c.order(acme, "attached", "h100", 2, "gpu-1")
	vmi := rig.VMI(acme, "running", rig.NamedDevice("attached"))
	c.admitted(c.Client, vmi)
	c.runs(vmi, "gpu-1", 2)
	launcher := c.Launcher(vmi)
	c.order(other, "filler", "h100", 5, "gpu-2")

	c.Must(c.Node("gpu-1").CutOff(t.Context()))
	c.Delete(nodeNamed("gpu-1"))
	c.is(small, v1alpha1.PhaseBound, "gpu-2")
	c.is(large, v1alpha1.PhaseLost, "gpu-1")
	c.is(attached, v1alpha1.PhaseLost, "gpu-1")
	c.refused(c.Tenant(acme), rig.Device(acme, "more", "h100", 1), "OverBudget", "with 8 in use")

	// There is room for the attached one, but its guest may still be running.
	c.Free("h100", 2)
	c.is(attached, v1alpha1.PhaseLost, "gpu-1")

	// KubeVirt gives the VMI up. Its pod, which no kubelet will ever report on, does not matter.
	kubevirt := c.user("system:serviceaccount:kubevirt:kubevirt-controller")
	c.Must(c.patch(kubevirt, vmi, `{"status": {"phase": "Failed"}}`))
	c.is(attached, v1alpha1.PhaseBound, "gpu-2")
	assert.Nil(t, attached.Status.AttachedTo)
	c.Get(launcher)
	assert.Equal(t, corev1.PodRunning, launcher.Status.Phase)
	c.used(budget, 8)
	assert.Equal(t, []string{"Bound gpu-1", "Bound gpu-2"}, history.of(small))
	c.Must(client.IgnoreNotFound(c.Client.Delete(t.Context(), launcher, client.GracePeriodSeconds(0))))
}

func TestANodeThatStopsServingAClassLosesItsIdleDevicesAtOnce(t *testing.T) {
	c := use(t)
	small, large := c.order(acme, "small", "h100", 2, "gpu-1"), c.order(acme, "large", "h100", 4, "gpu-1")
	vmi := c.runs(c.vm(acme, "running", rig.Class("h100", 2)), "gpu-1", 2)
	c.order(other, "filler", "h100", 6, "gpu-2")

	c.editClass("h100", func(spec *v1alpha1.GPUClassSpec) {
		spec.NodeSelector = map[string]string{corev1.LabelHostname: "gpu-2"}
	})
	c.is(small, v1alpha1.PhaseBound, "gpu-2")
	c.is(large, v1alpha1.PhaseLost, "gpu-1")
	c.is(templateOf(vmi, 0), v1alpha1.PhaseAttached, "gpu-1")
	c.undisturbed(vmi)

	c.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.NodeSelector = nil })
	c.is(large, v1alpha1.PhaseBound, "gpu-1")
}
