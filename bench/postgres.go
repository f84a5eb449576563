package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

// postgresSuite measures the PostgreSQL source with its default settings, into
// a log with Fsync, over loopback TCP. Rows have six columns and about 90 bytes
// of text. Our clock runs from Capture until all is logged and durable, so it
// includes connecting and checking.
//
// stream: a backlog of transactions of 1,000 inserts. The peer is
// pg_recvlogical with pgoutput, writing to /dev/null without fsync.
//
// snapshot: one keyed, vacuumed table. The peer is one COPY TO STDOUT whose
// output pgx discards.
//
// memory: the peak heap, garbage included, of a process that streams one
// transaction. The peer is the same with a tenth of the rows.
func postgresSuite() harness.Suite {
	return harness.Suite{
		Name:  "postgres",
		About: "The PostgreSQL source, into the log.",
		Needs: []string{"WALRILL_TEST_POSTGRES_URL", "WALRILL_TEST_POSTGRES_PREFIX"},
		Cases: []harness.Case{{
			Name: "stream", Title: "Stream into the log", Unit: harness.Rate("rows"), Targets: []harness.Target{harness.Times(2)},
			Ours: onTable(streamToLog), Peers: []harness.Contender{{Name: "pg_recvlogical", Measure: onTable(streamToNull)}},
		}, {
			Name: "snapshot", Title: "Snapshot into the log", Unit: harness.Rate("rows"), Targets: []harness.Target{harness.Times(0.6)},
			Ours: onTable(snapshotToLog), Peers: []harness.Contender{{Name: "COPY TO STDOUT", Measure: onTable(copyToNull)}},
		}, {
			Name: "memory", Title: "Heap on one transaction of 5 million rows", Unit: harness.Bytes(), Isolated: true,
			Targets: []harness.Target{harness.Limit(256e6)},
			Ours:    heapOfTransaction(1), Peers: []harness.Contender{{Name: "a tenth of the rows", Measure: heapOfTransaction(10)}},
		}},
	}
}

// A benchTable is the one table of a database that one measurement has to itself.
type benchTable struct {
	*harness.Run
	name, url string // of the database; its slot has that name too
}

func onTable(measure func(benchTable) (float64, error)) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		server := os.Getenv("WALRILL_TEST_POSTGRES_URL")
		u, err := url.Parse(server)
		if err != nil {
			return 0, errors.New("WALRILL_TEST_POSTGRES_URL is not a URL")
		}
		name := "bench_" + strings.ToLower(rand.Text())
		u.Path = "/" + name
		if err := runSQL(r.Context(), server, "CREATE DATABASE "+name); err != nil {
			return 0, err
		}
		r.Cleanup(func() { dropDatabase(server, name) })
		t := benchTable{r, name, u.String()}
		if err := t.exec(`CREATE TABLE orders (id bigint PRIMARY KEY, customer int, total numeric(10, 2), placed timestamptz, paid bool, note text);
			CREATE PUBLICATION bench FOR TABLE orders`); err != nil {
			return 0, err
		}
		return measure(t)
	}
}

func (t benchTable) exec(sql string, into ...any) error {
	return runSQL(t.Context(), t.url, sql, into...)
}

// fill inserts rows, so many to a transaction.
func (t benchTable) fill(rows, each int) error {
	return t.exec(fmt.Sprintf(`DO $$ BEGIN FOR low IN 1..%d BY %d LOOP
		INSERT INTO orders SELECT i, i %% 100000, i %% 99999 / 100.0, timestamptz '2026-01-01' + i * interval '1.234567 s', i %% 2 = 0, md5(i::text)
		FROM generate_series(low, low + %[2]d - 1) i; COMMIT; END LOOP; END $$`, rows, each))
}

