package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/sources"
)

const (
	// A destination may call it permanent when it is fenced, which a member that
	// has not yet heard of a rebalance can cause. So such errors get more tries.
	maxStrikes = 3
	// quiet is how long a lane goes without messages before its stored cursor is asked for.
	quiet = 5 * time.Second
	// farewell bounds the last commit.
	farewell = 5 * time.Second
)

// A Destination takes one lane's events. Close drops what is not flushed.
type Destination interface {
	consumer.Consumer
	io.Closer
}

// Options say what to deliver, and where.
type Options struct {
	Tables sources.Tables // matched against what follows the prefix in a lane's name

	// Open makes the destination of that table, without I/O. It is a
	// consumer.Resumer, Flusher or SchemaFollower if it has those methods.
	Open func(table string) (Destination, error)
	// Apart says that a lane's destination is named after its table, and must
	// get no other.
	Apart bool
	// Filtered says that destinations are expected to drop some events.
	Filtered bool
	// Connections is how many destinations are open at a time; 8 by default.
	Connections int

	// Once ends Run when the group has delivered all that was there at the start.
	Once bool
	// RetryFor ends Run after so long without progress; 0 is never.
	RetryFor time.Duration
	// AcceptGaps warns, and goes on from the oldest message, in place of ErrLost.
	AcceptGaps bool
	Logger     *slog.Logger
}

type runner struct {
	Options
	broker Broker
	lanes  map[string]*lane
	joined bool
	asking sync.Mutex // held by a lane that calls the broker

	goals      map[string]int64 // under Once, each lane's end at the start
	othersAt   int64            // the sum of the other members' offsets
	othersOwe  error            // names their tables, if only those are left
	progressed time.Time
	failure    error // the last one since then
}

// Run delivers until ctx ends or an error is permanent. It closes the broker.
func Run(ctx context.Context, broker Broker, o Options) error {
	o.Connections, o.Logger = cmp.Or(o.Connections, 8), cmp.Or(o.Logger, slog.Default())
	r := &runner{Options: o, broker: broker, lanes: map[string]*lane{}, progressed: time.Now()}
	ctx = columns.WithCensus(ctx, r.census)
	defer r.leave(ctx)
	backoff := retry.NewBackoff(retry.First, retry.Longest)
	for {
		done, err := r.round(ctx)
		switch {
		case done:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case consumer.IsPermanent(err):
			return err
		case err == nil:
			backoff.Reset()
		default:
			r.failure = err
			r.Logger.Warn("the broker failed; trying again", "error", err)
			if err := retry.Sleep(ctx, backoff.Next(err)); err != nil {
				return err
			}
		}
		if r.RetryFor > 0 && time.Since(r.progressed) > r.RetryFor {
			return fmt.Errorf("gave up after %v without progress: %w", r.RetryFor, cmp.Or(r.failure, r.waits(), r.othersOwe, errors.New("no message came")))
		}
	}
}

func (r *runner) round(ctx context.Context) (done bool, err error) {
	for _, step := range []func(context.Context) error{r.setGoals, r.share, r.startLanes, r.readLanes, r.deliver, r.meet, r.confirmQuiet} {
		err := step(ctx)
		if err := cmp.Or(r.restartFailed(ctx), err); err != nil {
			return false, err
		}
	}
	if err := r.commit(ctx); err != nil {
		return false, err
	}
	if r.Once {
		return r.reachedGoals(ctx)
	}
	// Having nothing to do is no failure. But a lane that fails at each delivery
	// also starts well each time, so it must have passed what it then found.
	if len(r.those(func(l *lane) bool { return !l.delivering() || l.meeting != nil || l.progress.Next < l.extent.End })) == 0 {
		r.advance()
	}
	return false, nil
}

func (r *runner) advance() { r.progressed, r.failure = time.Now(), nil }

func (r *runner) table(lane string) string { return strings.TrimPrefix(lane, r.broker.Prefix()+".") }

func (r *runner) selected(lanes []string) []string {
	return slices.DeleteFunc(lanes, func(lane string) bool { return !r.Tables.Match(r.table(lane)) })
}

// census is a columns.Census of the broker's tables, which it knows only by their lanes' names.
func (r *runner) census(ctx context.Context, wanted func(string, *event.Schema) bool) (bool, error) {
	r.asking.Lock()
	defer r.asking.Unlock()
	lanes, err := r.broker.Lanes(ctx)
	return slices.ContainsFunc(lanes, func(lane string) bool { return wanted(r.table(lane), nil) }), err
}

// those returns the lanes that pass a test.
func (r *runner) those(test func(*lane) bool) (lanes []*lane) {
	for _, l := range r.lanes {
		if test(l) {
			lanes = append(lanes, l)
		}
	}
	return lanes
}

// share brings the lanes into line with what the broker gives this member.
func (r *runner) share(ctx context.Context) error {
	names, joined, err := r.broker.Share(ctx)
	mine := map[string]bool{}
	for _, name := range r.selected(names) {
		if mine[name] = true; r.lanes[name] == nil {
			l := &lane{Options: &r.Options, name: name, table: r.table(name), laneOf: r.broker.Lane, backoff: retry.NewBackoff(retry.First, retry.Longest)}
			l.log = r.Logger.With("table", l.table)
			l.log.Info("taking the table")
			r.lanes[name] = l
		}
	}
	for _, l := range r.those(func(l *lane) bool { return !mine[l.name] }) {
		l.log.Info("giving the table up")
		r.stop(l)
		delete(r.lanes, l.name)
	}
	r.joined = joined
	return err
}

