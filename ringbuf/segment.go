package ringbuf

import (
	"math"
	"sync"
	"sync/atomic"
)

const (
	unsealed  = math.MaxUint64
	cacheLine = 128 // two lines of 64 bytes are fetched together
	// spins is about two microseconds: more than a running producer needs to
	// finish, and far less than it costs to sleep.
	spins = 4000
)

// A Segment is one lap of a Ring. It is safe for concurrent use.
type Segment[T any] struct {
	// Owner is the value given to Rotate.
	Owner T
	buf   []byte
	_     [cacheLine]byte

	// Every producer writes both, so they share a line: one miss, not two.
	tail atomic.Uint64 // reserved; past len(buf) once the segment is full
	head atomic.Uint64 // committed with no hole
	// watchers counts parked frames and calls to Seal. It does not count
	// sleepers, who may be long in running again after head has passed them.
	watchers atomic.Int32
	_        [cacheLine]byte

	mu      sync.Mutex
	moved   sync.Cond
	parked  map[uint64]uint64 // from start to end, of frames behind a hole
	end     uint64            // where the last frame ends, once that is known
	aborted bool
}

// Reserve claims size bytes, at least one, and returns their offset. The caller
// must commit them promptly: later producers wait for it. After one refusal the
// segment refuses everything.
func (s *Segment[T]) Reserve(size int) (offset int, ok bool) {
	end := s.tail.Add(uint64(size))
	start := end - uint64(size)
	if end > uint64(len(s.buf)) {
		s.refuse(start)
		return 0, false
	}
	return int(start), true
}

// refuse notes the segment's end, if this was the reservation that crossed it.
func (s *Segment[T]) refuse(start uint64) {
	if start <= uint64(len(s.buf)) {
		s.mu.Lock()
		s.end = start
		s.mu.Unlock()
		s.moved.Broadcast()
	}
}

// Frame returns reserved bytes, for their producer to fill.
func (s *Segment[T]) Frame(offset, size int) []byte {
	return s.buf[offset : offset+size : offset+size]
}

// Commit publishes a reserved frame, and waits for all frames before it. It
// returns false only after Abort.
func (s *Segment[T]) Commit(offset, size int) bool {
	start, end := uint64(offset), uint64(offset+size)
	for range spins {
		if s.head.Load() == start {
			// Either we see a watcher's count, or it sees this store.
			if s.head.Store(end); s.watchers.Load() > 0 {
				s.wake()
			}
			return true
		}
	}
	return s.park(start, end)
}

// Head returns the offset before which every frame is committed.
func (s *Segment[T]) Head() int { return int(s.head.Load()) }

// Poll returns the committed frames from offset on. It never blocks.
func (s *Segment[T]) Poll(offset int) []byte { return s.buf[offset:s.Head()] }

// Seal refuses further frames and waits for those reserved. If it returns
// true, no producer touches the segment's memory again.
func (s *Segment[T]) Seal() bool {
	s.Reserve(len(s.buf) + 1)
	s.watchers.Add(1)
	defer s.watchers.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.await(&s.end)
}

// Abort reports that a reserved frame will never be committed. Whoever waits
// behind it gives up.
func (s *Segment[T]) Abort() {
	s.mu.Lock()
	s.aborted = true
	s.mu.Unlock()
	s.moved.Broadcast()
}

// park leaves a frame for another to move head over, and sleeps until it has.
func (s *Segment[T]) park(start, end uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parked[start] = end
	s.watchers.Add(1)
	if s.advance() {
		s.moved.Broadcast()
	}
	return s.await(&end)
}

// await sleeps until head reaches goal. It needs the lock, which guards goal.
func (s *Segment[T]) await(goal *uint64) bool {
	for s.head.Load() < *goal {
		if s.aborted {
			return false
		}
		s.moved.Wait()
	}
	return true
}

// wake follows a move of head that somebody may be watching for.
func (s *Segment[T]) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance()
	s.moved.Broadcast()
}

// advance moves head over the parked frames at it. It needs the lock.
func (s *Segment[T]) advance() (moved bool) {
	for {
		head := s.head.Load()
		end, ok := s.parked[head]
		if !ok {
			return moved
		}
		delete(s.parked, head)
		s.watchers.Add(-1)
		s.head.Store(end)
		moved = true
	}
}
