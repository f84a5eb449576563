package wal

import "time"

// A reader on the heels of a busy producer takes a few frames at a time, and each
// look takes from the producer's core the cache lines that it is writing. So while
// frames keep coming, the reader lets some gather. It spins, as it would have
// been busy anyway, and no sleep is that short.
const (
	lingerBytes = 16 << 10
	firstLinger = time.Microsecond
	lastLinger  = 16 * time.Microsecond
)

// linger precedes a read at a position, right after one that found frames.
func (l *Log) linger(position uint64) {
	if !l.opts.LogOnly || l.latch != nil {
		return
	}
	seen := position
	for pause := firstLinger; pause <= lastLinger; pause *= 2 {
		written := l.Written()
		if written <= seen || written-position >= lingerBytes {
			return
		}
		seen = written
		// With few cores, the goroutine whose job this is may be waiting for ours.
		if l.prefault() {
			return
		}
		for start := time.Now(); time.Since(start) < pause; {
		}
	}
}
