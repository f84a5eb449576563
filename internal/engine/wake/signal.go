// Package wake lets goroutines sleep until a counter moves, at the cost of one
// atomic load to whoever moves it while nobody sleeps.
package wake

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Bell holds one pending wake-up. Rings that nobody has heard merge.
type Bell chan struct{}

// NewBell returns a silent Bell.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// A Signal rings the bells that were armed since it last fired. A sleeper
// arms, checks its condition again, and only then sleeps.
type Signal struct {
	armed atomic.Bool
	mu    sync.Mutex
	bells map[Bell]struct{}
}

// Arm has the next Fire ring b.
func (s *Signal) Arm(b Bell) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bells == nil {
		s.bells = map[Bell]struct{}{}
	}
	s.bells[b] = struct{}{}
	s.armed.Store(true)
}

// Disarm undoes Arm.
func (s *Signal) Disarm(b Bell) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.bells, b)
}

// Fire is called after the change that sleepers wait for.
func (s *Signal) Fire() {
	if s.armed.Load() {
		s.ring()
	}
}

func (s *Signal) ring() {
	if !s.armed.Swap(false) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for b := range s.bells {
		b.Ring()
	}
	if len(s.bells) > 64 {
		s.bells = nil // walking a map costs what it once held
	}
	clear(s.bells)
}

// Until sleeps until done reports true, or returns ctx.Err().
func (s *Signal) Until(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	b := NewBell()
	defer s.Disarm(b)
	for {
		if s.Arm(b); done() {
			return nil
		}
		select {
		case <-b:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A Mutex may be held across a wait for a timer. Unlike a sync.Mutex, one that is
// contended lets time pass under testing/synctest.
type Mutex chan struct{}

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Lock waits for the mutex.
func (m Mutex) Lock() { m <- struct{}{} }

// Unlock frees it.
func (m Mutex) Unlock() { <-m }

// TryLock takes the mutex if it is free.
func (m Mutex) TryLock() bool {
	select {
	case m <- struct{}{}:
		return true
	default:
		return false
	}
}
