package ringbuf

import (
	"encoding/binary"
	"runtime"
	"sync"
	"testing"
	"time"
)

// Producers lap a ring of three small buffers on the heap, where the race
// detector sees every byte, while one consumer polls and hands them back.
func TestProducersAndOneConsumer(t *testing.T) {
	const producers, each, segmentSize = 16, 2000, 1024
	type lap struct{ sealed chan struct{} }
	var (
		ring     Ring[lap]
		rotating sync.Mutex
		free     = make(chan []byte, 3)
		laps     = make(chan *Segment[lap], 3)
	)
	for range cap(free) {
		free <- make([]byte, segmentSize)
	}
	seal := func() {
		if s := ring.Current(); s != nil && s.Seal() {
			close(s.Owner.sealed)
		}
	}
	try := func(size int) (s *Segment[lap], offset int, ok bool) {
		if s = ring.Current(); s != nil {
			offset, ok = s.Reserve(size)
		}
		return s, offset, ok
	}
	reserve := func(size int) (*Segment[lap], int) {
		if s, offset, ok := try(size); ok {
			return s, offset
		}
		rotating.Lock()
		defer rotating.Unlock()
		if s, offset, ok := try(size); ok {
			return s, offset
		}
		seal()
		s := ring.Rotate(<-free, lap{make(chan struct{})}, size)
		laps <- s
		return s, 0
	}

	var wg sync.WaitGroup
	for p := range producers {
		wg.Go(func() {
			for n := range each {
				size := 12 + (p+n)%120
				s, offset := reserve(size)
				frame := s.Frame(offset, size)
				binary.LittleEndian.PutUint32(frame, uint32(size))
				binary.LittleEndian.PutUint32(frame[4:], uint32(p))
				if n%50 == 0 {
					runtime.Gosched() // leave a hole for others to queue behind
				}
				binary.LittleEndian.PutUint32(frame[size-4:], uint32(n))
				if !s.Commit(offset, size) || s.Head() < offset+size {
					t.Errorf("Commit returned before the head had passed")
				}
			}
		})
	}
	go func() {
		wg.Wait()
		seal()
		close(laps)
	}()

	var next [producers]uint32
	for s := range laps {
		for offset, last := 0, false; !last; runtime.Gosched() {
			select {
			case <-s.Owner.sealed:
				last = true
			default:
			}
			for frames := s.Poll(offset); len(frames) > 0; {
				size, p := int(binary.LittleEndian.Uint32(frames)), binary.LittleEndian.Uint32(frames[4:])
				if n := binary.LittleEndian.Uint32(frames[size-4:]); n != next[p] {
					t.Fatalf("producer %d: got frame %d, want frame %d", p, n, next[p])
				}
				next[p]++
				frames, offset = frames[size:], offset+size
			}
		}
		free <- s.buf
	}
	for p, n := range next {
		if n != each {
			t.Errorf("producer %d: got %d frames", p, n)
		}
	}
}

// behindAHole commits a second frame while the first is only reserved.
func behindAHole(t *testing.T) (*Segment[int], chan bool) {
	s := new(Ring[int]).Rotate(make([]byte, 64), 0, 16)
	offset, _ := s.Reserve(48) // to the very end
	done := make(chan bool, 2)
	go func() { done <- s.Commit(offset, 48) }()
	go func() { done <- s.Seal() }()
	select {
	case <-done:
		t.Fatal("a call returned with a hole before it")
	case <-time.After(50 * time.Millisecond):
	}
	if len(s.Poll(0)) != 0 {
		t.Fatal("a frame behind a hole was polled")
	}
	return s, done
}

func TestCommitWaitsForEarlierFrames(t *testing.T) {
	s, done := behindAHole(t)
	if !s.Commit(0, 16) || !<-done || !<-done || len(s.Poll(0)) != 64 {
		t.Fatal("filling the hole did not release the others")
	}
	if _, ok := s.Reserve(8); ok {
		t.Fatal("a sealed segment took a frame")
	}
}

func TestAbortReleasesWaiters(t *testing.T) {
	s, done := behindAHole(t)
	s.Abort()
	if first, second := <-done, <-done; first || second {
		t.Fatal("a frame behind an abandoned one was acknowledged")
	}
}
