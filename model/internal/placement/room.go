package placement

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// hold is the idle devices that one VM has on a node.
type hold struct {
	devices  []*state.Device
	requests fit.Resources
	// share is the part of the node that their units make up.
	share float64
}

// keeps returns how much of a node's CPU, memory or huge pages is kept for the hold's VM.
func (h *hold) keeps(n *state.Node, resource corev1.ResourceName) int64 {
	if !fit.IsRoom(resource) {
		return 0
	}
	return min(h.requests[resource], int64(h.share*float64(n.Allocatable[resource])))
}

// holdsOn returns them oldest first. A device counts from when its pod has left until the next is assumed.
func holdsOn(v *state.View, n *state.Node) (holds []*hold) {
	var idle sets.Set[*state.Device]
	for d := range v.Devices.OnNode[n.Name] {
		vmi := v.VMIs.ByUID[d.Target().VMI.UID]
		running := vmi != nil && vmi.HasPod(func(p *state.Pod) bool { return v.NodeOf(p) == n.Name })
		if running || d.Class == nil || d.Target().Borrowed || v.Devices.GivesUp(d, n.Name) || v.NeedsOf(d) == nil {
			continue
		}
		if idle == nil {
			idle = sets.Set[*state.Device]{}
		}
		idle.Insert(d)
	}
	if idle == nil {
		return nil
	}
	v.Cluster.Visit(len(idle))
	byVM := map[[2]string]*hold{}
	for _, d := range state.OldestFirst(idle) {
		needs := v.NeedsOf(d)
		vm := [2]string{d.Key.Namespace, cmp.Or(needs.VM, d.Owner.Name, "/"+d.Key.Name)}
		if byVM[vm] == nil {
			byVM[vm] = &hold{requests: needs.Requests}
			holds = append(holds, byVM[vm])
		}
		byVM[vm].devices = append(byVM[vm].devices, d)
		byVM[vm].share += shareOf(v, n, d)
	}
	return holds
}

// shareOf gives each class that a node has an equal part of it, so that the shares never come to more than the whole.
func shareOf(v *state.View, n *state.Node, d *state.Device) float64 {
	classes := int64(1)
	for _, c := range n.Serves {
		if c != d.Class && n.Allocatable[c.Resource] > 0 {
			classes++
		}
	}
	units := v.Units(n, d.Class.Resource)
	return float64(d.Count) / float64(max(units.Allocatable, units.Booked(), 1)*classes)
}

// Shortfall is a resource of which a node has too little for a VM.
type Shortfall struct {
	Resource corev1.ResourceName
	// Left is what guaranteed pods leave, and Kept what other VMs' idle holds keep of that.
	Asked, Left, Kept int64
}

// String does not depend on the node, so that nodes can be counted by cause.
func (s *Shortfall) String() string {
	if s.Asked <= s.Left {
		return fmt.Sprintf("insufficient %s beside what idle holds keep for their VMs (it asks for %s)", s.Resource, fit.Format(s.Resource, s.Asked))
	}
	return fmt.Sprintf("insufficient %s (it asks for %s)", s.Resource, fit.Format(s.Resource, s.Asked))
}

// Lacks returns the first of some requests for which a node has no room beside its idle holds, or nil. If the devices
// are held there, and the request is within what they keep, only older holds come first. Borrowers give way.
func Lacks(v *state.View, n *state.Node, devices []*state.Device, requests fit.Resources) *Shortfall {
	return lacks(v, n, holdsOn(v, n), devices, requests)
}

func lacks(v *state.View, n *state.Node, holds []*hold, devices []*state.Device, requests fit.Resources) (first *Shortfall) {
	var used fit.Resources
	if len(v.Devices.BorrowedOn[n.Name]) > 0 {
		used = v.Cluster.Lasting(n.Node, v.Evictable)
	} else {
		used = v.Cluster.Requested(n.Name)
	}
	for resource, asked := range requests {
		if asked <= 0 || v.Classes.Cover(resource) || first != nil && first.Resource < resource {
			continue
		}
		var own, older, others int64
		for _, h := range holds {
			if slices.ContainsFunc(h.devices, func(d *state.Device) bool { return slices.Contains(devices, d) }) {
				own, older = own+h.keeps(n, resource), others
			} else {
				others += h.keeps(n, resource)
			}
		}
		if asked <= own {
			others = older
		}
		if left := n.Allocatable[resource] - used[resource]; asked > left-others {
			first = &Shortfall{resource, asked, max(left, 0), others}
		}
	}
	return first
}

// Crowds is Lacks for a pod that kube-scheduler would accept, so it has nothing to say of a node with no idle holds.
func Crowds(v *state.View, n *state.Node, r *Request) *Shortfall {
	holds := holdsOn(v, n)
	if len(holds) == 0 {
		return nil
	}
	return lacks(v, n, holds, r.Involved(), r.Pod.Fit.Requests)
}
