package wrap

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/wrapping"
)

// An editor changes each event in place on its way to next.
type editor struct {
	next   consumer.Consumer
	step   wrapping.Step
	resume func(context.Context) // may be nil
	reset  func([]event.Event)   // before each batch, if not nil
	edit   func(context.Context, *event.Event) error
}

// unsure marks an edit's failure as one that a retry may cure.
type unsure struct{ error }

func (w *editor) OnEvents(ctx context.Context, events []event.Event) error {
	if w.reset != nil {
		w.reset(events)
	}
	for i := range events {
		err := w.edit(ctx, &events[i])
		if unsure, later := errors.AsType[unsure](err); later {
			return fmt.Errorf("%s: %w", w.step.Kind, unsure.error)
		} else if err != nil {
			// As a dead letter, the event would reach the disk with what was to be hidden.
			return consumer.Fatal(fmt.Errorf("%s: the event at %d: %w", w.step.Kind, events[i].Position, err))
		}
	}
	return w.next.OnEvents(ctx, events)
}

func (w *editor) FollowsSchema() bool { return consumer.FollowsSchema(w.next) }

func (w *editor) Flush(ctx context.Context) error { return consumer.Flush(ctx, w.next) }

func (w *editor) Resume(ctx context.Context) (event.Cursor, error) {
	if wrapping.Declare(ctx, w.step); w.resume != nil {
		w.resume(ctx)
	}
	return consumer.Resume(ctx, w.next)
}

func (w *editor) OnNotice(ctx context.Context, n event.Notice) error {
	return consumer.Notify(ctx, w.next, n)
}

// refill has the rows of e's table sent again, where anybody can.
func refill(ctx context.Context, e *event.Event) error {
	d := contract.DelivererOf(ctx)
	if d == nil {
		return nil
	}
	if err := d.Refill(contract.RefOf(e)); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
