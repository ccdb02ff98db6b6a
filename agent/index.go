package agent

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gpuberth/gpuberth/agent/internal/podresources"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// seat is what only one pod can have: an IOMMU group, or a device that is in none.
type seat struct {
	group int32
	id    string
}

func (u *unit) seat() seat {
	if u.IOMMUGroup == nil {
		return seat{id: u.ID}
	}
	return seat{group: *u.IOMMUGroup}
}

// index finds the unit that any plugin's device ID stands for.
type index struct {
	byID    map[string]*unit
	aliases aliases
	// byOtherID has group members' addresses and cards' UUIDs, in lower case.
	byOtherID map[string]*unit
	byGroup   map[string]*unit
	// counters are the names whose IDs are numbers that mean nothing. They are remembered, since
	// pods keep such IDs while their plugin is away.
	counters map[string]bool
}

func newIndex(units []*unit, aliases aliases, counters map[string]bool, view podresources.View) index {
	x := index{byID: make(map[string]*unit, len(units)), aliases: aliases, byOtherID: map[string]*unit{}, byGroup: map[string]*unit{}, counters: counters}
	for _, u := range units {
		x.byID[u.ID] = u
		for _, companion := range u.Companions {
			x.byOtherID[companion] = u
		}
		if u.Type == v1alpha1.UnitPassthrough && u.CardUUID != "" {
			x.byOtherID[strings.ToLower(u.CardUUID)] = u
		}
		if u.IOMMUGroup == nil {
			continue
		}
		if group := strconv.Itoa(int(*u.IOMMUGroup)); x.byGroup[group] == nil || u.Healthy {
			x.byGroup[group] = u
		}
	}
	for resource, ids := range view.Allocatable {
		x.judgeNumbers(resource, ids)
	}
	return x
}

// judgeNumbers tells IDs such as 0, 1, 2 and so on, which plugins for shared RDMA devices make up,
// from IOMMU group numbers. They run from 0 or 1 without a gap, and not all are units' groups.
func (x index) judgeNumbers(resource string, ids []string) {
	lowest, highest, strays := len(ids), 0, false
	for _, id := range ids {
		n, err := strconv.Atoi(id)
		if err != nil {
			delete(x.counters, resource)
			return
		}
		lowest, highest, strays = min(lowest, n), max(highest, n), strays || x.byGroup[id] == nil
	}
	if !strays {
		delete(x.counters, resource)
	} else if lowest <= 1 && highest-lowest < len(ids) {
		x.counters[resource] = true
	}
}

// find returns nil for a device that is not one of the host's units.
func (x index) find(resource, id string) *unit {
	if unitID, ok := x.aliases[resource][id]; ok && x.byID[unitID] != nil {
		return x.byID[unitID]
	}
	// NVIDIA's plugin numbers the time slices of a card after its UUID.
	id, _, _ = strings.Cut(strings.ToLower(id), "::")
	if u := cmp.Or(x.byID[id], x.byOtherID[id]); u != nil || x.counters[resource] {
		return u
	}
	return x.byGroup[id]
}
