package typed

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// A Change is an event with its rows decoded. Each row is nil if the event
// lacks it, and may be kept. The embedded Event's bytes may not.
type Change[T any] struct {
	event.Event
	// Key has only the key's fields set. It is nil for a key that is no JSON
	// object: Event.Key has its bytes.
	Key *T
	// Before may have as little as the key. In After, a column listed in
	// Event.Unchanged has its zero value, not the row's.
	Before, After *T
}

// A Handler takes the changes of some tables.
type Handler struct {
	tables sources.Tables
	handle func(context.Context, *event.Event) error
}

// On returns a Handler that calls f for each change of the tables that a name
// or pattern selects; see [sources.Tables]. A row that does not decode into T
// is a permanent error.
func On[T any](table string, f func(context.Context, Change[T]) error) Handler {
	return Handler{sources.Tables{table}, func(ctx context.Context, e *event.Event) error {
		c := Change[T]{Event: *e}
		err := errors.Join(decode(e.Before, &c.Before), decode(e.After, &c.After))
		if err == nil && bytes.HasPrefix(e.Key, []byte("{")) && json.Valid(e.Key) {
			err = decode(e.Key, &c.Key)
		}
		if err != nil {
			return consumer.Permanent(fmt.Errorf("the row at %d of table %q does not fit %T: %w", e.Position, e.Table, c.After, err))
		}
		return f(ctx, c)
	}}
}

func decode[T any](row []byte, to **T) error {
	if len(row) == 0 {
		return nil
	}
	d := json.NewDecoder(bytes.NewReader(row))
	d.UseNumber()
	if err := d.Decode(to); err != nil {
		return err
	}
	if len(bytes.TrimSpace(row[d.InputOffset():])) > 0 {
		return errors.New("something follows its JSON")
	}
	return nil
}

// Consumer gives each event, in order, to the first handler that selects its
// table, and passes over the events that none selects.
func Consumer(handlers ...Handler) consumer.Consumer {
	return consumer.Func(func(ctx context.Context, events []event.Event) error {
		for i := range events {
			for _, h := range handlers {
				if !h.tables.Match(events[i].Table) {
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
