package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/metrics"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/plugin"
)

// stuckLimit is far beyond any wait of the agent's own. Only a read that hangs in a driver lasts so long.
const stuckLimit = 5 * time.Minute

// outcome is what the last reconcile found, for the probes and metrics. It is replaced and never changed.
type outcome struct {
	units      map[unitKind]unitCount
	servers    map[string]*plugin.Server
	kubeletErr error
	needsNVML  bool
	nvmlErr    error
}

type unitKind struct {
	class, reason string
	unitType      v1alpha1.UnitType
}

type unitCount struct{ healthy, withheld, used int64 }

// record counts the units and keeps the outcome.
func (a *agent) record(o *outcome, units []*unit) {
	o.units, o.servers = map[unitKind]unitCount{}, map[string]*plugin.Server{}
	for _, u := range units {
		if !u.Healthy && !u.withheld() && u.UsedBy == nil {
			continue
		}
		kind := unitKind{u.Class, u.Reason, u.Type}
		n := o.units[kind]
		o.units[kind] = unitCount{n.healthy + oneIf(u.Healthy), n.withheld + oneIf(u.withheld()), n.used + oneIf(u.UsedBy != nil)}
	}
	for resource, offer := range a.offers {
		o.servers[resource] = offer.server
	}
	a.outcome.Store(o)
}

// alive fails if the agent's goroutine has stopped going round.
func (a *agent) alive() error {
	if silence := time.Since(*a.heartbeat.Load()); silence > stuckLimit {
		return fmt.Errorf("the agent has been stuck for %v; see the kernel's log for a driver that hangs", silence.Round(time.Second))
	}
	return nil
}

// ready fails until kubelet has all that the agent offers, so that a rolling update halts at a node
// where it does not. The API server plays no part: the agent serves without it.
func (a *agent) ready() error {
	last := a.outcome.Load()
	if last == nil {
		return errors.New("the host has not been scanned yet")
	}
	faults := []error{last.kubeletErr}
	for resource, server := range last.servers {
		if !server.Stats().Registered {
			faults = append(faults, fmt.Errorf("%s is not registered with kubelet", resource), server.Err())
		}
	}
	return errors.Join(faults...)
}

// serveHTTP answers probes and scrapes until ctx ends, and closes the listener.
func (a *agent) serveHTTP(ctx context.Context, listener net.Listener) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", metrics.ContentType)
		_, _ = w.Write(a.metrics())
	})
	for pattern, check := range map[string]func() error{"GET /healthz": a.alive, "GET /readyz": a.ready} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = w.Write([]byte("ok\n"))
		})
	}
	server := &http.Server{
		Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		a.log.Error("Stopped serving metrics and probes", "error", err)
	}
}
