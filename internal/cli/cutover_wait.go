package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
	"github.com/walrill/walrill/sources"
)

// A replication is a data directory as a cutover sees it: from the outside, even if the
// cutover itself has to run it.
type replication struct {
	*pipeline.Pipeline
	dir              *walrill.Dir
	source, consumer string
	caughtUp         walrill.Position

	hosting context.Context // nil unless it runs the directory; ends with the cause if that ends
	stopped func()
}

const cutoverPoll = 20 * time.Millisecond

func (r *replication) Start(ctx context.Context, consumer string) error {
	to := r.Consumers[0]
	if r.consumer = consumer; to.Name != "" && to.Name != consumer {
		return fmt.Errorf("the target is written by consumer %q, and not by %q", consumer, to.Name)
	}
	stats, err := r.dir.Stats()
	if err != nil || stats.HostAlive {
		return err
	}
	to.Name = consumer
	running, cancel := context.WithCancel(ctx)
	hosting, ended := context.WithCancelCause(context.WithoutCancel(ctx))
	r.hosting, r.stopped = hosting, cancel
	go func() {
		err := deliver(running, r.Pipeline, (*runner.Runner).Host)
		if err == nil {
			err = errHostEnded
		}
		ended(err)
	}()
	return nil
}

var errHostEnded = errors.New("the source or the consumer has ended")

// stop ends what Start began. By then the cutover has said all that matters.
func (r *replication) stop() {
	if r.hosting != nil {
		r.stopped()
		<-r.hosting.Done()
	}
}

// trouble says why waiting is of no use. What is only being retried shows as a log line.
func (r *replication) trouble(stats walrill.Stats) error {
	source, _ := pipeline.FindSourceStats(stats, r.source)
	c, known := pipeline.FindConsumerStats(stats, r.consumer)
	switch ours := r.hosting != nil; {
	case ours && r.hosting.Err() != nil:
		return context.Cause(r.hosting)
	case c.Paused:
		return fmt.Errorf("consumer %q is paused; see walrill consumer resume", r.consumer)
	case ours: // until it ends, the failures on show may be an earlier run's
	case !stats.HostAlive:
		return errors.New("walrill run has ended; run the cutover again")
	case source.Phase.Ended():
		return fmt.Errorf("walrill run is not capturing source %q; see walrill status", r.source)
	case !known || c.Mode == walrill.ModeStopped && !c.Hosted:
		return fmt.Errorf("walrill run is not delivering to consumer %q; see walrill status", r.consumer)
	}
	return nil
}

// watch calls f with a context that ends when there is trouble.
func (r *replication) watch(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		patience, failing := r.Patience(nil), time.Time{}
		for said := ""; retry.Sleep(ctx, 10*cutoverPoll) == nil; {
			stats, err := r.dir.Stats()
			if err == nil {
				err = r.trouble(stats)
			}
			source, _ := pipeline.FindSourceStats(stats, r.source)
			c, _ := pipeline.FindConsumerStats(stats, r.consumer)
			switch failure := cmp.Or(stats.Error, source.Error, c.Error); {
			case err != nil:
				cancel(err)
			case failure == "" || failing.IsZero():
				failing = time.Now()
			case time.Since(failing) > cmp.Or(patience, cutoverPatience):
				cancel(fmt.Errorf("the target cannot catch up: %s", failure))
			case failure != said && time.Since(failing) > time.Second:
				said = failure
				r.Logger().Warn("waiting for a failure to pass", "error", failure)
			}
		}
	}()
	if err := f(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// cutoverPatience is short, since the applications are down meanwhile.
const cutoverPatience = 30 * time.Second

func (r *replication) CatchUp(ctx context.Context) error {
	return r.watch(ctx, func(ctx context.Context) (err error) {
		for complete := false; !complete && err == nil; {
			if r.caughtUp, err = r.dir.WaitSource(ctx, r.source); err == nil {
				complete, err = r.deliverTo(ctx, r.caughtUp)
			}
		}
		return err
	})
}

// deliverTo waits for the consumer. It reports false if more is to come that the source already holds.
func (r *replication) deliverTo(ctx context.Context, end walrill.Position) (complete bool, _ error) {
	for complete = true; ; {
		stats, err := r.dir.Stats()
		if err != nil {
			return false, err
		}
		source, _ := pipeline.FindSourceStats(stats, r.source)
		c, _ := pipeline.FindConsumerStats(stats, r.consumer)
		if source.Requests > 0 || source.Phase == sources.PhaseSnapshot || len(c.Awaits) > 0 {
			complete = false
		}
		switch {
		case c.Position < end:
		case len(c.Reloading) > 0 || !complete:
			return false, nil
		case len(c.Held) > 0:
			return false, fmt.Errorf("the target is not up to date in %s: %s", c.Held[0].Table, c.Held[0].Text)
		case r.HeldLetters()[r.consumer] > 0:
			return false, errors.New("the target lacks the changes that are dead letters; see walrill dead-letters list")
		default:
			return true, nil
		}
		if err := retry.Sleep(ctx, cutoverPoll); err != nil {
			return false, err
		}
	}
}

func (r *replication) Changed(ctx context.Context) (table string, err error) {
	err = r.watch(ctx, func(ctx context.Context) error {
		if _, err := r.dir.WaitSource(ctx, r.source); err != nil {
			return err
		}
		for e, err := range r.dir.Replay(ctx, r.caughtUp) {
			if err != nil {
				return err
			}
			if e.Source == r.source {
				table = e.Table
				break
			}
		}
		return nil
	})
	return table, err
}
