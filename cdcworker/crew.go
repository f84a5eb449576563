package cdcworker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
)

const (
	// maxSaves is how many of a crew's cursors are saved at a time. Each takes a
	// descriptor and a thread.
	maxSaves = 16
	// crewBytes is what a crew's batches hold together, unless they are given a
	// size. None gets less than minShare.
	crewBytes = 32 << 20
	minShare  = 64 << 10
)

// A Crew is what the workers of one host share, so that many cost little more
// than few: one timer, one look for operators' stops and pauses, one lock that shows them
// to other processes, and bounds on their memory and their saves.
type Crew struct {
	dir   datadir.Dir
	every time.Duration
	saves chan struct{}
	pins  chan struct{} // a queue for the retention lock, for which each waiter would poll
	size  atomic.Int64  // len(workers)

	// joining is held to change the workers, and guards what lasts while there are any.
	joining   sync.Mutex
	roster    *datadir.Roster
	stopBeats context.CancelFunc
	beating   sync.WaitGroup

	mu      sync.Mutex
	workers map[*Worker]struct{}
}

// NewCrew returns the crew of a store's host. It holds nothing while none of
// its workers runs.
func NewCrew(store metastore.Store) *Crew {
	return &Crew{
		dir: datadir.Dir(store), every: checkpointEvery, workers: map[*Worker]struct{}{},
		saves: make(chan struct{}, maxSaves), pins: make(chan struct{}, 1),
	}
}

func (c *Crew) join(w *Worker) {
	c.joining.Lock()
	defer c.joining.Unlock()
	c.mu.Lock()
	c.workers[w] = struct{}{}
	c.mu.Unlock()
	if c.size.Add(1) == 1 {
		var ctx context.Context
		ctx, c.stopBeats = context.WithCancel(context.Background())
		c.beating.Go(func() {
			for retry.Sleep(ctx, retry.UntilBeat(c.every)) == nil {
				c.beat()
			}
		})
	}
}

func (c *Crew) leave(w *Worker) {
	c.joining.Lock()
	defer c.joining.Unlock()
	c.mu.Lock()
	delete(c.workers, w)
	c.mu.Unlock()
	if w.listed.Load() {
		c.roster.Remove(w.cfg.Name)
	}
	if c.size.Add(-1) > 0 {
		return
	}
	c.stopBeats()
	c.beating.Wait()
	if c.roster != nil {
		c.roster.Close()
		c.roster = nil
	}
}

// list shows other processes that the host runs w. After a failure, the next
// probe tries again.
func (c *Crew) list(w *Worker) {
	if w.listed.Load() {
		return
	}
	c.joining.Lock()
	defer c.joining.Unlock()
	if c.roster == nil {
		c.roster, _ = c.dir.OpenRoster()
	}
	w.listed.Store(c.roster != nil && c.roster.Add(w.cfg.Name) == nil)
}

// beat wakes the supervisors that may have something to do.
func (c *Crew) beat() {
	c.mu.Lock()
	workers := slices.Collect(maps.Keys(c.workers))
	c.mu.Unlock()
	stops := sync.OnceValues(c.dir.Halted)
	mayBeStopped := func(name string) bool {
		names, err := stops()
		_, found := slices.BinarySearch(names, name)
		return found || err != nil
	}
	for _, w := range workers {
		if t := w.turn.Load(); t != nil && (!t.atRest() || mayBeStopped(w.cfg.Name)) {
			t.beat.Ring()
		}
	}
}

// share returns one worker's part of crewBytes.
func (c *Crew) share() int { return max(minShare, crewBytes/int(max(1, c.size.Load()))) }
