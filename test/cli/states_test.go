package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestWhySaysWhatAStoppedVMWouldMeet(t *testing.T) {
	r := use(t)
	tenant := r.as("edit", dev)
	holder, user := rig.VM(dev, "holder", rig.Class("h100", 2), rig.Hold()), rig.VM(dev, "user", rig.NamedDevice("desk"))
	r.Create(rig.Budget(acme, v1alpha1.GPUBudgetSpec{Classes: map[string]int32{"h100": 3}}), rig.Device(dev, "desk", "t4-4q", 1),
		rig.Device(rival, "secret-a", "l40s-24q", 1), rig.Device(rival, "secret-b", "l40s-24q", 1), rig.Device(rival, "secret-c", "l40s-24q", 1), rig.Device(rival, "secret-d", "l40s-24q", 1),
		holder, user,
		stopped(rig.VM(dev, "plain")), stopped(rig.VM(dev, "small", rig.Class("h100", 1), rig.Annotation(naming.HoldAnnotation, "yes"))),
		stopped(rig.VM(dev, "large", rig.Class("h100", 2))), stopped(rig.VM(dev, "late", rig.Class("l40s-24q", 1))),
		stopped(rig.VM(dev, "typo", rig.Class("h1000", 1))), stopped(rig.VM(dev, "second", rig.NamedDevice("desk"))))
	r.Running(user)
	tenant.shows("why vm/holder", `
vm/holder in tenant-acme-dev is Running
  it runs on node gpu-1

  DEVICE        CLASS  COUNT  PHASE     NODE   VMI
  holder-gpu-0  h100   2      Attached  gpu-1  holder
`)
	r.StopVM(holder)
	tenant.shows("why vm/holder", `
vm/holder in tenant-acme-dev is Stopped
  its GPUs are held, so a start now would get them if their node has room for the rest of it

  DEVICE        CLASS  COUNT  PHASE  NODE   VMI
  holder-gpu-0  h100   2      Bound  gpu-1  -

To start it: virtctl start holder -n tenant-acme-dev
`)
	tenant.sees("why gpudevice/holder-gpu-0", "is Bound\n  it is held on node gpu-1")
	tenant.sees("why vm/plain", "is Stopped\n", "names no GPU class or device")
	tenant.sees("why vm/small", "is Stopped\n  a start now would get its GPUs", `note: the annotation gpuberth.io/hold is "yes", so it has no effect`)
	tenant.sees("why vm/large", "is Stopped: OverBudget\n  a start now would wait", "sets classes.h100 to 3, with 2 in use")
	tenant.sees("why vm/late", "is Stopped: NoCapacity\n", "0 free in all")
	tenant.sees("why vm/typo", "is Stopped: ClassNotFound\n  a start now would be refused")
	tenant.sees("why vm/second", "is Stopped: DeviceInUse\n", "attached to the VMI user")
	r.as("view", dev).sees("why vm/large", "is Stopped\n  it is not set to run\n  note: what a start would meet now is unknown")

	// What a VM holds is credited to it when it asks for more.
	r.Edit(holder, func() { rig.Class("h100", 1)(holder.Spec.Template) })
	tenant.sees("why vm/holder", "is Stopped\n")
	r.Edit(holder, func() { rig.Class("h100", 1)(holder.Spec.Template) })
	tenant.sees("why vm/holder", "is Stopped: OverBudget\n", "the 2 that this would replace are not counted")
	assert.Len(t, r.Devices(dev), 2, "asking must order nothing")
}

// freezeVMI stands for KubeVirt's back-off: its controller cannot create the VMI, and nobody else is affected.
func (r *test) freezeVMI(namespace, name string) (thaw func()) {
	meta := metav1.ObjectMeta{Name: "back-off"}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{"kubevirt.io"}, APIVersions: []string{"v1"}, Resources: []string{"virtualmachineinstances"}},
		}}}},
		Validations: []admissionv1.Validation{{Expression: fmt.Sprintf("object.metadata.name != %q || request.userInfo.username.startsWith('edit-of-')", name)}},
	}}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	await := func(frozen bool) {
		r.Eventually("the policy to take effect", func(ctx context.Context) error {
			if err := r.Client.Create(ctx, rig.VMI(namespace, name), client.DryRunAll); (err != nil && strings.Contains(err.Error(), meta.Name)) != frozen {
				return errors.Join(errors.New("not yet"), err)
			}
			return nil
		})
	}
	r.temporarily(policy, binding)
	await(true)
	return func() {
		r.Delete(binding)
		await(false)
	}
}

func TestWhyLooksPastKubeVirtsFirstRefusal(t *testing.T) {
	r := use(t)
	tenant, vm := r.as("edit", acme), rig.VM(acme, "late", rig.Class("h100", 1), rig.NamedDevice("desk"))
	r.Create(vm)
	require.Contains(t, r.Refusal(vm), "DeviceNotFound")
	thaw := r.freezeVMI(acme, "late")

	r.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.MaxPerVM = new(int32(1)) })
	r.Create(rig.Device(acme, "desk", "h100", 1))
	tenant.sees("why vm/late", "is Refused: OverMaxPerVM\n")
	require.Contains(t, r.Refusal(vm), "DeviceNotFound")

	r.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.MaxPerVM = nil })
	got := tenant.sees("why vm/late", "is Refused: BackingOff\n  it would be admitted now", "refused as DeviceNotFound")
	thaw()
	command := regexp.MustCompile(`To try at once: kubectl (.*)`).FindStringSubmatch(got.stdout)
	require.NotNil(t, command)
	require.Zero(t, tenant.kubectl("", "", strings.Fields(command[1])...).code)
	r.Running(vm)
}

