package agent

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpuberth/gpuberth/agent/internal/podresources"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// aliases holds the device IDs that units have inherited from another plugin: resource name, device ID, unit ID.
type aliases map[string]map[string]string

// handover decides what may be listed to kubelet, which tracks use by resource name and device
// ID alone: under a new name or a new ID, a card that a VM has looks free to it.
type handover struct {
	view podresources.View
	// viewErr is set if the view is an old one.
	viewErr error
	// inUse is the view's uses, followed by what has been allocated and is not in the view yet.
	inUse    []podresources.Use
	offers   map[string]*offer
	aliases  aliases
	counters map[string]bool

	// contested holds the names under which another plugin's devices are allocatable.
	contested map[string]bool
	// waiting is true if a change in kubelet's view would free a unit or withdraw one.
	waiting bool

	index    index
	uses     map[seat][]podresources.Use
	listedAs map[seat][]string
}

// settle withholds the units that are spoken for, and returns what to list under each resource name.
func (h *handover) settle(units []*unit) map[string]list {
	h.index = newIndex(units, h.aliases, h.counters, h.view)
	h.locateClaims()
	h.contested = map[string]bool{}
	for _, u := range units {
		if _, judged := h.contested[u.resource]; u.resource != "" && !judged {
			h.contested[u.resource] = h.isContested(u.resource)
		}
		h.check(u)
	}
	if h.viewErr == nil {
		h.dropAliases()
	}

	lists := map[string]list{}
	inherited := h.aliases.byUnit()
	for _, u := range units {
		// A name is not taken up while kubelet cannot say whose it is.
		if u.resource == "" || h.contested[u.resource] || h.viewErr != nil && h.offers[u.resource] == nil {
			continue
		}
		if lists[u.resource] == nil {
			lists[u.resource] = list{}
		}
		lists[u.resource].add(h.deviceID(u, cmp.Or(inherited[u.resource][u.ID], u.ID)), u)
	}
	h.keepLeavers(lists)
	return lists
}

