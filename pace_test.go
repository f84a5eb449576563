package walrill

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/base/contract"
)

// A gatherer asks for its flush a while after the first event that it holds.
type gatherer struct {
	wait    time.Duration
	due     time.Time
	held    int
	got     chan int // what it holds after each batch
	flushed chan int
	failing atomic.Bool
}

func (g *gatherer) OnEvents(ctx context.Context, events []Event) error {
	if g.held == 0 {
		g.due = time.Now().Add(g.wait)
	}
	contract.FlushAt(ctx, g.due)
	g.held += len(events)
	g.got <- g.held
	return nil
}

func (g *gatherer) Flush(context.Context) error {
	held := g.held
	if g.held = 0; g.failing.Load() {
		return errors.New("down")
	}
	g.flushed <- held
	return nil
}

func TestADestinationPutsItsFlushOff(t *testing.T) {
	start := func(t *testing.T, wait time.Duration, opts ...ConsumeOption) (e *Engine, g *gatherer, add func(), ended chan error) {
		e, g = open(t, t.TempDir(), Options{}), &gatherer{wait: wait, got: make(chan int, 100), flushed: make(chan int, 100)}
		ended = make(chan error, 1)
		go func() { ended <- e.Consume(t.Context(), "c", g, opts...) }()
		return e, g, func() {
			_, err := e.Append(t.Context(), Change{Op: Insert, Table: "t"})
			must(t, err)
			<-g.got
			time.Sleep(5 * time.Millisecond) // time to flush, if it would
		}, ended
	}
	t.Run("until somebody waits, or it stops", func(t *testing.T) {
		e, g, add, ended := start(t, time.Hour, FlushInterval(time.Nanosecond))
		add()
		add()
		must(t, e.Wait(t.Context(), "c", Newest))
		add()
		add()
		add()
		must(t, errors.Join(e.Shutdown(t.Context()), <-ended))
		if first, second := <-g.flushed, <-g.flushed; first != 2 || second != 3 {
			t.Errorf("it flushed %d events and then %d, want 2 and 3", first, second)
		}
	})
	t.Run("until it is due", func(t *testing.T) {
		_, g, add, _ := start(t, 50*time.Millisecond)
		began := time.Now()
		add()
		if <-g.flushed; time.Since(began) < g.wait {
			t.Errorf("it flushed after %s", time.Since(began))
		}
	})
	t.Run("until the log is full", func(t *testing.T) {
		e, ctx := open(t, t.TempDir(), Options{MaxDiskBytes: 4 * minSegmentSize}), bounded(t)
		g := &gatherer{wait: time.Hour, got: make(chan int, 1000), flushed: make(chan int, 1000)}
		go e.Consume(ctx, "c", g) //nolint:errcheck // the appends fail without it
		row := make([]byte, minSegmentSize/4)
		for appended := 0; appended < 50; {
			rand.Read(row) // which no compression makes room of
			if _, err := e.Append(ctx, Change{Op: Insert, Table: "t", After: row}); errors.Is(err, ErrFull) && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			} else {
				must(t, err)
				appended++
			}
		}
	})
	t.Run("and still gives up", func(t *testing.T) {
		_, g, add, ended := start(t, 20*time.Millisecond, MaxAttempts(3))
		g.failing.Store(true)
		add()
		if err := <-ended; err == nil {
			t.Error("no error")
		}
	})
}
