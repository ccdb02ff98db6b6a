package virt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// vmController starts and stops VMIs as their VMs' run strategies say. A
// refused VMI is tried again by the work queue, whose back-off is KubeVirt's.
type vmController struct {
	client.Client
	live client.Reader
}

func watchVMs(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		For(&kubevirtv1.VirtualMachine{}).
		Watches(&kubevirtv1.VirtualMachineInstance{}, &handler.EnqueueRequestForObject{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: 3}). // As in KubeVirt, a slow answer for one VM delays the others.
		Complete(&vmController{mgr.GetClient(), mgr.GetAPIReader()})
}

func (c *vmController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// Live reads take the place of the expectations that KubeVirt keeps.
	vm, vmi := &kubevirtv1.VirtualMachine{}, &kubevirtv1.VirtualMachineInstance{}
	vmErr, vmiErr := c.live.Get(ctx, request.NamespacedName, vm), c.live.Get(ctx, request.NamespacedName, vmi)
	if err := errors.Join(client.IgnoreNotFound(vmErr), client.IgnoreNotFound(vmiErr)); err != nil {
		return reconcile.Result{}, err
	}
	if vmErr != nil || !metav1.IsControlledBy(vmi, vm) {
		if err := c.letGo(ctx, vmi); err != nil || vmErr != nil {
			return settled(reconcile.Result{}, err)
		}
		vmi = nil
	}
	if vm.DeletionTimestamp != nil {
		return settled(reconcile.Result{}, c.finalize(ctx, vm, vmi))
	}
	if err := setFinalizer(ctx, c, vm, kubevirtv1.VirtualMachineControllerFinalizer, true); err != nil {
		return settled(reconcile.Result{}, err)
	}
	return settled(c.sync(ctx, vm, vmi))
}

func (c *vmController) sync(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) (reconcile.Result, error) {
	strategy, err := vm.RunStrategy()
	if err != nil {
		return reconcile.Result{}, err
	}
	before := vm.DeepCopy()
	if err := c.storeInstancetype(ctx, vm); err != nil {
		return reconcile.Result{}, err
	}
	noteOutcome(vm, strategy, vmi)

	var result reconcile.Result
	var refusal error
	switch {
	case vmi != nil || !shouldStart(vm, strategy):
		if vmi != nil || vm.Status.RunStrategy != "" {
			vm.Status.RunStrategy = strategy
		}
	case backOff(vm) > 0:
		result.RequeueAfter = backOff(vm)
	default:
		vmi, refusal = c.start(ctx, vm)
		if refusal == nil {
			vm.Status.StateChangeRequests = nil
		}
		// Under RerunOnFailure this uses up an edit of the strategy, whether or not the VMI was admitted.
		if refusal == nil || vm.Status.RunStrategy != "" {
			vm.Status.RunStrategy = strategy
		}
	}
	describe(vm, vmi, refusal)
	// The outcome is stored before the VMI may go.
	if !equality.Semantic.DeepEqual(before.Status, vm.Status) {
		if err := c.Status().Patch(ctx, vm, client.MergeFrom(before)); err != nil {
			return result, client.IgnoreNotFound(err)
		}
	}
	if vmi == nil {
		return result, refusal
	}
	if strategy == kubevirtv1.RunStrategyHalted ||
		vmi.IsFinal() && (strategy == kubevirtv1.RunStrategyAlways || strategy == kubevirtv1.RunStrategyRerunOnFailure) {
		return result, c.stop(ctx, vmi)
	}
	return result, c.letGo(ctx, vmi)
}

func shouldStart(vm *kubevirtv1.VirtualMachine, strategy kubevirtv1.VirtualMachineRunStrategy) bool {
	requested := slices.ContainsFunc(vm.Status.StateChangeRequests, func(r kubevirtv1.VirtualMachineStateChangeRequest) bool {
		return r.Action == kubevirtv1.StartRequest
	})
	switch strategy {
	case kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyOnce:
		return true
	case kubevirtv1.RunStrategyRerunOnFailure:
		return requested || vm.Status.RunStrategy != strategy
	case kubevirtv1.RunStrategyManual:
		return requested
	default:
		return false
	}
}

// noteOutcome asks for a rerun of a VMI that failed by itself, and counts those that never ran.
func noteOutcome(vm *kubevirtv1.VirtualMachine, strategy kubevirtv1.VirtualMachineRunStrategy, vmi *kubevirtv1.VirtualMachineInstance) {
	if strategy == kubevirtv1.RunStrategyHalted || vmi != nil && hasRun(vmi) {
		vm.Status.StartFailure = nil
	}
	if strategy == kubevirtv1.RunStrategyHalted || vmi == nil || vmi.Status.Phase != kubevirtv1.Failed {
		return
	}
	if strategy == kubevirtv1.RunStrategyRerunOnFailure && vmi.DeletionTimestamp == nil {
		vm.Status.StateChangeRequests = []kubevirtv1.VirtualMachineStateChangeRequest{{Action: kubevirtv1.StartRequest}}
	}
	count, last := 1, vm.Status.StartFailure
	if hasRun(vmi) || last != nil && last.LastFailedVMIUID == vmi.UID {
		return
	}
	if last != nil {
		count += last.ConsecutiveFailCount
	}
	delay := min(time.Duration(count*count)*10*time.Second, 5*time.Minute)
	vm.Status.StartFailure = &kubevirtv1.VirtualMachineStartFailure{
		ConsecutiveFailCount: count, LastFailedVMIUID: vmi.UID, RetryAfterTimestamp: &metav1.Time{Time: time.Now().Add(delay)},
	}
}

