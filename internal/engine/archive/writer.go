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
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

const (
	// headroom is how far a log may run ahead of its last entry. A writer that takes
	// over skips as much, and so reuses no position that the last has handed out.
	headroom = 1 << 36
	// statesEvery bounds the frames that a restore needs for the sources' states.
	statesEvery = 16 << 20
	// mostSilent bounds the frames that wait for a renewal since they have no events.
	mostSilent = 256 << 10
)

// A Host is the engine whose log a Writer ships.
type Host struct {
	Log         *wal.Log
	SegmentSize int64
	// States returns a checkpoint of the sources' states, and Drops counts the times
	// that one was dropped, which no frame tells.
	States func() (states metastore.States, at uint64, err error)
	Drops  func() uint64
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
	drops   uint64
	buf     []byte
	objects int

	gating sync.Mutex
	gate   wal.Gate
	shut   bool // the lease is about to be released
}

// Attach ties a log that is about to be opened to the archive.
func (w *Writer) Attach(opts *wal.Options) {
	p := w.picture()
	w.gate = wal.Gate{Kept: p.End, Shown: p.End}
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
	g.Kept, g.Shown, g.Ceiling, g.Until = p.End, max(g.Shown, p.End), p.Ceiling, w.until()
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

// round makes an entry of what is new, if that is worth one.
func (w *Writer) round(last bool) error {
	log, began := w.host.Log, time.Now()
	if err := log.WaitDurable(w.ctx, log.Written()); err != nil {
		return cmp.Or(w.ended(), err)
	}
	p := w.picture()
	s, err := w.survey(p, last)
	if err != nil {
		return err
	}
	if last || s.urgent || log.Wanted() > p.End || !began.Before(w.due()) || log.Reach() > p.Ceiling || !w.silent(p.End, s.end) {
		if err := w.ship(p, s, last); err != nil {
			return err
		}
	}
	w.moveGate(func(g *wal.Gate) { g.Shown, g.Scanned = s.end, began })
	return nil
}

// A survey is a directory as of a durable position.
type survey struct {
	end     uint64
	change  change
	urgent  bool
	shipped func()
}

// survey takes the states, then the end, then the files. So no state is ahead of
// the frames, and no frame of a file that was written before it.
func (w *Writer) survey(p *picture, last bool) (s survey, err error) {
	for {
		drops := w.host.Drops()
		var packed []byte
		var at uint64
		due := max(min(statesEvery, w.host.SegmentSize), 4*int64(len(p.states)))
		if last || w.files.shipped == nil || drops != w.drops || w.host.Log.Behind(p.statesAt) >= due {
			var states metastore.States
			if states, at, err = w.host.States(); err != nil {
				return s, err
			}
			packed = w.packStates(states)
		}
		s.end = w.host.Log.Durable()
		if err := w.files.scan(); err != nil {
			return s, err
		}
		if drops != w.host.Drops() {
			continue // the files may no longer ask for the removal
		}
		identity := w.host.Log.Identity()
		change, urgent, done := w.files.change(map[string]file{
			identityFile: {content: identity, gist: identity}, hostFile: plain(datadir.Host{Appended: w.host.Appended()}),
		})
		change.From, change.States, change.StatesAt = p.End, packed, at
		s.change, s.urgent, s.shipped = change, urgent || drops != w.drops, func() { done(); w.drops = drops }
		return s, nil
	}
}

// silent reports whether the frames between two positions are few, and have nothing
// for a consumer. An idle source writes such.
func (w *Writer) silent(kept, end uint64) bool {
	log := w.host.Log
	if kept == end {
		return true
	}
	if log.Behind(kept) > mostSilent {
		return false
	}
	w.gating.Lock()
	at := w.gate.Shown
	w.gating.Unlock()
	r := log.Reader(at)
	defer r.Close()
	var d record.Decoder
	for at < end {
		span, err := r.Read(4 << 10)
		if err != nil || span.Empty() || span.Gap != nil {
			return false
		}
		for payload, next := span.Peek(); payload != nil && at < end; payload, next = span.Peek() {
			if count, err := d.Open(payload, span.Start, r); err != nil || count > 0 || d.Header.Notice != 0 {
				return false
			}
			at = next
			span.Skip(next)
		}
	}
	return true
}

func (w *Writer) ship(p *picture, s survey, last bool) error {
	pieces, blocks, err := w.upload(p.End, s.end)
	if err != nil {
		return err
	}
	e := &object{blocks: blocks}
	if c := s.change; c.Whole || len(c.Files) > 0 || c.States != nil {
		e.changes = []change{c}
	}
	err = w.append(e, func(h *head) {
		h.add(pieces, s.end)
		if s.change.States != nil {
			h.StatesAt = s.change.StatesAt
		}
		if last {
			h.Released, h.Ceiling = true, w.host.Log.Reach()
		}
	})
	if err == nil {
		s.shipped()
	}
	return err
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
