// Package cursor finds positions in a log, and puts consumers at them without
// racing retention.
package cursor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// ErrBadPosition reports a position past the end of the log.
var ErrBadPosition = errors.New("no such position")

// Resolve turns Oldest and Newest into positions, and refuses one that the log
// does not hold.
func Resolve(layout wal.Layout, p event.Position) (event.Position, error) {
	switch {
	case p == event.Oldest:
		return event.Position(layout.Trimmed), nil
	case p == event.Newest:
		return event.Position(layout.Newest()), nil
	case uint64(p) > layout.End:
		return 0, fmt.Errorf("%w: %d is past the log's end, %d; give a position of this log", ErrBadPosition, p, layout.End)
	default:
		return p, layout.Keeps(uint64(p))
	}
}

// Handled returns how far a running consumer has got, by what it has published. A
// lazy one has also passed the records after that which have nothing for it.
func Handled(log wal.Readable, c *metastore.Consumer) event.Position {
	position := c.Position
	if !c.Lazy || c.Mode != metastore.ModeOnline {
		return position
	}
	r := log.Reader(uint64(position))
	defer r.Close()
	var d record.Decoder
	for position-c.Position < metastore.LazyBytes {
		span, err := r.Read(4 << 10)
		if err != nil || span.Empty() || span.Gap != nil {
			break
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			if count, err := d.Open(payload, span.Start, r); err != nil || count > 0 || d.Header.Notice != 0 {
				return position
			}
			position = event.Position(end)
			span.Skip(end)
		}
	}
	return position
}

// Pin saves the consumer that choose makes from the log's layout. No segment
// can be deleted in between.
func Pin(ctx context.Context, log wal.Readable, dir datadir.Dir, db *metastore.ConsumerDB,
	choose func(wal.Layout) (metastore.Consumer, error),
) error {
	lock, err := dir.LockRetention(ctx)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	layout, err := log.Layout()
	if err != nil {
		return err
	}
	c, err := choose(layout)
	if err != nil {
		return err
	}
	if err := layout.Keeps(uint64(c.Hold())); err != nil {
		return err
	}
	return db.Save(c)
}

// Set makes a consumer's cursor, or moves that of one which is not running.
func Set(log wal.Readable, dir datadir.Dir, name string, after event.Position) error {
	// Refused before anything is written; looked at again under the lock.
	layout, err := log.Layout()
	if err == nil {
		_, err = Resolve(layout, after)
	}
	if err != nil {
		return err
	}
	db, c, err := metastore.Store(dir).OpenConsumer(name)
	if err != nil {
		return err
	}
	defer db.Close()
	if c == nil {
		c = &metastore.Consumer{Name: name, Mode: metastore.ModeStopped}
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), time.Minute,
		errors.New("another process has held the retention lock for a minute; see whether it is suspended"))
	defer cancel()
	err = Pin(ctx, log, dir, db, func(layout wal.Layout) (_ metastore.Consumer, err error) {
		if c.Wrappers != nil {
			c.Wrappers = new(*c.Wrappers)
			c.Wrappers.Furthest, c.Wrappers.StaleCursors = max(c.Wrappers.Furthest, c.Position), nil
		}
		c.Position, err = Resolve(layout, after)
		c.Through, c.Moved, c.Fills, c.Error = c.Position, true, false, ""
		c.Resets++
		return *c, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return context.Cause(ctx)
	}
	return err
}
