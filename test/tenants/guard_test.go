package tenants_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// In these tests a tenant has the built-in role admin in its own namespace, and tries to get more than its due.

const (
	references    = "gpuberth.io/references"
	eightH100s    = `[{"class":"h100","resourceName":"gpuberth.io/h100","count":8}]`
	noRawUse      = "is given only to a VM that names its class"
	noNodeName    = "cannot set nodeName"
	gateIsOurs    = "only the binder may lift the scheduling gate gpuberth.io/binder"
	marksAreOurs  = "only the binder may write the annotations"
	templateLabel = "gpuberth.io/template"
)

func TestATenantCannotGetAPodPastTheGate(t *testing.T) {
	c := use(t)
	c.vendorClass(v1alpha1.RawUseAllow, "gpu-3")
	history := c.record()
	held := c.order(other, "held", hopper, 4, "gpu-3")
	c.budget(acme, v1alpha1.GPUBudgetSpec{Classes: map[string]int32{"h100": 0}})
	tenant, ctx := c.Tenant(acme), t.Context()
	raw, vm := rig.Pod(acme, "raw", rawName, 1), c.vm(acme, "over-budget", rig.Class("h100", 1))
	c.admitted(tenant, raw)

	for _, pod := range []*corev1.Pod{raw, c.Launcher(vm)} {
		c.forbidden(c.patch(tenant, pod, `{"spec": {"schedulingGates": null}}`), gateIsOurs)
		c.forbidden(tenant.Patch(ctx, pod, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove", "path": "/spec/schedulingGates/0"}]`))), gateIsOurs)
		for _, mark := range []string{"gpuberth.io/vmi", "gpuberth.io/node", "gpuberth.io/pinned-at", "gpuberth.io/references"} {
			c.forbidden(c.patch(tenant, pod, `{"metadata": {"annotations": {%q: "gpu-3"}}}`, mark), marksAreOurs)
		}
		require.ErrorContains(t, c.patch(tenant, pod, `{"spec": {"nodeName": "gpu-3"}}`), "pod updates may not change fields other than")
		c.forbidden(tenant.SubResource("binding").Create(ctx, pod, &corev1.Binding{ObjectMeta: pod.ObjectMeta, Target: corev1.ObjectReference{Name: "gpu-3"}}),
			`cannot create resource "pods/binding"`)
		c.forbidden(tenant.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(`{"status": {"phase": "Failed"}}`))),
			`cannot patch resource "pods/status"`)
	}

	for _, name := range []corev1.ResourceName{rawName, h100Name} {
		preset := rig.Pod(acme, "preset", name, 1)
		preset.Spec.NodeName = "gpu-3"
		c.refused(tenant, preset, noNodeName)
		preset.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static"}
		c.refused(tenant, preset, noNodeName)
	}

	c.refused(tenant, throughInitContainer("init", h100Name, nil), "NotEntitled", noRawUse)
	c.refused(tenant, throughInitContainer("sidecar", h100Name, new(corev1.ContainerRestartPolicyAlways)), "NotEntitled", noRawUse)
	waiting := []*corev1.Pod{raw, throughInitContainer("init", rawName, nil), throughInitContainer("sidecar", rawName, new(corev1.ContainerRestartPolicyAlways))}

	// A pod that claims to have been pinned already is gated like any other.
	pinned := rig.Pod(acme, "pinned", rawName, 1)
	pinned.Annotations = map[string]string{"gpuberth.io/node": "gpu-3", "gpuberth.io/pinned-at": "2026-01-01T00:00:00Z"}
	waiting = append(waiting, pinned)
	for _, pod := range waiting[1:] {
		c.admitted(tenant, pod)
	}
	assert.Empty(t, pinned.Annotations)

	for _, pod := range waiting {
		c.waits(pod, "NoCapacity", "1 of "+rawName, "0 free")
	}
	c.waits(vm, "OverBudget")
	assert.Equal(t, []string{"Bound gpu-3"}, history.of(held))
}

func throughInitContainer(name string, resource corev1.ResourceName, restart *corev1.ContainerRestartPolicy) *corev1.Pod {
	pod, container := rig.Pod(acme, name, "", 0), rig.Pod("", "", resource, 1).Spec.Containers[0]
	container.Name, container.RestartPolicy = "init", restart
	pod.Spec.InitContainers = []corev1.Container{container}
	return pod
}

