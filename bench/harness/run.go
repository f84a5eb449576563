package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// ErrSkipped, wrapped with a reason, leaves a measurement out without failing.
var ErrSkipped = errors.New("skipped")

// A Run is what one measurement, or one Setup, has to work with.
type Run struct {
	// Quick asks for a size that ends within about a second.
	Quick bool
	// Dir is an empty directory on the disk under test. It is removed afterwards.
	Dir string

	cold     bool
	ctx      context.Context
	suite    string
	notes    []string
	cleanups []func()
}

// Context ends on an interrupt, and when the measurement has returned.
func (r *Run) Context() context.Context { return r.ctx }

// Size returns quick under --quick, and otherwise full.
func (r *Run) Size(quick, full int) int {
	if r.Quick {
		return quick
	}
	return full
}

// Duration is as Size, for a length of time.
func (r *Run) Duration(quick, full time.Duration) time.Duration {
	if r.Quick {
		return quick
	}
	return full
}

// Notef adds a remark to the figure, such as the CPU time that it cost.
func (r *Run) Notef(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// Cleanup has f called at the end, the last registered first.
func (r *Run) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

// with calls f with a new Run, and cleans up after it.
func (o Options) with(ctx context.Context, suite string, f func(*Run) error) error {
	dir, err := os.MkdirTemp(o.Dir, "walrill-bench-")
	if err != nil {
		return fmt.Errorf("%w; name a writable directory with --dir", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	r := &Run{Quick: o.Quick, cold: o.Cold, Dir: dir, ctx: ctx, suite: suite}
	err = f(r)
	cancel()
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	return errors.Join(err, os.RemoveAll(dir))
}
