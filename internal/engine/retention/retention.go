// Package retention deletes the segments that nobody needs, compresses those that
// stay, and makes room when the log is full.
package retention

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

const (
	// A segment counts as at least minWeight, which bounds the number of files
	// that a host leaves if it is started very often.
	minWeight = 64 << 10
	// lockPatience bounds the wait for a process that is making a cursor.
	lockPatience = time.Second
	// uploadPatience bounds the wait of a write for the archive to make room.
	uploadPatience = 2 * time.Second
)

// Policy says how much to keep of what every consumer has read.
type Policy struct {
	Bytes        int64
	For          time.Duration
	MaxDiskBytes int64 // 0 for no cap
	SegmentSize  int64
}

// plan returns the position up to which segments should go, when all up to
// hold is read and excess bytes are wanted back. It is 0 if none should.
func (p Policy) plan(segments wal.Extents, hold uint64, excess int64, now time.Time) (upTo uint64) {
	weight := func(e wal.Extent) int64 { return max(int64(min(e.End, hold)-e.Base), minWeight) }
	var read int64
	for _, e := range segments {
		if e.Base < hold {
			read += weight(e)
		}
	}
	for _, e := range segments {
		if e.Sealed.IsZero() || e.End > hold {
			break
		}
		if read -= weight(e); excess <= 0 && (read < p.Bytes || now.Sub(e.Sealed) < p.For) {
			break
		}
		upTo, excess = e.End, excess-e.Size
	}
	return upTo
}

// A Keeper applies a Policy to the host's log.
type Keeper struct {
	Policy
	Log *wal.Log
	Dir datadir.Dir
	// StateSaved returns the position of the sources' checkpoint.
	StateSaved func() uint64
	// Checkpoint saves that checkpoint, and the cursors of this process.
	Checkpoint func()
	// OnFull, if set, is called each time that a write is refused.
	OnFull func()
	// Archived says that the log has an archive, which has all for a consumer yet to come.
	Archived bool

	mu    sync.Mutex
	trims atomic.Uint64
	full  atomic.Pointer[refusal]
}

// A refusal is a write that found no room.
type refusal struct {
	cause error
	end   uint64 // of the log then
}

// Tidy deletes what the policy does not keep, and leaves room for a segment.
func (k *Keeper) Tidy(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.trim(ctx, k.excess(k.SegmentSize))
}

// excess returns how much must go before the cap and the disk take need bytes more.
func (k *Keeper) excess(need int64) (excess int64) {
	if k.MaxDiskBytes > 0 {
		excess = k.Log.DiskBytes() + need - k.MaxDiskBytes
	}
	if space, err := k.Dir.Space(); err == nil {
		excess = max(excess, space.Lack(need))
	}
	return excess
}

func (k *Keeper) trim(ctx context.Context, excess int64) error {
	layout, _ := k.Log.Layout()
	plan := func() (uint64, error) {
		slowest, err := k.slowest()
		hold := min(k.StateSaved(), k.Log.Kept())
		if slowest.Name != "" || !k.Archived {
			hold = min(hold, uint64(slowest.Hold()))
		}
		return k.plan(layout.Segments, hold, excess, time.Now()), err
	}
	// The usual answer, that nothing goes, needs no file and no lock.
	if k.plan(layout.Segments, math.MaxUint64, excess, time.Now()) == 0 {
		return nil
	}
	if upTo, err := plan(); err != nil || upTo == 0 {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	lock, err := k.Dir.LockRetention(patience)
	if err != nil {
		return fmt.Errorf("waiting for the retention lock: %w", err)
	}
	defer lock.Unlock()
	upTo, err := plan()
	if err != nil || upTo == 0 {
		return err
	}
	defer k.trims.Add(1)
	k.full.Store(nil)
	return k.Log.Trim(upTo)
}

// slowest returns the consumer that holds the most of the log. With no
// consumer that is the zero one, which holds it all.
func (k *Keeper) slowest() (slowest metastore.Consumer, err error) {
	consumers, err := metastore.Store(k.Dir).Consumers()
	for i, c := range consumers {
		if c.Fills && !k.Dir.Locked(c.Name, datadir.Delivery) {
			c.Position = event.Position(k.Log.Written())
		}
		if i == 0 || c.Hold() < slowest.Hold() {
			slowest = c
		}
	}
	return slowest, err
}

// Retry follows a write of size bytes that failed with wal.ErrFull. It makes
// what room it can and writes again, for as long as that helps.
func (k *Keeper) Retry(ctx context.Context, err error, size int64, write func() error) error {
	for errors.Is(err, wal.ErrFull) {
		trims := k.trims.Load()
		roomErr := k.makeRoom(ctx, err, max(size, k.SegmentSize))
		if err := ctx.Err(); err != nil {
			return err
		}
		if err = write(); errors.Is(err, wal.ErrFull) && k.trims.Load() == trims {
			err = errors.Join(k.explain(err), roomErr)
			if k.full.Store(&refusal{err, k.Log.Written()}); k.OnFull != nil {
				k.OnFull()
			}
			return err
		}
	}
	k.full.Store(nil)
	return err
}

func (k *Keeper) makeRoom(ctx context.Context, cause error, need int64) error {
	if k.Archived && k.Log.Leased() {
		patience, cancel := context.WithTimeout(ctx, uploadPatience)
		_ = k.Log.WaitKept(patience, k.Log.Written()) // else the refusal names the archive
		cancel()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.Log.ShelveSealed(ctx); err != nil {
		return err
	}
	k.Checkpoint()
	if vfs.NoSpace(cause) {
		return k.trim(ctx, need)
	}
	return k.trim(ctx, k.excess(need))
}

func (k *Keeper) explain(full error) error {
	slowest, _ := k.slowest()
	switch behind := k.Log.Behind(uint64(slowest.Position)); {
	case k.Archived && k.Log.Behind(k.Log.Kept()) >= k.SegmentSize:
		return fmt.Errorf("%w; its archive holds it back, %d bytes behind: see that the store can be reached, or make more room", full, k.Log.Behind(k.Log.Kept()))
	case slowest.Name == "" && !k.Archived:
		return fmt.Errorf("%w; with no consumer yet, all is kept: start one, or make more room", full)
	case behind == 0 || slowest.Name == "":
		return fmt.Errorf("%w; every consumer has caught up, so make more room", full)
	default:
		return fmt.Errorf("%w; consumer %q holds it back, %d bytes behind: let it catch up, remove it, or make more room", full, slowest.Name, behind)
	}
}

// Full returns why the last write was refused, unless room has been made since.
// Room that was made outside, on a full disk, shows as a log that has grown.
func (k *Keeper) Full() error {
	if r := k.full.Load(); r != nil && r.end == k.Log.Written() {
		return r.cause
	}
	return nil
}
