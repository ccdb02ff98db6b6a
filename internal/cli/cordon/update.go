package cordon

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

// update edits a GPUNode's spec for the ID that was typed. It undoes nothing of another editor's.
func update[R any](ctx context.Context, c *live.Cluster, nodeName, typed string,
	edit func(node *v1alpha1.GPUNode, id string) (*R, error),
) (result *R, err error) {
	patiently := retry.DefaultRetry
	patiently.Steps = 30 // The agent answers each change with a write of its own.
	err = retry.RetryOnConflict(patiently, func() error {
		node, err := find(ctx, c, nodeName)
		if err != nil {
			return err
		}
		id, err := resolve(node, typed)
		if err != nil {
			return err
		}
		before := node.DeepCopy()
		if result, err = edit(node, id); err != nil || equality.Semantic.DeepEqual(before.Spec, node.Spec) {
			return err
		}
		return c.Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	return result, err
}

func find(ctx context.Context, c *live.Cluster, name string) (*v1alpha1.GPUNode, error) {
	node, err := live.Get[v1alpha1.GPUNode](ctx, c, "", name)
	if node != nil || err != nil {
		return node, err
	}
	all, err := live.List[v1alpha1.GPUNode](ctx, c)
	if err != nil || len(all) == 0 {
		return nil, fmt.Errorf("there is no GPUNode %q", name)
	}
	names := make([]string, len(all))
	for i, other := range all {
		names[i] = other.Name
	}
	return nil, fmt.Errorf("there is no GPUNode %q; the nodes with GPUs are %s", name, display.Some(names))
}
