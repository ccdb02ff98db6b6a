package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/layout"
	"github.com/gpuberth/gpuberth/agent/internal/nvml"
	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// nodeUse answers the Keeper from one reconcile's facts.
type nodeUse struct {
	*agent
	units   []*unit
	kubelet *handover
	devices []*v1alpha1.GPUDevice
	report  nvml.Report
	synced  bool
	looked  bool // at the host's processes
}

func (n *nodeUse) Save() error { return n.state.save() }

func (n *nodeUse) Use(card string, fresh bool) layout.Use {
	use := layout.Use{KubeletErr: n.kubelet.viewErr, HoldsUnknown: !n.synced, Processes: func() map[string][]sysfs.Process { return n.hostProcesses(fresh) }, Classes: n.needs(card, n.layouts.Withdrawn).given(n.devices)}
	for _, u := range n.unitsOf(card) {
		use.Cordoned = use.Cordoned || containsFold(n.state.Cordoned, u.ID)
		if _, described := n.report.Cards[u.ID]; u.ID == card && u.Driver == sysfs.NVIDIA && !n.layouts.Withdrawn(card) {
			use.Undescribed = !described && n.report.Err == nil && n.state.Faults[card].What == ""
		}
		for _, had := range n.kubelet.uses[u.seat()] {
			use.Pods = append(use.Pods, podName(had.Pod))
		}
		for _, resource := range n.kubelet.listedAs[u.seat()] {
			if n.offers[resource] == nil {
				use.Plugins = append(use.Plugins, resource)
			}
		}
	}
	return use
}

func (n *nodeUse) unitsOf(card string) []*unit {
	return slices.DeleteFunc(slices.Clone(n.units), func(u *unit) bool { return u.Physical() != card })
}

func (n *nodeUse) hostProcesses(fresh bool) map[string][]sysfs.Process {
	l := n.layouts
	if !n.looked && (fresh || time.Since(l.processesAt) > processesLast) {
		var err error
		l.processes, err = n.host.Users(nvml.ProcessName)
		n.note("Cannot list the host's processes", err)
		n.looked, l.processesAt = true, time.Now()
	}
	return l.processes
}

func (n *nodeUse) Released(card string) bool {
	return !n.nvml.Holds(card) && !slices.ContainsFunc(n.unitsOf(card), func(u *unit) bool { return len(n.kubelet.listedAs[u.seat()]) > 0 })
}

// Confirm waits until the binder has seen the node without the card, and then lists the devices afresh:
// none that is bound after that can count on it.
func (n *nodeUse) Confirm(card string) func(context.Context) (layout.Use, error) {
	// binderLag is how far the binder's watch, and then its write, may trail ours.
	const binderLag = 2 * time.Second
	// By now the list itself has what is withdrawn as unhealthy.
	needs, api := n.needs(card, func(string) bool { return false }), n.cluster
	return func(ctx context.Context) (layout.Use, error) {
		for dropped := false; !dropped; {
			allocatable, err := api.Allocatable(ctx)
			if err != nil {
				return layout.Use{}, err
			}
			pause := time.Second
			if dropped = !slices.ContainsFunc(needs, func(need need) bool { return allocatable[need.resource] > int64(need.listed()) }); dropped {
				pause = binderLag
			}
			select {
			case <-ctx.Done():
				return layout.Use{}, fmt.Errorf("kubelet has not reported the drop: %w", context.Cause(ctx))
			case <-time.After(pause):
			}
		}
		devices, err := api.Devices(ctx)
		return layout.Use{Classes: needs.given(devices)}, err
	}
}

// need is what a node has of a class without one card.
type need struct {
	class, resource string
	offer           *offer // may be nil
	inPods          int
	// without reports whether a card's units are not to be counted.
	without func(card string) bool
}

// listed counts the healthy units in kubelet's list as that is now.
func (n need) listed() (count int) {
	if n.offer == nil {
		return 0
	}
	for _, e := range n.offer.current() {
		if e.leaving || e.healthy() && !n.without(e.unit.Physical()) {
			count++
		}
	}
	return count
}

type needs []need

// needs covers the classes in which the host has a usable unit on the card. One that
// is busy has been through this, and one that is not set up yet is nothing to count on.
func (n *nodeUse) needs(card string, withdrawn func(card string) bool) (all needs) {
	resources := map[string]string{}
	for _, u := range n.unitsOf(card) {
		if u.usable && u.resource != "" && !n.layouts.Busy(card) {
			resources[u.Class] = u.resource
		}
	}
	for _, class := range slices.Sorted(maps.Keys(resources)) {
		next := need{class: class, resource: resources[class], offer: n.offers[resources[class]]}
		next.without = func(other string) bool { return other == card || withdrawn(other) }
		for _, use := range n.kubelet.inUse {
			if use.Resource == next.resource {
				next.inPods++
			}
		}
		all = append(all, next)
	}
	return all
}

func (all needs) given(devices []*v1alpha1.GPUDevice) (classes []layout.ClassUse) {
	for _, need := range all {
		class, raw := layout.ClassUse{Name: need.class, Others: need.listed()}, need.inPods
		for _, d := range devices {
			if phase := d.Status.Phase; d.Spec.ClassName != need.class || phase != v1alpha1.PhaseBound && phase != v1alpha1.PhaseAttached {
				continue
			}
			class.Needed += int(*d.Spec.Count)
			class.Devices = append(class.Devices, fmt.Sprintf("the GPUDevice %s/%s", d.Namespace, d.Name))
			if d.Status.Phase == v1alpha1.PhaseAttached {
				raw -= int(*d.Spec.Count)
			}
		}
		if raw > 0 {
			class.Needed, class.Devices = class.Needed+raw, append(class.Devices, "pods that ask for "+need.resource)
		}
		classes = append(classes, class)
	}
	return classes
}
