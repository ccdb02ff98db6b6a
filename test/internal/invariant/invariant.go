// Package invariant watches a cluster for what must never happen, whatever a test does:
//
//   - a unit is given to two pods;
//   - kubelet rejects a pod for want of devices;
//   - a class's pod is scheduled without its devices Attached on that node.
//
// It imports only api, naming and the rig's lower packages, and asks the binder nothing.
package invariant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/kubelet"
)

func watched() []client.ObjectList {
	return []client.ObjectList{&corev1.PodList{}, &v1alpha1.GPUDeviceList{}, &v1alpha1.GPUClassList{}}
}

// change is one version of an object. All kinds share one etcd, so revisions
// put the changes of separate watches back in their true order.
type change struct {
	revision uint64
	object   client.Object
	deleted  bool
}

// Watcher records every change of pods, devices and classes, and judges them when asked.
type Watcher struct {
	client client.WithWatch
	stop   func()

	mu      sync.Mutex
	changes []change
	// seen is the last revision of each object that exists.
	seen   map[types.UID]uint64
	faults []string
}

// Watch starts from the cluster as it is.
func Watch(ctx context.Context, c client.WithWatch) (*Watcher, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	w := &Watcher{client: c, seen: map[types.UID]uint64{}, stop: func() { cancel(); running.Wait() }}
	for _, list := range watched() {
		if err := w.list(ctx, list, func(object client.Object) { w.record(object, false) }); err != nil {
			w.Stop()
			return nil, err
		}
		// Unlike an informer, this skips no version.
		events, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return c.Watch(ctx, list, &client.ListOptions{Raw: &options})
			},
		})
		if err != nil {
			w.Stop()
			return nil, err
		}
		running.Go(func() {
			for event := range events.ResultChan() {
				if object, ok := event.Object.(client.Object); ok {
					w.record(object, event.Type == watch.Deleted)
				} else if ctx.Err() == nil {
					w.fault("the watch on %T failed, so changes went unchecked: %v", list, event.Object)
				}
			}
		})
	}
	return w, nil
}

// Stop ends the watches.
func (w *Watcher) Stop() { w.stop() }

// Admitted takes what all pods on a node have been given, by pod.
func (w *Watcher) Admitted(node string, pods map[string]kubelet.Admission) {
	holders := map[string]string{}
	for _, pod := range slices.Sorted(maps.Keys(pods)) {
		// The same card may have two IDs, but it has one address and one group.
		units := slices.DeleteFunc(slices.Clone(pods[pod].DeviceNodes), func(path string) bool { return path == "/dev/vfio/vfio" })
		for _, addresses := range pods[pod].Env {
			units = append(units, strings.Split(addresses, ",")...)
		}
		for _, unit := range units {
			if other, taken := holders[unit]; taken {
				w.fault("%s on %s was given to both %s and %s", unit, node, other, pod)
			}
			holders[unit] = pod
		}
	}
}

// Faults waits until the watches have caught up, and returns every violation since Watch.
func (w *Watcher) Faults(ctx context.Context) ([]string, error) {
	if err := cluster.Await(ctx, "the invariant's watches to catch up", w.caughtUp); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	slices.SortFunc(w.changes, func(a, b change) int { return cmp.Compare(a.revision, b.revision) })
	return slices.Compact(slices.Sorted(slices.Values(append(judge(w.changes), w.faults...)))), nil
}

func (w *Watcher) caughtUp(ctx context.Context) error {
	stored := map[types.UID]uint64{}
	for _, list := range watched() {
		if err := w.list(ctx, list, func(object client.Object) { stored[object.GetUID()] = revision(object) }); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !maps.Equal(stored, w.seen) {
		return fmt.Errorf("%d objects are stored and %d were seen, or not in the same versions", len(stored), len(w.seen))
	}
	return nil
}

func (w *Watcher) list(ctx context.Context, list client.ObjectList, each func(client.Object)) error {
	if err := w.client.List(ctx, list); err != nil {
		return err
	}
	return meta.EachListItem(list, func(object runtime.Object) error {
		each(object.(client.Object))
		return nil
	})
}

func (w *Watcher) record(object client.Object, deleted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes = append(w.changes, change{revision(object), object, deleted})
	w.seen[object.GetUID()] = revision(object)
	if deleted {
		delete(w.seen, object.GetUID())
	}
}

func (w *Watcher) fault(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faults = append(w.faults, fmt.Sprintf(format, args...))
}

func revision(object client.Object) uint64 {
	n, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // etcd's are always numbers.
	return n
}
