package wal

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/ringbuf"
)

const (
	minSegmentSize     = headerSize + minFrame
	defaultSegmentSize = 64 << 20
	maxSegmentSize     = 1 << 30
)

// Options configure a Log. The zero value is safe.
type Options struct {
	// LogOnly acknowledges and shows a frame once it is in the page cache.
	LogOnly bool
	// SegmentSize is the size of a file, up to 1 GiB. It is 64 MiB by
	// default, and may change between runs.
	SegmentSize int64
	// MaxDiskBytes caps the segments' files, and should allow for four of them.
	// By default there is no cap.
	MaxDiskBytes int64
	// OnSync, unless nil, hears how long each sync took. Producers wait for it.
	OnSync func(time.Duration)
	// OnFailure, unless nil, hears of the failure that stops the log.
	OnFailure func(error)

	// Archive, unless nil, has the frames that are trimmed. The log then starts with
	// Gate, and hands out no position before Floor.
	Archive Archive
	Gate    Gate
	Floor   uint64
}

// A Log is the writer of a directory. It is safe for concurrent use.
type Log struct {
	// Read by every append, and written seldom.
	ring     ringbuf.Ring[*segment]
	opts     Options
	failure  atomic.Pointer[error]
	appended wake.Signal // fires when written moves, under LogOnly

	dir      Dir
	shared   Dir // for readers, who take one descriptor for a segment among them
	lock     vfs.Lock
	manifest manifest
	run      runID
	marks    marksFile
	resumeAt uint64 // where this run's first segment starts
	resumed  uint64 // where the log ended when it was opened
	earlier  inheritance

	last    atomic.Pointer[segment] // the newest of this run
	durable atomic.Uint64
	trimmed atomic.Uint64
	synced  wake.Signal // fires when durable moves or the log stops
	group   group

	// rolling is held to seal the last segment or to put one after it.
	rolling sync.Mutex
	closing atomic.Bool

	faultsDue atomic.Bool
	faulting  sync.Mutex

	supply supply
	used   atomic.Int64 // bytes on disk
	exempt atomic.Int64 // of those, in spools and copies that the cap leaves out

	shelving sync.Mutex
	mu       sync.Mutex
	open     []*segment // in wal/, oldest first
	sealed   []Extent   // in cdc/, oldest first
	shelved  wake.Signal

	compression compression

	// With an archive.
	latch           *latch
	gateFile        vfs.File
	wanted, refused atomic.Uint64
	closed          atomic.Bool // the gate will not move again

	syncBell, shelveBell, supplyBell, faultBell wake.Bell
	stop                                        context.CancelFunc
	background                                  sync.WaitGroup
}

// Open opens the log in dir, which it creates or recovers as needed.
func Open(dir Dir, opts Options) (_ *Log, err error) {
	opts.SegmentSize = cmp.Or(opts.SegmentSize, defaultSegmentSize) &^ (frameAlign - 1)
	if opts.SegmentSize < minSegmentSize || opts.SegmentSize > maxSegmentSize {
		return nil, fmt.Errorf("SegmentSize is %d; use %d bytes to 1 GiB", opts.SegmentSize, minSegmentSize)
	}
	l := &Log{
		opts: opts, dir: dir, shared: At(vfs.ShareReads(dir.fs), dir.root),
		syncBell: wake.NewBell(), shelveBell: wake.NewBell(), supplyBell: wake.NewBell(), faultBell: wake.NewBell(),
	}
	l.group.done.L = &l.group.mu
	_, _ = rand.Read(l.run[:]) // it never fails
	if l.lock, err = l.dir.claim(); err != nil {
		return nil, err
	}
	if err = l.openGate(); err == nil {
		err = l.recover()
	}
	if err == nil {
		// With no room the log still opens, so that consumers can make some.
		if err = l.restock(); errors.Is(err, ErrFull) {
			err = nil
		}
	}
	if err != nil {
		l.release()
		return nil, err
	}
	l.earlier = inherit(l.sealed)
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.background.Go(func() { l.syncLoop(ctx) })
	l.background.Go(func() { onBell(ctx, l.shelveBell, func() { _ = l.shelve() }) })
	// A failure to restock is met again, and reported, by the append that rolls.
	l.background.Go(func() { onBell(ctx, l.supplyBell, func() { _ = l.restock() }) })
	l.background.Go(func() { onBell(ctx, l.faultBell, func() { l.prefault() }) })
	return l, nil
}

