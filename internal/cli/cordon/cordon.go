// Package cordon takes cards and vGPUs out of service, and puts them back, by editing a GPUNode's spec.cordoned.
// It imports api, display and live from this module.
package cordon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

// Result says what was done.
type Result struct {
	Node string `json:"node"`
	// ID is as the agent spells it.
	ID       string   `json:"id"`
	Cordoned bool     `json:"cordoned"`
	Changed  bool     `json:"changed"`
	Notes    []string `json:"-"`
}

// Set cordons or uncordons an ID. It leaves the list's other entries alone, whoever else is editing it.
func Set(ctx context.Context, c *live.Cluster, nodeName, typed string, cordoned bool) (result *Result, err error) {
	patiently := retry.DefaultRetry
	patiently.Steps = 30 // The agent answers each change with a write of its own.
	err = retry.RetryOnConflict(patiently, func() error {
		node, err := find(ctx, c, nodeName)
		if err != nil {
			return err
		}
		before := node.DeepCopy()
		if result, err = edit(node, typed, cordoned); err != nil || !result.Changed {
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

func edit(node *v1alpha1.GPUNode, typed string, cordoned bool) (*Result, error) {
	id, err := resolve(node, typed)
	if err != nil {
		return nil, err
	}
	same := func(other string) bool { return strings.EqualFold(other, id) }
	result := &Result{Node: node.Name, ID: id, Cordoned: cordoned, Changed: slices.ContainsFunc(node.Spec.Cordoned, same) != cordoned}
	if !cordoned {
		node.Spec.Cordoned = slices.DeleteFunc(node.Spec.Cordoned, same)
	} else if result.Changed {
		node.Spec.Cordoned = append(node.Spec.Cordoned, id)
	}
	for _, u := range node.Status.Units {
		if u.ID != id && u.Card != id {
			continue
		}
		if cordoned && u.UsedBy != nil {
			result.Notes = append(result.Notes, fmt.Sprintf("pod %s/%s has %s, and runs on until it is stopped", u.UsedBy.Namespace, u.UsedBy.Pod, u.ID))
		}
		for _, other := range node.Spec.Cordoned {
			if !cordoned && (strings.EqualFold(other, u.ID) || strings.EqualFold(other, u.Card)) {
				result.Notes = append(result.Notes, fmt.Sprintf("%s stays out of service, since %s is still cordoned", u.ID, other))
			}
		}
	}
	return result, nil
}

// Draw says it in kubectl's manner.
func (r *Result) Draw(page *display.Page) {
	done := "uncordoned"
	if r.Cordoned {
		done = "cordoned"
	}
	if !r.Changed {
		done = "already " + done
	}
	page.Line(r.ID, " on ", r.Node, " ", done)
}
