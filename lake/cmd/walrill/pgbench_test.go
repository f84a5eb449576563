package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/internal/testing/child"
	"github.com/walrill/walrill/internal/testing/lakejudge"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

// The script is pgbench's own, on fewer accounts, with deletes, inserts and new keys added.
const script = `\set aid random(1, :accounts)
\set other random(1, :accounts)
\set tid random(1, 10)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, 1, :aid, :delta, now());
\if :tid = 1
DELETE FROM pgbench_accounts WHERE aid IN (:other, -:other);
\elif :tid = 2
INSERT INTO pgbench_accounts (aid, bid, abalance) VALUES (:other, 1, 0) ON CONFLICT DO NOTHING;
\elif :tid = 3
UPDATE pgbench_accounts SET aid = -aid WHERE aid = :other AND NOT EXISTS (SELECT FROM pgbench_accounts WHERE aid = -:other);
\endif
END;
`

const migration = `ALTER TABLE pgbench_accounts ADD COLUMN score numeric(8, 3) DEFAULT random() * 100;
	ALTER TABLE pgbench_tellers RENAME COLUMN filler TO note;
	ALTER TABLE pgbench_branches ALTER COLUMN bbalance TYPE bigint;
	ALTER TABLE pgbench_history DROP COLUMN filler;
	CREATE TABLE audits AS SELECT n AS id, md5(n::text) AS note FROM generate_series(1, 50) n;
	ALTER TABLE audits ADD PRIMARY KEY (id)`

// A benchTable is a table as it is after the migration.
type benchTable struct {
	name, key string
	columns   []string
}

var benchTables = []benchTable{
	{"pgbench_accounts", "aid", []string{"aid", "bid", "abalance", "filler", "score"}},
	{"pgbench_tellers", "tid", []string{"tid", "bid", "tbalance", "note"}},
	{"pgbench_branches", "bid", []string{"bid", "bbalance", "filler"}},
	{"pgbench_history", "", []string{"tid", "bid", "aid", "delta", "mtime"}},
	{"audits", "id", []string{"id", "note"}},
}

func TestPgbenchWithAMigrationAndKills(t *testing.T) {
	t.Parallel()
	testenv.Require(t, "WALRILL_TEST_LAKE_PREFIX")
	db, dir := pgtest.New(t), t.TempDir()
	config := filepath.Join(dir, "walrill.yaml")
	must(t, os.WriteFile(config, []byte("dir: data\nsources: {bench: '"+db.URL+`'}
consumers:
  history: {url: 'parquet:history', roll_interval: 200ms, roll_bytes: 100KB}
  tables: {url: 'iceberg:tables', commit_interval: 200ms}`), 0o600))

	stop := startPgbench(t, db, testenv.Rounds(2000, 100_000))
	kills, r := testenv.Rounds(4, 50), rand.New(rand.NewPCG(22, 0))
	for i := range kills {
		// Each destination in turn gets somewhere, and is killed as it goes on.
		pattern := filepath.Join(dir, []string{"history/bench/*/*/*.parquet", "tables/public/*/metadata/*.json"}[i%2])
		before, _ := filepath.Glob(pattern)
		p := child.Start(t, "run", "--config", config)
		if i == kills/2 {
			db.Exec(migration)
		}
		for now, deadline := before, time.Now().Add(2*time.Minute); slices.Equal(now, before) && !p.Exited(); now, _ = filepath.Glob(pattern) {
			if time.Sleep(2 * time.Millisecond); time.Now().After(deadline) {
				t.Fatalf("run %d writes no %s", i, pattern)
			}
		}
		time.Sleep(time.Duration(r.IntN(1<<r.IntN(10))) * time.Millisecond)
		if p.Kill(); t.Failed() {
			return
		}
	}
	stop()
	walrill(t, 0, "run", "--once", "--config", config)

	var want [][]string
	var locations []string
	for _, table := range benchTables {
		want, locations = append(want, table.inSource(t, db)), append(locations, table.metadataLocation(t, dir))
		table.compare(t, "DuckDB", table.inHistory(t, dir), want[len(want)-1])
	}
	for name, read := range lakejudge.IcebergReaders() {
		for i, rows := range read(t, nil, locations...) {
			benchTables[i].compare(t, name, rows, want[i])
		}
	}
	t.Logf("%d kills and %d transactions", kills, len(want[3]))

	// One that came twice would not show in a table with a key, and one that was lost might not.
	counts := lakejudge.DuckDB(t, fmt.Sprintf(`SELECT count(*) - count(DISTINCT (_position, _op)) AS twice, count(*) FILTER (_op = 'update' AND filename LIKE '%%tellers%%') AS tellers,
		count(*) FILTER (_op = 'insert' AND filename LIKE '%%pgbench_history%%') AS transactions
		FROM read_parquet('%s/history/bench/*/*/*.parquet', union_by_name = true, filename = true)`, dir))[0]
	if counts["twice"] != "0" || counts["tellers"] != counts["transactions"] {
		t.Errorf("the history has %v", counts)
	}
}

