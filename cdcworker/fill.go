package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

// A Fill has a consumer begin each turn at the log's end, with a refill. Nothing of it
// is saved: whatever cuts it short, the next turn asks again.
type Fill struct {
	// Sources send the rows. The consumer gets no other events than theirs.
	Sources []string
	// Ask has a source carry out r, and returns a position past its rows. That may
	// come with sources.ErrHeldBack.
	Ask func(ctx context.Context, source string, r sources.Request) (event.Position, error)
	// Lacks returns sources.ErrHeldBack for the tables that none of the sources has.
	Lacks func(ctx context.Context, names []string, tables sources.Tables) error
}

// A fillOutcome is what the sources have answered to a turn's Fill.
type fillOutcome struct {
	end     event.Position // of the rows
	held    error          // the tables that are not among them
	failure error
}

// A filler is the part of a turn that asks.
type filler struct {
	begun  bool
	asking sync.WaitGroup
	cancel context.CancelFunc
}

// beginFill moves a consumer whose Resume has just returned, and asks for its rows.
func (t *turn) beginFill(ctx context.Context, steps wrapping.Steps) error {
	switch {
	case t.cfg.Fill == nil || t.filler.begun:
		return nil
	case t.resumes:
		return consumer.Permanent(fmt.Errorf("%w: FillAtStart is for a consumer that stores no cursor, and this one has Resume", ErrInvalidOption))
	case !steps.Reloads():
		return consumer.Permanent(fmt.Errorf("%w: FillAtStart sends truncates and reads, which the consumer's selection leaves out", ErrInvalidOption))
	}
	err := t.pin(ctx, func(c *metastore.Consumer, layout wal.Layout) error {
		c.Position, c.Through = event.Position(layout.End), event.Position(layout.End)
		c.Fills, c.Resumes, c.Stored, c.Moved, c.Owed = true, false, "", false, nil
		var record wrapping.Record
		if c.Wrappers != nil {
			record = *c.Wrappers
		}
		record.Accepted = true // nothing is left of what other wrappers wrote
		c.Wrappers = &record
		return nil
	})
	if err != nil {
		return retry.Permanent(err)
	}
	t.filler.begun = true
	ctx, t.filler.cancel = context.WithCancel(ctx)
	request := sources.Request{Consumer: t.cfg.Name, Tables: steps.Selected()}
	t.filler.asking.Go(func() {
		if outcome := t.cfg.Fill.askAll(ctx, request); ctx.Err() == nil {
			t.filled.Store(&outcome)
			t.feed.reader.Interrupt()
			t.cfg.OnProgress()
		}
	})
	return nil
}

// askAll asks the sources at once, and gives up at the first that fails.
func (f *Fill) askAll(ctx context.Context, r sources.Request) (outcome fillOutcome) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, source := range f.Sources {
		asking.Go(func() {
			end, err := f.Ask(ctx, source, r)
			mu.Lock()
			defer mu.Unlock()
			switch outcome.end = max(outcome.end, end); {
			case errors.Is(err, sources.ErrHeldBack):
				outcome.held = errors.Join(outcome.held, err)
			case err != nil && outcome.failure == nil:
				outcome.failure = fmt.Errorf("it cannot be filled: %w", err)
				cancel()
			}
		})
	}
	asking.Wait()
	if outcome.failure == nil && outcome.held == nil {
		outcome.held = f.Lacks(ctx, f.Sources, r.Tables)
	}
	return outcome
}

func (f *filler) stop() {
	if f.begun {
		f.cancel()
		f.asking.Wait()
	}
}

// FillEnd returns the position that the consumer must have handled to be filled, which
// is past any other until its sources have answered, and 0 without a Fill. The error
// names the tables that they hold back.
func (w *Worker) FillEnd() (event.Position, error) {
	if w.cfg.Fill == nil {
		return 0, nil
	}
	if outcome := w.filled.Load(); outcome != nil && outcome.failure == nil {
		return outcome.end, outcome.held
	}
	return never, nil
}

// IfFilled returns handled, or 0 if a consumer at that position still lacks rows.
func (w *Worker) IfFilled(handled event.Position) event.Position {
	if end, _ := w.FillEnd(); handled < end {
		return 0
	}
	return handled
}

// fillFailure returns why the consumer will not be filled, or nil.
func (w *Worker) fillFailure() error {
	if outcome := w.filled.Load(); outcome != nil {
		return retry.Permanent(outcome.failure)
	}
	return nil
}
