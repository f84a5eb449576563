package walrill

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// remote runs a source that does what the test tells it to, and has caught up after each step.
func remote(t *testing.T, e *Engine, name string) (do func(func(context.Context, sources.Log) error), running call) {
	steps, results := make(chan func(context.Context, sources.Log) error), make(chan error)
	running = start(t, func(ctx context.Context) error {
		return e.Capture(ctx, name, sources.Func(func(ctx context.Context, log sources.Log) error {
			for {
				select {
				case step := <-steps:
					err := step(ctx, log)
					log.Reached(log.Mark())
					results <- err
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}))
	})
	return func(step func(context.Context, sources.Log) error) {
		t.Helper()
		steps <- step
		must(t, <-results)
	}, running
}

func committing(changes ...Change) func(context.Context, sources.Log) error {
	return func(ctx context.Context, log sources.Log) error {
		_, err := log.Commit(ctx, sources.Batch{Changes: changes, Put: sources.State{"at": []byte("1")}})
		return err
	}
}

func TestTableFigures(t *testing.T) {
	path, committed := t.TempDir(), time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	e := open(t, path, Options{})
	do, _ := remote(t, e, "shop")
	created := func(table string) Change {
		return Change{Op: DDL, Table: table, Schema: tableCalled(table), DDL: &SchemaChange{Steps: []Step{{Kind: TableCreated}}}}
	}
	tx := &event.Tx{ID: "7", Time: committed}
	do(committing(created("empty"), created("orders"), created("users"),
		Change{Op: Insert, Table: "orders", Tx: tx}, Change{Op: Read, Table: "users", Tx: tx}, Change{Op: Delete, Table: "orders", Tx: tx}))
	do(func(ctx context.Context, log sources.Log) error {
		log.ReportSnapshots(slices.Values([]sources.TableSnapshot{{Table: "users", RowsDone: 1, RowsTotal: 5}}))
		log.ReportBacklog(sources.Backlog{Size: 9, Unit: sources.BacklogBytes})
		log.HoldBack("odd", errors.New("it has no key"))
		aborted := log.Begin()
		defer aborted.Abort()
		return aborted.Add(ctx, Change{Op: Update, Table: "orders"})
	})
	do(committing(Change{Op: Read, Table: "users"}))
	want := []sources.TableStats{
		{Name: "empty", State: sources.TableStreaming},
		{Name: "odd", State: sources.TableHeldBack},
		{Name: "orders", State: sources.TableStreaming, Inserts: 1, Deletes: 1, LastChange: committed},
		{Name: "users", State: sources.TableCopying, Reads: 2, RowsDone: 1, RowsTotal: 5},
	}
	if got := sourceStats(e); !slices.Equal(got.Tables, want) || got.Backlog.Size != 9 {
		t.Fatalf("got %+v", got)
	}
	outside := func() SourceStats {
		s, err := openDir(t, path).Stats()
		must(t, err)
		return s.Sources[0]
	}
	eventually(t, "another process sees the same", func() bool { return reflect.DeepEqual(outside(), sourceStats(e)) })

	must(t, e.Close())
	if got := outside(); got.Tables[2].State != sources.TableStopped || got.Tables[2].Inserts != 1 || got.Backlog != nil {
		t.Fatalf("with no host: %+v", got)
	}

	e = open(t, path, Options{})
	do, running := remote(t, e, "shop")
	do(committing())
	want = []sources.TableStats{want[0], {Name: "orders", State: sources.TableStreaming, LastChange: committed}, {Name: "users", State: sources.TableStreaming}}
	if got := sourceStats(e).Tables; !slices.Equal(got, want) {
		t.Fatalf("after a restart: %+v", got)
	}

	running.cancel()
	wantErr(t, running.wait(), context.Canceled)
	must(t, e.RemoveSource("shop"))
	do, _ = remote(t, e, "shop")
	if do(committing()); sourceStats(e).Tables != nil || outside().Tables != nil {
		t.Fatalf("a new source has the tables of the one removed: %+v", sourceStats(e).Tables)
	}
}

func TestAFailedSourcesBacklogIsWatchedUntilItsRemovalOrTheClose(t *testing.T) {
	path, broken := t.TempDir(), errors.New("broken")
	e := open(t, path, Options{})
	// fail returns the context of a measurement that begins after Capture has returned.
	fail := func(name string) context.Context {
		asked := make(chan context.Context)
		wantErr(t, e.Capture(t.Context(), name, sources.Func(func(ctx context.Context, log sources.Log) error {
			log.WatchBacklog(time.Millisecond, func(ctx context.Context) (sources.Backlog, error) {
				select {
				case asked <- ctx:
					<-ctx.Done()
				case <-ctx.Done():
				}
				return sources.Backlog{}, ctx.Err()
			})
			log.ReportBacklog(sources.Backlog{Size: 9})
			return errors.Join(committing()(ctx, log), sources.Permanent(broken))
		})), broken)
		return <-asked
	}
	removed, kept := fail("removed"), fail("kept")
	must(t, e.RemoveSource("removed"))
	eventually(t, "the removal ends the watch", func() bool { return removed.Err() != nil })
	if got := sourceStats(e); got.Phase != sources.PhaseFailed || got.Backlog == nil {
		t.Fatalf("after the failure: %+v", got)
	}
	must(t, e.Close())
	if s, err := openDir(t, path).Stats(); err != nil || kept.Err() == nil || s.Sources[0].Backlog != nil {
		t.Fatalf("after Close: %+v, %v; the watch: %v", s.Sources, err, kept.Err())
	}
}

// A slowCommitter takes events at once, and commits them when it is let.
type slowCommitter struct{ let chan struct{} }

func (slowCommitter) OnEvents(context.Context, []Event) error { return nil }

func (c slowCommitter) Flush(ctx context.Context) error {
	select {
	case <-c.let:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestEndToEndLagLastsUntilTheDestinationCommits(t *testing.T) {
	path := t.TempDir()
	e := open(t, path, Options{})
	do, _ := remote(t, e, "shop")
	do(committing())
	buffering := slowCommitter{make(chan struct{})}
	consume(t, e, "buffering", buffering)
	consume(t, e, "direct", ConsumerFunc(func(context.Context, []Event) error { return nil }))
	do(committing(Change{Op: Insert, Table: "orders", Tx: &event.Tx{ID: "1", Time: time.Now().Add(-time.Hour)}}))

	anHour := func(seconds float64) bool { return seconds >= 3600 && seconds < 4000 }
	eventually(t, "both have the event", func() bool {
		s := e.Stats()
		return consumerStats(s, "buffering").Events == 1 && consumerStats(s, "direct").Events == 1 && consumerStats(s, "direct").LagBytes == 0
	})
	if c := consumerStats(e.Stats(), "buffering"); !anHour(c.EndToEndSeconds) || c.LagSeconds > 400 || c.EndToEnd.Count != 0 {
		t.Errorf("before its commit: %+v", c)
	}
	eventually(t, "another process sees the lag", func() bool {
		s, err := openDir(t, path).Stats()
		return err == nil && anHour(consumerStats(s, "buffering").EndToEndSeconds)
	})
	close(buffering.let)
	for _, name := range []string{"buffering", "direct"} {
		eventually(t, name+" is current", func() bool { return consumerStats(e.Stats(), name).EndToEndSeconds == 0 })
		if h := consumerStats(e.Stats(), name).EndToEnd; h.Count != 1 || !anHour(h.Sum.Seconds()) || h.Buckets[22] != 1 || h.Bound(22) < time.Hour {
			t.Errorf("%s: %+v", name, h)
		}
	}
}

func TestEndToEndLagCountsWhatIsNotYetInTheLog(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	idle := ConsumerFunc(func(context.Context, []Event) error { return nil })
	consume(t, e, "all", idle)
	consume(t, e, "other", wrap.Select(idle, wrap.Selection{OnlySources: []string{"other"}}))
	behind := start(t, func(ctx context.Context) error {
		return e.Capture(ctx, "shop", sources.Func(func(ctx context.Context, log sources.Log) error {
			err := committing(Change{Op: Insert, Table: "orders", Tx: &event.Tx{ID: "1", Time: time.Now().Add(-time.Hour)}})(ctx, log)
			<-ctx.Done()
			return err
		}))
	})
	lags := func() string {
		s := e.Stats()
		all, other := consumerStats(s, "all"), consumerStats(s, "other")
		return fmt.Sprint(all.Events, all.LagBytes, all.EndToEndSeconds >= 3600, all.EndToEndUnknown, other.EndToEndSeconds, other.EndToEndUnknown)
	}
	eventually(t, "the source's lag is that of its own consumer alone", func() bool { return lags() == "1 0 true false 0 false" })
	behind.cancel()
	eventually(t, "the lag is unknown", func() bool { return lags() == "1 0 false true 0 false" })
}

func TestASourceIsBehindWhileALargeTransactionArrives(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	do, _ := remote(t, e, "shop")
	do(committing())
	do(func(ctx context.Context, log sources.Log) error {
		large := log.Begin()
		defer large.Abort()
		c := Change{Op: Insert, Table: "orders", After: make([]byte, 5<<20), Tx: &event.Tx{ID: "1", Time: time.Now().Add(-time.Hour)}}
		err := large.Add(ctx, c, c)
		if lag := sourceStats(e).LagSeconds; lag < 3600 {
			t.Errorf("it is %v seconds behind", lag)
		}
		return err
	})
}
