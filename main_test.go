package walrill

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds every wait. Only a failing test comes near it.
const patience = time.Minute

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func inBothDurabilities(t *testing.T, test func(*testing.T, Options)) {
	for _, d := range []Durability{Fsync, LogOnly} {
		t.Run(d.String(), func(t *testing.T) {
			t.Parallel()
			test(t, Options{Durability: d})
		})
	}
}

// open opens an engine with small segments, which the test's end closes.
func open(t *testing.T, dir string, opts Options) *Engine {
	t.Helper()
	if opts.SegmentSize == 0 {
		opts.SegmentSize = minSegmentSize
	}
	opts.Logger = quiet()
	e, err := Open(dir, opts)
	must(t, err)
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func openDir(t *testing.T, dir string) *Dir {
	t.Helper()
	d, err := OpenDir(dir)
	must(t, err)
	return d
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// A call is a blocking call on a goroutine of its own.
type call struct {
	cancel context.CancelFunc
	wait   func() error
}

func start(t *testing.T, f func(context.Context) error) call {
	ctx, cancel := context.WithCancel(bounded(t))
	result := make(chan error, 1)
	go func() { result <- f(ctx) }()
	c := call{cancel, sync.OnceValue(func() error { return <-result })}
	t.Cleanup(func() { _ = c.stop() })
	return c
}

func (c call) stop() error {
	c.cancel()
	return c.wait()
}

func consume(t *testing.T, e *Engine, name string, c Consumer, opts ...ConsumeOption) call {
	return start(t, func(ctx context.Context) error { return e.Consume(ctx, name, c, opts...) })
}

// row is change number n, of about a kilobyte.
func row(n int) Change {
	return Change{Op: Insert, Table: "t", Key: fmt.Append(nil, n), After: make([]byte, 1000)}
}

// appendRows appends the rows from one number up to another, and returns the
// position of each.
func appendRows(t *testing.T, e *Engine, from, to int) []Position {
	t.Helper()
	var positions []Position
	for n := from; n < to; n++ {
		p, err := e.Append(t.Context(), row(n))
		must(t, err)
		positions = append(positions, p)
	}
	return positions
}

func keysOf(events []Event) []string {
	var keys []string
	for _, e := range events {
		keys = append(keys, string(e.Key))
	}
	return keys
}

func wantRows(t *testing.T, got []string, from, to int) {
	t.Helper()
	var want []string
	for n := from; n < to; n++ {
		want = append(want, fmt.Sprint(n))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %d rows %.200s, want those from %d up to %d", len(got), fmt.Sprint(got), from, to)
	}
}

func collect(events iter.Seq2[Event, error]) (all []Event, err error) {
	for e, err := range events {
		if err != nil {
			return all, err
		}
		all = append(all, e.Clone())
	}
	return all, nil
}

func replayAll(t *testing.T, e *Engine, after Position) []Event {
	t.Helper()
	events, err := collect(e.Replay(bounded(t), after))
	must(t, err)
	return events
}

// A recorder is a consumer that keeps its batches.
type recorder struct {
	before func([]Event) error // may fail or block a batch

	mu      sync.Mutex
	batches [][]Event
}

func (r *recorder) OnEvents(_ context.Context, events []Event) error {
	if r.before != nil {
		if err := r.before(events); err != nil {
			return err
		}
	}
	batch := make([]Event, len(events))
	for i := range events {
		batch[i] = events[i].Clone()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches = append(r.batches, batch)
	return nil
}

func (r *recorder) events() []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.batches...)
}

func (r *recorder) keys() []string { return keysOf(r.events()) }

// stalled returns a recorder that blocks in its first batch until released.
func stalled(t *testing.T) (r *recorder, release func()) {
	gate := make(chan struct{})
	return &recorder{before: func([]Event) error {
		select {
		case <-gate:
		case <-t.Context().Done():
		}
		return nil
	}}, sync.OnceFunc(func() { close(gate) })
}

func consumerStats(s Stats, name string) ConsumerStats {
	for _, c := range s.Consumers {
		if c.Name == name {
			return c
		}
	}
	return ConsumerStats{}
}

func awaitMode(t *testing.T, e *Engine, name string, mode Mode) {
	t.Helper()
	eventually(t, name+" is "+string(mode), func() bool { return consumerStats(e.Stats(), name).Mode == mode })
}
