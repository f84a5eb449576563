package wal

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/wake"
)

const (
	gateMagic format.Magic = "WALRGAT\n"
	gateSize               = format.Size + 32
)

// A Gate says how far a log that has an archive lets things go. The zero Gate
// is shut.
type Gate struct {
	// Kept is the end of what the archive holds. Gated readers stop at Shown,
	// and no frame between the two has anything for a consumer.
	Kept, Shown uint64
	// Ceiling bounds the positions handed out. The next writer starts there.
	Ceiling uint64
	// Until is when the lease on the archive lapses.
	Until time.Time
	// Scanned is a time as of which the archive holds the directory's small files.
	Scanned time.Time
}

// leased asks both clocks: the monotonic one stands still while a machine
// sleeps, and the wall clock may be set back.
func (g *Gate) leased() bool {
	now := time.Now()
	return now.Before(g.Until) && now.Round(0).Before(g.Until.Round(0))
}

// A latch holds the Gate of a Log or a Remote.
type latch struct {
	gate   atomic.Pointer[Gate]
	moved  wake.Signal
	called wake.Bell // rung by whoever waits for the archive
	err    func() error
}

func newLatch(g Gate, err func() error) *latch {
	l := &latch{called: wake.NewBell(), err: err}
	l.gate.Store(&g)
	return l
}

func (l *latch) set(g Gate) {
	l.gate.Store(&g)
	l.moved.Fire()
}

// until waits for a gate that is open enough, or for the log to fail.
func (l *latch) until(ctx context.Context, open func(*Gate) bool) (err error) {
	ended := l.moved.Until(ctx, func() bool {
		if open(l.gate.Load()) {
			return true
		}
		l.called.Ring()
		err = l.err()
		return err != nil
	})
	return cmp.Or(ended, err)
}

func (l *latch) admit(ctx context.Context) error {
	if l == nil {
		return nil
	}
	return retryNoFailure(ctx, l.until(ctx, (*Gate).leased))
}

func (l *latch) settle(ctx context.Context) error {
	if l == nil {
		return nil
	}
	asked := time.Now()
	return retryNoFailure(ctx, l.until(ctx, func(g *Gate) bool { return g.Scanned.After(asked) }))
}

// retryNoFailure marks the failure of a log as permanent.
func retryNoFailure(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return retry.Permanent(err)
}

// await sleeps until bell rings or the gate shows more than it did.
func (l *latch) await(bell wake.Bell, shown uint64) {
	if l.moved.Arm(bell); l.gate.Load().Shown == shown && l.err() == nil {
		<-bell
	}
}

// openGate shuts the gate that other processes see, before the marks refer them
// to it. They keep the file open, so it is never replaced.
func (l *Log) openGate() (err error) {
	if l.opts.Archive == nil {
		return nil
	}
	path := l.dir.path(GateName)
	if l.gateFile, err = l.dir.fs.Edit(path); errors.Is(err, fs.ErrNotExist) {
		if l.gateFile, err = l.dir.fs.Create(path); err == nil {
			err = l.dir.fs.SyncDir(l.dir.root)
		}
	}
	if err != nil {
		return err
	}
	l.latch = newLatch(Gate{}, func() error {
		if err := l.Err(); err != nil || !l.closed.Load() {
			return err
		}
		return ErrClosed
	})
	return l.SetGate(l.opts.Gate)
}

// SetGate moves the gate of a log that has an archive. An error means that other
// processes still see the last. Calls do not overlap.
func (l *Log) SetGate(g Gate) error {
	defer l.latch.set(g)
	body := make([]byte, 0, gateSize)
	for _, v := range [...]uint64{g.Kept, g.Shown, uint64(max(0, g.Until.UnixMicro())), uint64(max(0, g.Scanned.UnixMicro()))} {
		body = binary.LittleEndian.AppendUint64(body, v)
	}
	_, err := l.gateFile.WriteAt(gateMagic.Append(nil, body), 0) // never synced: an old one only holds readers back
	return err
}

// Calls is rung whenever somebody starts to wait for the archive.
func (l *Log) Calls() <-chan struct{} { return l.latch.called }

// Shown returns the position at which gated readers stop.
func (l *Log) Shown() uint64 { return l.latch.gate.Load().Shown }

// Wanted returns the furthest position that WaitKept or Hurry has been given.
func (l *Log) Wanted() uint64 { return l.wanted.Load() }

