package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// vmiController does for a VMI what virt-controller and virt-handler do.
type vmiController struct {
	client.Client
	live    client.Reader
	options Options
}

func watchVMIs(ctx context.Context, mgr manager.Manager, options Options) error {
	c := &vmiController{mgr.GetClient(), mgr.GetAPIReader(), options}
	const byNode = "status.nodeName"
	if err := mgr.GetFieldIndexer().IndexField(ctx, &kubevirtv1.VirtualMachineInstance{}, byNode, func(vmi client.Object) []string {
		return []string{vmi.(*kubevirtv1.VirtualMachineInstance).Status.NodeName}
	}); err != nil {
		return err
	}
	return builder.ControllerManagedBy(mgr).
		For(&kubevirtv1.VirtualMachineInstance{}).
		Owns(&corev1.Pod{}).
		Watches(&corev1.PersistentVolumeClaim{}, c.enqueue(func(claim client.Object) client.ListOption {
			return client.InNamespace(claim.GetNamespace())
		})).
		Watches(&corev1.Node{}, c.enqueue(func(node client.Object) client.ListOption {
			return client.MatchingFields{byNode: node.GetName()}
		}), builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return nodeReady(e.ObjectOld.(*corev1.Node)) != nodeReady(e.ObjectNew.(*corev1.Node))
		}})).
		Complete(c)
}

func (c *vmiController) enqueue(concerned func(client.Object) client.ListOption) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) (requests []reconcile.Request) {
		var vmis kubevirtv1.VirtualMachineInstanceList
		_ = c.List(ctx, &vmis, concerned(object)) // The cache fails only when it is stopping.
		for _, vmi := range vmis.Items {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&vmi)})
		}
		return requests
	})
}

func (c *vmiController) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	// Live reads take the place of the expectations that KubeVirt keeps.
	vmi := &kubevirtv1.VirtualMachineInstance{}
	if err := c.live.Get(ctx, request.NamespacedName, vmi); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var list corev1.PodList
	if err := c.live.List(ctx, &list, client.InNamespace(vmi.Namespace), client.MatchingLabels{kubevirtv1.CreatedByLabel: string(vmi.UID)}); err != nil {
		return reconcile.Result{}, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, vmi) })

	before := vmi.DeepCopy()
	err := errors.Join(c.syncPods(ctx, vmi, pods), c.syncStatus(ctx, vmi, pods))
	if !equality.Semantic.DeepEqual(before, vmi) {
		if err := c.Patch(ctx, vmi, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
			return settled(reconcile.Result{}, client.IgnoreNotFound(err))
		}
	}
	return reconcile.Result{}, err
}

// syncPods creates and deletes a VMI's pods. It has one at a time: the launcher
// is made when the temporary pod has run and gone.
func (c *vmiController) syncPods(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance, pods []corev1.Pod) error {
	if vmi.DeletionTimestamp != nil {
		return c.deletePods(ctx, pods, func(*corev1.Pod) bool { return true })
	}
	// KubeVirt's webhook adds the finalizer, so no pod is made until it is stored.
	if controllerutil.AddFinalizer(vmi, kubevirtv1.VirtualMachineInstanceFinalizer) || !vmi.IsUnprocessed() {
		return nil
	}
	awaitsConsumer, err := c.awaitsConsumer(ctx, vmi)
	if err != nil {
		return err
	}
	if len(pods) > 0 {
		return c.deletePods(ctx, pods, func(pod *corev1.Pod) bool {
			return temporary(pod) && !awaitsConsumer && pod.Status.Phase != corev1.PodPending
		})
	}
	if err := c.checkPermitted(ctx, vmi); err != nil {
		return err
	}
	if err := c.Create(ctx, launcher(vmi, awaitsConsumer, c.options.Image)); err != nil {
		noteOnce(vmi, kubevirtv1.VirtualMachineInstanceSynchronized, "FailedCreate", err.Error())
		return fmt.Errorf("creating the pod of %s: %w", vmi.Name, err)
	}
	vmi.Status.Conditions = nil
	return nil
}