func onBell(ctx context.Context, bell wake.Bell, work func()) {
	for {
		select {
		case <-bell:
			work()
		case <-ctx.Done():
			return
		}
	}
}

// ID returns the log's identity.
func (l *Log) ID() string { return l.manifest.ID.String() }

// Written returns the position after the last frame with no hole before it.
func (l *Log) Written() uint64 {
	s := l.last.Load()
	if s == nil {
		return l.resumed
	}
	if written := s.written(); written > s.Base {
		return written
	}
	return s.Previous
}

// Durable returns the position up to which the log survives a power cut.
func (l *Log) Durable() uint64 { return l.durable.Load() }

// unsynced returns the number of bytes that are written and not yet durable.
func (l *Log) unsynced() uint64 {
	durable := max(l.Durable(), l.resumeAt)
	return max(l.Written(), durable) - durable
}

// Appended returns the number of bytes appended since Open.
func (l *Log) Appended() uint64 { return max(l.Written(), l.resumeAt) - l.resumeAt }

// DiskBytes returns the space that segments, spares and spools take.
func (l *Log) DiskBytes() int64 { return l.used.Load() }

// Err returns the failure that stopped the log, or nil.
func (l *Log) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops the log for good. A sync that is tried again may report success
// for pages that the kernel has dropped.
func (l *Log) fail(cause error) error {
	err := fmt.Errorf("%w: %w; fix the disk and open the log again", ErrFailed, cause)
	if l.failure.CompareAndSwap(nil, &err) {
		_ = l.marks.update(func(m *marks) { m.failed = true }) // if the disk still takes it
		if l.opts.OnFailure != nil {
			l.opts.OnFailure(err)
		}
		l.wakeAll()
	}
	return l.Err()
}

func (l *Log) wakeAll() {
	l.appended.Fire()
	l.synced.Fire()
	l.shelved.Fire()
	if l.latch != nil {
		l.latch.moved.Fire()
	}
}

// Freeze refuses further frames, and makes those in the log durable.
func (l *Log) Freeze() error {
	l.closing.Store(true)
	l.shelved.Fire()
	l.rolling.Lock()
	l.seal()
	l.rolling.Unlock()
	if err := l.syncTo(l.Written()); err != nil {
		return err
	}
	return l.Err()
}

// Close freezes the log, seals its last segment and frees the directory. Readers and
// spools must be done with. It is called once.
func (l *Log) Close() error {
	err := l.Freeze()
	l.stop()
	l.background.Wait()
	if err == nil {
		err = l.shelve()
	}
	if err == nil {
		// The rest of the allotment was never used, so the next run may have it.
		next := max(l.Written(), l.resumeAt)
		err = l.marks.save(func(m *marks) { m.allotment, m.early = next, false })
	}
	l.release()
	return err
}

func (l *Log) release() {
	l.quiesce()
	l.closed.Store(true)
	l.wakeAll()
	if s := l.supply.spare; s != nil {
		l.discard(s)
	}
	for _, s := range l.open {
		// After a fault, producers may still be storing: the memory must stay.
		if s.sealedEnd.Load() != 0 {
			_ = s.free()
		}
		vfs.Release(s.file)
	}
	for _, f := range [...]vfs.File{l.marks.file, l.gateFile} {
		if f != nil {
			vfs.Release(f)
		}
	}
	l.lock.Unlock()
}
