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
	// scanPeriod bounds how long a change that raises no event goes unseen. The largest hosts get
	// one period for every whole unitsPerPeriod units, which keeps the idle cost level.
	scanPeriod     = time.Minute
	unitsPerPeriod = 256

	// kubelet cannot be watched, and says nothing when a pod ends. It is asked soon after an
	// event, then at intervals that double up to one of these.
	firstPoll   = 100 * time.Millisecond
	waitingPoll = time.Second
	idlePoll    = 10 * time.Second

	// rewatchPeriod is how often a missing directory is looked for. Its parent may be /dev, which is too busy to watch.
	rewatchPeriod = 2 * time.Second
)

// due is the work that a trigger calls for.
type due int

const (
	// dueGlance asks kubelet whether a pod has ended, and reconciles only if so.
	dueGlance due = iota
	dueReconcile
	// dueReview first reads the host for what may have changed without an event.
	dueReview
	// dueScan first reads the host from scratch.
	dueScan
)

// triggers decides when the agent works.
type triggers struct {
	log *slog.Logger

	wake    chan struct{}
	changed atomic.Bool

	poll   time.Duration
	scanAt time.Time
	// atScan is the work that is due at scanAt.
	atScan due
}

func newTriggers(log *slog.Logger) *triggers {
	return &triggers{log: log, wake: make(chan struct{}, 1), poll: firstPoll, scanAt: time.Now().Add(scanPeriod), atScan: dueReview}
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

// next waits until some work is due.
func (t *triggers) next(ctx context.Context, waiting bool, units int) due {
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
		t.scanAt, t.atScan = now.Add(afterthought), dueScan
		return dueScan
	case !now.Before(t.scanAt):
		work := t.atScan
		t.scanAt, t.atScan = now.Add(max(scanPeriod, scanPeriod*time.Duration(units/unitsPerPeriod))), dueReview
		return work
	case t.poll == idlePoll:
		return dueGlance
	default:
		return dueReconcile
	}
}

func (t *triggers) followKernel(ctx context.Context) {
	if err := uevent.Listen(ctx, t.hostChanged); err != nil {
		t.log.Warn("Cannot hear the kernel's events; some changes will show only at the next timed scan", "error", err)
	}
}

// followDir calls changed when a file comes or goes in a directory, or the directory itself does.
func (t *triggers) followDir(ctx context.Context, dir string, changed func()) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		t.log.Warn("Cannot watch a directory; some changes will show only at the next timed scan", "dir", dir, "error", err)
		return
	}
	defer func() { _ = watcher.Close() }()
	for {
		var rewatch <-chan time.Time
		if !slices.Contains(watcher.WatchList(), dir) {
			if watcher.Add(dir) == nil {
				changed()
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
				changed()
			}
		case err := <-watcher.Errors:
			t.log.Info("May have missed changes in a directory; looking again", "dir", dir, "error", err)
			changed()
		}
	}
}
