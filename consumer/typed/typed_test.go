package typed

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

type order struct {
	ID    int64 `json:"id"`
	Total any   `json:"total"`
}

func row(table, key, after string) event.Event {
	return event.Event{Change: event.Change{Table: table, Key: []byte(key), After: []byte(after)}}
}

func TestEachTableGetsItsOwnType(t *testing.T) {
	var orders []Change[order]
	var others []string
	c := Consumer(
		On("orders", func(_ context.Context, c Change[order]) error { orders = append(orders, c); return nil }),
		On("public.*", func(_ context.Context, c Change[string]) error { others = append(others, *c.After); return nil }),
	)
	err := c.OnEvents(t.Context(), []event.Event{
		row("public.orders", `{"id":1}`, `{"id":1,"total":9007199254740993.10}`),
		row("public.notes", `k`, `"hello"`),
		row("ignored", ``, `not JSON`),
		row("public.orders", `{"id":2}`, ``),
	})
	if err != nil || len(orders) != 2 || len(others) != 1 || others[0] != "hello" {
		t.Fatalf("got %+v and %q, %v", orders, others, err)
	}
	if *orders[0].After != (order{1, json.Number("9007199254740993.10")}) || orders[1].After != nil || orders[1].Key.ID != 2 {
		t.Errorf("got %+v, then %+v", orders[0].After, orders[1])
	}
}

func TestErrors(t *testing.T) {
	errBusy := errors.New("busy")
	c := Consumer(On("*", func(context.Context, Change[order]) error { return errBusy }))
	for after, permanent := range map[string]bool{`{"id":1}`: false, `{"id":"x"}`: true, `{"id":1} 2`: true, `{`: true} {
		err := c.OnEvents(t.Context(), []event.Event{row("t", "", after)})
		if consumer.IsPermanent(err) != permanent || errors.Is(err, errBusy) == permanent {
			t.Errorf("%s: %v", after, err)
		}
	}
}
