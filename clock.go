package walrill

import (
	"sync/atomic"
	"time"
)

// clock tells the time at half the cost of time.Now, which is a third of an
// append: it reads only the monotonic clock, and adds the wall clock's offset.
type clock struct {
	origin time.Time
	offset atomic.Int64
}

func (c *clock) start() {
	c.origin = time.Now()
	c.offset.Store(c.origin.UnixNano())
}

// correct follows a wall clock that has been set. The two clocks are not read
// at one instant, so a small difference is only noise.
func (c *clock) correct() {
	now := time.Now()
	offset := now.UnixNano() - int64(now.Sub(c.origin))
	if time.Duration(offset-c.offset.Load()).Abs() > time.Millisecond {
		c.offset.Store(offset)
	}
}

func (c *clock) unixNano() int64 { return c.offset.Load() + int64(time.Since(c.origin)) }