func (r *runner) stop(l *lane) {
	r.broker.Drop(l.name)
	l.close()
	l.attempt = attempt{}
}

func (r *runner) startLanes(ctx context.Context) error {
	due := r.those(func(l *lane) bool { return !l.started && time.Now().After(l.retryAt) })
	if len(due) == 0 {
		return nil
	}
	r.inWaves(ctx, due, func(l *lane) (err error) {
		l.stored, err = l.resume(ctx)
		return err
	})
	due = slices.DeleteFunc(due, func(l *lane) bool { return l.err != nil })
	var names []string
	for _, l := range due {
		names = append(names, l.name)
	}
	extents, err := r.broker.Extents(ctx, names)
	if err != nil {
		return err
	}
	for _, l := range due {
		l.err = l.start(extents[l.name])
	}
	return nil
}

func (r *runner) readLanes(ctx context.Context) error {
	for _, l := range r.those(func(l *lane) bool { return l.started && !l.reading && l.meeting == nil }) {
		r.broker.Drop(l.name)
		if err := r.broker.Read(ctx, l.name, l.from); err != nil {
			return err
		}
		l.reading = true
	}
	return nil
}

func (r *runner) deliver(ctx context.Context) error {
	fetched, err := r.broker.Poll(ctx)
	busy := r.those(func(l *lane) bool { _, ok := fetched[l.name]; return ok && l.reading })
	// Marks alone need no destination, and should push none out.
	busy = slices.DeleteFunc(busy, func(l *lane) bool {
		if slices.ContainsFunc(fetched[l.name].Messages, func(m Message) bool { return !m.Mark }) {
			return false
		}
		l.err = l.handle(ctx, fetched[l.name])
		return true
	})
	r.inWaves(ctx, busy, func(l *lane) error { return l.handle(ctx, fetched[l.name]) })
	// Reading up to the cursor again after each failure is no progress.
	if slices.ContainsFunc(busy, func(l *lane) bool { return l.err == nil && (l.guessed || r.failure == nil) }) {
		r.advance()
	}
	return err
}

func (r *runner) confirmQuiet(ctx context.Context) error {
	idle := r.those(func(l *lane) bool { return l.guessed && time.Since(l.used) > quiet })
	sideBySide(idle, func(l *lane) error { return l.confirm(ctx) })
	return nil
}

// inWaves runs f for lanes, as many at a time as may be open. Before each wave
// it closes the destinations that have been idle longest, to make room.
func (r *runner) inWaves(ctx context.Context, lanes []*lane, f func(*lane) error) {
	slices.SortFunc(lanes, func(a, b *lane) int { return b.used.Compare(a.used) })
	for wave := range slices.Chunk(lanes, r.Connections) {
		others := r.those(func(l *lane) bool { return l.to != nil && !slices.Contains(wave, l) })
		slices.SortFunc(others, func(a, b *lane) int { return a.used.Compare(b.used) })
		sideBySide(others[:max(0, len(others)+len(wave)-r.Connections)], func(l *lane) error {
			defer l.close()
			if l.err != nil {
				return l.err
			}
			return l.confirm(ctx)
		})
		sideBySide(wave, func(l *lane) error {
			if l.err != nil {
				return l.err
			}
			return f(l)
		})
	}
}

func sideBySide(lanes []*lane, f func(*lane) error) {
	var all sync.WaitGroup
	for _, l := range lanes {
		all.Go(func() { l.err = f(l) })
	}
	all.Wait()
}

// restartFailed stops the lanes that have an error, for a later round to start.
// It returns an error that ends delivery.
func (r *runner) restartFailed(ctx context.Context) (fatal error) {
	for _, l := range r.those(func(l *lane) bool { return l.err != nil }) {
		err := fmt.Errorf("table %s: %w", l.table, l.err)
		l.err = nil
		r.stop(l)
		if consumer.IsPermanent(err) {
			l.strikes++
		}
		switch {
		case l.strikes >= maxStrikes:
			fatal = err
		case ctx.Err() == nil:
			r.failure, l.retryAt = err, time.Now().Add(l.backoff.Next(err))
			l.log.Warn("delivery failed; trying again", "error", errors.Unwrap(err))
		}
	}
	return fatal
}

func (r *runner) commit(ctx context.Context) error {
	dirty := r.those(func(l *lane) bool { return l.dirty && l.delivering() })
	if len(dirty) == 0 {
		return nil
	}
	progress := map[string]Progress{}
	for _, l := range dirty {
		progress[l.name] = l.progress
	}
	err := r.broker.Commit(ctx, progress)
	for _, l := range dirty {
		l.dirty = err != nil
	}
	return err
}

// leave saves what it can. Whatever it cannot is found again at the next start.
func (r *runner) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	sideBySide(slices.Collect(maps.Values(r.lanes)), func(l *lane) error {
		defer l.close()
		return l.confirm(ctx)
	})
	if err := r.commit(ctx); err != nil {
		r.Logger.Warn("the last commit failed", "error", err)
	}
	r.broker.Close()
}
