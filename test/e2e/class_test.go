package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func class(name, pciID string) *v1alpha1.GPUClass {
	return &v1alpha1.GPUClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, Match: &v1alpha1.Match{PCIIDs: []string{pciID}}},
	}
}

// awaitCondition returns the message of a class's condition once it has a status and a reason.
func awaitCondition(r *rig.Test, class *v1alpha1.GPUClass, kind string, status metav1.ConditionStatus, reason string) string {
	r.Until(fmt.Sprintf("%s=%s, %s", kind, status, reason), class, func() bool {
		condition := meta.FindStatusCondition(class.Status.Conditions, kind)
		return condition != nil && condition.Status == status && condition.Reason == reason
	})
	return meta.FindStatusCondition(class.Status.Conditions, kind).Message
}

// addA100s adds a node with two cards that no standard class matches.
func addA100s(r *rig.Test, labels map[string]string) *rig.Node {
	return r.AddNode(rig.NodeSpec{Name: "gpu-5", Labels: labels, Host: func(h *host.Host) {
		for i, address := range []string{"0000:41:00.0", "0000:81:00.0"} {
			h.PCI(host.Function{Address: address, ID: "10de:20b5", Group: 40 + i})
			h.Offered[address] = host.Offer{Group: 40 + i}
		}
	}})
}

func TestClassStatusSaysWhatCanBeHad(t *testing.T) {
	r := rig.Use(t)
	assert.EqualValues(t, 8, r.Free("h100", 16).Status.MaxFreePerNode)
	r.Create(rig.VM(ns, "a", rig.Class("h100", 5), rig.OnNode("gpu-1")), rig.VM(ns, "b", rig.Class("h100", 2), rig.OnNode("gpu-2")))
	assert.EqualValues(t, 6, r.Free("h100", 9).Status.MaxFreePerNode)

	// Nine are free, but not on one node.
	seven := rig.VM(ns, "seven", rig.Class("h100", 7))
	r.Create(seven)
	message := r.Event(seven, "NoCapacity")
	assert.Contains(t, message, "7")
	assert.Contains(t, message, "6")

	var classes v1alpha1.GPUClassList
	r.Must(r.Tenant(ns).List(t.Context(), &classes))
	assert.Len(t, classes.Items, 3)
	for _, class := range classes.Items {
		assert.NotRegexp(t, `gpu-\d|`+ns, fmt.Sprint(class.Status), "everyone may read it")
	}
}

func TestClassFollowsItsCards(t *testing.T) {
	r := rig.Use(t)
	a100 := class("a100", "10DE:20B5")
	r.Create(a100)
	awaitCondition(r, a100, v1alpha1.ConditionReady, metav1.ConditionFalse, "NoNodes")
	vm := rig.VM(ns, "train", rig.Class("a100", 1))
	r.Create(vm)
	r.Event(vm, "NoCapacity")

	node := addA100s(r, nil)
	used := rig.Addresses(r.Running(vm))[0]
	awaitCondition(r, a100, v1alpha1.ConditionReady, metav1.ConditionTrue, "Ready")
	r.Free("a100", 1)

	spare := map[string]string{"0000:41:00.0": "0000:81:00.0", "0000:81:00.0": "0000:41:00.0"}[used]
	node.Host.Unbind(spare)
	r.Free("a100", 0)
	node.Host.Bind(spare, "vfio-pci")
	r.Must(node.Host.Err())
	r.Free("a100", 1)
}

func TestClassWithItsOwnResourceName(t *testing.T) {
	r := rig.Use(t)
	addA100s(r, nil)
	a100 := class("a100", "10de:20b5")
	a100.Spec.ResourceName = "nvidia.com/GA100_A100"
	r.Create(a100)
	awaitCondition(r, a100, v1alpha1.ConditionReady, metav1.ConditionTrue, "Ready")

	vm := rig.VM(ns, "train", rig.Class("a100", 2))
	r.Create(vm)
	vmi := r.Running(vm)
	assert.Equal(t, "nvidia.com/GA100_A100", vmi.Spec.Domain.Devices.GPUs[0].DeviceName)
	given, err := r.Admission(r.Launcher(vm))
	r.Must(err)
	assert.Contains(t, given.Env, "PCI_RESOURCE_NVIDIA_COM_GA100_A100")
}

// The VMI webhook knows a class before the pod webhook's match conditions list its resource name.
func TestVMOfABrandNewClassIsGated(t *testing.T) {
	r := rig.Use(t)
	addA100s(r, nil)
	r.Intercept(func(request rig.Request, forward func() int) {
		if !strings.Contains(request.Path, "/mutatingwebhookconfigurations") {
			forward()
		}
	})
	a100 := class("a100", "10de:20b5")
	a100.Spec.ResourceName = "nvidia.com/BRAND_NEW"
	vm := rig.VM(ns, "train", rig.Class("a100", 1))
	r.Create(a100, vm)
	requireGated(t, r, vm)
	r.Event(vm, "ClassNotReady")

	r.Intercept(nil)
	r.Running(vm)
	r.DeviceIn(ns, "train-gpu-0", v1alpha1.PhaseAttached)
}

func TestNodeThatTwoClassesOfOneResourceNameSelectServesNeither(t *testing.T) {
	r := rig.Use(t)
	addA100s(r, map[string]string{"east": "yes", "west": "yes"})
	east, west := class("east", "10de:20b5"), class("west", "10de:20b5")
	for _, c := range []*v1alpha1.GPUClass{east, west} {
		c.Spec.ResourceName, c.Spec.NodeSelector = "nvidia.com/GA100_A100", map[string]string{c.Name: "yes"}
		r.Create(c)
	}
	assert.Contains(t, awaitCondition(r, east, v1alpha1.ConditionConflict, metav1.ConditionTrue, "SharedResourceName"), "class west")
	assert.Contains(t, awaitCondition(r, west, v1alpha1.ConditionConflict, metav1.ConditionTrue, "SharedResourceName"), "class east")
	assert.Zero(t, east.Status.Free+west.Status.Free)
	vm := rig.VM(ns, "train", rig.Class("east", 2))
	r.Create(vm)
	r.Event(vm, "NoCapacity")

	r.EditNode("gpu-5", func(n *corev1.Node) { delete(n.Labels, "west") })
	r.Running(vm)
	for _, c := range []*v1alpha1.GPUClass{east, west} {
		r.Until("the conflict to end", c, func() bool { return meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionConflict) == nil })
	}
}

func TestUnitsThatMatchTwoClassesGoToTheOlder(t *testing.T) {
	r := rig.Use(t)
	newer := class("hopper", "10de:2330")
	r.Create(newer)
	assert.Contains(t, awaitCondition(r, newer, v1alpha1.ConditionConflict, metav1.ConditionTrue, "SharedUnits"), "class h100")
	assert.Zero(t, newer.Status.Free)
	older := r.Free("h100", 16)
	assert.Nil(t, meta.FindStatusCondition(older.Status.Conditions, v1alpha1.ConditionConflict))

	// The newer class gets a node's cards when the older lets go, but not those that a VM still uses.
	vm := rig.VM(ns, "train", rig.Class("h100", 3), rig.OnNode("gpu-2"))
	r.Create(vm)
	r.Running(vm)
	r.Edit(older, func() { older.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "gpu-1"} })
	r.Free("hopper", 5)
	next := rig.VM(ns, "next", rig.Class("hopper", 5))
	r.Create(next)
	assert.Equal(t, "gpu-2", r.Running(next).Status.NodeName)
}
