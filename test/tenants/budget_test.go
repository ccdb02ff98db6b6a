package tenants_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func (c cloud) setParent(name, parent string) {
	c.t.Helper()
	namespace := c.Namespace(name)
	c.Edit(namespace, func() { namespace.Labels["gpuberth.io/parent"] = parent })
}

func TestEveryKeyOfABudgetCapsItsWholeSubtree(t *testing.T) {
	c := use(t)
	const adopted, lookalike = "research", "tenant-acmex"
	c.setParent(adopted, dev)
	parent := c.budget(acme, v1alpha1.GPUBudgetSpec{Total: new(int32(4)), Classes: map[string]int32{"h100": 2}, Memory: new(resource.MustParse("200Gi"))})
	child := c.budget(dev, total(100))
	c.order(adopted, "by-label", "h100", 1, "gpu-1")
	vm := c.vm(ops, "by-prefix", rig.Class("h100", 1))
	c.runs(vm, "gpu-1", 1)
	c.order(acme, "desktop", "l40s-24q", 1, "gpu-3")
	c.order(lookalike, "no-relation", "h100", 6, "gpu-1")

	tenant, setter := c.Tenant(dev), "GPUBudget default in namespace "+acme+" "
	c.refused(tenant, rig.Device(dev, "more", "h100", 1), "OverBudget", "1 of class h100", setter, "classes.h100 to 2", "with 2 in use")
	c.refused(tenant, rig.Device(dev, "more", "l40s-24q", 1), "OverBudget", setter, "memory to 200Gi", "with 184Gi in use")
	c.order(dev, "last", "t4-4q", 1, "gpu-4")
	c.refused(tenant, rig.Device(dev, "more", "t4-4q", 1), "OverBudget", setter, "total to 4", "with 4 in use")

	waiting := c.vm(dev, "waiting", rig.Class("h100", 1))
	c.waits(waiting, "OverBudget", setter)
	c.says(templateOf(waiting, 0), "OverBudget", setter)
	c.Running(c.vm(dev, "no-gpu"))

	// Bound and Attached count, and Pending does not. A tenant reads its own budget alone.
	c.used(parent, 4)
	assert.Equal(t, map[string]int64{"h100": 2, "l40s-24q": 1, "t4-4q": 1}, parent.Status.Used.Classes)
	assert.Equal(t, "188Gi", parent.Status.Used.Memory.String())
	c.used(child, 2)
	c.Must(tenant.Get(t.Context(), client.ObjectKeyFromObject(child), child))
	assert.Equal(t, map[string]int64{"h100": 1, "t4-4q": 1}, child.Status.Used.Classes)
	c.forbidden(tenant.Get(t.Context(), client.ObjectKeyFromObject(parent), parent), `cannot get resource "gpubudgets"`)

	// What a sibling frees is the waiting VM's, and a namespace that leaves takes its use along.
	c.StopVM(vm)
	c.runs(waiting, "gpu-1", 1)
	c.setParent(adopted, other)
	c.used(parent, 3)
}

func TestAGrantedClassNeedsEveryBudgetOnThePath(t *testing.T) {
	c := use(t)
	// Granted is the default for VGPU.
	c.editClass("l40s-24q", func(spec *v1alpha1.GPUClassSpec) { spec.Access = "" })
	tenant, desktop := c.Tenant(dev), rig.Class("l40s-24q", 1)
	device := rig.Device(dev, "desktop", "l40s-24q", 1)
	c.refused(tenant, device, "NotEntitled", "class l40s-24q", "no GPUBudget")

	parent := c.budget(acme, v1alpha1.GPUBudgetSpec{Grants: []string{"t4-4q"}})
	c.budget(dev, v1alpha1.GPUBudgetSpec{Grants: []string{"*"}})
	c.refused(tenant, device, "NotEntitled", "in namespace "+acme+" ")
	c.refused(tenant, rig.VMI(dev, "desktop", desktop), "NotEntitled", "in namespace "+acme+" ")
	c.warned(rig.VM(dev, "desktop", desktop), "NotEntitled", "in namespace "+acme+" ")

	c.Edit(parent, func() { parent.Spec.Grants = []string{"l40s-24q"} })
	c.admitted(tenant, device)
	c.is(device, v1alpha1.PhaseBound, "gpu-3")
	vmi := c.runs(c.vm(ops, "desktop", desktop), "gpu-3", 1)

	// Taking a grant back stops new orders, and nothing else.
	c.Edit(parent, func() { parent.Spec.Grants = nil })
	c.refused(tenant, rig.Device(dev, "more", "l40s-24q", 1), "NotEntitled")
	c.Settle()
	c.undisturbed(vmi)
	c.is(device, v1alpha1.PhaseBound, "gpu-3")
}