// forge returns a tenant's own pod with all the labels, annotations and owners of a real launcher.
func forge(launcher *corev1.Pod, name string, resource corev1.ResourceName, count int64) *corev1.Pod {
	pod, marks := rig.Pod(launcher.Namespace, name, resource, count), launcher.DeepCopy()
	pod.Labels, pod.Annotations, pod.OwnerReferences = marks.Labels, marks.Annotations, marks.OwnerReferences
	return pod
}

func forgeries(launcher *corev1.Pod, resource corev1.ResourceName) []*corev1.Pod {
	temporary, migration := forge(launcher, "temporary", resource, 2), forge(launcher, "migration", resource, 2)
	temporary.Annotations[virtv1.EphemeralProvisioningObject] = "true"
	migration.Labels[virtv1.MigrationJobLabel] = "6f1c"
	return []*corev1.Pod{forge(launcher, "launcher", resource, 2), temporary, migration}
}

func TestForgedLaunchersGainNothing(t *testing.T) {
	c := use(t)
	c.vendorClass(v1alpha1.RawUseAllow, "gpu-3")
	tenant := c.Tenant(acme)
	vm := c.vm(acme, "real", rig.Class("h100", 2))
	vmi := c.runs(vm, "gpu-1", 2)
	for _, pod := range forgeries(c.Launcher(vm), h100Name) {
		c.refused(tenant, pod, "NotEntitled", noRawUse, "must be created by system:serviceaccount:kubevirt:kubevirt-controller")
	}
	c.undisturbed(vmi)

	// Where raw use is allowed, a forgery is one more raw-name pod. It shares no attachment, so it waits for units of its own.
	vendor := c.vm(acme, "vendor", rig.Class(hopper, 2))
	c.runs(vendor, "gpu-3", 2)
	c.order(other, "held", hopper, 2, "gpu-3")
	launcher := c.Launcher(vendor)
	for _, pod := range forgeries(launcher, rawName) {
		exact := pod.DeepCopy()
		c.admitted(client.NewDryRunClient(tenant), exact)
		assert.NotContains(t, exact.Annotations, "gpuberth.io/vmi")
		assert.Equal(t, []corev1.PodSchedulingGate{{Name: gate}}, exact.Spec.SchedulingGates)

		// KubeVirt's stand-in would take a stored pod with this label for the VMI's own.
		delete(pod.Labels, virtv1.CreatedByLabel)
		c.admitted(tenant, pod)
		c.waits(pod, "NoCapacity", "2 of "+rawName, "0 free")
	}

	// Nor can a real launcher be cut loose from its VMI.
	c.forbidden(c.patch(tenant, launcher, `{"metadata": {"annotations": {"gpuberth.io/vmi": null}}}`), marksAreOurs)
}

