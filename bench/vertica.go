package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/verticasim"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/vertica"
)

// verticaSuite counts what the Vertica source asks of the simulator. No real
// server has been measured, so nothing here is a time. The source feeds a log
// that drops its changes. A row is an integer key and 200 bytes of text.
//
// idle: the statements for each poll of ten tables while nothing is committed
// and no audit is due.
//
// inserts: the statements, besides the one for the epoch, of the poll after
// one commit of 100 new rows. They are a summary, a read and a recheck.
//
// deletes: the keys that are sent to find 10 deletes, as a share of the table.
// The rows of the summaries are noted beside it.
//
// memory: the peak heap, garbage included, of a snapshot with the default
// settings in a process of its own. The peer is the same on a tenth of the
// rows, and "the same" allows a quarter more for the collector's timing.
func verticaSuite() harness.Suite {
	b := new(verticaBench)
	return harness.Suite{
		Name:  "vertica",
		About: "The Vertica source, counted at the simulator. No real Vertica has been run.",
		Needs: []string{"WALRILL_TEST_POSTGRES_URL"},
		Setup: b.setup,
		Cases: []harness.Case{{
			Name: "idle", Title: "An idle poll of 10 tables", Unit: harness.Cost("queries"),
			Ours: b.idle, Targets: []harness.Target{harness.Limit(1)},
		}, {
			Name: "inserts", Title: "An insert-only window", Unit: harness.Cost("queries"),
			Ours: b.inserts, Targets: []harness.Target{harness.Limit(3)},
		}, {
			Name: "deletes", Title: "10 deletes in a large table", Unit: harness.Cost("% of the keys"),
			Ours: b.deletes, Targets: []harness.Target{harness.Limit(5)},
		}, {
			Name: "memory", Title: "Peak heap of a snapshot", Unit: harness.Bytes(), Isolated: true,
			Ours: verticaMemory("large"), Peers: []harness.Contender{{Name: "a tenth of the rows", Measure: verticaMemory("small")}},
			Targets: []harness.Target{harness.Times(1.25)},
		}},
	}
}

const verticaURLVariable = "WALRILL_BENCH_VERTICA_URL"

type verticaBench struct {
	db   *verticasim.Database
	rows int // in the table "large"

	polls, others, summaryRows, keyRows atomic.Int64
}

func (b *verticaBench) setup(r *harness.Run) error {
	server, err := verticasim.Start(r.Context(), verticasim.Options{Postgres: os.Getenv("WALRILL_TEST_POSTGRES_URL")})
	if err != nil {
		return err
	}
	r.Cleanup(func() { _ = server.Close() })
	b.db, b.rows = server.Database("bench"), r.Size(20_000, 1_000_000)
	b.db.SetHooks(verticasim.Hooks{After: b.count})
	const columns = "(id INT PRIMARY KEY, v VARCHAR(200));"
	sql := "ALTER DATABASE DEFAULT SET HistoryRetentionTime = 86400; CREATE TABLE large " + columns + "CREATE TABLE small " + columns
	for i := range 10 {
		sql += fmt.Sprintf("CREATE TABLE tiny%d %s INSERT INTO tiny%[1]d VALUES (0, '');", i, columns)
	}
	sql += "INSERT INTO large VALUES (1, REPEAT('x', 200));"
	for n := 1; n < b.rows; n *= 2 {
		sql += fmt.Sprintf("INSERT INTO large SELECT id + %d, v FROM large WHERE id <= %d;", n, b.rows-n)
	}
	sql += fmt.Sprint("INSERT INTO small SELECT * FROM large WHERE id <= ", b.rows/10)
	return errors.Join(b.db.Exec(r.Context(), sql), os.Setenv(verticaURLVariable, b.db.URL()))
}

func (b *verticaBench) count(sql string, rows int64) {
	if strings.Contains(sql, "v_monitor.system") {
		b.polls.Add(1)
		return
	}
	if b.others.Add(1); strings.Contains(sql, "GROUP BY") {
		b.summaryRows.Add(rows)
	} else if strings.HasPrefix(sql, "AT EPOCH") {
		b.keyRows.Add(rows)
	}
}

