package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

const (
	// checkpointEvery bounds what a consumer sees again after a crash.
	checkpointEvery = 250 * time.Millisecond
	// lazyFor bounds how long a cursor is left behind records that have no events.
	lazyFor = 5 * time.Minute
	// A call is shown to other processes once it has run for slowCall.
	slowCall = time.Second
	// maxRecords is how many online and stop records a consumer keeps.
	maxRecords = 32
)

// A turn is one unbroken hold of the right to deliver.
type turn struct {
	*Worker
	feed *feed

	handled   atomic.Uint64
	busySince atomic.Int64 // of the call in flight, in nanoseconds; else 0
	leave     wake.Bell    // rung when the machine says Stopped
	beat      wake.Bell    // asks the supervisor to look around
	nudge     wake.Bell    // asks the supervisor for a checkpoint

	state     metastore.Consumer // under Worker.mu
	stoppedBy string             // the error that the turn before left

	saving  wake.Mutex
	db      *metastore.ConsumerDB // nil once closed
	saved   metastore.Consumer
	savedAt time.Time
	latest  metastore.Consumer // for comparing with saved, which would else allocate
	pinned  bool               // the metastore knows the consumer

	courier
	deliverer deliverer
	filler    filler
	holders   wrapping.Holders // shared with the consumer's wrappers
}

// newTurn starts from what the database holds, which is nil for a new consumer.
func newTurn(w *Worker, db *metastore.ConsumerDB, saved *metastore.Consumer) *turn {
	t := &turn{Worker: w, db: db, saving: wake.NewMutex(), leave: wake.NewBell(), beat: wake.NewBell(), nudge: wake.NewBell()}
	t.state = metastore.Consumer{Name: w.cfg.Name, Mode: metastore.ModeStopped}
	if saved != nil {
		t.state, t.saved, t.pinned = *saved, *saved, true
		if saved.Wrappers != nil {
			w.known.Add(saved.Wrappers.Known...)
		}
	}
	t.deliverer.t, t.deliverer.asked, t.holders.Save = t, map[wrapping.Table]bool{}, t.saveHolders
	if t.state.Wrappers != nil {
		t.holders.IDs = t.state.Wrappers.Holders
	}
	return t
}

// serve delivers until it is time to hand over, or else done.
func (t *turn) serve(ctx context.Context) (done bool, err error) {
	w := t.Worker
	defer t.closeDB()
	if err := t.start(ctx); err != nil {
		return false, err
	}
	t.feed = newFeed(ctx, w.log, t.state.Position, &w.cfg)
	t.feed.resets = t.state.Resets
	defer t.feed.reader.Close()
	defer context.AfterFunc(ctx, t.feed.reader.Interrupt)()

	t.review(t.state.Position)
	w.turn.Store(t)
	w.cfg.OnProgress()
	watching, stopWatching := context.WithCancel(context.Background())
	var supervisor sync.WaitGroup
	supervisor.Go(func() { t.supervise(watching) })
	// Deferred, so that a callback which ends its goroutine leaves nothing behind.
	defer func() {
		if t.filler.stop(); !done && err == nil {
			w.filled.Store(nil) // it will miss what others are given
		}
		stopWatching()
		supervisor.Wait()
		if saveErr := t.finish(ctx, done, err); saveErr != nil {
			done, err = false, errors.Join(err, fmt.Errorf("saving the cursor: %w", saveErr))
		}
		w.turn.Store(nil)
		w.cfg.OnProgress()
	}()
	offering := contract.WithSettle(contract.WithDeliverer(ctx, &t.deliverer), w.log.Settle)
	return t.deliver(columns.WithCensus(offering, t.census))
}

