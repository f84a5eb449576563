package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// lastFlush bounds the flush that follows a cancelled context.
const lastFlush = 5 * time.Second

// courier is the part of a turn that belongs to the goroutine which calls
// the consumer.
type courier struct {
	// Others may read these. The second is the feed's, and moves before the first.
	delivered, silent atomic.Uint64

	due atomic.Pointer[time.Time] // of the next flush, if the consumer has named one

	flusher   consumer.Flusher // or nil
	unflushed time.Time        // when the oldest call since the last flush began
	origin    time.Time        // of the first event since the last flush
	inTx      bool             // a source's transaction is open at handled
	resumes   bool
	checked   bool   // its wrappers are the recorded ones
	anchored  uint64 // the segment in which Resume was last asked

	// The failures since the consumer last got further than ever.
	furthest     event.Position
	attempts     int
	failingSince time.Time
	pauses       *retry.Backoff
}

// deliver runs attempts until one ends the turn. It reports false and no
// error for a handover.
func (t *turn) deliver(ctx context.Context) (done bool, err error) {
	t.flusher, _ = t.cfg.Consumer.(consumer.Flusher)
	t.furthest = event.Position(t.handled.Load())
	t.pauses = retry.NewBackoff(t.cfg.RetryPause, t.cfg.MaxRetryPause)
	for {
		if err = t.resume(ctx); err == nil {
			done, err = t.attempt(ctx)
		}
		switch {
		case err == nil:
			return done, nil
		case ctx.Err() != nil && (!retry.IsPermanent(err) || errors.Is(err, ctx.Err())):
			return false, ctx.Err()
		case retry.IsPermanent(err), t.draining.Load() && errors.Is(err, wal.ErrClosed):
			// A consumer that appends cannot succeed once the log is frozen.
			return false, err
		}
		if again, err := t.backOff(ctx, err); !again {
			return false, err
		}
	}
}

// attempt delivers until an error, a stop or a handover.
func (t *turn) attempt(ctx context.Context) (done bool, err error) {
	f := t.feed
	rest, flush := t.flushAndAnchor, t.flush // anchoring costs a Resume, so it is done once
	for {
		mode := t.review(f.position)
		switch until := t.stop(); {
		case f.reached(until):
			return true, t.flushAndAnchor(ctx)
		case ctx.Err() != nil:
			return false, t.windDown(ctx)
		case t.fillFailure() != nil:
			return false, t.fillFailure()
		case mode == metastore.ModeStopped && !f.txOpen:
			return false, t.flushAndAnchor(ctx)
		}
		f.reader.Online = mode == metastore.ModeOnline
		b, ok, err := f.next(t.stop())
		if err != nil {
			// What came before the damage is good.
			return false, unlessPassing(errors.Join(err, t.flush(ctx)))
		}
		if ok {
			err = t.hand(ctx, b)
		} else if d := t.putOff(); d > 0 {
			t.waitAtMost(d)
		} else if err = rest(ctx); err == nil {
			rest = flush
			t.recovered()
			f.reader.Wait()
		}
		if err != nil {
			return false, err
		}
	}
}

// hand gives b to the consumer, and flushes if that is due.
func (t *turn) hand(ctx context.Context, b batch) error {
	c, f := t.cfg.Consumer, t.feed
	began := time.Now()
	if err := t.deliverer.see(&b); err != nil {
		return err
	}
	if len(b.events) > 0 {
		origin := originOf(&b.events[0]) // before the consumer may change it
		if err := t.call(began, func() error { return c.OnEvents(ctx, b.events) }); err != nil {
			return err
		}
		took := time.Since(began)
		t.cfg.OnBatch(time.Duration(began.UnixNano()-b.oldest) + took)
		if t.flusher == nil {
			t.cfg.OnCommit(began.Sub(origin) + took)
		} else if t.origin.IsZero() {
			t.origin = origin
		}
		t.mu.Lock()
		t.totals.events += uint64(len(b.events))
		t.mu.Unlock()
	}
	if b.notice != nil {
		// A consumer that stops at a gap is reset to its far side, so all before
		// it must be safe by then.
		if b.notice.Kind == event.Gap {
			if err := t.flushDelivered(ctx); err != nil {
				return err
			}
		}
		if err := t.call(began, func() error { return consumer.Notify(ctx, c, *b.notice) }); err != nil {
			return err
		}
	}
	t.silent.Store(uint64(f.silent))
	t.delivered.Store(uint64(f.position))
	if t.flusher != nil && t.unflushed.IsZero() && (len(b.events) > 0 || b.notice != nil) {
		t.unflushed = began
	}
	if t.flushDue(began) {
		return t.flush(ctx)
	}
	return nil
}