func TestForgedVMIMetadataGainsNothing(t *testing.T) {
	c := use(t)
	history := c.record()
	c.budget(acme, total(2))
	tenant := c.Tenant(acme)
	genuine := c.vm(acme, "real", rig.Class("h100", 2), rig.Hold())
	running := c.runs(genuine, "gpu-1", 2)
	c.forbidden(c.patch(tenant, running, `{"metadata": {"annotations": {%q: %q}}}`, references, eightH100s), "cannot be changed")
	c.forbidden(c.patch(tenant, running, `{"metadata": {"annotations": {%q: null}}}`, references), "cannot be changed")

	// The record of references is always overwritten.
	none := rig.VMI(acme, "no-gpu", rig.Annotation(references, eightH100s))
	c.admitted(tenant, none)
	assert.NotContains(t, none.Annotations, references)
	c.Running(none)
	c.forbidden(c.patch(tenant, none, `{"metadata": {"annotations": {%q: %q}}}`, references, eightH100s), "cannot be changed")

	// KubeVirt copies each of these to a real launcher.
	asking := func(name string, options ...rig.VMOption) *virtv1.VirtualMachineInstance {
		return rig.VMI(acme, name, append(options, rig.Class("h100", 2))...)
	}
	impostor := asking("owned-by-another-vm", rig.Hold())
	impostor.OwnerReferences = running.OwnerReferences
	for _, vmi := range []*virtv1.VirtualMachineInstance{
		asking("no-references", rig.Annotation(references, "[]")),
		asking("anothers-device", rig.Annotation(references, `[{"device":"real-gpu-0","class":"h100","resourceName":"gpuberth.io/h100","count":2}]`)),
		asking("anothers-pod", rig.Annotation("gpuberth.io/vmi", string(running.UID))),
		asking("pinned", rig.Annotation("gpuberth.io/node", "gpu-2"), rig.Annotation("gpuberth.io/pinned-at", "2026-01-01T00:00:00Z")),
		asking("temporary", rig.Annotation(virtv1.EphemeralProvisioningObject, "true")),
		impostor,
	} {
		c.admitted(tenant, vmi)
		c.waits(vmi, "OverBudget", "2 of class h100", "with 2 in use")
	}

	// virt-api keeps these labels to itself. The stand-in lets them pass, since the binder must not rely on that.
	labelled := asking("labelled", rig.Label(virtv1.CreatedByLabel, string(running.UID)), rig.Annotation("gpuberth.io/vmi", string(running.UID)))
	migration := asking("migration", rig.Label(virtv1.MigrationJobLabel, "6f1c"))
	if c.KubeVirt != nil {
		assert.ErrorContains(t, tenant.Create(t.Context(), labelled), "reserved kubevirt.io/ labels")
		assert.ErrorContains(t, tenant.Create(t.Context(), migration), "reserved kubevirt.io/ labels")
	} else {
		c.admitted(tenant, labelled)
		c.waits(labelled, "OverBudget", "2 of class h100", "with 2 in use")
		c.admitted(tenant, migration)
		c.Until("its pod to be refused", migration, func() bool {
			return len(migration.Status.Conditions) > 0 && strings.Contains(migration.Status.Conditions[len(migration.Status.Conditions)-1].Message, "cannot migrate")
		})
	}

	c.undisturbed(running)
	assert.EqualValues(t, 2, history.peak(acme))
}

func TestATenantCannotWriteWhatLimitsIt(t *testing.T) {
	c := use(t)
	budget := c.budget(dev, total(2))
	tenant, ctx := c.Tenant(dev), t.Context()
	device := c.order(dev, "train", "h100", 2, "gpu-1")
	merge := func(patch string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(patch)) }

	second := rig.Budget(dev, total(100))
	second.Name = "second"
	c.forbidden(tenant.Create(ctx, second), `cannot create resource "gpubudgets"`)
	c.forbidden(c.patch(tenant, budget, `{"spec": {"total": 100}}`), `cannot patch resource "gpubudgets"`)
	c.forbidden(tenant.Update(ctx, budget), `cannot update resource "gpubudgets"`)
	c.forbidden(tenant.Status().Patch(ctx, budget, merge(`{"status": {"used": {"total": 0}}}`)), `cannot patch resource "gpubudgets/status"`)
	c.forbidden(tenant.Delete(ctx, budget), `cannot delete resource "gpubudgets"`)
	c.forbidden(c.patch(tenant, c.Namespace(dev), `{"metadata": {"labels": {"gpuberth.io/parent": "rich"}}}`), `cannot patch resource "namespaces"`)
	c.forbidden(c.patch(tenant, classNamed("h100"), `{"spec": {"memory": "1"}}`), `cannot patch resource "gpuclasses"`)

	for patch, cause := range map[string]string{
		`{"spec": {"count": 8}}`:           "count is immutable",
		`{"spec": {"count": 1}}`:           "count is immutable",
		`{"spec": {"count": null}}`:        "count is immutable",
		`{"spec": {"className": "t4-4q"}}`: "className is immutable",
	} {
		err := tenant.Patch(ctx, device, merge(patch))
		require.ErrorContains(t, err, cause)
		assert.True(t, apierrors.IsInvalid(err), "%v", err)
	}

	// A status is refused through its own door, and dropped at the other.
	const elsewhere = `{"status": {"phase": "Pending", "nodeName": "gpu-2"}}`
	c.forbidden(tenant.Status().Patch(ctx, device, merge(elsewhere)), `cannot patch resource "gpudevices/status"`)
	c.Must(tenant.Patch(ctx, device, merge(elsewhere)))
	assert.Equal(t, []any{v1alpha1.PhaseBound, "gpu-1"}, []any{device.Status.Phase, device.Status.NodeName})
	ready := rig.Device(dev, "ready-made", "a100", 8)
	ready.Status = v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseBound, NodeName: "gpu-2"}
	c.admitted(tenant, ready)
	c.says(ready, "ClassNotFound")
	assert.Equal(t, []any{v1alpha1.PhasePending, ""}, []any{ready.Status.Phase, ready.Status.NodeName})

	// Some platforms give a tenant every verb on everything in its namespace.
	owner := c.owner(dev)
	c.forbidden(owner.Status().Patch(ctx, device, merge(elsewhere)), "only the binder may write a GPUDevice's status")
	c.used(budget, 2)
}

