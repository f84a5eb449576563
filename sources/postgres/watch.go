package postgres

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// A watchedConn ends a read that has waited too long without an excuse. It
// uses no deadline, since the driver sets those.
type watchedConn struct {
	net.Conn
	limit   time.Duration
	timer   *time.Timer
	reads   atomic.Uint64 // odd while a read waits
	stalled atomic.Bool
}

func watch(raw net.Conn, limit time.Duration, excused func() bool) *watchedConn {
	w := &watchedConn{Conn: raw, limit: limit}
	w.timer = time.AfterFunc(time.Hour, func() {
		read := w.reads.Load()
		switch waits := read%2 == 1; {
		case waits && excused():
			w.timer.Reset(limit)
		case waits && w.reads.Load() == read:
			w.stalled.Store(true)
			_ = raw.Close() // the read reports it
		}
	})
	w.timer.Stop()
	return w
}

func (w *watchedConn) Read(p []byte) (int, error) {
	w.reads.Add(1)
	w.timer.Reset(w.limit)
	n, err := w.Conn.Read(p)
	w.timer.Stop()
	w.reads.Add(1)
	if err != nil && w.stalled.Load() {
		err = fmt.Errorf("the server has been silent for %v (stall_timeout)", w.limit)
	}
	return n, err
}
