package capture

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/engine/backlog"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/sources"
)

// A run that lasted steadyRun is followed by the shortest pause again.
const steadyRun = 10 * time.Second

// A runner is one call of Capture.
type runner struct {
	hub      *Hub
	name     string
	source   sources.Source
	history  History
	logger   *slog.Logger
	waiting  wake.Bell
	requests requests
	tally    *tally.Tally
	meter    *backlog.Meter // handed on from runner to runner
	arriving atomic.Int64   // the changes in spools

	mayReload atomic.Bool // an operator has consented, and the source has not caught up since

	mu      sync.Mutex
	status  Status
	failure error // being retried, or final
	paused  int   // commits that wait for room
	asked   sources.Mark
	reached sources.Mark
	// The source is behind by lag, plus the time since behindSince unless zero.
	lag         time.Duration
	behindSince time.Time

	listedIn sources.Phase // as of the last list of snapshots
}

func newRunner(h *Hub, name string, source sources.Source, history History) *runner {
	r := &runner{hub: h, name: name, source: source, history: history, logger: h.logger.With("source", name), waiting: wake.NewBell()}
	r.status = Status{Name: name, Progress: sources.Progress{Phase: sources.PhaseStarting}, NoRefills: !sources.CanRefill(source)}
	r.behindSince, r.tally = time.Now(), h.tallyOf(name)
	if before := h.runner(name); before != nil {
		r.meter = before.meter
	} else {
		r.meter = new(backlog.Meter)
	}
	r.mayReload.Store(h.dir.ReloadAllowed(name))
	r.requests = requests{runner: r, bell: wake.NewBell()}
	return r
}

func (r *runner) run(ctx context.Context) (retrying, err error) {
	phase := sources.PhaseStopped
	defer func() {
		if phase != sources.PhaseFailed { // which nobody has asked for, and lets the backlog grow
			r.meter.Stop()
		}
		r.update(func() { r.status.Phase, r.lag, r.behindSince = phase, 0, time.Time{} })
	}()
	pauses := retry.NewBackoff(retry.First, retry.Longest)
	for n := 1; ; n++ {
		began, changes := time.Now(), r.snapshot().Changes
		err := r.offerReload(r.attempt(ctx, n))
		switch {
		case ctx.Err() != nil:
			return r.hub.Failure(r.name), ctx.Err()
		case err == nil:
			phase = sources.PhaseFinished
			r.update(r.progressed)
			r.spendConsent()
			return nil, r.heldBack()
		}
		r.update(func() { r.failed(err) })
		if retry.IsPermanent(err) || r.hub.log.Err() != nil {
			phase = sources.PhaseFailed
			return nil, err
		}
		if time.Since(began) > steadyRun || r.snapshot().Changes > changes {
			pauses.Reset()
		}
		pause := pauses.Next(err)
		r.logger.Warn("the source failed; retrying", "error", err, "pause", pause.Round(time.Millisecond))
		if retry.Sleep(ctx, pause) != nil {
			return err, ctx.Err()
		}
	}
}

// attempt is the nth call of the source's Run.
func (r *runner) attempt(ctx context.Context, n int) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	s := &session{runner: r, number: n, ctx: ctx, offers: make(chan sources.Request)}
	s.admission.trial = trial.From(ctx)
	var offering sync.WaitGroup
	defer func() {
		if p := recover(); p != nil {
			r.logger.Error("the source panicked", "panic", p, "stack", string(debug.Stack()))
			err = retry.Panicked(p)
		}
		cancel()
		offering.Wait()
		s.end()
	}()
	if err := r.hub.dir.RefuseCopy(); errors.Is(err, datadir.ErrCopy) {
		return retry.Permanent(err)
	} else if err != nil {
		return err
	}
	if err := r.hub.clearRemoval(ctx, r.name); err != nil {
		return err
	}
	if err := s.succeedFormer(ctx); err != nil {
		return err
	}
	if n == 1 {
		// A run that was killed has left a Connected standing.
		if err := s.Notify(ctx, event.Disconnected, "starting"); err != nil {
			return err
		}
	}
	if err := r.hub.secure(ctx, r.hub.log.Written()); err != nil {
		return err
	}
	r.requests.reset()
	s.emptied.load(r.hub.states.get(r.name, emptiedKey))
	offering.Go(func() { r.requests.offer(ctx, s) })
	offering.Go(func() { r.answer(ctx) })
	r.update(func() { r.status.HeldBack = nil })
	r.tally.SetSnapshots(slices.Values([]sources.TableSnapshot(nil)), true)
	r.askAgain() // the run before may have taken the signal along
	if err = guardExclusions(r.source, r.hub.dir, r.history, s.onAdmission).Run(ctx, s); errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = fmt.Errorf("the source stopped by itself: %w", err)
	}
	if err == nil { // other processes see its last commits only once they are durable
		err = r.hub.log.WaitKept(ctx, r.hub.log.Written())
	}
	return err
}

