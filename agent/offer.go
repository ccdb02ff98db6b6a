package agent

import (
	"sync"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/podresources"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/plugin"
)

// hearingLimit is how long kubelet may show none of a name's healthy units before the agent acts on it.
const hearingLimit = 5 * time.Second

// entry is one device in kubelet's list.
type entry struct {
	unit *unit
	// leaving is a unit that is listed only because a pod still has it under this name. It is never allocated.
	leaving bool
}

func (e entry) healthy() bool { return e.leaving || e.unit.Healthy }

// list is what is listed under one resource name, by device ID.
type list map[string]entry

// add lists a unit. Two members of one group can come to have one ID, and then the usable one keeps it.
func (l list) add(id string, u *unit) {
	if other, taken := l[id]; !taken || !other.healthy() {
		l[id] = entry{unit: u}
	}
}

func (l list) offersAny() bool {
	for _, e := range l {
		if e.healthy() && !e.leaving {
			return true
		}
	}
	return false
}

func (l list) devices() []plugin.Device {
	devices := make([]plugin.Device, 0, len(l))
	for id, e := range l {
		device := plugin.Device{ID: id, Healthy: e.healthy(), NUMANode: -1}
		if e.unit.NUMANode != nil {
			device.NUMANode = int64(*e.unit.NUMANode)
		}
		devices = append(devices, device)
	}
	return devices
}

// offer is one resource name that the agent serves.
type offer struct {
	resource string
	server   *plugin.Server
	// unheardSince is when kubelet's view began to lack the name's healthy units.
	unheardSince time.Time

	// mu is held through an allocation, so none is under way from a list that has been replaced.
	mu   sync.RWMutex
	list list
}

// current returns the list, which is replaced and never changed.
func (o *offer) current() list {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.list
}

// serve makes the plugin servers match the lists. A name that has lost its units is served until they have left kubelet's list.
func (a *agent) serve(lists map[string]list, contested map[string]bool) (lingering bool) {
	for resource, o := range a.offers {
		o.mu.Lock()
		o.list = lists[resource]
		o.mu.Unlock()
		if !contested[resource] && o.server.Update(lists[resource].devices()) {
			lingering = true
		}
		if contested[resource] || o.server.Empty() {
			o.server.Stop()
			delete(a.offers, resource)
			a.log.Info("Stopped serving", "resource", resource)
		}
	}
	for resource, l := range lists {
		if a.offers[resource] != nil {
			continue
		}
		o := &offer{resource: resource, list: l}
		o.server = plugin.Serve(plugin.Config{
			Dir:      a.pluginDir,
			Resource: resource,
			Prefer: func(available, mustInclude []string, size int) []string {
				return o.current().prefer(available, mustInclude, size)
			},
			Allocate:     func(ids []string) (plugin.Allocation, error) { return a.allocate(o, ids) },
			OnRegistered: a.triggers.poke,
			Log:          a.log,
		}, l.devices())
		a.offers[resource] = o
	}
	return lingering
}

// checkHeard reports whether kubelet has yet to show some name's healthy units. If that lasts, the
// name is registered again, or else its units say why it cannot be.
func (a *agent) checkHeard(view podresources.View, units []*unit, now time.Time) (unheard bool) {
	for resource, o := range a.offers {
		if len(view.Allocatable[resource]) > 0 || !o.current().offersAny() {
			o.unheardSince = time.Time{}
			continue
		}
		unheard = true
		if o.unheardSince.IsZero() {
			o.unheardSince = now
		}
		if now.Sub(o.unheardSince) < hearingLimit {
			continue
		}
		err := o.server.Err()
		if err == nil {
			a.log.Warn("kubelet has dropped the resource; registering again", "resource", resource)
			o.server.Reregister()
			o.unheardSince = now
			continue
		}
		for i, u := range units {
			if u.resource == resource {
				// The listed unit is shared with kubelet's calls, and stays healthy for when the registration succeeds.
				units[i] = new(*u)
				units[i].Withhold(v1alpha1.ReasonKubeletUnavailable, "cannot register %s with kubelet: %v", resource, err)
			}
		}
	}
	return unheard
}
