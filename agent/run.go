// Package agent is gpuberth's node daemon. It finds the host's units, matches them to
// classes, offers them to kubelet and shows them in the node's GPUNode.
//
// One goroutine decides, in reconcile; everything else only wakes it. From this module the
// package may import api, naming, plugin and internal/version. It must not import client-go's typed clients
// or controller-runtime, which would double its memory.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/gpuberth/gpuberth/agent/internal/cluster"
	"github.com/gpuberth/gpuberth/agent/internal/layout"
	"github.com/gpuberth/gpuberth/agent/internal/nvml"
	"github.com/gpuberth/gpuberth/agent/internal/podresources"
	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// Options says where an agent finds its node. Every field up to Log is required.
type Options struct {
	// HostRoot is where the host's / is mounted.
	HostRoot string
	// KubeletDir is kubelet's root directory.
	KubeletDir string
	// StateDir keeps what the agent needs to start without the API server.
	StateDir string
	NodeName string
	API      *rest.Config
	Log      *slog.Logger
	// Listener, if set, is where /metrics, /healthz and /readyz are served.
	Listener net.Listener
	// ManageLayout sets cards up as GPULayouts say. Without it the agent changes nothing on the host.
	ManageLayout bool
	// LayoutStepTimeout is how long one step of that may take.
	LayoutStepTimeout time.Duration
}

type agent struct {
	log       *slog.Logger
	nodeName  string
	pluginDir string
	triggers  *triggers

	host    sysfs.Host
	nvml    *nvml.Monitor
	cluster *cluster.Client
	kubelet *podresources.Client
	layouts *layouts // nil unless it sets cards up

	state *stateFile
	// found is the last scan of the host, and scannedFor the IDs that classes named then.
	found      []sysfs.Unit
	scannedFor map[string]bool
	offers     map[string]*offer
	grants     grants
	shown      v1alpha1.GPUNodeStatus
	troubles   map[string]string

	// The probes and metrics read these.
	outcome   atomic.Pointer[outcome]
	heartbeat atomic.Pointer[time.Time]
}

// Run serves the node until ctx ends. It fails only if it cannot begin: an absent API
// server, kubelet or driver is waited for. Running VMs do not notice it start or stop.
func Run(ctx context.Context, options Options) error {
	a, err := newAgent(options)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	a.heartbeat.Store(new(time.Now()))
	if options.Listener != nil {
		running.Go(func() { a.serveHTTP(ctx, options.Listener) })
	}
	running.Go(func() { a.cluster.Run(ctx) })
	running.Go(func() { a.nvml.Run(ctx) })
	running.Go(func() { a.triggers.followKernel(ctx) })
	// /dev/vfio shows a vGPU function getting its type, and works in a user namespace, which no uevent reaches.
	running.Go(func() { a.triggers.followDir(ctx, a.host.VFIODir(), a.triggers.hostChanged) })
	// Other plugins come and go here, and kubelet rewrites its checkpoint when it gives devices out.
	running.Go(func() { a.triggers.followDir(ctx, a.pluginDir, a.triggers.poke) })
	defer a.kubelet.Close()
	defer func() {
		for _, o := range a.offers {
			o.server.Stop()
		}
	}()

	waiting, untidy := false, false
	for due := dueScan; ctx.Err() == nil; due = a.triggers.next(ctx, waiting, len(a.found)) {
		a.heartbeat.Store(new(time.Now()))
		if due != dueGlance || a.kubelet.UsesChanged(ctx) {
			waiting = a.reconcile(ctx, due)
			untidy = untidy || due != dueReview
		} else if untidy {
			// The runtime would keep the memory of the last burst for another that may be weeks away.
			debug.FreeOSMemory()
			untidy = false
		}
	}
	return nil
}

