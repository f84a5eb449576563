// Package retry holds the one retry policy that consumers and sources share.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks err as one that no retry can cure. It returns nil for nil.
func Permanent(err error) error {
	if err == nil || IsPermanent(err) {
		return err
	}
	return permanent{err}
}

// IsPermanent reports whether err, or one that it wraps, is marked Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanent](err)
	return ok
}

type delayed struct {
	error
	wait time.Duration
}

func (d delayed) Unwrap() error { return d.error }

// After asks that err is not retried sooner than after d.
func After(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return delayed{err, d}
}

// The default pauses: the first, which doubles, and the longest.
const (
	First   = 20 * time.Millisecond
	Longest = 10 * time.Second
)

// Backoff paces the attempts of one operation.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// NewBackoff returns a Backoff whose jittered pauses double from first to longest.
func NewBackoff(first, longest time.Duration) *Backoff {
	return &Backoff{backoff.ExponentialBackOff{
		InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25,
	}}
}

// Next returns the pause to take after err.
func (b *Backoff) Next(err error) time.Duration {
	d, _ := errors.AsType[delayed](err)
	return max(b.pauses.NextBackOff(), d.wait)
}

// Reset goes back to the first pause, after a success.
func (b *Backoff) Reset() { b.pauses.Reset() }

// Sleep waits for d, or returns ctx.Err() when ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// UntilBeat returns the time to the clock's next multiple of every. Polls that go by
// it wake an idle process together, and waking costs more than most of them do.
func UntilBeat(every time.Duration) time.Duration {
	return every - time.Duration(time.Now().UnixNano())%every
}

// Panicked turns what a user's code panicked with into a permanent error.
func Panicked(value any) error {
	if err, ok := value.(error); ok {
		return Permanent(fmt.Errorf("panic: %w", err))
	}
	return Permanent(fmt.Errorf("panic: %v", value))
}
