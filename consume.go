package walrill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/latency"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/metastore"
)

// A delivery is one call of Consume.
type delivery struct {
	*cdcworker.Worker
	latency latency.Recorder
	lag     latency.LagRecorder
	fill    *cdcworker.Fill // or nil
	ended   atomic.Bool
	failure error // what ended it, other than a context; set before ended
}

// Consume delivers the log to c, in order and at least once, from where the
// consumer of that name left off. It blocks, and saves the cursor before it
// returns: ctx.Err() when ctx ends, ErrClosed after Close, nil after Shutdown
// or at Until, and otherwise what made it give up.
//
// The name holds the log back from its first use until RemoveConsumer.
func (e *Engine) Consume(ctx context.Context, name string, c Consumer, opts ...ConsumeOption) error {
	return e.consume(ctx, name, c, opts, func() {})
}

// consume calls enrolled once Shutdown would wait for the consumer.
func (e *Engine) consume(ctx context.Context, name string, c Consumer, opts []ConsumeOption, enrolled func()) (err error) {
	d := new(delivery)
	config := configure(cdcworker.Config{
		Role: cdcworker.RoleHost, Name: name, Consumer: c, Store: metastore.Store(e.dir), Crew: e.crew, Census: e.sources.Census,
		OnlineBuffer: e.opts.OnlineBuffer, OnProgress: e.progress.Fire, OnBatch: d.latency.Observe, OnCommit: d.lag.Observe,
	}, opts)
	config.Logger = cmp.Or(config.Logger, e.opts.Logger)
	if d.fill = config.Fill; d.fill != nil {
		d.fill.Ask, d.fill.Lacks = e.sources.Fill, e.sources.Lacks
	}
	if d.Worker, err = cdcworker.New(config); err != nil {
		return err
	}
	ctx, done, err := e.consuming.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	if err := e.enrol(name, d); err != nil {
		return err
	}
	enrolled()
	defer func() {
		if ctx.Err() == nil {
			d.failure = err
		}
		d.ended.Store(true)
	}()
	err = d.Run(ctx, e.log)
	return of(ctx, "consumer", name, interrupted(ctx, err, d.Failure()))
}

func (e *Engine) enrol(name string, d *delivery) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if old := e.consumers[name]; old != nil && !old.ended.Load() {
		return fmt.Errorf("consumer %q is %w in this process; give each Consume a name of its own", name, ErrBusy)
	}
	e.consumers[name] = d
	if e.drainTo != nil {
		d.Drain(*e.drainTo)
	}
	return nil
}

// drain waits until every consumer has handled the log, which is frozen.
func (e *Engine) drain(ctx context.Context) error {
	e.mu.Lock()
	e.drainTo = new(e.End())
	running := maps.Clone(e.consumers)
	maps.DeleteFunc(running, func(_ string, d *delivery) bool { return d.ended.Load() })
	e.mu.Unlock()
	for _, d := range running {
		d.Drain(e.End())
	}
	err := e.consuming.wait(ctx)
	for name, d := range running {
		if d.ended.Load() && d.failure != nil {
			err = errors.Join(err, d.failure)
		} else if retrying := d.Failure(); err != nil && retrying != nil {
			err = fmt.Errorf("%w, while consumer %q was retrying: %w", err, name, retrying)
		}
	}
	return err
}

func (e *Engine) deliveries() []*delivery {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.consumers))
}

// hurryConsumers has those flush that put it off, and so hold the log.
func (e *Engine) hurryConsumers() {
	for _, d := range e.deliveries() {
		if handled, ok := d.Handled(); ok {
			d.Hurry(handled + 1)
		}
	}
}

func (e *Engine) delivery(name string) *delivery {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.consumers[name]
}

const (
	// waitPoll is how often Wait looks at a consumer of another process.
	waitPoll = 10 * time.Millisecond
	// restartGrace is how long Wait gives a consumer to be started, or started again.
	restartGrace = time.Second
)

// Wait returns once the named consumer has handled p, which may be Newest, and
// flushed it if it buffers: so a host can read its own writes. The consumer may
// run in any process, and need not have started. If its Consume has failed for
// good, Wait returns that error.
func (e *Engine) Wait(ctx context.Context, consumer string, p Position) error {
	if err := datadir.CheckName(consumer); err != nil {
		return err
	}
	switch p {
	case Oldest:
		return nil
	case Newest:
		p = e.End()
	}
	if at, _ := e.handled(consumer, false); at >= p {
		return nil
	}
	e.log.Hurry(uint64(p))
	err := e.others.run(ctx, func(ctx context.Context) error { return e.await(ctx, consumer, p) })
	if at, _ := e.handled(consumer, errors.Is(err, ErrClosed)); at >= p {
		return nil // it got there as the engine closed
	}
	return err
}

func (e *Engine) await(ctx context.Context, name string, p Position) error {
	began, bell := time.Now(), wake.NewBell()
	defer e.progress.Disarm(bell)
	for {
		e.progress.Arm(bell)
		patient := time.Since(began) > restartGrace
		at, here := e.handled(name, patient)
		if at >= p {
			return nil
		}
		d := e.delivery(name)
		if d != nil {
			d.Hurry(p)
		}
		if patient && d != nil && d.ended.Load() && d.failure != nil && !e.dir.Locked(name, datadir.Delivery) {
			return d.failure
		}
		var poll <-chan time.Time
		if !here {
			poll = time.After(waitPoll)
		}
		select {
		case <-bell:
		case <-poll:
		case <-ctx.Done():
			if d != nil && !d.ended.Load() {
				return interrupted(ctx, ctx.Err(), d.Failure())
			}
			return ctx.Err()
		}
	}
}

// handled returns how far a consumer has got, and whether this process delivers
// to it. What an earlier host saved of a Resumer counts only for a caller who has
// given it time to start: its store may have died with that host.
func (e *Engine) handled(name string, patient bool) (at Position, here bool) {
	d := e.delivery(name)
	if d != nil {
		if at, here = d.Handled(); here {
			return at, true
		}
	}
	c, _ := metastore.Store(e.dir).Consumer(name) // at 0 if there is none yet
	if c.Resumes && !patient && c.Mode != ModeBackup && c.Mode != ModeActive && (d == nil || !d.Resumed()) {
		return 0, false
	}
	switch {
	case d != nil:
		return d.IfFilled(c.Position), false
	case c.Fills: // what it had handled went with an earlier host
		return 0, false
	}
	return c.Position, false
}

// Replay yields the events after a position, Oldest or Newest, up to End at
// the start of the loop. An error is the last thing yielded. Each event's
// bytes are valid until the next. It keeps no cursor, so it holds nothing back:
// if retention overtakes it, it ends with ErrTrimmed. It leaves out refills and
// the events about tables. With an archive it waits for that, and reads from it
// what has left the disk.
func (e *Engine) Replay(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		ctx, done, err := e.replaying.begin(ctx)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer done()
		e.log.Hurry(e.log.Written())
		for ev, err := range cdcworker.Replay(ctx, e.log, after) {
			if err != nil {
				err = interrupted(ctx, err, nil)
			}
			if !yield(ev, err) {
				return
			}
		}
	}
}
