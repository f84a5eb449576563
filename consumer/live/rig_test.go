package live_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/live"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/sources/postgres"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is an engine, with the test's context.
type rig struct {
	t   *testing.T
	ctx context.Context
	eng *walrill.Engine
}

func newRig(t *testing.T) rig {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	eng, err := walrill.Open(t.TempDir(), walrill.Options{Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must(t, err)
	t.Cleanup(func() { must(t, eng.Close()) })
	return rig{t, ctx, eng}
}

// start runs a task until stop, or the test's end.
func (r rig) start(task walrill.Task) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	ended := make(chan error, 1)
	go func() { ended <- task.Run(ctx, r.eng) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			r.t.Errorf("%T ended with %v", task, err)
		}
	})
	r.t.Cleanup(stop)
	return stop
}

func shop(db *pgtest.DB) walrill.Task {
	return walrill.Capturing("shop", postgres.New(postgres.Config{URL: db.URL}))
}

func keep[K comparable, V any](r rig, table string) *live.Table[K, V] {
	t := live.New[K, V](live.Config{Source: "shop", Table: table})
	r.start(t)
	return t
}

// expect fails unless the table has these rows, once it has caught up.
func expect[K comparable, V any](r rig, table *live.Table[K, V], want string) {
	r.t.Helper()
	must(r.t, table.Sync(r.ctx))
	rows, err := table.Rows()
	if got := fmt.Sprint(maps.Collect(rows.All())); got != "map["+want+"]" || err != nil {
		r.t.Fatalf("got %.300s, %v; want %.300s", got, err, want)
	}
}

// expectFault fails unless Sync, a read and the engine's Stats all give a cause.
func expectFault[K comparable, V any](r rig, table *live.Table[K, V], state error, cause string) {
	r.t.Helper()
	synced := table.Sync(r.ctx)
	_, read := table.Rows()
	for _, err := range []error{synced, read} {
		if !errors.Is(err, state) || !strings.Contains(err.Error(), cause) || r.ctx.Err() != nil {
			r.t.Fatalf("got %v; want that it %v: %s", err, state, cause)
		}
	}
	var held []string
	for _, c := range r.eng.Stats().Consumers {
		for _, note := range c.Held {
			held = append(held, note.Text)
		}
	}
	if !strings.Contains(strings.Join(held, "\n"), cause) {
		r.t.Fatalf("Stats shows %q as held; want %s", held, cause)
	}
}

func (r rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.t.Fatalf("it never came about that %s", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