// locateClaims finds the seat of everything that is in use or allocatable.
func (h *handover) locateClaims() {
	h.uses, h.listedAs = map[seat][]podresources.Use{}, map[seat][]string{}
	for _, use := range h.inUse {
		if u := h.index.find(use.Resource, use.ID); u != nil {
			h.uses[u.seat()] = append(h.uses[u.seat()], use)
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(h.view.Allocatable)) {
		for _, id := range h.view.Allocatable[resource] {
			if u := h.index.find(resource, id); u != nil {
				h.listedAs[u.seat()] = append(h.listedAs[u.seat()], resource)
			}
		}
	}
	// What is on offer now can be allocated until this reconcile withdraws it, whatever the view shows.
	for _, resource := range slices.Sorted(maps.Keys(h.offers)) {
		for _, entry := range h.offers[resource].current() {
			if u := h.index.byID[entry.unit.ID]; u != nil && entry.healthy() {
				h.listedAs[u.seat()] = append(h.listedAs[u.seat()], resource)
			}
		}
	}
}

// usesOfUnits leaves out the view's other devices, such as KubeVirt's own.
func (h *handover) usesOfUnits() []podresources.Use {
	return slices.DeleteFunc(slices.Clone(h.view.Uses), func(use podresources.Use) bool { return h.index.find(use.Resource, use.ID) == nil })
}

// isContested reports whether kubelet has devices under the name that did not come from this agent.
func (h *handover) isContested(resource string) bool {
	o := h.offers[resource]
	return slices.ContainsFunc(h.view.Allocatable[resource], func(id string) bool { return o == nil || !o.server.Lists(id) })
}

// check notes who has a unit, and withholds it while offering it could give it to a second pod.
func (h *handover) check(u *unit) {
	uses := h.uses[u.seat()]
	if len(uses) > 0 && uses[0].Pod.Pod != "" && !u.Vacant() {
		u.UsedBy = &uses[0].Pod
	}
	if u.resource == "" || !u.Healthy {
		return
	}
	for _, use := range uses {
		if use.Resource != u.resource {
			u.Withhold(v1alpha1.ReasonInUseElsewhere, "%s has it as %s; it joins %s when that pod ends", podName(use.Pod), use.Resource, u.resource)
		}
	}
	if h.contested[u.resource] {
		u.Withhold(v1alpha1.ReasonOtherPlugin, "another device plugin serves %s on this node; stop it, or remove match from class %s", u.resource, u.Class)
	}
	for _, resource := range h.listedAs[u.seat()] {
		if resource != u.resource {
			u.Withhold(v1alpha1.ReasonOfferedElsewhere, "kubelet also has it as %s; it joins %s when the device plugin of that name withdraws it or stops", resource, u.resource)
		}
	}
	if h.viewErr != nil && (h.offers[u.resource] == nil || !slices.Contains(h.listedAs[u.seat()], u.resource)) {
		u.Withhold(v1alpha1.ReasonKubeletUnavailable, "it may be in use, and kubelet's pod-resources socket does not answer; check that kubelet runs, and --kubelet-dir")
	}
	h.waiting = h.waiting || !u.Healthy
}

func podName(pod v1alpha1.PodReference) string {
	if pod.Pod == "" {
		return "a starting pod"
	}
	return "pod " + pod.Namespace + "/" + pod.Pod
}

// deviceID returns the ID to list a unit under. If a pod has it under this name and another
// ID, it takes that ID for good: withheld, it would be counted against the node twice.
func (h *handover) deviceID(u *unit, current string) string {
	uses := h.uses[u.seat()]
	if !u.Healthy || len(uses) == 0 || slices.ContainsFunc(uses, func(use podresources.Use) bool { return use.ID == current }) {
		return current
	}
	delete(h.aliases[u.resource], current)
	if id := uses[0].ID; id != u.ID {
		if h.aliases[u.resource] == nil {
			h.aliases[u.resource] = map[string]string{}
		}
		h.aliases[u.resource][id] = u.ID
	}
	return uses[0].ID
}

// dropAliases forgets the IDs that no pod has, once their unit has left the name or another unit needs the ID as its own.
func (h *handover) dropAliases() {
	for resource, ids := range h.aliases {
		o := h.offers[resource]
		maps.DeleteFunc(ids, func(id, unitID string) bool {
			if slices.ContainsFunc(h.inUse, func(use podresources.Use) bool { return use.Resource == resource && use.ID == id }) {
				return false
			}
			u, owner := h.index.byID[unitID], h.index.byID[id]
			left := (u == nil || u.resource != resource) && (o == nil || !o.server.Lists(id))
			// While the name is not served, another plugin may give the number out for the group that has it now.
			renumbered := o == nil && h.index.byGroup[id] != nil && h.index.byGroup[id] != u
			return left || renumbered || owner != nil && owner.Healthy && owner.resource == resource
		})
		if len(ids) == 0 {
			delete(h.aliases, resource)
		}
	}
}

// keepLeavers goes on listing a unit under a name that it has left, for as long as a pod has it under
// that name. The scheduler subtracts that pod's request regardless, and would do so from the other units.
func (h *handover) keepLeavers(lists map[string]list) {
	for _, use := range h.inUse {
		u, l := h.index.find(use.Resource, use.ID), lists[use.Resource]
		if u == nil || u.resource == use.Resource || !l.offersAny() {
			continue
		}
		if _, listed := l[use.ID]; !listed && !slices.ContainsFunc(h.uses[u.seat()], func(other podresources.Use) bool { return other.Resource == u.resource }) {
			l[use.ID] = entry{unit: u, leaving: true}
			h.waiting = true
		}
	}
}

func (a aliases) byUnit() map[string]map[string]string {
	inverse := map[string]map[string]string{}
	for resource, ids := range a {
		inverse[resource] = map[string]string{}
		for id, unitID := range ids {
			inverse[resource][unitID] = id
		}
	}
	return inverse
}
