package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// headroom is how far a log may run ahead of its last entry. A writer that takes
// over skips as much, and so reuses no position that the last has handed out.
const headroom = 1 << 36

// A Host is the engine whose log a Writer ships.
type Host struct {
	Log         *wal.Log
	SegmentSize int64
	// States returns a checkpoint of the sources' states.
	States func() (states metastore.States, at uint64, err error)
	// Appended reports whether a host has written changes of its own.
	Appended func() bool
	// OnDeposed is called once, when the log has been stopped with err.
	OnDeposed func(err error)
}

// A Writer holds an archive's lease for one directory. After Start it ships the
// log, and moves its gate.
type Writer struct {
	*lease
	lock vfs.Lock
	host Host

	closing  chan struct{}
	shipping sync.WaitGroup
	trouble  atomic.Pointer[error] // with the directory

	// For whoever runs a round.
	files   scanner
	states  *takenStates // that no entry has yet
	buf     []byte
	objects int

	gating sync.Mutex
	gate   wal.Gate
	shut   bool // the lease is about to be released
}

// Attach ties a log that is about to be opened to the archive.
func (w *Writer) Attach(opts *wal.Options) {
	p := w.picture()
	w.gate = wal.Gate{Kept: p.kept(), Shown: p.kept()}
	opts.Archive, opts.Gate, opts.Floor = w.catalog, w.gate, p.Ceiling
}

// Start makes the entry that lets the log take frames, and starts shipping.
func (w *Writer) Start(ctx context.Context, host Host) error {
	w.host = host
	w.hooks.Store(&hooks{
		before: func(h *head) { h.Ceiling = max(h.Ceiling, host.Log.Reach()+headroom) },
		after:  func() { w.moveGate(func(*wal.Gate) {}) },
	})
	// A host that never lives for long must merge too.
	if err := w.merge(ctx, &w.store); err != nil {
		return err
	}
	patience, cancel := context.WithTimeoutCause(ctx, max(w.Lease, closePatience), fmt.Errorf("%w: %s", wal.ErrUnavailable, w.Bucket))
	defer cancel()
	keep := context.AfterFunc(patience, func() { w.stop(context.Cause(patience)) })
	if err := w.append(new(object), func(*head) {}); !keep() || err != nil {
		return cmp.Or(err, context.Cause(patience))
	}
	w.running.Go(w.tidy)
	w.shipping.Go(func() {
		w.tryRound()
		w.pace(host.Log.Calls(), w.closing, w.tryRound)
		w.depose()
	})
	return nil
}

// Epoch returns this writer's number.
func (w *Writer) Epoch() uint64 { return w.picture().Epoch }

func (w *Writer) ended() error { return context.Cause(w.ctx) }

// depose stops the engine once the lease has ended, unless that is stopping by itself.
func (w *Writer) depose() {
	select {
	case <-w.closing:
		return
	default:
	}
	w.moveGate(func(*wal.Gate) {})
	if cause := w.ended(); w.host.Log.Err() == nil {
		w.host.Log.Depose(cause)
		w.host.OnDeposed(cause)
	}
}

// moveGate brings the gate up to the last entry, and changes it further.
func (w *Writer) moveGate(change func(*wal.Gate)) {
	w.gating.Lock()
	defer w.gating.Unlock()
	g, p := &w.gate, w.picture()
	g.Kept, g.Shown, g.Ceiling, g.Until = p.kept(), max(g.Shown, p.kept()), p.Ceiling, w.until()
	if change(g); w.shut || w.ended() != nil {
		g.Until = time.Time{}
	}
	if err := w.host.Log.SetGate(*g); err != nil {
		w.Logger.Warn("cannot show other processes what the archive holds", "error", err)
	}
}

func (w *Writer) tryRound() {
	if err := w.host.Log.Err(); err != nil {
		w.stop(err) // so that a standby takes over
		return
	}
	err := w.round(false)
	if errors.Is(err, format.ErrCorrupt) {
		w.stop(err)
	}
	if err == nil || w.ended() != nil {
		w.trouble.Store(nil)
	} else if w.trouble.Swap(&err) == nil {
		w.Logger.Error("cannot read the directory for the archive; trying again", "error", err)
	}
}

// Close ships the rest of a log that is frozen, and frees the lease. Without
// Start, or after the log has failed, it only frees what it can. It is called once.
func (w *Writer) Close() error {
	defer w.lock.Unlock()
	close(w.closing)
	if w.host.Log == nil {
		return w.release()
	}
	return w.end(closePatience, func() error {
		w.shipping.Wait()
		w.moveGate(func(*wal.Gate) { w.shut = true })
		if err := cmp.Or(w.ended(), w.host.Log.Err()); err != nil {
			return err
		}
		return w.round(true)
	})
}

// Status describes a writer. The counters start at zero with each.
type Status struct {
	Epoch, Oldest, End               uint64
	Uploads, UploadedBytes, Failures uint64
	Err                              error
}

// Status describes the writer now.
func (w *Writer) Status() Status {
	p := w.picture()
	s := Status{p.Epoch, p.Oldest, p.End, w.uploads.Load(), w.uploaded.Load(), w.failures.Load(), w.outage()}
	switch ended, trouble := w.ended(), w.trouble.Load(); {
	case errors.Is(ended, errEnded):
		s.Err = nil
	case ended != nil:
		s.Err = ended
	case trouble != nil:
		s.Err = *trouble
	case s.Err == nil && time.Now().After(w.until()):
		s.Err = fmt.Errorf("%w: %s has not answered within the lease", wal.ErrUnavailable, w.Bucket)
	}
	return s
}
