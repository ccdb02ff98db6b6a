package fit

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// forecast is what the scheduler will do with the unbound claims of the pods that are
// already pinned. They come first, and a volume may be within reach of several nodes.
type forecast struct {
	free  map[string][]*corev1.PersistentVolume // what they leave, by storage class
	given map[*corev1.PersistentVolumeClaim]*corev1.PersistentVolume
	made  map[*corev1.PersistentVolumeClaim]string // the node, for each that finds no volume
}

// turn stands in for a pod's place in the scheduler's queue.
type turn struct {
	priority int32
	created  int64
	name     string
}

func byTurn(a, b *Pod) int {
	return cmp.Or(cmp.Compare(b.turn.priority, a.turn.priority), cmp.Compare(a.turn.created, b.turn.created),
		cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.turn.name, b.turn.name))
}

// forecastFor covers the pods that share one of some claims, or could take a volume from it.
func (v View) forecastFor(claims []*corev1.PersistentVolumeClaim) forecast {
	c := v.cluster
	f := forecast{
		free:  map[string][]*corev1.PersistentVolume{},
		given: map[*corev1.PersistentVolumeClaim]*corev1.PersistentVolume{},
		made:  map[*corev1.PersistentVolumeClaim]string{},
	}
	var earlier []*Pod
	for _, claim := range claims {
		earlier = slices.AppendSeq(earlier, v.present(c.claimUsers[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]))
		class := volumehelper.GetPersistentVolumeClaimClass(claim)
		if f.free[class] != nil || len(c.unbound[class]) == 0 {
			continue
		}
		f.free[class] = slices.SortedFunc(maps.Keys(c.unbound[class]), func(a, b *corev1.PersistentVolume) int { return cmp.Compare(a.Name, b.Name) })
		for key := range c.waiting[class] {
			earlier = slices.AppendSeq(earlier, v.present(c.claimUsers[key]))
		}
	}
	slices.SortFunc(earlier, byTurn)
	for _, pod := range slices.Compact(earlier) {
		if node := c.nodes[pod.node]; node != nil {
			for _, claim := range c.delayedClaims(pod) {
				f.settle(claim, node)
			}
		}
	}
	return f
}

func (f forecast) settle(claim *corev1.PersistentVolumeClaim, node *Node) {
	if f.given[claim] != nil || f.madeOn(claim) != "" {
		return
	}
	volume := f.match(claim, node, nil)
	if volume == nil {
		f.made[claim] = node.Object.Name
		return
	}
	f.given[claim] = volume
	class := volumehelper.GetPersistentVolumeClaimClass(claim)
	f.free[class] = slices.DeleteFunc(f.free[class], func(other *corev1.PersistentVolume) bool { return other == volume })
}

// madeOn returns the node for which a claim's volume is, or will be, provisioned, or "".
func (f forecast) madeOn(claim *corev1.PersistentVolumeClaim) string {
	return cmp.Or(claim.Annotations[volumehelper.AnnSelectedNode], f.made[claim])
}

// match returns the free volume that the scheduler would give a claim on a node, or nil.
func (f forecast) match(claim *corev1.PersistentVolumeClaim, node *Node, taken map[string]*corev1.PersistentVolume) *corev1.PersistentVolume {
	// The error is that of a malformed selector, which matches nothing.
	volume, _ := volumehelper.FindMatchingVolume(claim, f.free[volumehelper.GetPersistentVolumeClaimClass(claim)], node.Object, taken, true, true)
	return volume
}