const stays = "the finalizer gpuberth.io/in-use stays until the device has been deleted and no VMI has it"

// A deletion that began while it had none could remove it after it had been attached.
func TestADeviceIsNeverWithoutItsFinalizer(t *testing.T) {
	c := use(t)
	tenant, waiting := c.Tenant(acme), rig.Device(acme, "waiting", "h100", 9)
	waiting.Finalizers = []string{"example.com/theirs"}
	c.Must(tenant.Create(t.Context(), waiting))
	assert.Equal(t, []string{"example.com/theirs", "gpuberth.io/in-use"}, waiting.Finalizers)
	c.forbidden(c.patch(tenant, waiting, `{"metadata": {"finalizers": null}}`), stays)
	c.Must(c.patch(tenant, waiting, `{"metadata": {"finalizers": ["gpuberth.io/in-use"]}}`))
	c.Must(tenant.Delete(t.Context(), waiting))
	c.Gone(waiting)
}

func TestAnAttachedDeviceOutlastsItsDeletion(t *testing.T) {
	c := use(t)
	budget := c.budget(acme, total(8))
	c.order(other, "filler", "h100", 8, "gpu-1")
	own := c.order(acme, "own", "h100", 4, "gpu-2")
	vm := c.vm(acme, "trainer", rig.NamedDevice("own"), rig.Class("h100", 4), rig.Hold())
	vmi := c.runs(vm, "gpu-2", 8)
	tenant, devices := c.Tenant(acme), []*v1alpha1.GPUDevice{own, templateOf(vm, 0)}
	waiting := rig.Device(other, "waiting", "h100", 8)
	c.Create(waiting)

	for _, device := range devices {
		c.forbidden(c.patch(tenant, device, `{"metadata": {"finalizers": null}}`), stays)
		c.Must(tenant.Delete(t.Context(), device, client.GracePeriodSeconds(0)))
		c.forbidden(c.patch(tenant, device, `{"metadata": {"finalizers": null}}`), stays)
	}
	c.Settle()
	for _, device := range devices {
		c.Get(device)
		assert.NotNil(t, device.DeletionTimestamp)
		assert.Equal(t, v1alpha1.PhaseAttached, device.Status.Phase)
	}
	c.undisturbed(vmi)
	c.is(waiting, v1alpha1.PhasePending, "")
	c.refused(tenant, rig.Device(acme, "again", "h100", 1), "OverBudget", "with 8 in use")
	c.refused(tenant, rig.VMI(acme, "second", rig.NamedDevice("own")), "DeviceNotFound", "being deleted")

	c.StopVM(vm)
	for _, device := range devices {
		c.Gone(device)
	}
	c.is(waiting, v1alpha1.PhaseBound, "gpu-2")
	c.used(budget, 0)
}

func TestATenantCannotNameAnothersDevice(t *testing.T) {
	c := use(t)
	history := c.record()
	theirs, parents := c.order(other, "train", "h100", 2, "gpu-1"), c.order(acme, "train", "h100", 2, "gpu-1")
	tenant := c.Tenant(dev)
	for _, name := range []string{"train", other + "/train", "../" + other + "/train", "train." + other, acme + "/train"} {
		c.refused(tenant, rig.VMI(dev, "borrower", rig.NamedDevice(name)), "DeviceNotFound", name, "in namespace "+dev)
	}
	c.refused(tenant, rig.VMI(dev, "borrower", rig.GPUs(other+".device.gpuberth.io/train", 1)), "is neither gpuberth.io/<class> nor device.gpuberth.io/<device>")
	c.forbidden(tenant.Create(t.Context(), rig.VMI(other, "borrower", rig.NamedDevice("train"))), `cannot create resource "virtualmachineinstances"`)
	c.forbidden(tenant.Delete(t.Context(), theirs), `cannot delete resource "gpudevices"`)

	assert.Equal(t, []string{"Bound gpu-1"}, history.of(theirs))
	assert.Equal(t, []string{"Bound gpu-1"}, history.of(parents))
}

