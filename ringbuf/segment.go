package ringbuf

import (
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// Align divides the size and the offset of every frame.
	Align = 8
	// FlagMask covers the bits of a frame's word that are not its size.
	FlagMask = Align - 1

	unsealed  = math.MaxUint64
	cacheLine = 128 // two lines of 64 bytes are fetched together
	// spins is about two microseconds: more than a running producer needs to
	// finish, and far less than it costs to sleep.
	spins = 4000
)

// A Segment is one lap of a Ring.
type Segment[T any] struct {
	Owner T
	buf   []byte
	_     [cacheLine]byte

	// Every producer writes both, so they share a line: one miss, not two.
	tail     atomic.Uint64 // reserved; past len(buf) once the segment is full
	head     atomic.Uint64 // committed with no hole
	sleepers atomic.Int32
	_        [cacheLine]byte

	mu      sync.Mutex
	moved   sync.Cond
	end     uint64 // where the last frame ends, once that is known
	aborted bool
}

// Reserve claims size bytes, a multiple of Align, and returns their offset.
// The caller must commit them promptly: later producers wait for it. After
// one refusal the segment refuses everything.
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

// Frame returns reserved bytes. The first four are Commit's.
func (s *Segment[T]) Frame(offset, size int) []byte {
	return s.buf[offset : offset+size : offset+size]
}

// Commit publishes the frame at offset, whose word is its size and flags, and
// waits for all frames before it. It returns false only after Abort.
func (s *Segment[T]) Commit(offset int, word uint32) bool {
	s.word(uint64(offset)).Store(littleEndian(word))
	start := uint64(offset)
	end := start + uint64(word&^FlagMask)
	for range spins {
		head := s.head.Load()
		if head >= end {
			return true
		}
		if head == start && s.head.CompareAndSwap(start, end) {
			if s.sleepers.Load() > 0 {
				s.wake()
			}
			return true
		}
	}
	return s.sleep(func() uint64 { return end })
}

// Head returns the offset before which every frame is committed.
func (s *Segment[T]) Head() int { return int(s.head.Load()) }

// Poll returns the committed frames from offset on. It never blocks.
func (s *Segment[T]) Poll(offset int) []byte { return s.buf[offset:s.Head()] }

// Seal refuses further frames and waits for those reserved. If it returns
// true, the segment never touches its memory again, except to be polled.
func (s *Segment[T]) Seal() bool {
	s.Reserve(len(s.buf) + Align)
	return s.sleep(func() uint64 { return s.end })
}

// Abort reports that a reserved frame will never be committed. Whoever waits
// behind it gives up.
func (s *Segment[T]) Abort() {
	s.mu.Lock()
	s.aborted = true
	s.mu.Unlock()
	s.moved.Broadcast()
}

// sleep waits until head reaches goal, which is evaluated under the lock.
func (s *Segment[T]) sleep(goal func() uint64) bool {
	// Either the producer that we wait for sees this count, or we see its word.
	s.sleepers.Add(1)
	defer s.sleepers.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.advance(); s.head.Load() < goal(); s.advance() {
		if s.aborted {
			return false
		}
		s.moved.Wait()
	}
	return true
}

func (s *Segment[T]) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance()
	s.moved.Broadcast()
}

// advance moves head over the committed frames of producers that are not
// running. It needs the lock, which keeps Seal from returning, and so the
// memory from going, while it reads.
func (s *Segment[T]) advance() {
	for !s.aborted {
		head := s.head.Load()
		if head >= min(s.end, uint64(len(s.buf))) {
			return
		}
		size := littleEndian(s.word(head).Load()) &^ FlagMask
		if size == 0 {
			return
		}
		if s.head.CompareAndSwap(head, head+uint64(size)) {
			s.moved.Broadcast()
		}
	}
}

func (s *Segment[T]) word(offset uint64) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&s.buf[offset]))
}

// littleEndian converts between the machine's byte order and the frame's.
func littleEndian(v uint32) uint32 {
	var b [4]byte
	binary.LittleEndian.PutUint32(b[:], v)
	return binary.NativeEndian.Uint32(b[:])
}
