package agent

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/gpuberth/gpuberth/agent/internal/uevent"
)

const (
	// gather folds a burst of events into one reconcile, and keeps the agent within kubelet's rate limit.
	gather = 50 * time.Millisecond
	// afterthought is when the host is read once more after a change. A driver may still have been at work.
	afterthought = 500 * time.Millisecond
	// scanPeriod bounds how long a change that raises no event goes unseen.
	scanPeriod = time.Minute

	// kubelet cannot be watched, and says nothing when a pod ends. It is asked soon after an
	// event, then at intervals that double up to one of these.
	firstPoll   = 100 * time.Millisecond
	waitingPoll = time.Second
	idlePoll    = 10 * time.Second

	// rewatchPeriod is how often a missing /dev/vfio is looked for. /dev itself is too busy to watch.
	rewatchPeriod = 2 * time.Second
)

// triggers decides when the agent reconciles.
type triggers struct {
	vfioDir string
	log     *slog.Logger

	wake    chan struct{}
	changed atomic.Bool

	poll   time.Duration
	scanAt time.Time
}

func newTriggers(vfioDir string, log *slog.Logger) *triggers {
	return &triggers{vfioDir: vfioDir, log: log, wake: make(chan struct{}, 1), poll: firstPoll, scanAt: time.Now().Add(scanPeriod)}
}

// poke asks for a reconcile. It may be called from any goroutine.
func (t *triggers) poke() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// hostChanged asks for a reconcile that reads the host again. It may be called from any goroutine.
func (t *triggers) hostChanged() {
	t.changed.Store(true)
	t.poke()
}

// next waits until a reconcile is due, and reports whether that one should read the host.
func (t *triggers) next(ctx context.Context, waiting bool) (rescan bool) {
	if waiting {
		t.poll = min(t.poll, waitingPoll)
	}
	select {
	case <-ctx.Done():
	case <-time.After(min(t.poll, time.Until(t.scanAt))):
		t.poll = min(2*t.poll, idlePoll)
	case <-t.wake:
		t.poll = firstPoll
		time.Sleep(gather)
		select {
		case <-t.wake:
		default:
		}
	}
	switch now := time.Now(); {
	case t.changed.Swap(false):
		t.scanAt = now.Add(afterthought)
	case !now.Before(t.scanAt):
		t.scanAt = now.Add(scanPeriod)
	default:
		return false
	}
	return true
}

func (t *triggers) followKernel(ctx context.Context) {
	if err := uevent.Listen(ctx, t.hostChanged); err != nil {
		t.log.Warn("Cannot hear the kernel's events; some changes will take a minute to show", "error", err)
	}
}

// followDeviceNodes watches /dev/vfio. It shows a vGPU function getting its type, and works in
// a user namespace, which no uevent reaches.
func (t *triggers) followDeviceNodes(ctx context.Context) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		t.log.Warn("Cannot watch /dev/vfio; some changes will take a minute to show", "error", err)
		return
	}
	defer func() { _ = watcher.Close() }()
	for {
		var rewatch <-chan time.Time
		if !slices.Contains(watcher.WatchList(), t.vfioDir) {
			if watcher.Add(t.vfioDir) == nil {
				t.hostChanged()
			} else {
				rewatch = time.After(rewatchPeriod)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-rewatch:
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create | fsnotify.Remove | fsnotify.Rename) {
				t.hostChanged()
			}
		case <-watcher.Errors:
			// Events were lost.
			t.hostChanged()
		}
	}
}