// start makes the consumer if it is new, and records a predecessor's death.
func (t *turn) start(ctx context.Context) error {
	if mode := t.state.Mode; mode != metastore.ModeStopped {
		t.record(metastore.ModeStopped, fmt.Sprintf("the process that had it %s died", mode))
	}
	if !t.pinned {
		err := t.pin(ctx, func(c *metastore.Consumer, layout wal.Layout) (err error) {
			c.Position, err = cursor.Resolve(layout, t.cfg.StartAt)
			c.Through = c.Position
			c.Wrappers = &wrapping.Record{From: c.Position, Accepted: true}
			return err
		})
		// The start may not matter: the consumer may know where it is, or be refilled.
		if _, resumes := t.cfg.Consumer.(consumer.Resumer); (resumes || !t.cfg.StartChosen) && errors.Is(err, wal.ErrTrimmed) {
			t.state.Position, t.state.Through, err = t.cfg.StartAt, t.cfg.StartAt, nil
		}
		if err != nil {
			return err
		}
	}
	t.stoppedBy, t.state.Error, t.state.Lazy = t.state.Error, "", false
	t.state.Gathers = 0
	t.handled.Store(uint64(t.state.Position))
	t.delivered.Store(uint64(t.state.Position)) // the supervisor takes the lag from it
	t.mu.Lock()
	defer t.mu.Unlock()
	// The machine has been guessing from the published position.
	t.machine.mode = metastore.ModeStopped
	return nil
}

// pin changes the state in a way that may hold more of the log, and saves it.
func (t *turn) pin(ctx context.Context, change func(*metastore.Consumer, wal.Layout) error) error {
	select {
	case t.cfg.Crew.pins <- struct{}{}:
		defer func() { <-t.cfg.Crew.pins }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	c := t.status(slowCall)
	err := cursor.Pin(ctx, t.log, t.dir, t.db, func(layout wal.Layout) (metastore.Consumer, error) {
		err := change(&c, layout)
		return c, err
	})
	if err != nil {
		return err
	}
	t.saved, t.pinned = c, true
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.state
	s.Position, s.Resumes, s.Stored, s.Through, s.Moved, s.Restored = c.Position, c.Resumes, c.Stored, c.Through, c.Moved, c.Restored
	s.Wrappers, s.Owed, s.Fills = c.Wrappers, c.Owed, c.Fills
	t.handled.Store(uint64(c.Position))
	return nil
}

// review steps the machine and records a change of mode. It returns the mode.
func (t *turn) review(position event.Position) metastore.Mode {
	t.mu.Lock()
	m := t.step(position)
	changed := m.mode != t.state.Mode && m.mode != metastore.ModeStopped
	if changed {
		t.enter(m.mode, m.reason)
	}
	t.mu.Unlock()
	if changed {
		t.cfg.Logger.Debug("mode changed", "mode", m.mode, "reason", m.reason, "position", position)
		t.nudge.Ring()
	}
	return m.mode
}

// enter needs Worker.mu.
func (t *turn) enter(mode metastore.Mode, reason string) {
	t.state.Position = event.Position(t.handled.Load())
	t.record(mode, reason)
	t.totals.modeChanges++
}

// record changes the mode, and adds the online or stop record of that.
func (t *turn) record(mode metastore.Mode, reason string) {
	s := &t.state
	r := metastore.Record{Kind: "stop", Mode: mode, Position: s.Position, Time: time.Now().UTC(), Reason: reason, Who: t.who}
	if mode == metastore.ModeOnline {
		r.Kind = "online"
	}
	// A new slice, since copies of the state share the old one.
	s.Records = append(slices.Clip(s.Records[max(0, len(s.Records)+1-maxRecords):]), r)
	s.Mode = mode
}

// supervise checkpoints and changes mode, also while a callback hangs.
func (t *turn) supervise(ctx context.Context) {
	var last time.Time
	var failing bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.nudge:
		case <-t.beat:
			t.probe()
			if t.review(event.Position(t.delivered.Load())) == metastore.ModeStopped {
				t.leave.Ring()
				t.feed.reader.Interrupt()
			}
			if t.cfg.Role == RoleBackup && time.Since(last) < checkpointEvery-standbyPoll {
				continue
			}
			last = time.Now()
		}
		// Delivery goes on: an old cursor costs repeats, never a loss.
		err := t.checkpoint(lazyFor)
		if err != nil && !failing {
			t.cfg.Logger.Error("cannot save the cursor; trying again", "error", err)
		}
		failing = err != nil
	}
}

