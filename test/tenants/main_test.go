// Package tenants_test shows, on a real control plane, what a tenant is promised
// and what it is kept from: budgets, holds, raw names and recovery from lost nodes.
package tenants_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// The graces never run out unless a test shortens them. So what happens at all
// has happened without waiting for one, however slow the machine.
func TestMain(m *testing.M) {
	rig.Main(m, rig.Options{Binders: 2, BinderFlags: []string{"--loss-grace=1h", "--start-grace=1h"}})
}

// dev and ops are children of acme. other is no relation, but for tenant-root.
const (
	acme  = "tenant-acme"
	dev   = "tenant-acme-dev"
	ops   = "tenant-acme-ops"
	other = "tenant-other"
)

const gate = "gpuberth.io/binder"

// cloud is the rig, with the words that these tests need. Each replica admits from
// its own snapshot, so whatever asks admission does so until the answer is the expected one.
type cloud struct {
	*rig.Test
	t *testing.T
}

func use(t *testing.T) cloud {
	t.Helper()
	return cloud{rig.Use(t), t}
}

func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q does not say %q", text, part)
		}
	}
	return nil
}

// admitted creates an object.
func (c cloud) admitted(as client.Client, object client.Object) {
	c.t.Helper()
	c.Namespace(object.GetNamespace())
	c.Eventually(object.GetName()+" to be admitted", func(ctx context.Context) error { return as.Create(ctx, object) })
}

// refused checks that an object cannot be created, and what is said.
func (c cloud) refused(as client.Client, object client.Object, parts ...string) {
	c.t.Helper()
	c.Namespace(object.GetNamespace())
	c.Eventually(object.GetName()+" to be refused", func(ctx context.Context) error {
		err := as.Create(ctx, object.DeepCopyObject().(client.Object), client.DryRunAll)
		if !apierrors.IsForbidden(err) {
			return errors.Join(errors.New("it is not forbidden"), err)
		}
		return lacks(err.Error(), parts...)
	})
}

// forbidden checks the answer to a write that RBAC or a policy must stop.
func (c cloud) forbidden(err error, says string) {
	c.t.Helper()
	require.ErrorContains(c.t, err, says)
	require.True(c.t, apierrors.IsForbidden(err), "%v", err)
}

// warned checks what kubectl would print when a tenant applies an object that is admitted. No parts means nothing.
func (c cloud) warned(object client.Object, parts ...string) {
	c.t.Helper()
	var printed strings.Builder
	config := rest.CopyConfig(c.TenantConfig(object.GetNamespace()))
	config.WarningHandler = rest.NewWarningWriter(&printed, rest.WarningWriterOptions{})
	tenant, err := rig.NewClient(config)
	c.Must(err)
	c.Eventually("the warnings for "+object.GetName(), func(ctx context.Context) error {
		printed.Reset()
		var err error
		if applied := object.DeepCopyObject().(client.Object); object.GetUID() == "" {
			err = tenant.Create(ctx, applied, client.DryRunAll)
		} else {
			applied.SetResourceVersion("")
			err = tenant.Patch(ctx, applied, client.Merge, client.DryRunAll)
		}
		if len(parts) == 0 && printed.Len() > 0 {
			return errors.New(printed.String())
		}
		return errors.Join(err, lacks(printed.String(), parts...))
	})
}

func (c cloud) patch(as client.Client, object client.Object, patch string, args ...any) error {
	return as.Patch(c.t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, patch, args...)))
}

// order creates a device and waits until it is Bound on a node.
func (c cloud) order(namespace, name, class string, count int32, node string) *v1alpha1.GPUDevice {
	c.t.Helper()
	device := rig.Device(namespace, name, class, count)
	c.admitted(c.Client, device)
	c.is(device, v1alpha1.PhaseBound, node)
	return device
}

// is waits until a device has a phase on a node.
func (c cloud) is(device *v1alpha1.GPUDevice, phase v1alpha1.Phase, node string) {
	c.t.Helper()
	c.Until(fmt.Sprintf("the device to be %s on %q", phase, node), device, func() bool {
		return device.Status.Phase == phase && device.Status.NodeName == node
	})
}

// says waits until a device has a False condition with a reason and a message.
func (c cloud) says(device *v1alpha1.GPUDevice, reason string, parts ...string) {
	c.t.Helper()
	c.Until(fmt.Sprintf("the device to say %s, with %q", reason, parts), device, func() bool {
		return slices.ContainsFunc(device.Status.Conditions, func(condition metav1.Condition) bool {
			return condition.Status == metav1.ConditionFalse && condition.Reason == reason && lacks(condition.Message, parts...) == nil
		})
	})
}

// nodeAvailable waits until the binder has, or no longer has, something against a device's node.
func (c cloud) nodeAvailable(device *v1alpha1.GPUDevice, available bool) {
	c.t.Helper()
	c.Until(fmt.Sprintf("NodeAvailable to be %t", available), device, func() bool {
		return meta.IsStatusConditionFalse(device.Status.Conditions, "NodeAvailable") != available
	})
}