func TestKubectlWarnsOfWhatWillNotStart(t *testing.T) {
	c := use(t)
	c.budget(acme, total(10))
	c.warned(rig.VM(dev, "fine", rig.Class("h100", 8)))
	c.warned(rig.VM(dev, "unknown-class", rig.Class("a100", 1)), "Warning: ClassNotFound", `"a100"`, "h100")
	c.warned(rig.VM(dev, "unknown-device", rig.NamedDevice("train")), "Warning: DeviceNotFound", `"train"`)
	c.warned(rig.VM(dev, "greedy", rig.Class("h100", 11)), "Warning: OverBudget", "11 of class h100", "total to 10", "with 0 in use", acme+" ")

	stopped := halted(rig.VM(dev, "edited", rig.Class("h100", 1)))
	c.Create(stopped)
	stopped.Spec.Template = rig.VM("", "", rig.Class("h100", 11)).Spec.Template
	c.warned(stopped, "Warning: OverBudget")

	c.warned(rig.Device(dev, "fine", "h100", 8))
	c.warned(rig.Device(dev, "too-wide", "h100", 9), "Warning: ", "Pending", "NoCapacity", "9 of class h100", "no node has more than 8")
	c.warned(rig.Device(dev, "early", hopper, 1), "Warning: ", "Pending", "ClassNotFound", `"hopper"`)
}

func TestOrdersWaitForTheirClassAndForRoom(t *testing.T) {
	c := use(t)
	tenant := c.Tenant(acme)
	early := rig.Device(acme, "early", hopper, 3)
	c.admitted(tenant, early)
	c.says(early, "ClassNotFound", `"hopper"`)
	c.vendorPlugin("gpu-3")
	c.Create(hopperClass(""))
	c.is(early, v1alpha1.PhaseBound, "gpu-3")

	// One that does not fit blocks no smaller one, and the older of two is served first.
	older, younger := rig.Device(other, "older", hopper, 2), rig.Device(acme, "a-younger", hopper, 2)
	c.Create(older)
	c.nextSecond()
	c.Create(younger)
	c.says(younger, "NoCapacity", "2 of class hopper", "1 free")
	c.order(acme, "small", hopper, 1, "gpu-3")
	c.Delete(early)
	c.is(older, v1alpha1.PhaseBound, "gpu-3")
	c.Settle()
	c.is(younger, v1alpha1.PhasePending, "")
}

