package typed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/internal/codec/rowstruct"
	"github.com/walrill/walrill/sources"
)

// A Change is an event with its rows decoded. Each row is nil if the event
// lacks it, and may be kept. The embedded Event's bytes may not.
type Change[T any] struct {
	event.Event
	// Key has only the key's fields set. It is nil for a key that is no JSON
	// object: Event.Key has its bytes.
	Key *T
	// Before may have as little as the key. After is the whole row, unless the
	// handler is [Partial].
	Before, After *T
}

// A Handler takes the changes of some tables.
type Handler struct {
	tables sources.Tables
	handle func(context.Context, *event.Event) error
}

// An Option says how a handler deals with values that the database did not send,
// as PostgreSQL does with a large one that an update left alone.
type Option[T any] func(*handler[T])

// Load has such values taken from the row that you hold. load returns the one
// with key's fields, or nil, in which case there is nothing to update.
func Load[T any](load func(ctx context.Context, key *T) (*T, error)) Option[T] {
	return func(h *handler[T]) { h.load = load }
}

// Partial is for a handler that reads Event.Unchanged itself. The columns listed
// there have their zero values in After. It also gets an update that changes a
// key as just that, since only it can carry those values over.
func Partial[T any]() Option[T] { return func(h *handler[T]) { h.partial = true } }

type handler[T any] struct {
	f       func(context.Context, Change[T]) error
	load    func(context.Context, *T) (*T, error)
	partial bool
	rows    *rowstruct.Decoder[T]
}

// On returns a Handler that calls f for each change of the tables that a name
// or pattern selects; see [sources.Tables]. A row that does not decode into T
// is a permanent error.
//
// It is enough for f to put After and to remove Key. An update that changes a key
// comes with a Delete of the old one. One that lacks a value which T has a field
// for is a fatal error, unless an option says what to do.
func On[T any](table string, f func(context.Context, Change[T]) error, options ...Option[T]) Handler {
	h := &handler[T]{f: f, rows: rowstruct.New[T]()}
	for _, option := range options {
		option(h)
	}
	return Handler{sources.Tables{table}, h.handle}
}

func (h *handler[T]) handle(ctx context.Context, e *event.Event) error {
	if h.partial {
		return h.call(ctx, step[T]{Event: *e})
	}
	whole, err := h.complete(ctx, *e)
	if err != nil {
		return err
	}
	steps := make([]step[T], 0, 2)
	if whole != nil {
		steps = append(steps, *whole)
	}
	if rowkey.Moved(&e.Change) {
		old := *e
		old.Op, old.Key, old.After, old.Unchanged, old.Verbatim = event.Delete, rowkey.Old(&e.Change), nil, nil, nil
		for _, v := range e.Verbatim {
			if v.Image == event.ImageBefore {
				old.Verbatim = append(old.Verbatim, v, event.Verbatim{Image: event.ImageKey, Column: v.Column, Text: v.Text})
			}
		}
		// The old row goes first, to free its unique values, unless a second
		// delivery would need it.
		if steps = append(steps, step[T]{Event: old}); whole != nil && whole.held == nil {
			steps[0], steps[1] = steps[1], steps[0]
		}
	}
	for i, s := range steps {
		s.TxEnd = e.TxEnd && i == len(steps)-1
		if err := h.call(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// A step is one call of a handler.
type step[T any] struct {
	event.Event
	// held, if it was loaded, has the values of the columns that are missing from After.
	held    *T
	missing []string
}

func (h *handler[T]) call(ctx context.Context, s step[T]) (err error) {
	c := Change[T]{Event: s.Event}
	if c.Before, err = h.decode(&s.Event, rowstruct.Of(&s.Change, event.ImageBefore)); err != nil {
		return err
	}
	if after := rowstruct.Of(&s.Change, event.ImageAfter); s.held == nil {
		c.After, err = h.decode(&s.Event, after)
	} else {
		c.After = new(T)
		err = misfit[T](&s.Event, h.rows.DecodeOver(c.After, after, s.held, s.missing))
	}
	if err != nil {
		return err
	}
	if bytes.HasPrefix(s.Key, []byte("{")) && json.Valid(s.Key) {
		if c.Key, err = h.decode(&s.Event, rowstruct.Of(&s.Change, event.ImageKey)); err != nil {
			return err
		}
	}
	return h.f(ctx, c)
}

// decode returns nil for an image that e lacks.
func (h *handler[T]) decode(e *event.Event, row rowstruct.Row) (*T, error) {
	if len(row.JSON) == 0 || jsonx.IsNull(bytes.TrimSpace(row.JSON)) {
		return nil, nil
	}
	to := new(T)
	return to, misfit[T](e, h.rows.Decode(to, row))
}

func misfit[T any](e *event.Event, problem error) error {
	if problem == nil {
		return nil
	}
	return consumer.Permanent(fmt.Errorf("the row at %d of table %q does not fit %s: %w", e.Position, e.Table, reflect.TypeFor[T](), problem))
}

// Consumer gives each event, in order, to the first handler that selects its
// table, and passes over the events that none selects, and those about tables.
func Consumer(handlers ...Handler) consumer.Consumer {
	return consumer.Func(func(ctx context.Context, events []event.Event) error {
		for i := range events {
			for _, h := range handlers {
				if events[i].Op.OfTable() || !h.tables.Match(events[i].Table) {
					continue
				}
				if err := h.handle(ctx, &events[i]); err != nil {
					return err
				}
				break
			}
		}
		return nil
	})
}
