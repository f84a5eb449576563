package wal

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// syncInterval is how often a log that nobody asks is synced.
	syncInterval = 500 * time.Millisecond
	// gatherPause is how long a group waits for the next producer to return.
	gatherPause = 50 * time.Microsecond
	// gatherYields take longer, and end the wait if the clock stands still, as
	// under testing/synctest.
	gatherYields = 1000
)

// group is the group commit. One of those who need a sync leads it for all, so a
// lone producer never waits for another goroutine.
//
// The producers that a sync has released are given a moment to come back, or they
// would split into two cohorts, each served every other sync. The first keeps the
// time, and the last leads: it is on the core whose cache has them all.
type group struct {
	mu        sync.Mutex
	done      sync.Cond
	gathering bool
	leading   bool
	expected  int32 // how many callers were around during the last sync

	arrived atomic.Int32  // callers since the last sync began
	round   atomic.Uint64 // counts the syncs begun

	scratch []*segment // for the leader
}

// syncTo returns once end is durable.
func (l *Log) syncTo(end uint64) error {
	g := &l.group
	if l.Durable() >= end {
		return nil
	}
	g.arrived.Add(1)
	g.mu.Lock()
	defer g.mu.Unlock()
	for l.Durable() < end {
		whole := g.arrived.Load() >= g.expected
		switch {
		case g.leading, g.gathering && !whole:
			g.done.Wait()
		case l.Err() != nil:
			return l.Err()
		case whole || g.gather():
			l.lead()
		}
	}
	return nil
}

// quiesce waits for a sync in flight.
func (l *Log) quiesce() {
	l.group.mu.Lock()
	defer l.group.mu.Unlock()
	for l.group.leading || l.group.gathering {
		l.group.done.Wait()
	}
}

// lead runs a sync. It needs the group's lock, and lets go of it meanwhile.
func (l *Log) lead() {
	g := &l.group
	g.gathering, g.leading = false, true
	g.round.Add(1)
	g.mu.Unlock()
	served, start := g.arrived.Swap(0), time.Now()
	if l.Err() == nil {
		if err := l.flush(); err != nil {
			_ = l.fail(err)
		}
	}
	if l.opts.OnSync != nil {
		l.opts.OnSync(time.Since(start))
	}
	g.mu.Lock()
	g.leading, g.expected = false, served+g.arrived.Load()
	g.done.Broadcast()
}

// gather waits for as long as callers keep arriving, and reports whether the lead
// is left to this one. It needs the lock, and lets go of it meanwhile.
func (g *group) gather() bool {
	g.gathering = true
	round := g.round.Load()
	g.mu.Unlock()
	var since time.Time
	for seen, yields := int32(-1), 0; g.round.Load() == round; runtime.Gosched() {
		if n := g.arrived.Load(); n != seen {
			seen, since, yields = n, time.Now(), 0
		} else if yields++; yields > gatherYields || time.Since(since) > gatherPause {
			break
		}
	}
	g.mu.Lock()
	return g.round.Load() == round
}

// flush syncs all that is written, and publishes that as durable.
func (l *Log) flush() error {
	durable := l.Durable()
	segments := l.group.scratch[:0]
	l.mu.Lock()
	for _, s := range l.open {
		if s.written() > max(durable, s.Base) {
			segments = append(segments, s)
		}
	}
	l.mu.Unlock()
	l.group.scratch = segments
	defer clear(segments)

	named := true
	for _, s := range segments {
		// Read before the sync: what is written during it is not covered.
		written := s.written()
		if err := s.sync(max(durable, s.Base), written); err != nil {
			return err
		}
		durable, named = written, named && s.named
		s.named = true
	}
	if !named {
		if err := l.dir.fs.SyncDir(l.dir.path(openDir)); err != nil {
			return err
		}
	}
	if err := l.marks.update(func(m *marks) { m.durable = durable }); err != nil {
		return err
	}
	l.durable.Store(durable)
	l.synced.Fire()
	if slices.ContainsFunc(segments, func(s *segment) bool { return s.sealedEnd.Load() != 0 }) {
		l.shelveBell.Ring()
	}
	return nil
}

// WaitDurable starts a sync and waits until end is durable.
func (l *Log) WaitDurable(ctx context.Context, end uint64) error {
	if l.Durable() >= end {
		return nil
	}
	l.syncBell.Ring()
	if err := l.synced.Until(ctx, func() bool { return l.Durable() >= end || l.Err() != nil }); err != nil {
		return err
	}
	if l.Durable() >= end {
		return nil
	}
	return l.Err()
}

// syncLoop syncs for those who do not wait. A failure is kept in the log.
func (l *Log) syncLoop(ctx context.Context) {
	tick := time.NewTicker(syncInterval)
	defer tick.Stop()
	for l.Err() == nil {
		select {
		case <-l.syncBell:
			_ = l.syncTo(l.Written())
		case <-tick.C:
			_ = l.syncTo(l.Written())
			if err := l.marks.sync(); err != nil {
				_ = l.fail(err)
			}
		case <-ctx.Done():
			return
		}
	}
}
