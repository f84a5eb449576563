package wrap

import (
	"context"
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// A Selection picks events. An empty field picks all.
type Selection struct {
	OnlySources []string // by the names given to Capture; "" is the host
	OnlyTables  sources.Tables
	SkipTables  sources.Tables // left out, even if in OnlyTables
	OnlyOps     []event.Op
}

// Match reports whether e passes every field of s.
func (s Selection) Match(e *event.Event) bool {
	return (len(s.OnlySources) == 0 || slices.Contains(s.OnlySources, e.Source)) &&
		(len(s.OnlyOps) == 0 || slices.Contains(s.OnlyOps, e.Op)) &&
		s.OnlyTables.Match(e.Table) && (len(s.SkipTables) == 0 || !s.SkipTables.Match(e.Table))
}

// Filter passes c the events that keep accepts, such as a [Selection]'s Match.
// The last one that it passes of a transaction has TxEnd set.
func Filter(c consumer.Consumer, keep func(*event.Event) bool) consumer.Consumer {
	return &filter{next: c, keep: keep}
}

type filter struct {
	next consumer.Consumer
	keep func(*event.Event) bool
	// held is the last event kept of an open transaction. Only later batches
	// tell whether it is the one to end it.
	held *event.Event
	kept []event.Event
	// dirty says that next has something to flush.
	dirty bool
}

func (f *filter) OnEvents(ctx context.Context, events []event.Event) error {
	kept := f.kept[:0]
	if f.held != nil {
		kept, f.held = append(kept, *f.held), nil
	}
	for i := range events {
		if f.keep(&events[i]) {
			kept = append(kept, events[i])
		} else if events[i].TxEnd && len(kept) > 0 {
			kept[len(kept)-1].TxEnd = true
		}
	}
	f.kept = kept
	defer clear(kept)
	if last := len(kept) - 1; last >= 0 && !kept[last].TxEnd {
		f.held, kept = new(kept[last].Clone()), kept[:last]
	}
	return f.pass(ctx, kept)
}

func (f *filter) pass(ctx context.Context, events []event.Event) error {
	if len(events) == 0 {
		return nil
	}
	f.dirty = true
	err := f.next.OnEvents(ctx, events)
	if err != nil {
		f.held = nil
	}
	return err
}

// release gives up waiting for the end of the held event's transaction.
func (f *filter) release(ctx context.Context) error {
	if f.held == nil {
		return nil
	}
	held := *f.held
	f.held = nil
	return f.pass(ctx, []event.Event{held})
}

func (f *filter) OnNotice(ctx context.Context, n event.Notice) error {
	if err := f.release(ctx); err != nil {
		return err
	}
	f.dirty = true
	return consumer.Notify(ctx, f.next, n)
}

func (f *filter) Flush(ctx context.Context) error {
	if err := f.release(ctx); err != nil || !f.dirty {
		return err
	}
	f.dirty = false
	return consumer.Flush(ctx, f.next)
}

func (f *filter) Resume(ctx context.Context) (event.Cursor, error) {
	f.held, f.dirty = nil, false
	return consumer.Resume(ctx, f.next)
}
