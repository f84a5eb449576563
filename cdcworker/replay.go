package cdcworker

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/wal"
)

// A Reading says what [Read] yields. The zero value is the rows up to the log's end
// at the start of the loop, without any refill's.
type Reading struct {
	Follow        bool // it waits for more until its context ends
	SchemaChanges bool // the events about tables come too

	consumer string // whose refills come too
	passGaps bool   // it is the engine's own, and so also reads what no archive has yet
}

// Read yields the events after a position, Oldest or Newest. An error is the last
// thing yielded. Each event's bytes are valid until the next. It keeps no cursor.
func Read(ctx context.Context, log wal.Readable, after event.Position, r Reading) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		if err := r.read(ctx, log, after, yield); err != nil {
			yield(event.Event{}, err)
		}
	}
}

// Replay is Read of the zero Reading.
func Replay(ctx context.Context, log wal.Readable, after event.Position) iter.Seq2[event.Event, error] {
	return Read(ctx, log, after, Reading{})
}

// Rows is Replay for a caller who asks what the log holds: it starts at the
// oldest event, passes gaps, and has the rows of every refill.
func Rows(ctx context.Context, log wal.Readable) iter.Seq2[event.Event, error] {
	return Read(ctx, log, event.Oldest, Reading{consumer: everybody, passGaps: true})
}

func (w *Worker) replay(ctx context.Context, after event.Position) iter.Seq2[event.Event, error] {
	return Read(ctx, w.log, after, Reading{consumer: w.cfg.Name})
}

func (r Reading) read(ctx context.Context, log wal.Readable, after event.Position, yield func(event.Event, error) bool) error {
	layout, err := log.Layout()
	if err != nil {
		return err
	}
	if after, err = cursor.Resolve(layout, after); err != nil {
		return err
	}
	until := event.Position(layout.Newest())
	if r.passGaps {
		until = event.Position(layout.End)
	}
	if r.Follow {
		until = never
	}
	f := newFeed(ctx, log, after, new(Config{}.withDefaults()))
	f.audience = audience{consumer: r.consumer, schemas: r.SchemaChanges}
	f.reader.Gated = !r.passGaps
	defer f.reader.Close()
	defer context.AfterFunc(ctx, f.reader.Interrupt)()
	for ctx.Err() == nil && !f.reached(until) {
		yielded, txOpen := f.position, f.txOpen
		b, ok, err := f.next(until)
		if r.Follow && errors.Is(err, wal.ErrUnavailable) {
			f.moveTo(yielded, txOpen)
			_ = retry.Sleep(ctx, time.Second)
			continue
		}
		if err != nil {
			return err
		}
		if !ok {
			f.reader.Wait()
		}
		for i := range b.events {
			if !yield(b.events[i], nil) {
				return nil
			}
		}
		if b.notice != nil && !r.passGaps {
			if err := consumer.IgnoreNotice(*b.notice); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}
