package wrap

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

// An editor changes each event in place on its way to next.
type editor struct {
	next  consumer.Consumer
	name  string
	reset func() // before each batch, if not nil
	edit  func(*event.Event) error
}

func (w *editor) OnEvents(ctx context.Context, events []event.Event) error {
	if w.reset != nil {
		w.reset()
	}
	for i := range events {
		if err := w.edit(&events[i]); err != nil {
			// As a dead letter, the event would reach the disk with what was to be hidden.
			return consumer.Fatal(fmt.Errorf("%s: the event at %d: %w", w.name, events[i].Position, err))
		}
	}
	return w.next.OnEvents(ctx, events)
}

func (w *editor) Flush(ctx context.Context) error { return consumer.Flush(ctx, w.next) }

func (w *editor) Resume(ctx context.Context) (event.Cursor, error) {
	return consumer.Resume(ctx, w.next)
}

func (w *editor) OnNotice(ctx context.Context, n event.Notice) error {
	return consumer.Notify(ctx, w.next, n)
}
