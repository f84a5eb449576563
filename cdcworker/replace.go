package cdcworker

import (
	"context"
	"errors"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/wal"
)

// A process that goes on replaces a worker in two steps: it dismisses the old one,
// and runs the new one on trial.

type dismissalKey struct{}

// WithDismissal returns a context under which Run returns nil once dismissed has
// ended. Unlike a cancellation, that lets the batch in flight finish, so no event
// is repeated.
func WithDismissal(ctx, dismissed context.Context) context.Context {
	return context.WithValue(ctx, dismissalKey{}, dismissed)
}

// heedDismissal lasts until the function that it returns is called.
func (w *Worker) heedDismissal(ctx context.Context) (stop func() bool) {
	dismissed, ok := ctx.Value(dismissalKey{}).(context.Context)
	if !ok {
		dismissed = context.Background()
	}
	return context.AfterFunc(dismissed, func() {
		w.draining.Store(true)
		w.dismissed.Store(true)
		if t := w.turn.Load(); t != nil {
			t.beat.Ring()
		}
	})
}

// standTrial makes the checks of resume on a copy of the state, and then waits to
// be admitted.
func (t *turn) standTrial(ctx context.Context, stored event.Cursor, steps wrapping.Steps) error {
	if !t.trial.Pending() {
		return nil
	}
	layout, err := t.log.Layout()
	if err != nil {
		return err
	}
	c := t.status(0)
	if err = t.reconcile(&c, stored, layout); err == nil {
		err = layout.Keeps(uint64(c.Hold()))
	}
	switch {
	case errors.Is(err, wal.ErrTrimmed) && stored == "" && !t.cfg.StartChosen:
		_, err = t.planStartAtEnd(ctx, steps, err)
	case err != nil:
		err = unlessPassing(err)
	default:
		_, _, err = t.planWrappers(ctx, &c, steps)
	}
	if err != nil {
		return err
	}
	return t.trial.Pass(ctx)
}
