package tenants_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// history is every stored version of every device, in order. It answers for what must not be true even for an instant.
type history struct {
	c      cloud
	mu     sync.Mutex
	events []watch.Event
}

// record must be called before a test's first device exists.
func (c cloud) record() *history {
	c.t.Helper()
	var list v1alpha1.GPUDeviceList
	c.Must(c.Client.List(c.t.Context(), &list))
	watcher, err := watchtools.NewRetryWatcherWithContext(c.t.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return c.Client.Watch(ctx, &v1alpha1.GPUDeviceList{}, &client.ListOptions{Raw: &options})
		},
	})
	c.Must(err)
	h := &history{c: c}
	go func() {
		for event := range watcher.ResultChan() {
			h.mu.Lock()
			h.events = append(h.events, event)
			h.mu.Unlock()
		}
	}()
	return h
}

// replay shows each state that the devices have been in, up to the present one.
func (h *history) replay(each func(map[types.UID]*v1alpha1.GPUDevice)) {
	h.c.t.Helper()
	var states []map[types.UID]*v1alpha1.GPUDevice
	h.c.Eventually("the history to catch up", func(context.Context) error {
		stored := h.c.Devices("")
		h.mu.Lock()
		defer h.mu.Unlock()
		states = nil
		state := map[types.UID]*v1alpha1.GPUDevice{}
		for _, event := range h.events {
			device, ok := event.Object.(*v1alpha1.GPUDevice)
			if !ok {
				return fmt.Errorf("the watch failed: %v", event.Object)
			}
			if state[device.UID] = device; event.Type == watch.Deleted {
				delete(state, device.UID)
			}
			states = append(states, maps.Clone(state))
		}
		if len(state) != len(stored) || slices.ContainsFunc(stored, func(d v1alpha1.GPUDevice) bool {
			return state[d.UID] == nil || state[d.UID].ResourceVersion != d.ResourceVersion
		}) {
			return fmt.Errorf("its %d devices are not the %d that are stored", len(state), len(stored))
		}
		return nil
	})
	for _, state := range states {
		each(state)
	}
}

// of returns where a device has been since it was Pending, as "Bound gpu-1" and so on.
func (h *history) of(device *v1alpha1.GPUDevice) (places []string) {
	h.c.t.Helper()
	h.replay(func(state map[types.UID]*v1alpha1.GPUDevice) {
		if d := state[device.UID]; d != nil && (counted(d) || len(places) > 0) {
			places = append(places, fmt.Sprint(d.Status.Phase, " ", d.Status.NodeName))
		}
	})
	return slices.Compact(places)
}

// peak returns the most units that have counted at once against the namespaces with a prefix.
func (h *history) peak(prefix string) (most int32) {
	h.c.t.Helper()
	h.replay(func(state map[types.UID]*v1alpha1.GPUDevice) {
		var units int32
		for _, d := range state {
			if counted(d) && strings.HasPrefix(d.Namespace, prefix) {
				units += *d.Spec.Count
			}
		}
		most = max(most, units)
	})
	return most
}

func counted(d *v1alpha1.GPUDevice) bool {
	return d.Status.Phase != v1alpha1.PhasePending
}

// delay keeps some of the binders' writes on the wire.
type delay struct {
	c    cloud
	open chan struct{}
	// release lets the writes go on, and delays no more.
	release func()

	mu      sync.Mutex
	held    []rig.Request
	answers []int
}

// delay takes over from any earlier one, whose writes stay where they are.
func (c cloud) delay(matches func(rig.Request) bool) *delay {
	d := &delay{c: c, open: make(chan struct{})}
	d.release = sync.OnceFunc(func() { close(d.open) })
	c.t.Cleanup(d.release)
	c.Intercept(func(request rig.Request, forward func() int) {
		select {
		case <-d.open:
		default:
			if matches(request) {
				d.hold(request, forward)
				return
			}
		}
		forward()
	})
	return d
}

func (d *delay) hold(request rig.Request, forward func() int) {
	d.mu.Lock()
	d.held = append(d.held, request)
	d.mu.Unlock()
	<-d.open
	answer := forward()
	d.mu.Lock()
	d.answers = append(d.answers, answer)
	d.mu.Unlock()
}

// caught waits until a write is being delayed.
func (d *delay) caught() {
	d.c.t.Helper()
	d.c.Eventually("a write to delay", func(context.Context) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if len(d.held) == 0 {
			return errors.New("none of the binders' writes has matched")
		}
		return nil
	})
}

// land releases the writes, and returns the HTTP status of each.
func (d *delay) land() (answers []int) {
	d.c.t.Helper()
	d.release()
	d.c.Eventually("the delayed writes to land", func(context.Context) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if answers = slices.Clone(d.answers); len(answers) < len(d.held) {
			return fmt.Errorf("%d of %d have", len(answers), len(d.held))
		}
		return nil
	})
	return answers
}

// storing matches the writes that give a device one of some phases.
func storing(request rig.Request, phases ...v1alpha1.Phase) bool {
	return request.Method == http.MethodPut && strings.Contains(request.Path, "/gpudevices/") &&
		slices.ContainsFunc(phases, func(phase v1alpha1.Phase) bool {
			return strings.Contains(string(request.Body), fmt.Sprintf(`"phase":%q`, phase))
		})
}
