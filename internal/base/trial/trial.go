// Package trial holds a source or a consumer between the checks of its start and
// its first effect. Whoever replaces several at once can so learn that all would
// run, and otherwise cancel them and go back to those it had.
//
// The engine holds a source at its first write to the log. One that changes its
// database before that calls Pass itself.
package trial

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Trial is that of one call of Capture, Consume, Backup or Follow. A nil one
// holds nothing up.
type Trial struct {
	pass           sync.Once
	passed, opened chan struct{}
	admitted       atomic.Bool
}

// New returns a trial that is pending.
func New() *Trial { return &Trial{passed: make(chan struct{}), opened: make(chan struct{})} }

type key struct{}

// With puts the call that is given the context on trial.
func With(ctx context.Context, t *Trial) context.Context { return context.WithValue(ctx, key{}, t) }

// From returns what With was given, or nil.
func From(ctx context.Context) *Trial {
	t, _ := ctx.Value(key{}).(*Trial)
	return t
}

// Pending reports whether the call must still leave no trace.
func (t *Trial) Pending() bool { return t != nil && !t.admitted.Load() }

// Pass says that the checks are passed, and waits for Admit.
func (t *Trial) Pass(ctx context.Context) error {
	if !t.Pending() {
		return nil
	}
	t.pass.Do(func() { close(t.passed) })
	select {
	case <-t.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Passed is closed once Pass has been called.
func (t *Trial) Passed() <-chan struct{} { return t.passed }

// Admit lets the call go on, whether or not it has passed yet.
func (t *Trial) Admit() {
	if t != nil && !t.admitted.Swap(true) {
		close(t.opened)
	}
}
