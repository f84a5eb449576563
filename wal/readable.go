package wal

import (
	"context"
	"sort"
	"time"

	"github.com/walrill/walrill/internal/engine/wake"
)

// Readable is a log to read: a [Log], a [View] or a [Remote].
type Readable interface {
	// ID returns the log's identity.
	ID() string
	// Layout returns a picture of the log.
	Layout() (Layout, error)
	// Reader returns a reader of the frames that end after position.
	Reader(position uint64) *Reader
	// Recognize judges a position that is said to be of run's writing. It returns
	// ErrTrimmed if what follows the position is deleted.
	Recognize(run string, position uint64) (Verdict, error)
	// Before returns a position of the archive, or 0, that no frame appended at or
	// after t precedes.
	Before(ctx context.Context, t time.Time) (uint64, error)

	// Admit waits until the lease on the archive is held, and Settle until the
	// archive has the directory's small files as they are now. Without an archive
	// both return nil at once.
	Admit(ctx context.Context) error
	Settle(ctx context.Context) error

	// Only this package implements it, so it may gain methods.
	readable()
}

func (*Log) readable()  {}
func (*View) readable() {}

// backend is what a Reader needs of a log.
type backend interface {
	Readable

	files() (Dir, logID)
	// archive returns what has the trimmed frames, and gateLatch what wakes a gated
	// reader. Either may be nil.
	archive() Archive
	gateLatch() *latch
	// horizon says how far a reader may go now.
	horizon() (horizon, error)
	// neighbours returns the bases of the last segment that starts at or before
	// position and of the first that starts after it, each none if none does.
	// Unless asked for fresh ones, it may name a segment that has been deleted.
	neighbours(position uint64, fresh bool) (at, next uint64, err error)
	// history returns the gaps and crashes. A reader that finds damage asks for
	// them fresh, as there may have been a repair.
	history(fresh bool) (manifest, error)
	// recall copies frames of the segment at base from memory, if it can.
	recall(dst []byte, base, position uint64) (n int, ok bool)
	// await sleeps until bell rings or there may be more than h showed.
	await(bell wake.Bell, h horizon, idle int, forSync bool)
}

const none = ^uint64(0)

// A horizon holds the positions that bound a read.
type horizon struct {
	oldest  uint64 // an archive has what lies between here and trimmed
	trimmed uint64
	durable uint64
	sound   uint64 // a frame that cannot be read before here is damage
	limit   uint64 // nothing is read past here; none if only the files know
	shown   uint64 // nor past here by a gated reader; none without a gate
	tainted bool   // no sync but recovery's can make more than durable so
	failure error  // the limit will never move again
}

// Reader implements Readable.
func (l *Log) Reader(position uint64) *Reader { return newReader(l, position) }

func (l *Log) files() (Dir, logID) { return l.shared, l.manifest.ID }

func (l *Log) archive() Archive  { return l.opts.Archive }
func (l *Log) gateLatch() *latch { return l.latch }

func (l *Log) horizon() (horizon, error) {
	h := horizon{failure: l.Err(), trimmed: l.trimmed.Load(), shown: none}
	if h.oldest = h.trimmed; l.latch != nil {
		h.oldest, h.shown = oldest(l.opts.Archive, h.trimmed), l.latch.gate.Load().Shown
	}
	h.durable = l.Durable()
	if h.limit = h.durable; l.opts.LogOnly {
		h.limit = l.Written()
	}
	h.sound = h.limit
	return h, nil
}

func (l *Log) neighbours(position uint64, _ bool) (at, next uint64, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, next = around(position, len(l.sealed)+len(l.open), func(i int) uint64 {
		if i < len(l.sealed) {
			return l.sealed[i].Base
		}
		return l.open[i-len(l.sealed)].Base
	})
	return at, next, nil
}

// around finds position's neighbours among n sorted bases.
func around(position uint64, n int, base func(int) uint64) (at, next uint64) {
	at, next = none, none
	i := sort.Search(n, func(i int) bool { return base(i) > position })
	if i > 0 {
		at = base(i - 1)
	}
	if i < n {
		next = base(i)
	}
	return at, next
}

func (l *Log) history(bool) (manifest, error) { return l.manifest, nil }

func (l *Log) recall(dst []byte, base, position uint64) (int, bool) {
	if s := l.last.Load(); s != nil && s.Base == base {
		return s.copyOut(dst, position)
	}
	return 0, false
}

func (l *Log) await(bell wake.Bell, seen horizon, _ int, forSync bool) {
	// A source's frame fires only the sync's signal, so that one is always armed.
	l.synced.Arm(bell)
	early := l.opts.LogOnly && !forSync
	if early {
		l.appended.Arm(bell)
	}
	if l.Durable() == seen.durable && (!early || l.Written() == seen.limit) && l.Err() == nil {
		<-bell
	}
}
