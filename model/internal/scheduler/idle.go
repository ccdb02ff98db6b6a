package scheduler

import (
	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/placement"
	"github.com/gpuberth/gpuberth/model/internal/quota"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// Order says where a tenant's Pending device binds, once quota has let it in. A Blocked has no Refusal:
// that is placement.NoCapacity, which can take a visit to every node.
func Order(v *state.View, d *state.Device) (*state.Node, *refusal.Blocked) {
	s := &placement.Search{View: v, Request: &placement.Request{Devices: []*state.Device{d}}}
	for _, other := range v.Colocated(d) {
		if other.Target().Occupies() {
			s.Prefer = append(s.Prefer, other.Target().Node)
		}
	}
	if v.NeedsOf(d) != nil {
		// Where its VM could start is best, but any node will do: the device then says why it could not.
		suited := *s
		suited.Filters = []placement.Filter{stoppedVMOf(v, d, s.Devices).filter(s.Prefer...)}
		if n, _ := find(&suited, nil); n != nil {
			return n, nil
		}
	}
	if n, _ := find(s, nil); n != nil {
		return n, nil
	}
	return nil, s.WaitForUnits().On(quota.LimitKeys(v, d.Key.Namespace)...).On(quota.UsageKeys(v, d.Key.Namespace)...)
}

// MoveGroup returns the search for an idle device, with the idle ones that share its node and some VM. They move together.
func MoveGroup(v *state.View, d *state.Device) *placement.Search {
	s := &placement.Search{View: v, Request: &placement.Request{}}
	s.Devices = lists.Where(v.Colocated(d), func(other *state.Device) bool {
		at := other.Target()
		return other.Class != nil && !other.Leaving() && at.Counted() && !at.Attached() && !at.Kept() && at.Node == d.Observed.Node
	})
	for _, member := range s.Devices {
		vm := stoppedVMOf(v, member, s.Devices)
		s.Tolerations, s.Filters = append(s.Tolerations, vm.Tolerations...), append(s.Filters, vm.filter(d.Observed.Node))
	}
	return s
}

// Move returns the best node that takes a whole MoveGroup. Its devices count already, so budgets are not asked.
func Move(group *placement.Search) (*state.Node, *refusal.Blocked) {
	if d := state.Stuck(group.Devices); d != nil {
		return nil, refusal.Block(refusal.CannotWrite("GPUDevice", d.Key.Name), wake.On(wake.Node, d.Observed.Node))
	}
	n, diagnosis := find(group, nil)
	if n != nil {
		return n, nil
	}
	blocked := diagnosis.NoFit()
	if blocked != nil {
		blocked.On(wake.Key{Kind: wake.Volumes}, wake.Key{Kind: wake.Topology}, wake.Key{Kind: wake.Room})
	} else {
		blocked = refusal.Block(placement.NoCapacity(group.View, group.Request))
	}
	return nil, blocked.Or(group.WaitForUnits())
}