func TestForgedDevicesGainNothing(t *testing.T) {
	c := use(t)
	budget := c.budget(acme, total(4))
	tenant := c.Tenant(acme)
	vm := halted(rig.VM(acme, "trainer", rig.Class("h100", 2), rig.Hold()))
	c.admitted(tenant, vm)
	owners := []metav1.OwnerReference{*metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)}

	// A tenant's device is never adopted, even with a template device's name and owner.
	lookalike := rig.Device(acme, "trainer-gpu-0", "h100", 2)
	lookalike.OwnerReferences, lookalike.Labels = owners, map[string]string{templateLabel: "true"}
	c.refused(tenant, lookalike, "only the binder may write the label "+templateLabel)
	lookalike.Labels = nil
	c.admitted(tenant, lookalike)
	c.forbidden(c.patch(tenant, lookalike, `{"metadata": {"labels": {%q: "true"}}}`, templateLabel), "only the binder may write the label")
	c.StartVM(vm)
	c.runs(vm, "gpu-1", 2)
	genuine := templateOf(vm, 1)
	c.is(genuine, v1alpha1.PhaseAttached, "gpu-1")
	c.is(lookalike, v1alpha1.PhaseBound, "gpu-1")
	c.used(budget, 4)

	// A template device stays its VM's. Otherwise one that is being replaced could be saved for another VM.
	second := halted(rig.VM(acme, "second", rig.Class("h100", 2), rig.Hold()))
	c.admitted(tenant, second)
	c.forbidden(c.patch(tenant, genuine, `{"metadata": {"labels": null}}`), "only the binder may write the label")
	c.forbidden(c.patch(tenant, genuine, `{"metadata": {"ownerReferences": [{"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": "second", "uid": %q, "controller": true}]}}`, second.UID),
		"only the binder may")
	c.refused(tenant, rig.VMI(acme, "third", rig.NamedDevice(genuine.Name)), "DeviceNotFound", "belongs to the VM trainer")
}

func TestAFinalizerOnAReplacedHoldGainsNothing(t *testing.T) {
	c := use(t)
	history := c.record()
	budget := c.budget(acme, total(4))
	vm, old := c.heldVM(4)
	neighbour := c.order(other, "neighbour", "h100", 4, "gpu-1")
	c.order(other, "elsewhere", "h100", 8, "gpu-2")
	tenant := c.Tenant(acme)
	c.Must(c.patch(tenant, old, `{"metadata": {"finalizers": ["gpuberth.io/in-use", "example.com/keep"]}}`))
	t.Cleanup(func() { assert.NoError(t, c.dropFinalizers(old)) })

	c.resize(vm, 3)
	c.runs(vm, "gpu-1", 3)
	c.used(budget, 3)
	c.Free("h100", 1)
	assert.Equal(t, []string{"Bound gpu-1"}, history.of(neighbour))
}

func (c cloud) dropFinalizers(object client.Object) error {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))
	return client.IgnoreNotFound(c.Client.Patch(context.WithoutCancel(c.t.Context()), object, patch))
}

// owner returns a client that may do anything to gpuberth's kinds in one namespace.
func (c cloud) owner(namespace string) client.Client {
	c.t.Helper()
	name := metav1.ObjectMeta{Namespace: namespace, Name: "owner"}
	for _, object := range []client.Object{
		&rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"gpuberth.io"}, Resources: []string{"*"}, Verbs: []string{"*"}}}},
		&rbacv1.RoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name.Name}}},
	} {
		c.Must(client.IgnoreAlreadyExists(c.Client.Create(c.t.Context(), object)))
	}
	owner := c.user(name.Name)
	c.Eventually("the owner's rights", func(ctx context.Context) error {
		return owner.List(ctx, &v1alpha1.GPUDeviceList{}, client.InNamespace(namespace))
	})
	return owner
}
