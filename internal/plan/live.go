package plan

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/model"
)

const pageSize = 500

// ReadCluster lists what the binder watches. It writes nothing.
func ReadCluster(ctx context.Context, config *rest.Config) (*Input, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.QPS = -1 // It sends one request at a time.
	c, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", config.Host, err)
	}
	in := newInput()
	in.live = true
	for _, k := range kinds {
		switch err := in.fetch(ctx, c, k); {
		case err == nil:
		case k.Group == instancetypev1.SchemeGroupVersion.Group && (meta.IsNoMatchError(err) || apierrors.IsForbidden(err)):
			// Each VM that needs one says so.
		case meta.IsNoMatchError(err):
			return nil, fmt.Errorf("%s does not serve the kind %s of %s; are KubeVirt and gpuberth installed there?", config.Host, k.Kind, k.GroupVersion())
		case apierrors.IsForbidden(err):
			return nil, fmt.Errorf("a plan needs the right to list each %s in the whole cluster: %w", k.Kind, err)
		default:
			return nil, fmt.Errorf("listing each %s at %s: %w", k.Kind, config.Host, err)
		}
	}
	return in, nil
}

func (in *Input) fetch(ctx context.Context, c client.Client, k kind) error {
	for next := ""; ; {
		empty, err := c.Scheme().New(k.GroupVersion().WithKind(k.Kind + "List"))
		if err != nil {
			return err
		}
		page := empty.(client.ObjectList)
		if err := c.List(ctx, page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			in.add(item.(model.Object))
			return nil
		})
		if next = page.GetContinue(); err != nil || next == "" {
			return err
		}
	}
}