func TestBadCountsAreRefusedWithTheCause(t *testing.T) {
	c := use(t)
	c.Namespace(acme)
	for _, test := range []struct{ kind, spec, field, cause string }{
		{"GPUDevice", `"className": "h100", "count": 0`, "spec.count", "greater than or equal to 1"},
		{"GPUDevice", `"className": "h100", "count": -1`, "spec.count", "greater than or equal to 1"},
		{"GPUDevice", `"className": "h100", "count": 0.5`, "spec.count", "must be of type integer"},
		{"GPUDevice", `"className": "h100", "count": 1.5`, "spec.count", "must be of type integer"},
		{"GPUDevice", `"className": "h100", "count": "500m"`, "spec.count", "must be of type integer"},
		{"GPUDevice", `"className": "h100", "count": 2147483648`, "spec.count", "less than or equal to 1024"},
		{"GPUDevice", `"className": "h100", "count": 4294967297`, "spec.count", "less than or equal to 1024"},
		{"GPUDevice", `"className": "h100", "count": 18446744073709551617`, "spec.count", "must be of type integer"},
		{"GPUBudget", `"total": -1`, "spec.total", "greater than or equal to 0"},
		{"GPUBudget", `"total": 1.5`, "spec.total", "must be of type integer"},
		{"GPUBudget", `"total": 4294967297`, "spec.total", "less than or equal to 2147483647"},
		{"GPUBudget", `"classes": {"h100": -1}`, "spec.classes", "from 0 to 2147483647"},
		{"GPUBudget", `"classes": {"h100": 1.5}`, "spec.classes.h100", "must be of type integer"},
		{"GPUBudget", `"classes": {"h100": 4294967297}`, "spec.classes", "from 0 to 2147483647"},
		{"GPUBudget", `"memory": "-1Gi"`, "spec.memory", "from 0 to 1Ei"},
		{"GPUBudget", `"memory": "1e30"`, "spec.memory", "from 0 to 1Ei"},
		{"GPUClass", `"mode": "Passthrough", "maxPerVM": 0`, "spec.maxPerVM", "greater than or equal to 1"},
		{"GPUClass", `"mode": "Passthrough", "memory": "0"`, "spec.memory", "above 0"},
		{"GPUClass", `"mode": "Passthrough", "memory": "1e30"`, "spec.memory", "at most 1Pi"},
	} {
		object := &unstructured.Unstructured{}
		c.Must(object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "gpuberth.io/v1alpha1", "kind": %q, "metadata": {"namespace": %q, "name": "bad"}, "spec": {%s}}`, test.kind, acme, test.spec)))
		err := c.Client.Create(t.Context(), object)
		if assert.True(t, apierrors.IsInvalid(err), "%s: %v", test.spec, err) {
			assert.NoError(t, lacks(err.Error(), test.field, test.cause), test.spec)
		}
	}

	// A pod's requests do not wrap round to nothing, and are not rounded.
	tenant := c.Tenant(acme)
	for _, counts := range [][]string{{"500m"}, {"9223372036854775807", "9223372036854775807", "2"}, {"18446744073709551616"}} {
		pod := rig.Pod(acme, "bad", "", 0)
		for i, count := range counts {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Image: "simulated",
				Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"gpuberth.io/h100": resource.MustParse(count)}}})
		}
		c.refused(tenant, pod, "NotEntitled", "gpuberth.io/h100")
	}
	require.Empty(t, c.Devices(acme))
}

func TestAParentCycleIsNamedAndTakesNoOrders(t *testing.T) {
	c := use(t)
	held := c.order("east", "held", "h100", 1, "gpu-1")
	c.setParent("east", "west")
	c.setParent("west", "east")
	c.setParent("branch", "west")
	c.setParent("selfish", "selfish")

	c.refused(c.Tenant("east"), rig.Device("east", "train", "h100", 1), "BadTenantTree", "east < west < east", "cycle")
	c.refused(c.Tenant("selfish"), rig.Device("selfish", "train", "h100", 1), "BadTenantTree", "selfish < selfish")
	c.warned(rig.VM("branch", "trainer", rig.Class("h100", 1)), "BadTenantTree", "west < east < west")
	vm := c.vm("branch", "trainer", rig.Class("h100", 1))
	c.waits(vm, "BadTenantTree", "west < east < west", "gpuberth.io/parent")
	c.order(other, "unaffected", "h100", 1, "gpu-1")
	c.is(held, v1alpha1.PhaseBound, "gpu-1")

	c.setParent("east", acme)
	c.runs(vm, "gpu-1", 1)
}
