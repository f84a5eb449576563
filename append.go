package walrill

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/wal"
)

// Append adds changes to the log atomically, and returns the position of the
// last once they are as safe as the Durability says. With no changes it
// returns End.
//
// It heeds ctx only before it has begun to write, and keeps none of the
// caller's bytes. An error means that nothing was written, except for
// ErrUnknownOutcome. Under Archived that is also what the end of ctx makes of the
// wait for the archive.
func (e *Engine) Append(ctx context.Context, changes ...Change) (Position, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if e.opts.Durability == Archived {
		return e.appendArchived(ctx, changes)
	}
	if len(changes) == 1 {
		c := &changes[0]
		if size, plain := record.SingleSize(c); plain && size <= event.MaxAppend {
			now := e.clock.UnixNano()
			return e.write(ctx, size, func(payload []byte) { record.PutSingle(payload, now, c) })
		}
	}
	size, plain := record.PlainSize(changes)
	if !plain || size > event.MaxAppend || len(changes) == 0 {
		return e.appendAny(ctx, changes)
	}
	now := e.clock.UnixNano()
	return e.write(ctx, size, func(payload []byte) { record.PutPlain(payload, now, changes) })
}

func (e *Engine) appendArchived(ctx context.Context, changes []Change) (Position, error) {
	end, err := e.appendAny(ctx, changes)
	if err != nil || len(changes) == 0 {
		return end, err
	}
	if err := e.log.WaitKept(ctx, uint64(end)); err != nil {
		return 0, fmt.Errorf("%w: it is on this disk, and not known to be in the archive: %w", ErrUnknownOutcome, err)
	}
	return end, nil
}

// encoders are for changes that are not plain.
var encoders = sync.Pool{New: func() any { return new(record.Encoder) }}

func (e *Engine) appendAny(ctx context.Context, changes []Change) (Position, error) {
	if err := record.Check(changes); err != nil {
		return 0, err
	}
	if len(changes) == 0 {
		return e.End(), nil
	}
	encoder := encoders.Get().(*record.Encoder)
	for i := range changes {
		encoder.Add(&changes[i])
	}
	h := record.Header{Time: e.clock.UnixNano()}
	end, err := e.dictionary.Write(e.log, encoder, &h, func(near uint64) (uint64, error) {
		if near != record.Anywhere {
			return e.log.AppendNear(ctx, near, encoder.Size(), encoder.Put)
		}
		end, err := e.write(ctx, encoder.Size(), encoder.Put)
		return uint64(end), err
	})
	if encoder.Reset(); encoder.Cap() <= 1<<20 {
		encoders.Put(encoder)
	}
	return Position(end), err
}

func (e *Engine) write(ctx context.Context, size int, fill func([]byte)) (Position, error) {
	if !e.appended.Load() {
		e.appended.Store(true)
	}
	end, err := e.log.Append(ctx, size, fill)
	if err != nil {
		return e.rewrite(ctx, err, size, fill)
	}
	return Position(end), nil
}

// rewrite follows a write that failed, and tries again if room can be made.
func (e *Engine) rewrite(ctx context.Context, cause error, size int, fill func([]byte)) (Position, error) {
	if errors.Is(cause, wal.ErrTooLarge) {
		return 0, fmt.Errorf("%w: %w", ErrTooLarge, cause)
	}
	if !errors.Is(cause, ErrFull) {
		return 0, cause
	}
	ctx, done, err := e.others.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	var end uint64
	err = e.keeper.Retry(ctx, cause, wal.FileSize(size), func() (err error) {
		end, err = e.log.Append(ctx, size, fill)
		return err
	})
	return Position(end), interrupted(ctx, err, nil)
}

// End returns the position of the last change appended, or 0 for a new log.
// Where sources run it may be further on, past their state and notices.
func (e *Engine) End() Position { return Position(e.log.Written()) }

// Sync returns once all appended so far survives a power cut, and is in the archive
// if there is one.
func (e *Engine) Sync(ctx context.Context) error {
	return e.others.run(ctx, func(ctx context.Context) error {
		if err := e.log.WaitKept(ctx, e.log.Written()); err != nil {
			return err
		}
		return e.log.Err()
	})
}
