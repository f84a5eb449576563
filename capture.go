package walrill

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources"
)

// Capture feeds a database's changes to the log, from where the source of that
// name left off, and restarts the source after an error. It blocks, and
// returns ctx.Err() when ctx ends, ErrClosed after Close, nil after Shutdown or
// when the source has finished, and otherwise its permanent error.
func (e *Engine) Capture(ctx context.Context, name string, s Source) error {
	if err := datadir.CheckName(name); err != nil {
		return err
	}
	if f, isFunc := s.(sources.Func); s == nil || isFunc && f == nil {
		return fmt.Errorf("%w: the source is nil", ErrInvalidOption)
	}
	ctx, done, err := e.capturing.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	retrying, err := e.sources.Run(e.withEpoch(ctx), name, s, e.history())
	if errors.Is(context.Cause(ctx), errShutdown) {
		return nil
	}
	return of(ctx, "source", name, interrupted(ctx, err, retrying))
}

// WaitSource returns once all that the source's database held at the call is
// durably in the log, with a position to pass to Wait or Until. Capture need
// not have started. If it has failed for good, WaitSource returns that error.
// While the source holds tables back, the position is good for the others, and
// comes with sources.ErrHeldBack.
func (e *Engine) WaitSource(ctx context.Context, name string) (Position, error) {
	if err := datadir.CheckName(name); err != nil {
		return 0, err
	}
	ctx, done, err := e.others.begin(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	end, err := e.sources.Wait(ctx, name)
	return end, of(ctx, "source", name, interrupted(ctx, err, e.sources.Failure(name)))
}

// Snapshot asks a source to read its tables again, or steers a snapshot that
// it is taking. The request is kept on disk until the source takes it on.
func (e *Engine) Snapshot(source string, r SnapshotRequest) error {
	return e.administer(source, func() error {
		if err := checkAudience(e.dir, r); err != nil {
			return err
		}
		return e.sources.Request(source, r)
	})
}