// startPgbench fills the tables and keeps changing them.
func startPgbench(t *testing.T, db *pgtest.DB, accounts int) (stop func()) {
	program, file := filepath.Join(testenv.Require(t, "WALRILL_TEST_POSTGRES_PREFIX"), "bin", "pgbench"), filepath.Join(t.TempDir(), "script")
	if out, err := exec.CommandContext(t.Context(), program, "-i", "-I", "dtp", db.URL).CombinedOutput(); err != nil {
		t.Fatalf("pgbench: %v\n%s", err, out)
	}
	db.Exec(fmt.Sprintf(`ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
		INSERT INTO pgbench_branches VALUES (1, 0);
		INSERT INTO pgbench_tellers SELECT n, 1, 0, 'teller ' || n FROM generate_series(1, 10) n;
		INSERT INTO pgbench_accounts SELECT n, 1, 0, '' FROM generate_series(1, %d) n`, accounts))
	must(t, os.WriteFile(file, []byte(script), 0o600))

	ctx, cancel := context.WithCancel(t.Context())
	var out strings.Builder
	cmd := exec.CommandContext(ctx, program, "-n", "-f", file, "-D", fmt.Sprint("accounts=", accounts), "-R", "200", "-T", "1800", db.URL)
	cmd.Stdout, cmd.Stderr = &out, &out
	must(t, cmd.Start())
	return func() {
		cancel()
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			t.Fatalf("pgbench ended by itself: %v\n%s", err, &out)
		}
		db.Exec("UPDATE pgbench_branches SET filler = 'done'") // after any transaction that is still committing
	}
}

func (b benchTable) inSource(t *testing.T, db *pgtest.DB) []string {
	columns := strings.Replace(strings.Join(b.columns, ", "), "mtime", `to_char(mtime, 'YYYY-MM-DD"T"HH24:MI:SS.US')`, 1)
	rows, err := db.Try("SELECT " + columns + " FROM " + b.name)
	must(t, err)
	slices.Sort(rows)
	return rows
}

// inHistory makes the table of its history, by the query that the docs give.
func (b benchTable) inHistory(t *testing.T, dir string) []lakejudge.Row {
	columns := strings.Replace(strings.Join(b.columns, ", "), "mtime", `strftime(mtime, '%Y-%m-%dT%H:%M:%S.%f') AS mtime`, 1)
	if b.name == "pgbench_tellers" {
		columns = strings.Replace(columns, "note", "coalesce(note, filler) AS note", 1)
	}
	latest := "QUALIFY row_number() OVER (PARTITION BY " + b.key + " ORDER BY _position DESC) = 1 AND _op <> 'delete'"
	if b.key == "" {
		latest = ""
	}
	return lakejudge.DuckDB(t, fmt.Sprintf(`CREATE VIEW changes AS FROM read_parquet('%s/history/bench/public.%s/*/*.parquet', union_by_name = true);
		SELECT %s FROM changes WHERE _position > (SELECT coalesce(max(_position), 0) FROM changes WHERE _op = 'truncate') %s`, dir, b.name, columns, latest))
}

func (b benchTable) metadataLocation(t *testing.T, dir string) string {
	catalog, err := sqlite3.OpenFlags(filepath.Join(dir, "tables", "catalog.db"), sqlite3.OPEN_READONLY)
	must(t, err)
	defer catalog.Close()
	query, _, err := catalog.Prepare("SELECT metadata_location FROM iceberg_tables WHERE table_namespace = 'public' AND table_name = ?")
	must(t, err)
	defer query.Close()
	if err := query.BindText(1, b.name); err != nil || !query.Step() {
		t.Fatalf("the catalog lacks %s: %v", b.name, errors.Join(err, query.Err()))
	}
	return query.ColumnText(0)
}

func (b benchTable) compare(t *testing.T, reader string, rows []lakejudge.Row, want []string) {
	var got []string
	for _, row := range rows {
		var cells []string
		for _, column := range b.columns {
			text, present := row[column]
			if delete(row, column); !present {
				text = "∅"
			}
			cells = append(cells, text)
		}
		if len(row) > 0 {
			t.Fatalf("%s sees more columns in %s: %v", reader, b.name, row)
		}
		got = append(got, strings.Join(cells, "|"))
	}
	if slices.Sort(got); slices.Equal(got, want) && len(want) > 0 {
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	t.Errorf("%s sees %d rows in %s, and the source has %d. They part at\n%q\n%q", reader, len(got), b.name, len(want), got[same:min(same+2, len(got))], want[same:min(same+2, len(want))])
}
