package ringbuf

import "sync/atomic"

// A Ring is a succession of segments, of which the newest takes frames. Each
// carries a value of its owner's, of type T.
type Ring[T any] struct {
	current atomic.Pointer[Segment[T]]
}

// Current returns the newest segment, or nil before the first Rotate.
func (r *Ring[T]) Current() *Segment[T] { return r.current.Load() }

// Rotate makes buf the newest segment. The one before must be sealed. The first
// size bytes are reserved for the caller, so that whoever pays for a rotation
// is sure to get room. Only one goroutine may rotate at a time.
func (r *Ring[T]) Rotate(buf []byte, owner T, size int) *Segment[T] {
	s := &Segment[T]{Owner: owner, buf: buf, parked: map[uint64]uint64{}, end: unsealed}
	s.moved.L = &s.mu
	s.tail.Store(uint64(size))
	r.current.Store(s)
	return s
}
