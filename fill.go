package walrill

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/wake"
)

// FillAtStart is for a consumer that keeps its state in memory. Consume passes over what
// the log holds, and has the named sources send their rows again: for each table, an
// empty one too, a Truncate and then its rows, with its changes among them. From there on
// it gets each change. WaitFilled tells when the rows are all there, and until then
// neither Wait nor Until takes any position as handled.
//
// The consumer gets nothing of other sources, and none of the host's own appends, since
// it would have only a part of those. Wrap it in a wrap.Select to have fewer tables read.
// It holds the log back only while it runs.
//
// A source that is down or has not started is waited for. If one has failed for good, Consume
// returns that error, and if it does no refills, ErrSnapshotRefused. The option goes with
// neither StartAt, a Resumer, Backup nor Follow.
func FillAtStart(sources ...string) ConsumeOption {
	sources = slices.Compact(slices.Sorted(slices.Values(sources)))
	return ConsumeOption{func(c *cdcworker.Config) { c.Fill = &cdcworker.Fill{Sources: sources} }}
}

// WaitFilled returns once a consumer that runs with FillAtStart has handled all of its
// sources' rows, and all that their databases held when it started. Consume need not have
// started. If it has failed for good, WaitFilled returns that error. If a source holds
// back one of its tables, or none has a table that its selection names, it has the others,
// and the error is sources.ErrHeldBack.
func (e *Engine) WaitFilled(ctx context.Context, consumer string) error {
	if err := datadir.CheckName(consumer); err != nil {
		return err
	}
	ctx, done, err := e.others.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	began, bell := time.Now(), wake.NewBell()
	defer e.progress.Disarm(bell)
	for {
		e.progress.Arm(bell)
		d := e.delivery(consumer)
		switch {
		case d == nil:
		case d.ended.Load():
			if d.failure != nil && time.Since(began) > restartGrace {
				return d.failure
			}
		case d.fill == nil:
			return fmt.Errorf("%w: consumer %q runs without FillAtStart", ErrInvalidOption, consumer)
		default:
			end, held := d.FillEnd()
			if at, _ := d.Handled(); at >= end {
				return held
			}
		}
		select {
		case <-bell:
		case <-time.After(10 * waitPoll): // nothing rings when a Consume ends
		case <-ctx.Done():
			return interrupted(ctx, ctx.Err(), e.fillObstacle(d))
		}
	}
}

// fillObstacle returns what keeps d, which may be nil, from being filled.
func (e *Engine) fillObstacle(d *delivery) error {
	if d == nil || d.fill == nil {
		return nil
	}
	for _, source := range d.fill.Sources {
		if err := e.sources.Obstacle(source); err != nil {
			return fmt.Errorf("source %q: %w", source, err)
		}
	}
	return d.Failure()
}
