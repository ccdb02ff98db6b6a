package layout

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

const (
	firstPause   = 2 * time.Second
	longestPause = 5 * time.Minute
)

// Memory is what a Keeper must still know after it has been killed. It ends with the boot.
type Memory struct {
	Changes  map[string]*Change `json:"changes,omitempty"`
	Catalogs Catalogs           `json:"catalogs,omitempty"`
}

// Prepare makes a Memory that is new, or has been read, ready for use.
func (m *Memory) Prepare() {
	if m.Changes == nil {
		m.Changes = map[string]*Change{}
	}
	if m.Catalogs == nil {
		m.Catalogs = Catalogs{}
	}
}

// Change is a card on which steps have been taken, and which is not as it is wanted.
type Change struct {
	Want Want `json:"want"`
	// Was is how it was before the first.
	Was Want `json:"was"`
	// Busy keeps it from kubelet and from scans until the last step, so that no VM takes it half made.
	Busy bool `json:"busy,omitempty"`
	// Refused is what the steps have brought to light. The card is put back as it was, and not tried again.
	Refused *Trouble `json:"refused,omitempty"`
}

// Node is what a Keeper needs of the rest of the agent, as one reconcile sees it.
type Node interface {
	// Use says who has a card, or counts on it. With fresh, nothing of it is from an earlier look at the host.
	Use(address string, fresh bool) Use
	// Released reports whether kubelet and NVML have let go of a withdrawn card.
	Released(address string) bool
	// Confirm returns a check that no hold has come to need a withdrawn card. It runs in another goroutine, and may take long.
	Confirm(address string) func(context.Context) (Use, error)
	// Save stores the Memory.
	Save() error
}

// Keeper takes each card through its steps. All its methods are for one goroutine, which they never hold up.
type Keeper struct {
	Host     sysfs.Host
	Executor Executor
	Memory   *Memory
	// Limit is how long a step may take.
	Limit time.Duration
	// Wake asks for another call of Advance, and Rescan for a scan before it. They must not block.
	Wake, Rescan func()
	Log          *slog.Logger

	cards map[string]*progress
}

// progress is where one card stands.
type progress struct {
	address string
	// card is as it was last read, or nil.
	card  *sysfs.Card
	stale bool
	// withdrawn counts the calls of Advance since its units were to be withheld. 0: they are not.
	withdrawn int
	confirmed bool
	job       *job

	failure  *Trouble
	failures int
	retryAt  time.Time
	// stalledSince is when it began to wait for a vGPU driver, if it was on VFIO before.
	stalledSince time.Time
}

// Withdrawn reports whether a card's units must be withheld, and NVML kept off it.
func (k *Keeper) Withdrawn(address string) bool {
	p := k.cards[address]
	return p != nil && p.withdrawn > 0 || k.Busy(address)
}

// Busy reports whether a driver may be at work on a card, which must then not be read.
func (k *Keeper) Busy(address string) bool {
	change := k.Memory.Changes[address]
	return change != nil && change.Busy
}

// HostChanged makes it read the cards again.
func (k *Keeper) HostChanged() {
	for _, p := range k.cards {
		p.stale = true
	}
}

// Advance does what is due for each card, and says where they stand. It reports whether to call it again soon, even if nothing happens.
func (k *Keeper) Advance(ctx context.Context, targets []Target, node Node) (cards []v1alpha1.Card, soon bool) {
	if k.cards == nil {
		k.cards = map[string]*progress{}
	}
	named := map[string]bool{}
	for _, t := range targets {
		named[t.Address] = true
		if k.cards[t.Address] == nil {
			k.cards[t.Address] = &progress{address: t.Address}
		}
		if p := k.cards[t.Address]; t.Trouble == nil {
			k.collect(p)
			k.read(ctx, p)
		}
	}
	for _, t := range targets {
		p := k.cards[t.Address]
		trouble := k.advance(ctx, p, t, node)
		cards = append(cards, t.Status(trouble))
		soon = soon || k.Withdrawn(t.Address) || p.failure != nil || !p.stalledSince.IsZero() ||
			trouble != nil && slices.Contains([]string{reasonHostUse, reasonOtherPlugin}, trouble.Reason)
	}
	// A card that no layout names any more stays as it is, once its step has ended.
	for _, address := range slices.AppendSeq(slices.Collect(maps.Keys(k.cards)), maps.Keys(k.Memory.Changes)) {
		p := cmp.Or(k.cards[address], &progress{address: address})
		if named[address] {
			continue
		}
		if k.collect(p); p.job == nil {
			k.forget(p)
			delete(k.cards, address)
		}
	}
	return cards, soon
}

// read is done in the background for a card that an earlier agent left busy: its step may still be stuck in the driver.
func (k *Keeper) read(ctx context.Context, p *progress) {
	switch {
	case p.job != nil || p.card != nil && (!p.stale || k.Busy(p.address)):
	case k.Busy(p.address):
		k.start(ctx, p, "read the card", func(context.Context) error { return nil })
	default:
		card, err := k.Host.Card(p.address)
		k.learn(p, card, err)
	}
}

func (k *Keeper) learn(p *progress, card sysfs.Card, err error) {
	if p.card, p.stale = &card, false; err != nil {
		p.card, p.failure = nil, unreadable(err)
		k.release(p)
		return
	}
	k.Memory.Catalogs.learn(p.card)
}