// templateOf names a VM's nth template device.
func templateOf(vm client.Object, n int) *v1alpha1.GPUDevice {
	return rig.Device(vm.GetNamespace(), fmt.Sprintf("%s-gpu-%d", vm.GetName(), n), "", 0)
}

// vm creates a VM that should run.
func (c cloud) vm(namespace, name string, options ...rig.VMOption) *virtv1.VirtualMachine {
	c.t.Helper()
	vm := rig.VM(namespace, name, options...)
	c.Create(vm)
	return vm
}

func halted(vm *virtv1.VirtualMachine) *virtv1.VirtualMachine {
	vm.Spec.RunStrategy = new(virtv1.RunStrategyHalted)
	return vm
}

// reshape replaces a VM's template.
func (c cloud) reshape(vm *virtv1.VirtualMachine, options ...rig.VMOption) {
	c.t.Helper()
	c.Edit(vm, func() { vm.Spec.Template = rig.VM("", "", options...).Spec.Template })
}

// runs waits until a VM or a VMI runs, and checks where and with how many units.
func (c cloud) runs(vm client.Object, node string, units int) *virtv1.VirtualMachineInstance {
	c.t.Helper()
	vmi := c.Running(vm)
	require.Equal(c.t, node, vmi.Status.NodeName, "the node of %s", vmi.Name)
	require.Len(c.t, rig.Addresses(vmi), units, "the units of %s", vmi.Name)
	return vmi
}

// undisturbed checks that the very same VMI still runs.
func (c cloud) undisturbed(vmi *virtv1.VirtualMachineInstance) {
	c.t.Helper()
	now := vmi.DeepCopy()
	c.Get(now)
	require.Equal(c.t, vmi.UID, now.UID)
	require.Equal(c.t, virtv1.Running, now.Status.Phase)
	require.Nil(c.t, now.DeletionTimestamp)
	require.Nil(c.t, c.Launcher(vmi).DeletionTimestamp)
}

// waits checks that a pod, a VMI or a VM is at the gate, with an event that says why.
func (c cloud) waits(object client.Object, reason string, parts ...string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("a %s event on %s, with %q", reason, object.GetName(), parts), func(ctx context.Context) error {
		var events corev1.EventList
		err := c.Client.List(ctx, &events, client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(object.GetUID())})
		var seen []string
		for _, event := range events.Items {
			if event.Type == corev1.EventTypeWarning && event.Reason == reason && lacks(event.Message, parts...) == nil {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return errors.Join(err, fmt.Errorf("its events are %q", seen))
	})
	pod, isPod := object.(*corev1.Pod)
	if isPod {
		c.Get(pod)
	} else {
		pod = c.Launcher(object)
	}
	require.Contains(c.t, pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: gate})
}

func (c cloud) podRuns(pod *corev1.Pod) (node string) {
	c.t.Helper()
	c.Until("the pod to run", pod, func() bool { return pod.Status.Phase == corev1.PodRunning })
	return pod.Spec.NodeName
}

// budget creates a budget, and waits until the leader has seen it.
func (c cloud) budget(namespace string, spec v1alpha1.GPUBudgetSpec) *v1alpha1.GPUBudget {
	c.t.Helper()
	budget := rig.Budget(namespace, spec)
	c.Create(budget)
	c.Until("the budget's status", budget, func() bool { return budget.Status.Used != nil })
	return budget
}

func total(units int32) v1alpha1.GPUBudgetSpec {
	return v1alpha1.GPUBudgetSpec{Total: &units}
}

func (c cloud) used(budget *v1alpha1.GPUBudget, units int64) {
	c.t.Helper()
	c.Until(fmt.Sprintf("%d units to be used", units), budget, func() bool { return budget.Status.Used != nil && budget.Status.Used.Total == units })
}

func classNamed(name string) *v1alpha1.GPUClass {
	return &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (c cloud) editClass(name string, change func(*v1alpha1.GPUClassSpec)) {
	c.t.Helper()
	class := classNamed(name)
	c.Edit(class, func() { change(&class.Spec) })
	c.Until("the leader to see the change", class, func() bool {
		ready := meta.FindStatusCondition(class.Status.Conditions, "Ready")
		return ready != nil && ready.ObservedGeneration == class.Generation
	})
}

// nextSecond makes whatever is created next younger than all before it: ages are in whole seconds.
func (c cloud) nextSecond() {
	c.t.Helper()
	began := time.Now().Unix()
	c.Eventually("the next second", func(context.Context) error {
		if time.Now().Unix() == began {
			return errors.New("it has not begun")
		}
		return nil
	})
}

func (c cloud) user(name string) client.Client {
	c.t.Helper()
	config, err := c.User(name)
	c.Must(err)
	user, err := rig.NewClient(config)
	c.Must(err)
	return user
}