// originOf returns when e was committed. A database's clock that is ahead, or a
// source that gives no time, leaves the time of its append.
func originOf(e *event.Event) time.Time {
	if e.Tx != nil && !e.Tx.Time.IsZero() && e.Tx.Time.Before(e.Time) {
		return e.Tx.Time
	}
	return e.Time
}

// flush moves handled up to delivered, unless that would split a transaction
// for a consumer that buffers.
func (t *turn) flush(ctx context.Context) error {
	f := t.feed
	if f.txOpen && t.flusher != nil {
		return nil
	}
	if err := t.flushDelivered(ctx); err != nil {
		return err
	}
	if t.resumes && f.segment != t.anchored && !f.txOpen {
		return t.anchor(ctx)
	}
	return nil
}

// flushAndAnchor flushes, and leaves a Resumer nothing that it would see again.
func (t *turn) flushAndAnchor(ctx context.Context) error {
	if err := t.flush(ctx); err != nil || !t.resumes || t.feed.txOpen {
		return err
	}
	if c := t.status(0); c.Through == c.Position {
		return nil
	}
	return t.anchor(ctx)
}

func (t *turn) flushDelivered(ctx context.Context) error {
	position := event.Position(t.delivered.Load())
	if !t.unflushed.IsZero() {
		if err := t.call(time.Now(), func() error { return t.flusher.Flush(ctx) }); err != nil {
			return err
		}
		if !t.origin.IsZero() {
			t.cfg.OnCommit(time.Since(t.origin))
		}
		t.unflushed, t.origin = time.Time{}, time.Time{}
	}
	t.due.Store(nil)
	t.inTx = t.feed.txOpen && t.feed.position == position
	if t.handled.Swap(uint64(position)) != uint64(position) {
		t.cfg.OnProgress()
	}
	if position > t.furthest {
		t.furthest = position
		t.recovered()
	}
	return nil
}

// windDown flushes after ctx has ended, and returns ctx's error.
func (t *turn) windDown(ctx context.Context) error {
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastFlush)
	defer cancel()
	if err := t.flushAndAnchor(grace); err != nil {
		t.failed(err)
	}
	return ctx.Err()
}

// call runs one of the consumer's methods, and turns a panic into an error.
func (t *turn) call(now time.Time, method func() error) (err error) {
	if err := t.admit(); err != nil {
		return err
	}
	t.busySince.Store(now.UnixNano())
	defer func() {
		t.busySince.Store(0)
		if p := recover(); p != nil {
			t.cfg.Logger.Error("the consumer panicked", "panic", p, "stack", string(debug.Stack()))
			err = retry.Panicked(p)
		}
	}()
	return method()
}

func (t *turn) failed(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure, t.state.Lazy = err, false
	t.totals.retries++
	t.noteError(err)
}

func (t *turn) recovered() {
	if t.attempts == 0 {
		return
	}
	t.cfg.Logger.Info("the consumer works again", "attempts", t.attempts)
	t.attempts = 0
	t.pauses.Reset()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure, t.state.Error = nil, ""
}

// backOff pauses after a failure, and reports whether to try again. If not,
// it returns the reason, or nil for a handover.
func (t *turn) backOff(ctx context.Context, cause error) (again bool, err error) {
	t.failed(cause)
	if t.attempts++; t.attempts == 1 {
		t.failingSince = time.Now()
	}
	pause, failing := t.pauses.Next(cause), time.Since(t.failingSince)
	if t.attempts == t.cfg.MaxAttempts || t.cfg.RetryFor > 0 && failing >= t.cfg.RetryFor {
		return false, fmt.Errorf("gave up after %d attempts in %s: %w", t.attempts, failing.Round(time.Millisecond), cause)
	}
	if t.cfg.RetryFor > 0 {
		pause = min(pause, t.cfg.RetryFor-failing)
	}
	t.cfg.Logger.Warn("the consumer failed; retrying", "error", cause, "attempt", t.attempts, "pause", pause.Round(time.Millisecond))
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			return true, nil
		case <-ctx.Done():
			return false, ctx.Err()
		case <-t.leave:
			if t.review(event.Position(t.handled.Load())) == metastore.ModeStopped {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.failure = nil // nothing is being retried any more
				return false, nil
			}
		}
	}
}
