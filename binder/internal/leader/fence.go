package leader

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// fence makes a former leader's late binds, moves and pins fail their preconditions, by
// changing every object that one could be for. A write that lands first is in
// the list that follows. It tries until it has succeeded or the context ends.
func (l *Leader) fence(ctx context.Context) error {
	touch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, naming.LeaderAnnotation, uuid.NewUUID()))
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := l.touchUndecided(ctx, touch)
		if err != nil {
			log.FromContext(ctx).Error(err, "Cannot take over yet")
		}
		return err == nil, nil
	})
}

func (l *Leader) touchUndecided(ctx context.Context, touch client.Patch) error {
	var devices v1alpha1.GPUDeviceList
	if err := l.Client.List(ctx, &devices); err != nil {
		return fmt.Errorf("listing GPUDevices: %w", err)
	}
	var pods corev1.PodList
	if err := l.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": ""}); err != nil {
		return fmt.Errorf("listing unscheduled pods: %w", err)
	}

	var group errgroup.Group
	group.SetLimit(writers)
	for _, obj := range model.Undecided(devices.Items, pods.Items) {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			switch err := l.Client.Patch(ctx, obj, touch); {
			case err == nil || apierrors.IsNotFound(err):
			case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err):
				// One object that cannot be written must not stop every VM in the cluster.
				log.FromContext(ctx).Error(err, "Taking over without touching an object", "object", client.ObjectKeyFromObject(obj))
			default:
				return fmt.Errorf("touching %s: %w", client.ObjectKeyFromObject(obj), err)
			}
			return nil
		})
	}
	return group.Wait()
}