func (c *vmiController) deletePods(ctx context.Context, pods []corev1.Pod, due func(*corev1.Pod) bool) error {
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && due(&pod) {
			if err := client.IgnoreNotFound(c.Delete(ctx, &pod)); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitsConsumer reports whether a DataVolume cannot be filled until a pod has
// chosen its node. There is no CDI here: a DataVolume is its claim, and is full
// once that is bound.
func (c *vmiController) awaitsConsumer(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) (bool, error) {
	awaits := false
	for _, volume := range vmi.Spec.Volumes {
		name := claimName(volume)
		if name == "" {
			continue
		}
		var claim corev1.PersistentVolumeClaim
		if err := c.Get(ctx, types.NamespacedName{Namespace: vmi.Namespace, Name: name}, &claim); err != nil {
			return false, err
		}
		if volume.DataVolume == nil || claim.Status.Phase == corev1.ClaimBound {
			continue
		}
		var class storagev1.StorageClass
		if err := c.Get(ctx, types.NamespacedName{Name: ptr.Deref(claim.Spec.StorageClassName, "")}, &class); err != nil {
			return false, err
		}
		if *class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer {
			return false, fmt.Errorf("DataVolume %s is not ready", name)
		}
		awaits = true
	}
	return awaits, nil
}

// checkPermitted applies permittedHostDevices. As in KubeVirt, a VMI that fails
// it stays Pending without an event, and a change to the list does not wake it.
func (c *vmiController) checkPermitted(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	var kubevirt kubevirtv1.KubeVirt
	if err := c.Get(ctx, types.NamespacedName{Namespace: Namespace, Name: Namespace}, &kubevirt); err != nil {
		return err
	}
	permitted := kubevirt.Spec.Configuration.PermittedHostDevices
	if permitted == nil {
		return nil
	}
	for _, name := range slices.Concat(deviceNames(&vmi.Spec)) {
		if !slices.ContainsFunc(permitted.PciHostDevices, func(d kubevirtv1.PciHostDevice) bool { return d.ResourceName == name }) &&
			!slices.ContainsFunc(permitted.MediatedDevices, func(d kubevirtv1.MediatedHostDevice) bool { return d.ResourceName == name }) {
			return fmt.Errorf("%s is not in permittedHostDevices", name)
		}
	}
	return nil
}

// syncStatus is virt-controller's half of a VMI's life, which goes on when its node is dead.
func (c *vmiController) syncStatus(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance, pods []corev1.Pod) error {
	var pod *corev1.Pod
	vmi.Status.ActivePods = map[types.UID]string{}
	for i := range pods {
		vmi.Status.ActivePods[pods[i].UID] = pods[i].Spec.NodeName
		if !temporary(&pods[i]) {
			pod = &pods[i]
		}
	}
	switch {
	case vmi.IsFinal():
		if len(pods) == 0 && vmi.DeletionTimestamp != nil {
			controllerutil.RemoveFinalizer(vmi, kubevirtv1.VirtualMachineInstanceFinalizer)
		}
	case vmi.IsUnprocessed() && pod != nil:
		setPhase(vmi, kubevirtv1.Scheduling)
	case vmi.IsUnprocessed() && vmi.DeletionTimestamp == nil:
		setPhase(vmi, kubevirtv1.Pending)
	case pod == nil, vmi.IsScheduling() && goingDown(pod):
		setPhase(vmi, kubevirtv1.Failed)
	case vmi.IsScheduling() && pod.Status.Phase == corev1.PodRunning:
		vmi.Status.NodeName, vmi.Status.Conditions = pod.Spec.NodeName, nil
		metav1.SetMetaDataLabel(&vmi.ObjectMeta, kubevirtv1.NodeNameLabel, pod.Spec.NodeName)
		setPhase(vmi, kubevirtv1.Scheduled)
	case vmi.IsScheduling():
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				noteOnce(vmi, kubevirtv1.VirtualMachineInstanceConditionType(condition.Type), condition.Reason, condition.Message)
			}
		}
	default:
		return c.handle(ctx, vmi, pod)
	}
	return nil
}

// handle is virt-handler's half: it starts and ends the guest, on a node that is alive.
func (c *vmiController) handle(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance, pod *corev1.Pod) error {
	var node corev1.Node
	if err := c.Get(ctx, types.NamespacedName{Name: pod.Spec.NodeName}, &node); err != nil || !nodeReady(&node) {
		return client.IgnoreNotFound(err)
	}
	switch {
	case vmi.IsRunning() && vmi.DeletionTimestamp != nil:
		// The guest is down before its pod is.
		setPhase(vmi, kubevirtv1.Succeeded)
	case goingDown(pod):
		setPhase(vmi, kubevirtv1.Failed)
	case vmi.IsScheduled():
		env, err := c.options.Environment(ctx, pod)
		if err != nil {
			return err
		}
		addresses, err := readAddresses(&vmi.Spec, env)
		if err != nil {
			noteOnce(vmi, kubevirtv1.VirtualMachineInstanceSynchronized, "FailedHostDevices", err.Error())
			setPhase(vmi, kubevirtv1.Failed)
			break
		}
		metav1.SetMetaDataAnnotation(&vmi.ObjectMeta, AddressesAnnotation, strings.Join(addresses, ","))
		setPhase(vmi, kubevirtv1.Running)
	}
	return nil
}

func setPhase(vmi *kubevirtv1.VirtualMachineInstance, phase kubevirtv1.VirtualMachineInstancePhase) {
	status := &vmi.Status
	if status.Phase == phase {
		return
	}
	status.Phase = phase
	status.PhaseTransitionTimestamps = append(status.PhaseTransitionTimestamps,
		kubevirtv1.VirtualMachineInstancePhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
	status.Conditions = append(slices.DeleteFunc(status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == kubevirtv1.VirtualMachineInstanceReady
	}), kubevirtv1.VirtualMachineInstanceCondition{
		Type: kubevirtv1.VirtualMachineInstanceReady, Status: conditionStatus(phase == kubevirtv1.Running), LastTransitionTime: metav1.Now(),
	})
}

// noteOnce adds a False condition, and leaves one that is there as it is.
func noteOnce(vmi *kubevirtv1.VirtualMachineInstance, kind kubevirtv1.VirtualMachineInstanceConditionType, reason, message string) {
	if !slices.ContainsFunc(vmi.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool { return c.Type == kind }) {
		vmi.Status.Conditions = append(vmi.Status.Conditions, kubevirtv1.VirtualMachineInstanceCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: metav1.Now(),
		})
	}
}

func temporary(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, kubevirtv1.EphemeralProvisioningObject)
}

func goingDown(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
