package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/sources"
)

// lookEvery bounds how long it takes to notice what the log does not tell.
const lookEvery = time.Second

// Run fills the table and keeps it current. It blocks, and returns as Engine.Consume does,
// after which the table is stale. It goes on while the table is missing or does not fit its
// types: reads, Sync and the engine's Stats say so, until the database is put right.
//
// A Table is thus a walrill.Task.
func (t *Table[K, V]) Run(ctx context.Context, eng *walrill.Engine) (err error) {
	if t.running.Swap(true) {
		return fmt.Errorf("live table %q is %w", t.config.Table, walrill.ErrBusy)
	}
	defer t.running.Store(false)
	r := &run[K, V]{Table: t, eng: eng, resumed: wake.NewBell()}
	defer func() { r.end(err) }()
	if err := t.validate(); err != nil {
		return err
	}
	t.withhold(errFilling, nil)
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() { r.awaitFills(ctx) })
	watching.Go(func() { r.watch(ctx) })
	return eng.Consume(ctx, t.config.Name, r, walrill.FillAtStart(t.config.Source), walrill.SchemaChanges())
}

// A run is one call of Run, and its consumer.
type run[K comparable, V any] struct {
	*Table[K, V]
	eng     *walrill.Engine
	resumed wake.Bell
	looking sync.Mutex // so that no look is overtaken by an earlier one

	mu        sync.Mutex
	replica   *replica[K, V] // of this turn; nil before the first and after the last
	filled    bool           // the replica has caught up since it was made
	obstacle  error          // what the last look found
	deliverer contract.Deliverer
	reported  string
}

// Resume starts a turn, which FillAtStart fills.
func (r *run[K, V]) Resume(ctx context.Context) (event.Cursor, error) {
	wrapping.Declare(ctx, wrapping.Step{Kind: wrapping.Select, Filter: wrapping.Filter{Tables: []string{r.config.Table}}})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replica, r.filled = newReplica(r.decoders, r.config.Table), false
	r.deliverer, r.reported = contract.DelivererOf(ctx), ""
	r.settle()
	r.resumed.Ring()
	return "", consumer.ErrNoCursor
}

func (r *run[K, V]) OnEvents(_ context.Context, events []event.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(events) - 1
	for last > 0 && !events[last].TxEnd {
		last--
	}
	for i := range events {
		if r.replica.apply(&events[i]); i == last && r.replica.changed {
			r.settle()
		}
	}
	return nil
}

func (r *run[K, V]) OnNotice(_ context.Context, n event.Notice) error {
	if n.Kind == event.Warning {
		r.look()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.replica.hear(n); r.replica.changed {
		r.settle()
	}
	return nil
}

// settle shows readers what it knows, and asks for the rows that it lacks. It needs r.mu.
func (r *run[K, V]) settle() {
	if r.replica == nil {
		return
	}
	var filled *run[K, V]
	cause := cmp.Or(r.obstacle, errFilling)
	if r.filled {
		filled, cause = r, r.obstacle
	}
	if cause == nil && r.replica.inTx {
		r.replica.changed = true // the transaction's end settles it
		return
	}
	if r.replica.changed = false; cause == nil {
		cause = cmp.Or(r.ask(), r.replica.fault())
	}
	if r.report(cause); cause != nil {
		r.withhold(cause, filled)
		return
	}
	r.show(&view[K, V]{rows: r.replica.load.rows.publish(), run: r})
}

// ask is tried again at the next look, if it fails.
func (r *run[K, V]) ask() error {
	table := r.replica.lacks()
	if table == "" {
		return nil
	}
	if err := r.eng.Snapshot(r.config.Source, walrill.SnapshotRequest{Consumer: r.config.Name, Tables: sources.Tables{table}}); err != nil {
		return fmt.Errorf("asking for its rows: %w", err)
	}
	r.replica.asked = true
	return nil
}

// report has a cause that somebody must act on show in Stats, and so in /readyz.
func (r *run[K, V]) report(cause error) {
	var report contract.TableReport
	var text string
	switch {
	case lasts(cause):
		text = cause.Error()
		report.Held = []contract.TableNote{{Table: r.config.Table, Text: text}}
	case errors.Is(cause, errFilling):
		text = cause.Error()
		report.Reloading = []contract.TableNote{{Table: r.config.Table}}
	}
	if text != r.reported {
		r.reported = text
		r.deliverer.Report(report)
	}
}

// awaitFills notes when each turn's replica has caught up. Until then even a whole load
// may be older than what the table showed before a restart.
func (r *run[K, V]) awaitFills(ctx context.Context) {
	for {
		select {
		case <-r.resumed:
		case <-ctx.Done():
			return
		}
		r.mu.Lock()
		replica := r.replica
		r.mu.Unlock()
		if err := r.eng.WaitFilled(ctx, r.config.Name); err != nil && !errors.Is(err, sources.ErrHeldBack) {
			return // and so does Consume
		}
		r.look()
		r.mu.Lock()
		r.filled = r.replica == replica
		r.settle()
		r.mu.Unlock()
	}
}

func (r *run[K, V]) watch(ctx context.Context) {
	tick := time.NewTicker(lookEvery)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			r.look()
		case <-ctx.Done():
			return
		}
	}
}

// look finds what keeps changes from arriving.
func (r *run[K, V]) look() {
	r.looking.Lock()
	defer r.looking.Unlock()
	stats := r.eng.Summary()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.obstacle = obstacle(stats, r.config)
	if slices.ContainsFunc(stats.Consumers, r.stopped) {
		r.filled, r.obstacle = false, errStopped // the next turn is filled anew
	}
	r.settle()
}

var errStopped error = passing{errors.New("delivery to it is stopped or paused")}

func (r *run[K, V]) stopped(c walrill.ConsumerStats) bool {
	return c.Name == r.config.Name && c.Mode != walrill.ModeOnline && c.Mode != walrill.ModeBackground
}

func obstacle(stats walrill.Stats, config Config) error {
	i := slices.IndexFunc(stats.Sources, func(s walrill.SourceStats) bool { return s.Name == config.Source })
	if i < 0 {
		return passing{fmt.Errorf("no source %q has started", config.Source)}
	}
	s := stats.Sources[i]
	switch s.Phase {
	case sources.PhaseRetrying, sources.PhasePaused, sources.PhaseFailed:
		return passing{fmt.Errorf("source %q is %s: %s", s.Name, s.Phase, s.LastError)}
	case sources.PhaseStopped, sources.PhaseFinished:
		return passing{fmt.Errorf("source %q is %s", s.Name, s.Phase)}
	}
	for _, held := range s.HeldBack {
		if (sources.Tables{config.Table}).Match(held.Table) {
			return fmt.Errorf("%w: %s", sources.ErrHeldBack, held)
		}
	}
	return nil
}

func (r *run[K, V]) end(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replica = nil
	if err == nil {
		err = walrill.ErrClosed
	}
	// In words only: a reader would take the end of Run's context for that of its own.
	r.withhold(errors.New("its Run has returned: "+err.Error()), nil)
}