// update changes the runner under its lock, and tells the waiters.
func (r *runner) update(change func()) {
	r.mu.Lock()
	change()
	r.mu.Unlock()
	r.hub.changed.Fire()
}

func (r *runner) noteError(err error) {
	r.status.LastError, r.status.LastErrorTime = fmt.Sprintf("%.2000s", err.Error()), time.Now().UTC()
}

func (r *runner) failed(err error) {
	r.noteError(err)
	r.failure, r.status.Error, r.status.Phase = err, r.status.LastError, sources.PhaseRetrying
	r.status.Retries++
	r.fallBehind()
}

// fallBehind has the lag grow until the source next gets anywhere.
func (r *runner) fallBehind() {
	if r.behindSince.IsZero() {
		r.behindSince = time.Now()
	}
}

func (r *runner) progressed() {
	r.failure, r.status.Error = nil, ""
	if r.status.Phase == sources.PhaseStarting || r.status.Phase == sources.PhaseRetrying {
		r.status.Phase = sources.PhaseStreaming
	}
}

// receiving notes that a large transaction has begun to arrive, which the database
// committed at when. The source is behind for as long as that takes.
func (r *runner) receiving(when time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !when.IsZero() && r.behindSince.IsZero() {
		r.lag, r.behindSince = max(0, time.Since(when)), time.Now()
	}
}

// committed counts changes, the last of which the database committed at when.
func (r *runner) committed(changes int, draft *tally.Draft, when time.Time) {
	if when.IsZero() {
		r.tally.Commit(draft, time.Now())
	} else {
		r.tally.Commit(draft, when)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Changes += uint64(changes)
	r.progressed()
	if !when.IsZero() && r.status.Phase == sources.PhaseStreaming {
		r.lag, r.behindSince = max(0, time.Since(when)), time.Time{}
	} else {
		r.fallBehind()
	}
}

func (r *runner) snapshot() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status, lag := r.status, r.lag
	if !r.behindSince.IsZero() {
		lag += time.Since(r.behindSince)
	}
	status.LagSeconds, status.Arriving = lag.Round(time.Millisecond).Seconds(), r.arriving.Load()
	status.Backlog = r.meter.Last()
	if r.paused > 0 {
		status.Phase = sources.PhasePaused
	}
	return status
}

func (r *runner) mark() sources.Mark { return sources.Mark(time.Since(r.hub.epoch)) + 1 }

// ask has the source reach a mark of this moment or later, and returns it.
func (r *runner) ask() sources.Mark {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked = r.mark()
	r.waiting.Ring()
	return r.asked
}

// askAgain repeats a wish for a mark that has not been met, and tells the waiters.
func (r *runner) askAgain() {
	r.update(func() {
		if r.asked > r.reached {
			r.waiting.Ring()
		}
	})
}

// outcome returns the failure only once that has ended the source.
func (r *runner) outcome() (finished bool, reached sources.Mark, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.Phase == sources.PhaseFailed {
		failure = r.failure
	}
	return r.status.Phase == sources.PhaseFinished, r.reached, failure
}
