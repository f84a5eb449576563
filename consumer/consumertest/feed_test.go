package consumertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/consumer/typed"
	"github.com/walrill/walrill/event"
)

var orders = consumertest.Table{Name: "public.orders", Key: []string{"id"}, Columns: []event.Column{{Name: "label", Type: event.Bytes}}}

func TestHandMadeChangesDecodeAsASourcesDo(t *testing.T) {
	type order struct {
		ID       int
		PlacedOn time.Time
		Label    []byte
	}
	var got []string
	feed := consumertest.NewFeed(t, typed.Consumer(typed.On("orders", func(_ context.Context, c typed.Change[order]) error {
		line := fmt.Sprint(c.Op, " ", c.Schema.Name, " ", string(c.Event.Key), " ", c.TxEnd)
		if c.After != nil {
			line += fmt.Sprintf(" %d %s", c.After.PlacedOn.Year(), c.After.Label)
		}
		got = append(got, line)
		return nil
	})))
	err := errors.Join(
		feed.Commit(orders.Truncate(), orders.Insert(`{"id": 1, "placed_on": "2024-02-29", "label": "dGVh"}`)),
		feed.Commit(orders.Update(`{"id":1}`, `{"id":2,"placed_on":"2025-01-01","label":null}`), orders.Delete(`{"id":2}`)),
	)
	const want = `truncate orders  false|insert orders {"id":1} true 2024 tea|delete orders {"id":1} false|update orders {"id":2} false 2025 |delete orders {"id":2} true`
	if strings.Join(got, "|") != want || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// A counter counts events exactly once, and fails its first flush.
type counter struct {
	pending []event.Event
	count   int
	cursor  event.Cursor
	failed  bool
}

func (c *counter) OnEvents(_ context.Context, events []event.Event) error {
	c.pending = append(c.pending, events...)
	return nil
}

func (c *counter) Flush(context.Context) error {
	if !c.failed {
		c.failed = true
		return errors.New("not now")
	}
	c.count, c.cursor, c.pending = c.count+len(c.pending), c.pending[len(c.pending)-1].Cursor(), nil
	return nil
}

func (c *counter) Resume(context.Context) (event.Cursor, error) {
	c.pending = nil
	return c.cursor, nil
}

func TestRepeatGoesOnFromACursor(t *testing.T) {
	c := new(counter)
	feed := consumertest.NewFeed(t, c)
	if err := feed.Commit(orders.Insert(`{"id":1}`), orders.Insert(`{"id":2}`)); err == nil {
		t.Fatal("the failure is lost")
	}
	if err := errors.Join(feed.Repeat(), feed.Repeat(), feed.Commit(orders.Delete(`{"id":1}`))); err != nil || c.count != 3 {
		t.Errorf("it counts %d, %v", c.count, err)
	}
}

func TestAFeedShowsUpKeptBytesAndRepeats(t *testing.T) {
	var kept []string
	var first []byte
	feed := consumertest.NewFeed(t, consumer.Func(func(_ context.Context, events []event.Event) error {
		kept, first = append(kept, string(events[0].After)), events[0].After
		return nil
	}))
	if err := errors.Join(feed.Commit(orders.Insert(`{"id":1}`)), feed.Repeat()); err != nil || fmt.Sprint(kept) != `[{"id":1} {"id":1}]` || string(first) == kept[0] {
		t.Errorf("got %q and %q, %v", kept, first, err)
	}
}
