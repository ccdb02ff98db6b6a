package suggest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/naming"
)

// A card on a host driver may be meant for containers. So the layout selects a label that no node has until an operator says so.
const (
	layoutLabel = naming.Group + "/layout"
	layoutName  = "passthrough"
)

// mendedByBinding are the reasons that end when a card and its other functions are bound to VFIO.
var mendedByBinding = []string{v1alpha1.ReasonHostDriver, v1alpha1.ReasonNoDriver, v1alpha1.ReasonGroupNotViable}

// proposeLayout adds a layout for the models that lack only VFIO, and that no layout names.
func (r *Report) proposeLayout(layouts []*v1alpha1.GPULayout, inventories []*v1alpha1.GPUNode, nodes []*corev1.Node) {
	ids, on := sets.Set[string]{}, sets.Set[string]{}
	for _, inventory := range inventories {
		for _, u := range inventory.Status.Units {
			unbound := u.Type == v1alpha1.UnitPassthrough && slices.Contains(mendedByBinding, u.Reason)
			if unbound && u.UsedBy == nil && !live.Inactive(&u) && !live.Cordoned(inventory, &u) &&
				!slices.ContainsFunc(layouts, func(l *v1alpha1.GPULayout) bool { return live.Names(l, &u) }) {
				ids.Insert(u.PCIID)
				on.Insert(inventory.Name)
			}
		}
	}
	if len(ids) == 0 {
		return
	}
	name := layoutName
	for n := 2; slices.ContainsFunc(layouts, func(l *v1alpha1.GPULayout) bool { return l.Name == name }) ||
		slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Labels[layoutLabel] == name }); n++ {
		name = fmt.Sprint(layoutName, "-", n)
	}
	label := fmt.Sprintf("kubectl label node %s %s=%s", sets.List(on)[0], layoutLabel, name)
	r.Layout = &Manifest[v1alpha1.GPULayoutSpec]{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPULayout", Spec: v1alpha1.GPULayoutSpec{
		NodeSelector: map[string]string{layoutLabel: name},
		Cards:        []v1alpha1.CardRule{{PCIIDs: sets.List(ids), Mode: v1alpha1.ModePassthrough}},
	}}
	r.Layout.Metadata.Name = name
	r.Layout.comment("Cards that are not on VFIO, on %s. For vGPUs instead, give mode VGPU and a profile.", display.Some(sets.List(on)))
	r.Layout.comment("It changes only the nodes that you label, and only if the chart has agent.manageLayout=true.")
	r.Notes = append(r.Notes, fmt.Sprintf("the GPULayout %s would bind cards to VFIO on the nodes that you label, as with `%s`; then ask again for their classes", name, label))
}