func newAgent(options Options) (*agent, error) {
	if options.ManageLayout && options.LayoutStepTimeout < time.Second {
		return nil, fmt.Errorf("--layout-step-timeout is %s, and must be at least 1s", options.LayoutStepTimeout)
	}
	host, err := sysfs.Open(options.HostRoot)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(options.StateDir, 0o700); err != nil {
		return nil, fmt.Errorf("making the state directory: %w; --state-dir must be writable", err)
	}
	a := &agent{
		log:       options.Log,
		nodeName:  options.NodeName,
		pluginDir: filepath.Join(options.KubeletDir, "device-plugins"),
		triggers:  newTriggers(options.Log),
		host:      host,
		state:     loadState(options.StateDir, host.BootID(), options.Log),
		offers:    map[string]*offer{},
		troubles:  map[string]string{},
	}
	a.kubelet = podresources.New(options.KubeletDir, options.NodeName, a.state.Uses, a.state.Informed)
	a.nvml = nvml.NewMonitor(options.HostRoot, a.triggers.poke, options.Log)
	if options.ManageLayout {
		memory := &a.state.Layout
		memory.Prepare()
		a.layouts = &layouts{began: time.Now(), Keeper: layout.Keeper{
			Host: host, Executor: layout.Executor{Root: options.HostRoot}, Memory: memory, Limit: options.LayoutStepTimeout,
			Wake: a.triggers.poke, Rescan: a.triggers.hostChanged, Log: options.Log,
		}}
	}
	a.cluster, err = cluster.New(options.API, options.NodeName, options.ManageLayout, a.triggers.poke, options.Log)
	return a, err
}

// reconcile builds the whole inventory anew and tells kubelet and the API server what has
// changed. It reports whether some unit waits for a change that raises no event.
func (a *agent) reconcile(ctx context.Context, due due) (waiting bool) {
	// 1. What the cluster wants, or else what it last wanted.
	facts, synced := a.cluster.Facts()
	if synced {
		a.state.Classes, a.state.Cordoned = classesOn(facts.Classes, facts.Labels), facts.Cordoned
		a.state.Layouts = layoutsOn(facts.Layouts, having(facts.Labels))
	}

	// 2. What the host has.
	units := a.inventory(due)
	request := nvmlRequest(units, func(card string) bool { return containsFold(a.state.Cordoned, card) || a.layouts.withdrawn(card) })
	report := a.nvml.Sync(request)
	describe(units, report, a.state.VGPUTypes)
	a.state.Faults.record(report.Faults, a.state.Cordoned)
	a.state.Faults.withhold(units)
	cordon(units, a.state.Cordoned)
	a.layouts.withhold(units)

	// 3. Which class each unit is in.
	classify(units, a.state.Classes)

	// 4. What kubelet has given out already, under whatever name and ID.
	view, err := a.kubelet.Read(ctx, func(resource string) bool { return a.offers[resource] != nil })
	if ctx.Err() != nil {
		return false
	}
	a.note("Cannot reach kubelet; offering nothing new", err)
	now := time.Now()
	h := handover{
		view: view, viewErr: err, inUse: slices.Concat(view.Uses, a.grants.pending(view, now)),
		offers: a.offers, aliases: a.state.Aliases, counters: a.state.Counters,
	}
	lists := h.settle(units)
	a.state.Uses, a.state.Informed = h.usesOfUnits(), a.kubelet.Informed()

	// 5. The state is stored before kubelet hears of it, so that a crash cannot lose an alias.
	a.note("Cannot save the state", a.state.save())
	lingering := a.serve(lists, h.contested)
	unheard := err == nil && a.checkHeard(view, units, now)

	// 6. A card is changed only on what kubelet has been told, and has said, by now.
	cards, changing := a.keepLayouts(ctx, &nodeUse{agent: a, units: units, kubelet: &h, devices: facts.Devices, report: report, synced: synced})

	// 7. The GPUNode is written only from classes that are current.
	a.show(units, cards, synced)
	a.record(&outcome{kubeletErr: err, needsNVML: len(request.Describe) > 0, nvmlErr: report.Err}, units)
	return h.waiting || lingering || unheard || changing
}

// note logs a trouble when it begins or changes, not each time it is met.
func (a *agent) note(what string, err error) {
	if err == nil {
		delete(a.troubles, what)
	} else if a.troubles[what] != err.Error() {
		a.troubles[what] = err.Error()
		a.log.Warn(what, "error", err)
	}
}