// atRest reports that the supervisor would find nothing to do, unless an operator
// has paused it or stopped online delivery. It changes nothing, and does no I/O.
func (t *turn) atRest() bool {
	log, hosted := t.log.(*wal.Log)
	if !hosted || t.cfg.OnOverflow == OverflowBackup || !t.listed.Load() || t.dismissed.Load() {
		return false // it must probe
	}
	t.mu.Lock()
	steady := t.machine.steady()
	t.mu.Unlock()
	if !steady || log.Behind(t.delivered.Load()) > 0 || !t.saving.TryLock() {
		return false
	}
	defer t.saving.Unlock()
	return !t.unsaved(lazyFor)
}

// unsaved reports whether there is anything for a checkpoint. It needs t.saving.
//
// An idle source goes on recording its position, and a save for that would spare
// the consumer no repeat. So it may wait, for as long as patience since the last.
func (t *turn) unsaved(patience time.Duration) bool {
	if t.db == nil || !t.pinned {
		return false
	}
	t.latest = t.status(slowCall)
	c, saved := &t.latest, &t.saved
	if c.Lazy && c.Mode == metastore.ModeOnline && time.Since(t.savedAt) < patience &&
		t.silent.Load() <= uint64(saved.Position) && c.Position-saved.Position < metastore.LazyBytes {
		c.Position = saved.Position
	}
	return !reflect.DeepEqual(c, saved)
}

// status returns the state as it is now, with a call that has run for longer
// than busyAfter.
func (t *turn) status(busyAfter time.Duration) metastore.Consumer {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteKnown()
	c := t.state
	c.Position = event.Position(t.handled.Load())
	c.Events, c.Retries, c.ModeChanges, c.Refills = t.totals.events, t.totals.retries, t.totals.modeChanges, t.totals.refills
	c.BusySince = time.Time{}
	if since := t.busySince.Load(); since != 0 && time.Since(time.Unix(0, since)) > busyAfter {
		c.BusySince = time.Unix(0, since).UTC()
	}
	return c
}

// checkpoint saves what is unsaved, with that patience.
func (t *turn) checkpoint(patience time.Duration) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	if err := t.checkLog(); err != nil {
		return err
	}
	if !t.unsaved(patience) {
		return nil
	}
	t.cfg.Crew.saves <- struct{}{}
	defer func() { <-t.cfg.Crew.saves }()
	c := t.status(slowCall)
	if err := t.db.Save(c); err != nil {
		return err
	}
	t.saved, t.savedAt = c, time.Now()
	return nil
}

// finish writes the turn's last stop record together with its cursor.
func (t *turn) finish(ctx context.Context, done bool, err error) error {
	t.mu.Lock()
	reason := t.machine.reason
	switch {
	case t.trial.Pending():
		reason, t.state.Error = "it was only tried", t.stoppedBy
	case done:
		reason = "it reached its stop position"
	case ctx.Err() != nil:
		reason = "it was stopped"
	case err != nil:
		reason = "it failed"
		t.noteError(err)
	}
	if t.state.Mode != metastore.ModeStopped {
		t.enter(metastore.ModeStopped, reason)
	}
	t.state.Lazy = false
	t.mu.Unlock()
	return t.checkpoint(0)
}

// noteError needs Worker.mu.
func (t *turn) noteError(err error) {
	text := fmt.Sprintf("%.2000s", err.Error())
	t.state.Error, t.state.LastError, t.state.LastErrorTime = text, text, time.Now().UTC()
}

func (t *turn) closeDB() {
	t.saving.Lock()
	defer t.saving.Unlock()
	t.db.Close()
	t.db = nil
}
