package invariant

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Follow records every version since Begin, until Stop.
func (w *Watcher) Follow(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	w.stop = func() { cancel(); running.Wait() }
	for _, list := range w.lists {
		running.Go(func() {
			if err := w.follow(ctx, list); ctx.Err() == nil {
				w.fault("the watch on %T failed, so changes went unchecked: %v", list, err)
			}
		})
	}
}

// follow returns only if it cannot go on without skipping a version.
func (w *Watcher) follow(ctx context.Context, list client.ObjectList) (err error) {
	for last := revision(list); err == nil; {
		// An edit of a CRD starts its watch cache afresh, and only etcd still has what came before.
		if last, err = w.watch(ctx, list, last); apierrors.IsResourceExpired(err) {
			last, err = w.replay(ctx, list, last)
		}
	}
	return err
}

// watch records a kind's versions after a revision, and returns that of the last. Unlike an informer, it skips none.
func (w *Watcher) watch(ctx context.Context, kind client.ObjectList, last uint64) (uint64, error) {
	events, err := watchtools.NewRetryWatcherWithContext(ctx, fmt.Sprint(last), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return w.client.Watch(ctx, kind, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return last, err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(client.Object)
		if !ok {
			return last, apierrors.FromObject(event.Object)
		}
		last = revision(object)
		w.record(object, event.Type == watch.Deleted)
	}
	return last, errors.New("it has ended")
}

// replay records what a watch would have, by listing a kind at every revision from one to the present, which it returns.
func (w *Watcher) replay(ctx context.Context, kind client.ObjectList, from uint64) (uint64, error) {
	empty := func() client.ObjectList {
		return reflect.New(reflect.TypeOf(kind).Elem()).Interface().(client.ObjectList)
	}
	present := empty()
	if err := w.client.List(ctx, present); err != nil {
		return from, err
	}
	var before map[types.UID]client.Object
	for at := from; at <= revision(present); at++ {
		objects := map[types.UID]client.Object{}
		exactly := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: fmt.Sprint(at), ResourceVersionMatch: metav1.ResourceVersionMatchExact}}
		if err := w.list(ctx, empty(), func(object client.Object) { objects[object.GetUID()] = object }, exactly); err != nil {
			return from, err
		}
		for uid, object := range objects {
			if delete(before, uid); at > from && revision(object) == at {
				w.record(object.DeepCopyObject().(client.Object), false)
			}
		}
		for _, gone := range before {
			gone.SetResourceVersion(fmt.Sprint(at))
			w.record(gone, true)
		}
		before = objects
	}
	return revision(present), nil
}
