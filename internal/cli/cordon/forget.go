package cordon

import (
	"context"
	"fmt"
	"slices"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

// Forgotten says which units the agent has been told to forget.
type Forgotten struct {
	Node  string   `json:"node"`
	IDs   []string `json:"ids"`
	Notes []string `json:"-"`
}

// Missing returns the missing units that an ID stands for: one unit, or a card's vGPUs.
func Missing(node *v1alpha1.GPUNode, id string) []v1alpha1.Unit {
	return slices.DeleteFunc(slices.Clone(node.Status.Units), func(u v1alpha1.Unit) bool {
		return u.MissingSince == nil || u.ID != id && u.Card != id
	})
}

// Forget tells the agent to stop listing a missing unit, or a card's missing vGPUs. The agent need not be running.
func Forget(ctx context.Context, c *live.Cluster, nodeName, typed string) (*Forgotten, error) {
	return update(ctx, c, nodeName, typed, forget)
}

func forget(node *v1alpha1.GPUNode, id string) (*Forgotten, error) {
	units := Missing(node, id)
	if len(units) == 0 {
		return nil, fmt.Errorf("%s on %s is not Missing, so there is nothing to forget; "+
			"`kubectl gpuberth cordon` takes a card out of service, and `uncordon` ends that", id, node.Name)
	}
	// The agent cannot edit the spec, so the entries that it has acted on are dropped here.
	node.Spec.Forgotten = slices.DeleteFunc(node.Spec.Forgotten, func(a v1alpha1.Absence) bool {
		is := func(u v1alpha1.Unit) bool { return a.Is(u.ID, u.MissingSince) }
		return !slices.ContainsFunc(node.Status.Units, is) || slices.ContainsFunc(units, is)
	})
	result := &Forgotten{Node: node.Name}
	for _, u := range units {
		node.Spec.Forgotten = append(node.Spec.Forgotten, v1alpha1.Absence{ID: u.ID, MissingSince: *u.MissingSince})
		result.IDs = append(result.IDs, u.ID)
		if pod := u.UsedBy; pod != nil {
			result.Notes = append(result.Notes, fmt.Sprintf("%s stays listed until pod %s/%s ends", u.ID, pod.Namespace, pod.Pod))
		}
	}
	if slices.ContainsFunc(units, func(u v1alpha1.Unit) bool { return live.Cordoned(node, &u) }) {
		result.Notes = append(result.Notes, "its cordon stays, and applies to the next card at that address; `kubectl gpuberth uncordon` ends it")
	}
	return result, nil
}

// Draw says it in kubectl's manner.
func (f *Forgotten) Draw(page *display.Page) {
	for _, id := range f.IDs {
		page.Line(id, " on ", f.Node, " forgotten")
	}
}