// after lets the source catch up, runs sql, and counts for so many polls,
// which must bring the given number of changes.
func (b *verticaBench) after(r *harness.Run, tables, sql string, polls int, changes int64) error {
	config := vertica.Config{
		URL: b.db.URL(), Tables: sources.ParseTables(tables), Snapshot: sources.SnapshotNever,
		PollInterval: 10 * time.Millisecond, AuditInterval: time.Hour,
	}
	log := new(droppingLog)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	round, err := 0, error(nil)
	log.reached = func() { // the source waits for this call, so no poll is under way
		if round++; round == 1 {
			for _, n := range []*atomic.Int64{&b.polls, &b.others, &b.summaryRows, &b.keyRows} {
				n.Store(0)
			}
			err = b.db.Exec(ctx, sql)
		}
		if err != nil || round > polls {
			cancel()
		}
	}
	if ended := vertica.New(config).Run(ctx, log); err != nil || round <= polls {
		return errors.Join(err, ended)
	}
	if got := log.changes.Load(); got != changes {
		return fmt.Errorf("%d changes, want %d", got, changes)
	}
	return nil
}

func (b *verticaBench) idle(r *harness.Run) (float64, error) {
	const polls = 50
	err := b.after(r, "tiny*", "", polls, 0)
	return float64(b.polls.Load()+b.others.Load()) / polls, err
}

func (b *verticaBench) inserts(r *harness.Run) (float64, error) {
	err := b.after(r, "tiny0", "INSERT INTO tiny0 SELECT id + (SELECT MAX(id) FROM tiny0), v FROM small LIMIT 100", 2, 100)
	return float64(b.others.Load()), err
}

func (b *verticaBench) deletes(r *harness.Run) (float64, error) {
	err := b.after(r, "large", "DELETE FROM large WHERE id > (SELECT MAX(id) - 10 FROM large)", 2, 10)
	r.Notef("%d keys and %d rows of summaries, of %d rows", b.keyRows.Load(), b.summaryRows.Load(), b.rows)
	return 100 * float64(b.keyRows.Load()) / float64(b.rows), err
}

func verticaMemory(table string) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		log := &droppingLog{reached: func() {}}
		source := vertica.New(vertica.Config{
			URL: os.Getenv(verticaURLVariable), Tables: sources.Tables{table}, Snapshot: sources.SnapshotInitialOnly,
			ChunkBytes: int64(r.Size(160<<10, 0)), // both tables must fill the readers' pages
		})
		peak, err := harness.PeakHeap(func() error { return source.Run(r.Context(), log) })
		if r.Notef("%d rows", log.changes.Load()); err == nil && log.changes.Load() == 0 {
			err = errors.New("the snapshot has no rows")
		}
		return float64(peak), err
	}
}

// A droppingLog counts a source's changes and keeps nothing.
type droppingLog struct {
	sources.Log // the rest is not called
	reached     func()
	changes     atomic.Int64
}

func (l *droppingLog) Logger() *slog.Logger                        { return slog.New(slog.DiscardHandler) }
func (l *droppingLog) State() sources.State                        { return nil }
func (l *droppingLog) Mark() sources.Mark                          { return 0 }
func (l *droppingLog) Reached(sources.Mark)                        { l.reached() }
func (l *droppingLog) Waiting() <-chan struct{}                    { return nil }
func (l *droppingLog) Requests() <-chan sources.Request            { return nil }
func (l *droppingLog) Report(sources.Progress)                     {}
func (l *droppingLog) Attempt() int                                { return 1 }
func (l *droppingLog) Begin() sources.Tx                           { return l }
func (l *droppingLog) Vet(*event.Change) error                     { return nil }
func (l *droppingLog) Excludes(string, *event.Schema, string) bool { return false }
func (l *droppingLog) Abort()                                      {}

func (l *droppingLog) ReportSnapshots(iter.Seq[sources.TableSnapshot]) {}

func (l *droppingLog) Add(_ context.Context, changes ...event.Change) error {
	for i := range changes {
		if !changes[i].Op.OfTable() {
			l.changes.Add(1)
		}
	}
	return nil
}

func (l *droppingLog) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	return 1, l.Add(ctx, b.Changes...)
}