// Reach returns the furthest position that the log has handed out, or has been
// refused by its gate's ceiling.
func (l *Log) Reach() uint64 { return max(l.Written(), l.resumeAt, l.refused.Load()) }

// Kept returns the position up to which the log outlives all that it is meant
// to: the machine if it has an archive, and else a power cut.
func (l *Log) Kept() uint64 {
	if l.latch == nil {
		return l.Durable()
	}
	return l.latch.gate.Load().Kept
}

// WaitKept waits until Kept has reached end.
func (l *Log) WaitKept(ctx context.Context, end uint64) error {
	if l.latch == nil {
		return l.WaitDurable(ctx, end)
	}
	raise(&l.wanted, end)
	return l.latch.until(ctx, func(g *Gate) bool { return g.Kept >= end })
}

// Hurry has the archive take what readers cannot see yet of the log up to end.
func (l *Log) Hurry(end uint64) {
	if end = min(end, l.Written()); l.latch != nil && end > l.Shown() {
		raise(&l.wanted, end)
		l.latch.called.Ring()
	}
}

// Leased reports whether the log has no archive, or a lease on it that is in force.
func (l *Log) Leased() bool { return l.latch == nil || l.latch.gate.Load().leased() }

func raise(v *atomic.Uint64, to uint64) {
	for was := v.Load(); was < to && !v.CompareAndSwap(was, to); {
		was = v.Load()
	}
}

// underCeiling returns ErrFull if positions up to end may not be handed out yet.
func (l *Log) underCeiling(end uint64) error {
	if l.latch == nil || end <= l.latch.gate.Load().Ceiling {
		return nil
	}
	raise(&l.refused, end)
	return fmt.Errorf("%w: it is as far ahead of its archive as it may get; it goes on once the archive can be reached", ErrFull)
}

// Depose stops the log for good, since its archive has another writer.
func (l *Log) Depose(cause error) {
	l.failure.CompareAndSwap(nil, &cause)
	l.wakeAll()
}

// Admit implements Readable.
func (l *Log) Admit(ctx context.Context) error { return l.latch.admit(ctx) }

// Settle implements Readable.
func (l *Log) Settle(ctx context.Context) error { return l.latch.settle(ctx) }

// Gate returns what the writer last showed, without its Ceiling. It reports
// false if that writer had no archive.
func (v *View) Gate() (g Gate, gated bool, err error) {
	m, err := readMarks(v.marks, v.dir.path(marksName))
	if err != nil || !m.gated {
		return g, false, err
	}
	g, gated = v.readGate()
	return g, gated, nil
}

// readGate takes a file that cannot be read, as after a power cut, for a shut gate.
func (v *View) readGate() (_ Gate, gated bool) {
	if v.gate.Load() == nil {
		f, err := v.dir.fs.Open(v.dir.path(GateName))
		if err != nil {
			return Gate{}, !errors.Is(err, fs.ErrNotExist)
		}
		if !v.gate.CompareAndSwap(nil, &f) {
			vfs.Release(f)
		}
	}
	body, err := readInPlace(*v.gate.Load(), gateMagic, GateName, gateSize)
	if err != nil {
		return Gate{}, true
	}
	at := func(i int) uint64 { return binary.LittleEndian.Uint64(body[8*i:]) }
	return Gate{Kept: at(0), Shown: at(1), Until: time.UnixMicro(int64(at(2))), Scanned: time.UnixMicro(int64(at(3)))}, true
}

func (v *View) until(ctx context.Context, open func(*Gate) bool) error {
	for {
		if g, gated, err := v.Gate(); err != nil || !gated || open(&g) {
			return err
		}
		if err := retry.Sleep(ctx, slowestPoll); err != nil {
			return err
		}
	}
}

// Leased is [Log.Leased]. It is false if that cannot be told.
func (v *View) Leased() bool {
	g, gated, err := v.Gate()
	return err == nil && (!gated || g.leased())
}

// Admit implements Readable.
func (v *View) Admit(ctx context.Context) error { return v.until(ctx, (*Gate).leased) }

// Settle implements Readable. It does not wait for a writer that is dead.
func (v *View) Settle(ctx context.Context) error {
	asked := time.Now()
	return v.until(ctx, func(g *Gate) bool { return g.Scanned.After(asked) || !v.HasWriter() })
}
