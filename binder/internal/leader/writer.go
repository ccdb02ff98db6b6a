package leader

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/binder/internal/metrics"
	"github.com/gpuberth/gpuberth/binder/internal/state"
	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

const (
	writers      = 16
	writeTimeout = 15 * time.Second
	// recheckAfter is when to repeat a write that the API server has answered, if the watch has shown nothing of it.
	recheckAfter = 15 * time.Second
	// quietFailures is how often a write may fail before an event says so.
	quietFailures = 2
)

// writer makes each write until the snapshot has seen its object change. The preconditions make that safe.
type writer struct {
	client   client.Client
	state    *state.State
	lease    *Lease
	recorder record.EventRecorder
	queue    workqueue.TypedRateLimitingInterface[*model.Action]
}

func newWriter(c client.Client, s *state.State, lease *Lease, recorder record.EventRecorder) *writer {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[*model.Action](50*time.Millisecond, 10*time.Second)
	const name = "writes"
	fair := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[*model.Action]{Name: name, Queue: &turns{}})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[*model.Action]{Name: name, Queue: fair})
	return &writer{c, s, lease, recorder, workqueue.NewTypedRateLimitingQueueWithConfig(backoff, workqueue.TypedRateLimitingQueueConfig[*model.Action]{DelayingQueue: delaying})}
}

func (w *writer) run(ctx context.Context) {
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for action, closed := w.queue.Get(); !closed && ctx.Err() == nil; action, closed = w.queue.Get() {
				w.try(ctx, action)
				w.queue.Done(action)
			}
		})
	}
	<-ctx.Done()
	w.queue.ShutDown()
	running.Wait()
}

func (w *writer) try(ctx context.Context, action *model.Action) {
	var outstanding bool
	w.state.Read(func(s *model.Snapshot) { outstanding = s.Outstanding(action) })
	if !outstanding || !w.lease.held() {
		w.queue.Forget(action)
		return
	}
	obj := action.Object()
	kind := reflect.TypeOf(obj).Elem().Name()
	logger := log.FromContext(ctx).WithValues("verb", action.Verb, "kind", kind, "object", client.ObjectKeyFromObject(obj))
	switch err := w.write(ctx, action); {
	case err == nil:
		observe(action)
		if outcome := outcomeOf(action); outcome != nil {
			logger.Info("Wrote", outcome...)
		}
		w.queue.AddAfter(action, recheckAfter)
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err):
		w.queue.AddAfter(action, recheckAfter)
	case ctx.Err() == nil:
		logger.Error(err, "Cannot write")
		metrics.WriteFailures.WithLabelValues(kind).Inc()
		if w.queue.NumRequeues(action) >= quietFailures {
			w.recorder.Eventf(&action.Subject, corev1.EventTypeWarning, message.WriteFailed, "the binder cannot write the %s %s, and keeps trying: %v", kind, obj.GetName(), err)
		}
		w.queue.AddRateLimited(action)
	}
}

func (w *writer) write(ctx context.Context, action *model.Action) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// The client decodes the answer into what it is given, and the snapshot owns the action's objects.
	obj := action.Object().DeepCopyObject().(client.Object) // A copy has its original's type.
	switch action.Verb {
	case model.Create:
		return w.client.Create(ctx, obj)
	case model.Update:
		return w.client.Patch(ctx, obj, client.MergeFromWithOptions(action.Before, client.MergeFromWithOptimisticLock{}))
	case model.UpdateStatus:
		return w.client.Status().Update(ctx, obj)
	case model.Delete:
		conditions := client.Preconditions{UID: ptr.To(obj.GetUID())}
		if version := obj.GetResourceVersion(); version != "" {
			conditions.ResourceVersion = &version
		}
		return w.client.Delete(ctx, obj, conditions, &client.DeleteOptions{GracePeriodSeconds: action.GracePeriod})
	}
	return fmt.Errorf("the model asked for the unknown verb %q", action.Verb)
}

// observe counts a write that has landed. Its precondition lets it do so only once.
func observe(action *model.Action) {
	if action.Reason != "" {
		metrics.Evictions.WithLabelValues(string(action.Reason)).Inc()
	}
	waited := time.Since(action.Object().GetCreationTimestamp().Time).Seconds()
	switch after := action.After.(type) {
	case *corev1.Pod:
		kind := metrics.Start
		if action.Preemptible {
			kind = metrics.Borrow
		}
		metrics.Waited.WithLabelValues(kind).Observe(waited)
	case *v1alpha1.GPUDevice:
		before, _ := action.Before.(*v1alpha1.GPUDevice)
		if before != nil && before.Status.BoundAt == nil && after.Status.BoundAt != nil && after.Labels[naming.TemplateLabel] == "" {
			metrics.Waited.WithLabelValues(metrics.Order).Observe(waited)
		}
	}
}

// outcomeOf returns what to log of a write, or nil if it is routine.
func outcomeOf(action *model.Action) []any {
	switch obj := action.Object().(type) {
	case *v1alpha1.GPUDevice:
		return []any{"phase", obj.Status.Phase, "node", obj.Status.NodeName}
	case *corev1.Pod:
		return []any{"node", obj.Annotations[naming.NodeAnnotation]}
	case *virtv1.VirtualMachineInstance:
		return []any{"reason", action.Reason}
	}
	return nil
}
