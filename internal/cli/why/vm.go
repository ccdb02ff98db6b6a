package why

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/model"
)

func (q *inquiry) vm(ctx context.Context, vm *virtv1.VirtualMachine) error {
	vmi, err := live.Get[virtv1.VirtualMachineInstance](ctx, q.cluster, vm.Namespace, vm.Name)
	if err != nil {
		return err
	}
	if vmi != nil && metav1.IsControlledBy(vmi, vm) {
		q.restart = restartCommand(vm)
		return q.vmi(ctx, vmi)
	}
	q.show(q.templatesOf(vm.UID)...)
	if vm.DeletionTimestamp != nil {
		q.fine(Stopping, "it is being deleted")
		return nil
	}
	if err := q.findEviction(ctx, on(vm.UID)); err != nil {
		return err
	}
	f := q.forecast(ctx, vm)
	failure := failureOf(vm)
	switch retryAt := retryTime(vm); {
	case !shouldRun(vm):
		q.stopped(f)
	case f.refusal != nil:
		q.is(Refused, f.refusal)
		q.retry(vmKind, vm.Name)
	case time.Now().Before(retryAt):
		q.is(Waiting, because(backingOff, "its start has failed %d times in a row, so KubeVirt waits until %s; stop it and start it to try at once",
			vm.Status.StartFailure.ConsecutiveFailCount, retryAt.UTC().Format(time.RFC3339)))
	case failure != nil && f.asked && failure.Reason != failedCreate:
		q.is(Refused, because(backingOff, "it would be admitted now, and KubeVirt has not tried again since it was refused as %s", failure.Reason))
		q.retry(vmKind, vm.Name)
	case failure != nil:
		q.is(Refused, failure)
		q.note("KubeVirt keeps only its first refusal, so the cause may have changed since")
		q.retry(vmKind, vm.Name)
	default:
		q.fine(Starting, "KubeVirt has not created its VMI yet, and gives its status as %q", vm.Status.PrintableStatus)
	}
	if q.State != Stopped && f.wait != nil {
		q.note("once admitted, it would wait: %s", f.wait)
	}
	return nil
}

func (q *inquiry) stopped(f forecast) {
	switch {
	case f.refusal != nil:
		q.is(Stopped, because(f.refusal.Reason, "a start now would be refused: %s", f.refusal.Message))
	case f.wait != nil:
		q.is(Stopped, because(f.wait.Reason, "a start now would wait: %s", f.wait.Message))
	case !f.asked || f.unsure:
		q.fine(Stopped, "it is not set to run")
	case len(f.refs) == 0:
		q.fine(Stopped, "it is not set to run, and names no GPU class or device")
	case preemptible(f.refs):
		q.fine(Stopped, "it is preemptible, so a start now would get GPUs if some are free or lent to this namespace, on a node whose window is not closed")
	case f.held && f.lent:
		q.fine(Stopped, "its GPUs are held, and lent while it is stopped, so a start now would get them once any preemptible VMs on them had been stopped")
	case f.held:
		q.fine(Stopped, "its GPUs are held, so a start now would get them if their node has room for the rest of it")
	default:
		q.fine(Stopped, "a start now would get its GPUs, if a node that has them suits the rest of it; others may take them first")
	}
}

// restartCommand needs virtctl only where KubeVirt would not replace a deleted VMI.
func restartCommand(vm *virtv1.VirtualMachine) string {
	verb := "virtctl restart"
	if strategy, _ := vm.RunStrategy(); strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyOnce {
		verb = "kubectl delete vmi"
	}
	return verb + " " + vm.Name + " -n " + vm.Namespace
}

// shouldRun reports whether KubeVirt wants a VMI for a VM that has none.
func shouldRun(vm *virtv1.VirtualMachine) bool {
	asked := slices.ContainsFunc(vm.Status.StateChangeRequests, func(r virtv1.VirtualMachineStateChangeRequest) bool { return r.Action == virtv1.StartRequest })
	switch strategy, _ := vm.RunStrategy(); strategy {
	case virtv1.RunStrategyAlways, virtv1.RunStrategyOnce:
		return true
	case virtv1.RunStrategyRerunOnFailure:
		return asked || vm.Status.RunStrategy != strategy || failureOf(vm) != nil
	case virtv1.RunStrategyHalted:
		return false
	}
	return asked || failureOf(vm) != nil
}

// failedCreate is for a VMI that something other than the binder refuses.
const failedCreate model.Reason = "FailedCreate"

func failureOf(vm *virtv1.VirtualMachine) *model.Refusal {
	for _, c := range vm.Status.Conditions {
		if c.Type == virtv1.VirtualMachineFailure && c.Status == corev1.ConditionTrue {
			return cmp.Or(live.RefusalIn(c.Message), because(failedCreate, "KubeVirt says: %s", c.Message))
		}
	}
	return nil
}

func retryTime(vm *virtv1.VirtualMachine) time.Time {
	if failure := vm.Status.StartFailure; failure != nil && failure.RetryAfterTimestamp != nil {
		return failure.RetryAfterTimestamp.Time
	}
	return time.Time{}
}
