package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

const (
	// standbyPoll is how often a worker that does not deliver looks whether it should.
	standbyPoll = 20 * time.Millisecond
	// checkLogPolls is how many of those pass between its looks at whose log it is.
	checkLogPolls = 50
	// never is where a worker stops that has no Until.
	never = event.Oldest - 1
)

// A Worker delivers to one consumer, whenever its role has the right to. Its
// other methods may be called while Run runs, from any goroutine.
type Worker struct {
	cfg       Config
	dir       datadir.Dir
	who       string
	until     atomic.Uint64
	awaited   atomic.Uint64 // the nearest position that somebody waits for, unless it is handled
	draining  atomic.Bool
	dismissed atomic.Bool
	resumed   atomic.Bool // it has been seen where the consumer stands
	listed    atomic.Bool // in its crew's roster
	turn      atomic.Pointer[turn]
	filled    atomic.Pointer[fillOutcome] // nil until a turn has one, and after a handover

	// Set by Run.
	log     wal.Readable
	abandon context.CancelCauseFunc
	guard
	trial *trial.Trial
	known *columns.Known // shared with the consumer's wrappers

	// Locks that outlast a turn, for Run's goroutine.
	claim, standby vfs.Lock
	// unfilled says that it has asked for a refill on starting, which Until does not cover.
	unfilled bool

	mu      sync.Mutex
	machine machine
	probed  inputs // what the file system last said
	failure error  // that is being retried
	totals  struct{ events, retries, modeChanges, refills uint64 }
}

// New returns a worker, or what is wrong with config. It does no I/O.
func New(config Config) (*Worker, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.Logger = config.Logger.With("consumer", config.Name)
	w := &Worker{cfg: config, dir: datadir.Dir(config.Store), who: fmt.Sprintf("%s (pid %d)", config.Role, os.Getpid())}
	w.machine = machine{role: config.Role, overflow: config.OnOverflow, buffer: config.OnlineBuffer, mode: metastore.ModeStopped}
	w.until.Store(uint64(never))
	_, resumer := config.Consumer.(consumer.Resumer)
	w.resumed.Store(!resumer)
	return w, nil
}

// Run delivers log until ctx ends, the consumer fails for good, or it has handled
// all up to Until, which alone returns nil. Its cursor is saved in each case.
// A host passes its [wal.Log], and the other roles a [wal.View]. A worker runs once.
func (w *Worker) Run(ctx context.Context, log wal.Readable) error {
	running, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	w.log, w.abandon, w.known = log, abandon, columns.KnownFrom(ctx, new(columns.Known))
	if _, writes := log.(*wal.Log); writes != (w.cfg.Role == RoleHost) {
		return fmt.Errorf("%w: a host runs on a wal.Log, and any other role on a wal.View", ErrInvalidOption)
	}
	w.trial, w.guard = trial.From(ctx), newGuard(running, log, &w.cfg)
	defer w.heedDismissal(ctx)()
	err := w.run(running)
	if ctx.Err() == nil && running.Err() != nil {
		return context.Cause(running)
	}
	if err == nil && w.unfilled && !w.draining.Load() {
		return ErrRefillPending
	}
	if _, held := w.FillEnd(); err == nil && !w.draining.Load() {
		return held
	}
	return w.offerRefill(err)
}

// checkLog abandons the run once the directory holds another log, whose
// consumer of this name is not ours to write to.
func (w *Worker) checkLog() (err error) {
	if view, ok := w.log.(*wal.View); ok {
		if err = view.Replaced(); err != nil {
			w.abandon(err)
		}
	}
	return err
}

func (w *Worker) run(ctx context.Context) error {
	defer release(&w.claim)
	defer release(&w.standby)
	w.cfg.Crew.join(w)
	defer w.cfg.Crew.leave(w)
	until := never
	if w.cfg.Until != nil {
		until = *w.cfg.Until
	}
	if until == event.Newest || until == event.Oldest {
		layout, err := w.log.Layout()
		if err != nil {
			return err
		}
		until, _ = cursor.Resolve(layout, until)
	}
	w.stopAt(until)
	for poll := 0; ctx.Err() == nil; poll++ {
		t, done, err := w.acquire(poll)
		if t != nil {
			done, err = t.serve(ctx)
		} else if err == nil && w.trial.Pending() && (w.claim == nil || w.dir.Paused(w.cfg.Name)) {
			err = w.trial.Pass(ctx) // it is not about to deliver, so nothing can be tried
		}
		if err != nil || done {
			return err
		}
		_ = retry.Sleep(ctx, retry.UntilBeat(standbyPoll))
	}
	return ctx.Err()
}

func release(lock *vfs.Lock) {
	if *lock != nil {
		(*lock).Unlock()
		*lock = nil
	}
}

