package peers

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// linger is how long a leader waits for the producers that the last write has
// just released. Without it they split into two cohorts, each half the size.
const linger = 50 * time.Microsecond

// A cohort is the appends that share one write. The first to join leads it.
type cohort struct {
	batch   []byte
	members atomic.Int32
	written sync.WaitGroup
	err     error
}

type group struct {
	producers int32
	write     func([]byte) error

	writing sync.Mutex // held by the leader; guards spare
	spare   []byte

	mu   sync.Mutex
	open *cohort
}

// grouped puts group commit in front of write, which then runs alone.
func (c Config) grouped(write func(batch []byte) error) func([]byte) error {
	if c.Producers == 1 {
		return write
	}
	g := &group{producers: int32(c.Producers), write: write}
	g.reopen()
	return g.join
}

func (g *group) reopen() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = &cohort{batch: g.spare[:0]}
	g.open.written.Add(1)
}

func (g *group) join(batch []byte) error {
	g.mu.Lock()
	c := g.open
	c.batch = append(c.batch, batch...)
	leads := c.members.Add(1) == 1
	g.mu.Unlock()
	if leads {
		g.lead(c)
	}
	c.written.Wait()
	return c.err
}

func (g *group) lead(c *cohort) {
	defer c.written.Done()
	g.writing.Lock()
	defer g.writing.Unlock()
	for start := time.Now(); c.members.Load() < g.producers && time.Since(start) < linger; {
		runtime.Gosched()
	}
	g.reopen()
	c.err = g.write(c.batch)
	g.spare = c.batch
}
