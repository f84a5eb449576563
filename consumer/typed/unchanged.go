package typed

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/internal/codec/rowstruct"
)

// complete returns e with the values that After lacks and T needs. It returns nil
// for an update of a row that is not there.
func (h *handler[T]) complete(ctx context.Context, e event.Event) (_ *step[T], err error) {
	s := &step[T]{Event: e}
	for _, column := range e.Unchanged {
		if old := rowkey.Field(e.Before, []byte(column)); old != nil {
			s.After = rowstruct.WithField(s.After, []byte(column), old)
		} else if h.rows.Takes(e.Schema, column) {
			s.missing = append(s.missing, column)
		}
	}
	if len(s.missing) == 0 {
		return s, nil
	}
	if h.load == nil {
		return nil, consumer.Fatal(fmt.Errorf("the update at %d of table %q leaves out the unchanged columns %q, which would be blank in %T; "+
			"give typed.On the option typed.Load, or typed.Partial if the handler reads Unchanged", e.Position, e.Table, s.missing, new(T)))
	}
	if s.held, err = h.held(ctx, &e); s.held == nil {
		return nil, err
	}
	return s, nil
}

// held loads e's row. A row that moves is under its new key already if the event
// is delivered again.
func (h *handler[T]) held(ctx context.Context, e *event.Event) (*T, error) {
	keys := []rowstruct.Row{rowstruct.Of(&e.Change, event.ImageKey)}
	if rowkey.Moved(&e.Change) {
		keys = append(keys, rowstruct.OldKey(&e.Change))
	}
	for _, image := range keys {
		key, err := h.decode(e, image)
		if err != nil {
			return nil, err
		}
		if key == nil {
			return nil, consumer.Fatal(fmt.Errorf("table %q has no key to load a row by; use typed.Partial", e.Table))
		}
		row, err := h.load(ctx, key)
		if err != nil {
			return nil, err
		}
		if row != nil {
			return row, nil
		}
	}
	return nil, nil
}
