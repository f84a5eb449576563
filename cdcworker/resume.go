package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// resume takes the feed to where delivery goes on: after the consumer's own
// cursor if it keeps one, and else after the last flush.
func (t *turn) resume(ctx context.Context) error {
	t.unflushed, t.origin = time.Time{}, time.Time{}
	t.due.Store(nil)
	var steps wrapping.Steps
	stored, err := t.ask(wrapping.WithLog(t.deliverer.collect(ctx, &steps), t.replay))
	if t.resumes = !errors.Is(err, consumer.ErrNoCursor); t.resumes && err != nil {
		return err
	}
	if err := t.standTrial(ctx, stored, steps); err != nil {
		return err
	}
	if err := t.beginFill(ctx, steps); err != nil {
		return err
	}
	was := t.status(0)
	if !t.pinned || was.Moved || was.Fills != (t.cfg.Fill != nil) || was.Resumes != t.resumes || t.resumes && stored != was.Stored {
		err = t.pin(ctx, func(c *metastore.Consumer, layout wal.Layout) error { return t.reconcile(c, stored, layout) })
		if errors.Is(err, wal.ErrTrimmed) && stored == "" && !t.cfg.StartChosen {
			err = t.startAtEnd(ctx, steps, err)
		} else {
			err = unlessPassing(err)
		}
		if err != nil {
			return err
		}
		// Filling a target that went back is progress too.
		t.furthest = min(t.furthest, event.Position(t.handled.Load()))
	} else if t.resumes {
		t.handled.Store(uint64(was.Through))
	}
	parallel, _ := steps.Find(wrapping.Parallel)
	if !t.checked {
		if err := t.checkWrappers(ctx, steps); err != nil {
			return err
		}
		t.checked = true
		t.mu.Lock()
		t.state.Ready = time.Now().UTC()
		t.mu.Unlock()
	}
	if err := t.checkLanes(parallel.Lanes); err != nil {
		return err
	}
	if err := t.postOwed(); err != nil {
		return err
	}
	if err := t.settle(); err != nil {
		return err
	}
	t.deliverer.resumed()
	position := t.handled.Load()
	t.silent.Store(position)
	t.delivered.Store(position)
	t.feed.moveTo(event.Position(position), t.inTx && position == uint64(was.Position))
	t.mu.Lock()
	t.state.Lazy = t.cfg.Role == RoleHost
	t.mu.Unlock()
	t.resumed.Store(true)
	t.cfg.OnProgress()
	return nil
}

func (t *turn) ask(ctx context.Context) (stored event.Cursor, err error) {
	if was := t.status(0); !was.Moved {
		ctx = contract.WithStored(ctx, was.Stored)
	}
	err = t.call(time.Now(), func() (err error) {
		ctx := wrapping.WithHolders(columns.WithKnown(contract.WithLogID(ctx, t.log.ID()), t.known), &t.holders)
		stored, err = consumer.Resume(ctx, t.cfg.Consumer)
		return err
	})
	return stored, err
}

// reconcile brings c in line with the cursor that the consumer has stored.
func (t *turn) reconcile(c *metastore.Consumer, stored event.Cursor, layout wal.Layout) (err error) {
	moved, restored, through := c.Moved, c.Restored, c.Through
	if t.resumes && !c.Resumes && !moved && c.Position > c.Through {
		if moved, err = t.leftLanes(c); err != nil {
			return err
		}
	}
	if c.Resumes, c.Moved, c.Restored, c.Fills = t.resumes, false, false, t.cfg.Fill != nil; !t.resumes {
		return nil
	}
	switch {
	case moved || stored == c.Stored:
	case stored == "": // the target has been emptied
		c.Through, err = cursor.Resolve(layout, t.cfg.StartAt)
		if restored { // or it is on the last machine, and a later start would leave a gap between the two
			c.Through = min(c.Through, through)
		}
	default:
		c.Through, err = t.recognize(stored)
	}
	c.Stored, c.Position = stored, c.Through
	return err
}

var errOtherHistory = fmt.Errorf("%w: the target is in a history that this directory does not have, as after a restore from a copy", event.ErrBadCursor)

// recognize returns the position of a cursor that this log handed out.
func (t *turn) recognize(stored event.Cursor) (event.Position, error) {
	history, position, err := stored.Split()
	if err != nil {
		return 0, err
	}
	if id := t.log.ID(); history.Log() != id {
		return 0, fmt.Errorf("%w: the target was fed from log %s, and this is log %s; use that log's directory, or start with an empty target", event.ErrBadCursor, history.Log(), id)
	}
	verdict, err := t.log.Recognize(history.Run(), uint64(position))
	switch {
	case err != nil:
		return 0, err
	case verdict == wal.Foreign:
		return 0, fmt.Errorf("%w, at position %d", errOtherHistory, position)
	case verdict == wal.Lost:
		t.cfg.Logger.Warn("the target holds LogOnly appends that a power cut took from the log", "position", position)
	}
	return position, nil
}

// anchor learns, right after a flush, which stored cursor stands for all that
// is handled. Only then may the log behind it go: a consumer that ignores
// events stores nothing, and must not come back to a deleted position.
func (t *turn) anchor(ctx context.Context) error {
	stored, err := t.ask(ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, position, _ := stored.Split(); stored != t.state.Stored && position <= t.state.Through {
		return fmt.Errorf("the target's cursor has gone back to position %d", position)
	}
	t.anchored = t.feed.segment
	t.state.Stored, t.state.Through = stored, event.Position(t.handled.Load())
	return nil
}