func TestWhyIgnoresAnEarlierStartAndNoticesAnAbsentBinder(t *testing.T) {
	r := use(t)
	tenant, binder := r.as("edit", acme), r.Binders()[0]
	again, waiter := rig.VM(acme, "again", rig.Class("h100", 1), rig.CPU("100")), rig.VM(acme, "waiter", rig.Class("h100", 9))
	r.Create(again, waiter)
	r.Event(again, "NoFit")
	tenant.sees("why vm/waiter", "is Waiting: NoCapacity\n")
	r.StopVM(again)
	r.Gone(rig.Device(acme, "again-gpu-0", "h100", 1))

	binder.Kill()
	tenant.sees("why vm/waiter", "is Waiting: BinderUnavailable\n", "its last word was NoCapacity: no room", "kubectl gpuberth doctor")
	r.Create(rig.VM(acme, "new", rig.Class("h100", 1)))
	tenant.sees("why vm/new", "is Refused: BinderUnavailable\n", "cannot reach gpuberth's binder", "kubectl annotate vm new")
	tenant.sees("classes", "note: budgets and grants in namespace tenant-acme are unknown", "cannot reach gpuberth's binder")

	// Admission is back, and nobody leads.
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: rig.BinderName}}
	hand := func(holder string, seconds int) {
		r.Must(r.Client.Patch(context.Background(), lease, client.RawPatch(types.MergePatchType,
			fmt.Appendf(nil, `{"spec": {"holderIdentity": %q, "leaseDurationSeconds": %d}}`, holder, seconds))))
	}
	hand("nobody", 3600)
	defer hand("", 1)
	r.Must(binder.Start(t.Context()))
	r.Edit(again, func() { again.Spec.Template.Spec.Domain.Resources.Requests = nil })
	r.StartVM(again)
	tenant.sees("why vm/again", "is Waiting: Undecided\n", "no word from the binder")
	hand("", 1)
	tenant.sees("why vm/again", "is Running\n")
}

func TestWhyExplainsAPodThatIsPinnedOrRawOrHasLostItsDevice(t *testing.T) {
	r := use(t)
	tenant := r.as("edit", acme)

	// The binder does not check a node's limit on volumes.
	const driver = "disks.example.com"
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: acme, Name: "disk"}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}
	r.Create(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "gpu-1"}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
		Name: driver, NodeID: "gpu-1", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(0))},
	}}}}, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: modes, Capacity: size, PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "disk"}},
	}}, claim)
	r.Until("the claim to be bound", claim, func() bool { return claim.Status.Phase == corev1.ClaimBound })
	r.Create(rig.VMI(acme, "pinned", rig.Class("h100", 1), func(template *rig.Template) {
		source := &virtv1.PersistentVolumeClaimVolumeSource{PersistentVolumeClaimVolumeSource: corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}
		template.Spec.Volumes = []virtv1.Volume{{Name: "disk", VolumeSource: virtv1.VolumeSource{PersistentVolumeClaim: source}}}
	}))
	tenant.sees("why pinned", "vmi/pinned in tenant-acme is Waiting: NoFit\n", "node gpu-1", "max volume count", "restart it to choose again")

	order, orphan := rig.Device(acme, "huge", "h100", 9), rig.VM(acme, "orphan", rig.NamedDevice("huge"))
	r.Create(order, orphan)
	tenant.sees("why vm/orphan", "is Waiting: NoCapacity\n", "no node has more than 8", "ask for fewer")
	r.Delete(order)
	tenant.sees("why vm/orphan", "is Waiting: DeviceNotFound\n", "the GPUDevice huge, with 9 of class h100, has been deleted")

	// A raw-name pod has no device, so its reason is only in an event.
	legacy := class("legacy", v1alpha1.GPUClassSpec{ResourceName: "example.com/legacy"})
	r.Create(legacy)
	r.Eventually("the name to be gated", func(ctx context.Context) error {
		probe := rig.Pod(acme, "probe", "example.com/legacy", 1)
		if err := r.Client.Create(ctx, probe, client.DryRunAll); err != nil || len(probe.Spec.SchedulingGates) > 0 {
			return err
		}
		return errors.New("it is not")
	})
	r.Create(rig.Pod(acme, "raw", "example.com/legacy", 1))
	tenant.sees("why po/raw", "is Waiting: NoCapacity\n", "1 of example.com/legacy")
	r.Must(r.Client.DeleteAllOf(t.Context(), &corev1.Event{}, client.InNamespace(acme)))
	tenant.sees("why po/raw", "is Waiting: Undecided\n", "its event has expired")
}