// capture runs the source until it has caught up, and checks how many changes it logged.
func (t benchTable) capture(mode sources.SnapshotMode, want int) error {
	eng, err := walrill.Open(t.Dir, walrill.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer eng.Close()
	go eng.Capture(t.Context(), "bench", postgres.New(postgres.Config{URL: t.url, Slot: t.name, Publication: "bench", Snapshot: mode})) //nolint:errcheck // WaitSource returns it
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	if _, err := eng.WaitSource(ctx, "bench"); err != nil {
		return err
	}
	if want++; mode != sources.SnapshotNever { // the table is announced, and so is the end of its copy
		want++
	}
	if got := eng.Stats().Sources[0].Changes; got != uint64(want) {
		return fmt.Errorf("logged %d changes, want %d", got, want)
	}
	return eng.Sync(ctx)
}

// backlog makes the slot and then writes rows.
func (t benchTable) backlog(rows, each int) error {
	if err := t.exec("SELECT pg_create_logical_replication_slot('" + t.name + "', 'pgoutput')"); err != nil {
		return err
	}
	if err := t.fill(rows, each); err != nil {
		return err
	}
	return t.exec("CHECKPOINT")
}

func streamToLog(t benchTable) (float64, error) {
	rows := t.Size(50_000, 1_000_000)
	if err := t.backlog(rows, 1000); err != nil {
		return 0, err
	}
	return t.Rate(rows, func() error { return t.capture(sources.SnapshotNever, rows) })
}

func streamToNull(t benchTable) (float64, error) {
	rows := t.Size(50_000, 1_000_000)
	if err := t.backlog(rows, 1000); err != nil {
		return 0, err
	}
	return t.receive(rows)
}

// receive returns the rate at which pg_recvlogical reads the slot, which holds n things.
func (t benchTable) receive(n int) (float64, error) {
	var end string
	if err := t.exec("SELECT pg_current_wal_flush_lsn()::text", &end); err != nil {
		return 0, err
	}
	program := filepath.Join(os.Getenv("WALRILL_TEST_POSTGRES_PREFIX"), "bin", "pg_recvlogical")
	start := time.Now()
	out, err := exec.CommandContext(t.Context(), program, "--dbname", t.url, "--slot", t.name, "--start", "--no-loop", "--endpos", end,
		"--fsync-interval", "0", "--file", os.DevNull, "-o", "proto_version=1", "-o", "publication_names=bench").CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("pg_recvlogical: %w: %s", err, out)
	}
	return float64(n) / time.Since(start).Seconds(), nil
}

// rested fills the table, and leaves the server no work of its own.
func (t benchTable) rested() (rows int, err error) {
	rows = t.Size(100_000, 3_000_000)
	return rows, errors.Join(t.fill(rows, rows), t.exec("VACUUM (FREEZE, ANALYZE) orders"), t.exec("CHECKPOINT"))
}

func snapshotToLog(t benchTable) (float64, error) {
	rows, err := t.rested()
	if err != nil {
		return 0, err
	}
	return t.Rate(rows, func() error { return t.capture(sources.SnapshotInitial, rows) })
}

func copyToNull(t benchTable) (float64, error) {
	rows, err := t.rested()
	if err != nil {
		return 0, err
	}
	return t.Rate(rows, func() error {
		conn, err := pgconn.Connect(t.Context(), t.url)
		if err != nil {
			return err
		}
		defer conn.Close(t.Context())
		tag, err := conn.CopyTo(t.Context(), io.Discard, "COPY orders TO STDOUT")
		if err == nil && tag.RowsAffected() != int64(rows) {
			err = fmt.Errorf("copied %d rows, want %d", tag.RowsAffected(), rows)
		}
		return err
	})
}

func heapOfTransaction(divisor int) harness.Measure {
	return onTable(func(t benchTable) (float64, error) {
		rows := t.Size(200_000, 5_000_000) / divisor
		if err := t.backlog(rows, rows); err != nil {
			return 0, err
		}
		peak, err := harness.PeakHeap(func() error { return t.capture(sources.SnapshotNever, rows) })
		return float64(peak), err
	})
}