func (k *Keeper) advance(ctx context.Context, p *progress, t Target, node Node) *Trouble {
	if k.collect(p); p.job != nil {
		return cmp.Or(p.job.overdue(k.Limit), p.failure, changing("%s", p.job.what))
	}
	change := k.Memory.Changes[p.address]
	switch {
	case t.Trouble != nil:
		k.forget(p)
		return t.Trouble
	case p.card == nil:
		return p.failure
	case change != nil && !change.Want.equal(t.Want):
		change.Want, change.Refused, p.failure, p.retryAt = t.Want, nil, nil, time.Time{}
	}

	// 1. Plan.
	catalog, use := k.Memory.Catalogs[p.card.PCIID], node.Use(p.address, k.Withdrawn(p.address))
	steps, trouble := k.plan(p, t.Want, catalog, &use)
	switch {
	case len(steps) == 0 && trouble == nil:
		k.forget(p)
		return nil
	case trouble != nil:
		p.failure = nil
		k.release(p)
		return trouble
	case time.Now().Before(p.retryAt):
		return p.failure
	}

	// 2. Withdraw its units. Only the second reconcile from now has a view of kubelet that is newer than that.
	if !k.Busy(p.address) {
		if p.withdrawn++; p.withdrawn <= 2 {
			k.Wake()
		}
		if p.withdrawn <= 2 || !node.Released(p.address) {
			return cmp.Or(p.failure, changing("withdraw it from kubelet and NVML"))
		}
		// 3. Check the holds again, once the binder can no longer count on its units.
		if len(use.Classes) > 0 && !p.confirmed {
			k.confirm(ctx, p, steps, node.Confirm(p.address))
			return cmp.Or(p.failure, changing("%s", p.job.what))
		}
	}

	// 4. Take the first step, if an agent that follows this one would know of it.
	change = cmp.Or(change, &Change{Want: t.Want, Was: present(p.card, catalog)})
	change.Busy, k.Memory.Changes[p.address] = true, change
	if err := node.Save(); err != nil {
		k.fail(p, "save the agent's state", err)
		return p.failure
	}
	k.Log.Info("Changing a card", "card", p.address, "step", steps[0].String())
	k.start(ctx, p, steps[0].String(), func(ctx context.Context) error { return k.Executor.Do(ctx, steps[0]) })
	return cmp.Or(p.failure, changing("%s", p.job.what))
}

// plan undoes a change that turns out to be impossible half way.
func (k *Keeper) plan(p *progress, want Want, catalog Catalog, use *Use) ([]Step, *Trouble) {
	steps, trouble := Plan(p.card, want, catalog, *use)
	change := k.Memory.Changes[p.address]
	if change == nil {
		return steps, trouble
	}
	// A card that has left VFIO for a driver which may never host vGPUs is given one step's time.
	stalled := trouble != nil && trouble.Reason == reasonNoVGPUDriver || p.failure != nil && len(steps) > 0 && steps[0] == switchVFs(p.card, true)
	switch {
	case change.Refused != nil:
	case trouble.impossible():
		change.Refused = trouble
	case !stalled || change.Was.Mode != v1alpha1.ModePassthrough:
		p.stalledSince = time.Time{}
	case p.stalledSince.IsZero():
		p.stalledSince = time.Now()
	case time.Since(p.stalledSince) > k.Limit:
		change.Refused = failed(reasonNoVGPUDriver, "%s, so it has been put back on VFIO", cmp.Or(trouble, p.failure).Message)
		p.stalledSince, p.retryAt = time.Time{}, time.Time{}
	}
	if change.Refused != nil {
		want = change.Was
		steps, _ = Plan(p.card, want, catalog, *use)
	}
	// No hold loses by the rest of the vGPUs that a change has begun to make.
	if !slices.ContainsFunc(steps, func(s Step) bool { return !s.adds() }) {
		use.Classes = nil
	}
	if steps, trouble = Plan(p.card, want, catalog, *use); len(steps) == 0 && change.Refused != nil {
		return nil, change.Refused
	}
	return steps, trouble
}

func (k *Keeper) confirm(ctx context.Context, p *progress, steps []Step, check func(context.Context) (Use, error)) {
	card := p.card
	k.start(ctx, p, "see the node's allocatable drop, and check its holds again", func(ctx context.Context) error {
		use, err := check(ctx)
		if held := use.obstacle(card, steps); err == nil && held != nil {
			return errors.New(held.Message)
		}
		return err
	})
	p.job.confirms = true
}

func (k *Keeper) fail(p *progress, what string, err error) {
	pause := min(firstPause<<min(p.failures, 10), longestPause)
	p.failures, p.retryAt = p.failures+1, time.Now().Add(pause)
	p.failure = failed(reasonStepFailed, "cannot %s: %v; it is tried again after %s", what, err, pause)
	k.Log.Warn("Cannot change a card", "card", p.address, "step", what, "error", err)
	k.release(p)
}

// release gives a card's units back to kubelet, as they now are.
func (k *Keeper) release(p *progress) {
	if k.Withdrawn(p.address) {
		k.Rescan()
	}
	if change := k.Memory.Changes[p.address]; change != nil {
		change.Busy = false
	}
	p.withdrawn, p.confirmed = 0, false
}

func (k *Keeper) forget(p *progress) {
	k.release(p)
	delete(k.Memory.Changes, p.address)
	p.failure, p.failures, p.retryAt, p.stalledSince = nil, 0, time.Time{}, time.Time{}
}
