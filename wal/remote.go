package wal

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/engine/wake"
)

// A Remote is a log as seen through its archive, with no directory. It ends
// where its gate says. It is safe for concurrent use.
type Remote struct {
	from     Archive
	manifest manifest
	latch    *latch
	failure  atomic.Pointer[error]
}

// NewRemote returns the log that an archive holds.
func NewRemote(a Archive, g Gate) (_ *Remote, err error) {
	r := &Remote{from: a}
	r.latch = newLatch(g, r.Err)
	r.manifest, err = parseIdentity(a.Identity())
	return r, err
}

// SetGate is [Log.SetGate].
func (r *Remote) SetGate(g Gate) { r.latch.set(g) }

// Calls is [Log.Calls].
func (r *Remote) Calls() <-chan struct{} { return r.latch.called }

// Fail says that the gate will never move again.
func (r *Remote) Fail(err error) {
	r.failure.CompareAndSwap(nil, &err)
	r.latch.moved.Fire()
}

// Err returns what Fail was given, or nil.
func (r *Remote) Err() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// ID implements Readable.
func (r *Remote) ID() string { return r.manifest.ID.String() }

// Layout implements Readable. It has no segments.
func (r *Remote) Layout() (Layout, error) {
	h, _ := r.horizon()
	return Layout{Trimmed: h.oldest, Local: h.limit, Durable: h.limit, End: h.limit}, nil
}

// Reader implements Readable.
func (r *Remote) Reader(position uint64) *Reader { return newReader(r, position) }

// Recognize implements Readable.
func (r *Remote) Recognize(run string, position uint64) (Verdict, error) {
	return recognize(r, run, position)
}

// Before implements Readable.
func (r *Remote) Before(ctx context.Context, t time.Time) (uint64, error) { return before(ctx, r, t) }

// Admit implements Readable.
func (r *Remote) Admit(ctx context.Context) error { return r.latch.admit(ctx) }

// Settle implements Readable.
func (r *Remote) Settle(ctx context.Context) error { return r.latch.settle(ctx) }

func (*Remote) readable()             {}
func (r *Remote) files() (Dir, logID) { return Dir{}, r.manifest.ID }
func (r *Remote) archive() Archive    { return r.from }
func (r *Remote) gateLatch() *latch   { return r.latch }

func (r *Remote) horizon() (horizon, error) {
	end := r.latch.gate.Load().Shown
	return horizon{oldest: oldest(r.from, end), trimmed: end, durable: end, sound: end, limit: end, shown: end, failure: r.Err()}, nil
}

func (r *Remote) neighbours(uint64, bool) (at, next uint64, _ error) { return none, none, nil }

func (r *Remote) history(fresh bool) (manifest, error) {
	if fresh {
		return parseIdentity(r.from.Identity())
	}
	return r.manifest, nil
}

func (r *Remote) recall([]byte, uint64, uint64) (int, bool) { return 0, false }

func (r *Remote) await(bell wake.Bell, seen horizon, _ int, _ bool) { r.latch.await(bell, seen.shown) }
