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
	"github.com/walrill/walrill/internal/latency"
	"github.com/walrill/walrill/internal/retry"
	"github.com/walrill/walrill/internal/vfs"
	"github.com/walrill/walrill/internal/wake"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// standbyPoll is how often a worker that does not deliver looks whether it should.
const standbyPoll = 20 * time.Millisecond

// Config is what a Worker works with.
type Config struct {
	Options
	Role     Role
	Name     string
	Consumer consumer.Consumer
	Log      wal.Source
	Meta     metastore.Store

	// For another process: an error once the directory holds another log.
	Replaced func() error

	// For a host.
	OnlineBuffer int64
	Behind       func(position uint64) int64 // the bytes after position
	Progress     *wake.Signal                // is fired when Handled moves
}

// A Worker delivers to one consumer, whenever its role has the right to.
type Worker struct {
	cfg      Config
	who      string
	until    atomic.Uint64
	draining atomic.Bool
	resumed  atomic.Bool // it has been seen where the consumer stands
	tenure   atomic.Pointer[tenure]
	delivery latency.Recorder

	// Locks that outlast a tenure, for Run's goroutine.
	claim, standby vfs.Lock

	mu      sync.Mutex
	machine machine
	probed  inputs // what the file system last said
	failure error  // that is being retried
	totals  struct{ events, retries, modeChanges uint64 }
}

// New returns a worker, or what is wrong with cfg. It does no I/O.
func New(cfg Config) (*Worker, error) {
	if err := metastore.CheckName(cfg.Name); err != nil {
		return nil, err
	}
	if f, isFunc := cfg.Consumer.(consumer.Func); cfg.Consumer == nil || isFunc && f == nil {
		return nil, fmt.Errorf("%w: the consumer is nil", ErrInvalidOption)
	}
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.Logger = cfg.Logger.With("consumer", cfg.Name)
	if cfg.Role != Host {
		cfg.Behind, cfg.Progress = func(uint64) int64 { return 0 }, new(wake.Signal)
	} else {
		cfg.Replaced = func() error { return nil }
	}
	w := &Worker{cfg: cfg, who: fmt.Sprintf("%s (pid %d)", cfg.Role, os.Getpid())}
	w.machine = machine{role: cfg.Role, overflow: cfg.Overflow, buffer: cfg.OnlineBuffer, mode: metastore.Stopped}
	w.until.Store(uint64(never))
	_, resumer := cfg.Consumer.(consumer.Resumer)
	w.resumed.Store(!resumer)
	return w, nil
}

// Run delivers until ctx ends, the consumer fails for good, or it has handled
// all up to Until, which alone returns nil. Its cursor is saved in each case.
func (w *Worker) Run(ctx context.Context) error {
	defer release(&w.claim)
	defer release(&w.standby)
	until := w.cfg.Until
	if until == event.Newest || until == event.Oldest {
		layout, err := w.cfg.Log.Layout()
		if err != nil {
			return err
		}
		until, _ = resolve(layout, until)
	}
	w.stopAt(until)
	for first := true; ctx.Err() == nil; first = false {
		lock, done, err := w.acquire(first)
		if err == nil && lock != nil {
			done, err = w.serve(ctx, lock)
		}
		if err != nil || done {
			return err
		}
		_ = retry.Sleep(ctx, standbyPoll)
	}
	return ctx.Err()
}

func release(lock *vfs.Lock) {
	if *lock != nil {
		(*lock).Unlock()
		*lock = nil
	}
}

// acquire returns the delivery lock if this worker should have it and can. It
// reports done if there is nothing left to wait for.
func (w *Worker) acquire(first bool) (lock vfs.Lock, done bool, err error) {
	meta, name := w.cfg.Meta, w.cfg.Name
	if err := w.cfg.Replaced(); err != nil {
		return nil, false, err
	}
	published, _ := meta.Consumer(name) // the position is 0 if it is new
	w.probe()
	w.mu.Lock()
	wanted := w.step(published.Position).mode != metastore.Stopped
	w.mu.Unlock()

	if !wanted {
		release(&w.claim)
		return nil, w.draining.Load() || published.Position >= w.stop(), nil
	}
	if w.cfg.Role != Backup && w.claim == nil {
		// A follower may have moved in while the host was stopped: wait for it.
		if w.claim, err = meta.Lock(name, metastore.Claim); !first && errors.Is(err, metastore.ErrBusy) {
			return nil, w.draining.Load(), nil
		} else if err != nil {
			return nil, false, err
		}
	}
	if lock, err = meta.Lock(name, metastore.Delivery); errors.Is(err, metastore.ErrBusy) {
		return nil, published.Name != "" && published.Position >= w.stop(), nil
	}
	return lock, false, err
}

// probe asks the file system for the machine's inputs.
func (w *Worker) probe() {
	meta, name := w.cfg.Meta, w.cfg.Name
	in := inputs{stopped: meta.OnlineStopped(name)}
	switch {
	case w.cfg.Role == Backup:
		in.claimed = meta.Locked(name, metastore.Claim)
		if w.standby == nil {
			w.standby, _ = meta.Lock(name, metastore.Standby) // another backup may have it
		}
	case w.cfg.Overflow == ToBackup:
		in.standby = meta.Locked(name, metastore.Standby)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.probed = in
}

// step moves the machine on, for a consumer at position. It needs w.mu.
func (w *Worker) step(position event.Position) machine {
	in := w.probed
	in.now, in.lag = time.Now(), w.cfg.Behind(uint64(position))
	w.machine = w.machine.step(in)
	return w.machine
}

func (w *Worker) stop() event.Position { return event.Position(w.until.Load()) }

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
	if t := w.tenure.Load(); t != nil {
		t.feed.reader.Interrupt()
	}
}

// Handled returns the position up to which the consumer has handled the log.
// It reports false while this worker does not deliver.
func (w *Worker) Handled() (event.Position, bool) {
	t := w.tenure.Load()
	if t == nil {
		return 0, false
	}
	if !w.Resumed() {
		return 0, true
	}
	return event.Position(t.handled.Load()), true
}

// Resumed reports whether the consumer has said where it stands, or cannot.
// Until then the saved cursor proves nothing: its target may have been emptied.
func (w *Worker) Resumed() bool { return w.resumed.Load() }

// Status is the consumer as it is now. It reports false while this worker does
// not deliver.
func (w *Worker) Status() (metastore.Consumer, bool) {
	if t := w.tenure.Load(); t != nil {
		return t.status(0), true
	}
	return metastore.Consumer{}, false
}

// Delivery times each batch from its first append to its callback's return.
func (w *Worker) Delivery() latency.Histogram { return w.delivery.Histogram() }

// Failure returns the failure that is being retried, or nil.
func (w *Worker) Failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure
}

// Checkpoint saves the cursor now. It does not wait for a callback.
func (w *Worker) Checkpoint() error {
	if t := w.tenure.Load(); t != nil {
		return t.checkpoint()
	}
	return nil
}
