package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/podresources"
	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/plugin"
)

// allocate answers kubelet for all of the devices or for none. It runs in kubelet's call, not in the agent's goroutine.
func (a *agent) allocate(o *offer, ids []string) (plugin.Allocation, error) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	units, err := o.list.take(ids)
	var nodes []string
	if err == nil {
		nodes, err = a.host.Confirm(units)
	}
	if err != nil {
		a.triggers.hostChanged()
		return plugin.Allocation{}, err
	}
	a.grants.add(o.resource, ids)
	a.triggers.poke()

	// Only the units' own addresses: a companion function's would take a GPU's place in the VM.
	addresses := make([]string, len(units))
	for i, u := range units {
		addresses[i] = u.ID
	}
	slices.Sort(addresses)
	variable := naming.PCIEnvVar
	if units[0].Type == v1alpha1.UnitMDev {
		variable = naming.MDevEnvVar
	}
	return plugin.Allocation{Env: map[string]string{variable(o.resource): strings.Join(addresses, ",")}, DeviceNodes: nodes}, nil
}

// take returns the units that the IDs stand for, if one VM may have them.
func (l list) take(ids []string) ([]*sysfs.Unit, error) {
	if len(ids) == 0 {
		return nil, errors.New("no device was asked for")
	}
	units := make([]*sysfs.Unit, len(ids))
	for i, id := range ids {
		e, listed := l[id]
		switch {
		case !listed || e.leaving:
			return nil, fmt.Errorf("%s has left this class", id)
		case !e.unit.Healthy:
			return nil, fmt.Errorf("%s: %s", e.unit.ID, e.unit.Message)
		case i > 0 && e.unit.Type != units[0].Type:
			return nil, fmt.Errorf("%s is of type %s and %s of type %s, and one VM cannot mix the two", units[0].ID, units[0].Type, e.unit.ID, e.unit.Type)
		}
		units[i] = &e.unit.Unit
	}
	return units, nil
}

// grants remembers allocations until kubelet's view shows them.
type grants struct {
	mu    sync.Mutex
	until map[podresources.Use]time.Time
}

// grantLimit is how long kubelet may take to record an allocation. One that never shows was for a pod that failed.
const grantLimit = 5 * time.Second

func (g *grants) add(resource string, ids []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.until == nil {
		g.until = map[podresources.Use]time.Time{}
	}
	for _, id := range ids {
		g.until[podresources.Use{Resource: resource, ID: id}] = time.Now().Add(grantLimit)
	}
}

// pending returns the recent allocations that are not in the view.
func (g *grants) pending(view podresources.View, now time.Time) []podresources.Use {
	g.mu.Lock()
	defer g.mu.Unlock()
	var pending []podresources.Use
	for grant, until := range g.until {
		if now.After(until) {
			delete(g.until, grant)
		} else if !slices.ContainsFunc(view.Uses, func(use podresources.Use) bool { return use.Resource == grant.Resource && use.ID == grant.ID }) {
			pending = append(pending, grant)
		}
	}
	return pending
}
