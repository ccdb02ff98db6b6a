package feed

import (
	"context"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/binder/internal/state"
	"github.com/gpuberth/gpuberth/model"
)

// watcher is the store of one kind's reflector. It keeps only the names, to tell what a new list has dropped.
type watcher struct {
	client        client.WithWatch
	state         *state.State
	obj           client.Object
	list          client.ObjectList
	fieldSelector string

	names      sets.Set[client.ObjectKey]
	listed     chan struct{}
	markListed func()
	stop       func()
}

// restart ends the running reflector, if there is one, and starts another from a consistent list.
func (w *watcher) restart(ctx context.Context, running *sync.WaitGroup) {
	if w.stop != nil {
		w.stop()
	}
	ctx, cancel := context.WithCancel(ctx)
	listed, stopped := make(chan struct{}), make(chan struct{})
	w.listed, w.markListed = listed, sync.OnceFunc(func() { close(listed) })
	w.stop = func() {
		cancel()
		<-stopped
	}
	reflector := cache.NewReflectorWithOptions(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = "" // The default, "0", may be answered from a stale cache.
			list := fresh(w.list)
			return list, w.client.List(ctx, list, w.listOptions(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return w.client.Watch(ctx, fresh(w.list), w.listOptions(options))
		},
	}, w.obj, w, cache.ReflectorOptions{Name: fmt.Sprintf("%T", w.obj)})
	running.Go(func() {
		defer close(stopped)
		reflector.RunWithContext(ctx)
	})
}

func fresh[T runtime.Object](empty T) T {
	return empty.DeepCopyObject().(T) // A copy has its original's type.
}

func (w *watcher) listOptions(options metav1.ListOptions) *client.ListOptions {
	options.FieldSelector = w.fieldSelector
	return &client.ListOptions{Raw: &options, Limit: options.Limit, Continue: options.Continue}
}

// Transformer trims objects while the reflector is still gathering a list.
func (*watcher) Transformer() cache.TransformFunc {
	return func(item any) (any, error) {
		trim(item)
		return item, nil
	}
}

func (w *watcher) Add(item any) error {
	obj, ok := item.(client.Object)
	if !ok {
		return fmt.Errorf("the watch on %T delivered a %T", w.obj, item)
	}
	trim(obj)
	w.names.Insert(client.ObjectKeyFromObject(obj))
	w.state.Update(func(s *model.Snapshot) { s.Set(obj) })
	return nil
}

func (w *watcher) Update(item any) error {
	return w.Add(item)
}

func (w *watcher) Delete(item any) error {
	obj, ok := item.(client.Object)
	if !ok {
		return fmt.Errorf("the watch on %T delivered a %T", w.obj, item)
	}
	w.names.Delete(client.ObjectKeyFromObject(obj))
	w.state.Update(func(s *model.Snapshot) { s.Delete(obj) })
	return nil
}

func (w *watcher) Replace(items []any, _ string) error {
	before := w.names
	w.names = make(sets.Set[client.ObjectKey], len(items))
	for _, item := range items {
		if err := w.Add(item); err != nil {
			return err
		}
	}
	for name := range before.Difference(w.names) {
		gone := fresh(w.obj)
		gone.SetNamespace(name.Namespace)
		gone.SetName(name.Name)
		w.state.Update(func(s *model.Snapshot) { s.Delete(gone) })
	}
	w.markListed()
	return nil
}

func (*watcher) Resync() error {
	return nil
}