func hasRun(vmi *kubevirtv1.VirtualMachineInstance) bool {
	return slices.ContainsFunc(vmi.Status.PhaseTransitionTimestamps, func(t kubevirtv1.VirtualMachineInstancePhaseTransitionTimestamp) bool {
		return t.Phase == kubevirtv1.Running
	})
}

func backOff(vm *kubevirtv1.VirtualMachine) time.Duration {
	if vm.Status.StartFailure == nil {
		return 0
	}
	return time.Until(vm.Status.StartFailure.RetryAfterTimestamp.Time)
}

func (c *vmController) start(ctx context.Context, vm *kubevirtv1.VirtualMachine) (*kubevirtv1.VirtualMachineInstance, error) {
	// Each try leaves this behind, whether or not the VMI is admitted.
	if err := client.IgnoreAlreadyExists(c.Create(ctx, &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: fmt.Sprintf("revision-start-vm-%s-%d", vm.UID, vm.Generation),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, kubevirtv1.VirtualMachineGroupVersionKind)},
		},
		Revision: vm.Generation, Data: runtime.RawExtension{Raw: []byte("{}")},
	})); err != nil {
		return nil, err
	}
	template := vm.Spec.Template
	vmi := &kubevirtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vm.Namespace, Name: vm.Name,
			Labels: maps.Clone(template.ObjectMeta.Labels), Annotations: maps.Clone(template.ObjectMeta.Annotations),
			Finalizers:      []string{kubevirtv1.VirtualMachineControllerFinalizer, kubevirtv1.VirtualMachineInstanceFinalizer},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, kubevirtv1.VirtualMachineGroupVersionKind)},
		},
		Spec: *template.Spec.DeepCopy(),
	}
	if err := c.applyInstancetype(ctx, vm, &vmi.Spec); err != nil {
		return nil, err
	}
	setPhase(vmi, kubevirtv1.Pending)
	if err := c.Create(ctx, vmi); err != nil {
		return nil, fmt.Errorf("failure while starting VMI: %w", err)
	}
	return vmi, nil
}

func (c *vmController) stop(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	if vmi.DeletionTimestamp != nil {
		return c.letGo(ctx, vmi)
	}
	return client.IgnoreNotFound(c.Delete(ctx, vmi, client.Preconditions{UID: &vmi.UID}))
}

// letGo takes the VM controller's finalizer off a VMI that has ended and is being deleted.
func (c *vmController) letGo(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	if !vmi.IsFinal() || vmi.DeletionTimestamp == nil {
		return nil
	}
	return setFinalizer(ctx, c, vmi, kubevirtv1.VirtualMachineControllerFinalizer, false)
}

func (c *vmController) finalize(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
	switch {
	case controllerutil.ContainsFinalizer(vm, metav1.FinalizerOrphanDependents):
		return nil
	case vmi != nil:
		return c.stop(ctx, vmi)
	default:
		return setFinalizer(ctx, c, vm, kubevirtv1.VirtualMachineControllerFinalizer, false)
	}
}

func describe(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance, refusal error) {
	status := &vm.Status
	status.Created, status.Ready = vmi != nil, vmi != nil && vmi.IsRunning() && vmi.DeletionTimestamp == nil
	if vmi != nil {
		status.DesiredGeneration = vm.Generation
	}
	switch {
	case status.Ready:
		status.PrintableStatus = kubevirtv1.VirtualMachineStatusRunning
	case backOff(vm) > 0:
		status.PrintableStatus = kubevirtv1.VirtualMachineStatusCrashLoopBackOff
	case vmi == nil || vmi.IsFinal():
		status.PrintableStatus = kubevirtv1.VirtualMachineStatusStopped
	case vmi.DeletionTimestamp != nil:
		status.PrintableStatus = kubevirtv1.VirtualMachineStatusStopping
	default:
		status.PrintableStatus = kubevirtv1.VirtualMachineStatusStarting
	}

	conditions := []kubevirtv1.VirtualMachineCondition{{Type: kubevirtv1.VirtualMachineReady, Status: conditionStatus(status.Ready)}}
	if refusal != nil {
		conditions = append(conditions, kubevirtv1.VirtualMachineCondition{
			Type: kubevirtv1.VirtualMachineFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: refusal.Error(),
		})
	}
	// A condition changes only with its status, so Failure keeps its first message.
	for i, condition := range conditions {
		conditions[i].LastTransitionTime = metav1.Now()
		for _, old := range status.Conditions {
			if old.Type == condition.Type && old.Status == condition.Status {
				conditions[i] = old
			}
		}
	}
	status.Conditions = conditions
}

func conditionStatus(holds bool) corev1.ConditionStatus {
	if holds {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

func setFinalizer(ctx context.Context, c client.Client, object client.Object, finalizer string, present bool) error {
	if controllerutil.ContainsFinalizer(object, finalizer) == present {
		return nil
	}
	patch := client.MergeFromWithOptions(object.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
	if present {
		controllerutil.AddFinalizer(object, finalizer)
	} else {
		controllerutil.RemoveFinalizer(object, finalizer)
	}
	if err := c.Patch(ctx, object, patch); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("changing the finalizers of %s: %w", object.GetName(), err)
	}
	return nil
}