// acquire returns a turn if this worker should deliver and can. It reports
// done if there is nothing left to wait for.
func (w *Worker) acquire(poll int) (t *turn, done bool, err error) {
	store, name := w.cfg.Store, w.cfg.Name
	var published metastore.Consumer                 // the position is 0 if it is new
	if w.cfg.Role == RoleHost || w.stop() != never { // for the lag, or for Until
		published, _ = store.Consumer(name)
		if w.cfg.Role != RoleHost && w.dir.Locked(name, datadir.Delivery) {
			published.Position = cursor.Handled(w.log, &published)
		}
	}
	w.probe()
	w.mu.Lock()
	m := w.step(published.Position)
	wanted, claims := m.mode != metastore.ModeStopped, m.claims(w.probed)
	w.mu.Unlock()
	if wanted || poll%checkLogPolls == 0 {
		if err := w.checkLog(); err != nil {
			return nil, false, err
		}
	}

	if !claims {
		release(&w.claim)
	} else if w.claim == nil {
		// A follower may have moved in while the host was stopped: wait for it.
		if w.claim, err = w.dir.Lock(name, datadir.Claim); poll > 0 && errors.Is(err, metastore.ErrBusy) {
			return nil, w.draining.Load(), nil
		} else if err != nil {
			return nil, false, err
		}
	}
	if !wanted {
		return nil, w.draining.Load() || published.Position >= w.stop(), nil
	}
	db, saved, err := store.OpenConsumer(name)
	if errors.Is(err, metastore.ErrBusy) {
		return nil, published.Name != "" && published.Position >= w.stop(), nil
	} else if err != nil {
		return nil, false, err
	}
	// Whoever pauses it looks at the lock afterwards, so one of us sees the other.
	if w.dir.Paused(name) {
		db.Close()
		return nil, false, nil
	}
	return newTurn(w, db, saved), false, nil
}

// probe asks the file system for the machine's inputs, and shows there that
// this worker exists.
func (w *Worker) probe() {
	name := w.cfg.Name
	in := inputs{stopped: w.dir.OnlineStopped(name), paused: w.dir.Paused(name)}
	switch w.cfg.Role {
	case RoleBackup:
		in.claimed = w.dir.Locked(name, datadir.Claim)
		if w.standby == nil {
			w.standby, _ = w.dir.Lock(name, datadir.Standby) // another backup may have it
		}
	case RoleHost:
		in.standby = w.cfg.OnOverflow == OverflowBackup && w.dir.Locked(name, datadir.Standby)
		w.cfg.Crew.list(w)
	case RoleFollower:
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.probed = in
}

// step moves the machine on, for a consumer at position. It needs w.mu.
func (w *Worker) step(position event.Position) machine {
	in := w.probed
	in.now, in.dismissed = time.Now(), w.dismissed.Load()
	if log, ok := w.log.(*wal.Log); ok {
		in.lag = log.Behind(uint64(position))
	}
	w.machine = w.machine.step(in)
	return w.machine
}

// stop returns where Run is to return. Only a drain cuts a fill short.
func (w *Worker) stop() event.Position {
	until := event.Position(w.until.Load())
	if end, _ := w.FillEnd(); end > until && !w.draining.Load() {
		return end
	}
	return until
}

func (w *Worker) stopAt(p event.Position) {
	for until := w.until.Load(); uint64(p) < until && !w.until.CompareAndSwap(until, uint64(p)); {
		until = w.until.Load()
	}
}

// Drain has Run return nil once all up to end is handled, or as soon as
// delivery is left to another process.
func (w *Worker) Drain(end event.Position) {
	w.stopAt(end)
	w.draining.Store(true)
	if t := w.turn.Load(); t != nil {
		t.feed.reader.Interrupt()
	}
}

// Handled returns the position up to which the consumer has handled the log.
// It reports false while this worker does not deliver.
func (w *Worker) Handled() (event.Position, bool) {
	t := w.turn.Load()
	if t == nil {
		return 0, false
	}
	if !w.Resumed() {
		return 0, true
	}
	return w.IfFilled(event.Position(t.handled.Load())), true
}

// Resumed reports whether the consumer has said where it stands, or cannot.
// Until then the saved cursor proves nothing: its target may have been emptied.
func (w *Worker) Resumed() bool { return w.resumed.Load() }

// Status is the consumer as it is now. It reports false while this worker does
// not deliver.
func (w *Worker) Status() (metastore.Consumer, bool) {
	if t := w.turn.Load(); t != nil {
		return t.status(0), true
	}
	return metastore.Consumer{}, false
}

// Failure returns the failure that is being retried, or nil.
func (w *Worker) Failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure
}

// Checkpoint saves the cursor now. It does not wait for a callback.
func (w *Worker) Checkpoint() error {
	if t := w.turn.Load(); t != nil {
		return t.checkpoint(0)
	}
	return nil
}
