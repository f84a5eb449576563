package live_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/live"
	"github.com/walrill/walrill/internal/testing/couchtest"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/internal/testing/verticatest"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/couchdb"
	"github.com/walrill/walrill/sources/mysql"
	"github.com/walrill/walrill/sources/postgres"
	"github.com/walrill/walrill/sources/sqlite"
	"github.com/walrill/walrill/sources/vertica"
)

type price struct {
	Item  string
	Cents int
}

const createPrices = "CREATE TABLE prices (item varchar(20) PRIMARY KEY, cents int)"

func connect(t *testing.T, driver, dsn string) func(statements ...string) {
	db, err := sql.Open(driver, dsn)
	must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	return func(statements ...string) {
		t.Helper()
		for _, s := range statements {
			_, err := db.ExecContext(context.Background(), s) // also in a cleanup
			must(t, err)
		}
	}
}

type database func(*testing.T) (walrill.Source, func(...string))

func onMySQL(kind testenv.Kind) database {
	return func(t *testing.T) (walrill.Source, func(...string)) {
		u, err := url.Parse(kind.URL(t))
		must(t, err)
		exec, name := connect(t, "mysql", fmt.Sprintf("%s@tcp(%s)/", u.User, u.Host)), "w"+strings.ToLower(rand.Text()[:12])
		exec("CREATE DATABASE "+name, "USE "+name)
		t.Cleanup(func() { exec("DROP DATABASE " + name) })
		u.Path = "/" + name
		return mysql.New(mysql.Config{URL: u.String()}), exec
	}
}

func TestItFollowsItsName(t *testing.T) {
	for name, open := range map[string]database{
		"postgres": func(t *testing.T) (walrill.Source, func(...string)) {
			db := pgtest.New(t)
			return postgres.New(postgres.Config{URL: db.URL}), connect(t, "pgx", db.URL)
		},
		"postgres with no snapshot": func(t *testing.T) (walrill.Source, func(...string)) {
			db := pgtest.New(t)
			return postgres.New(postgres.Config{URL: db.URL, Snapshot: sources.SnapshotNever}), connect(t, "pgx", db.URL)
		},
		"mysql":   onMySQL(testenv.MySQL),
		"mariadb": onMySQL(testenv.MariaDB),
		"sqlite": func(t *testing.T) (walrill.Source, func(...string)) {
			path := filepath.Join(t.TempDir(), "shop.db")
			return sqlite.New(sqlite.Config{URL: "sqlite:" + path}), connect(t, "sqlite3", "file:"+path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)")
		},
	} {
		t.Run(name, func(t *testing.T) {
			source, exec := open(t)
			exec(createPrices, "CREATE TABLE next (item varchar(20) PRIMARY KEY, cents int)", "INSERT INTO next VALUES ('jam', 9)")
			r := newRig(t)
			prices := keep[string, price](r, "prices")
			r.start(walrill.Capturing("shop", source))
			expect(r, prices, "")

			exec("INSERT INTO prices VALUES ('tea', 1), ('milk', 2), ('salt', 3)", "UPDATE prices SET cents = 4 WHERE item = 'milk'",
				"UPDATE prices SET item = 'chai' WHERE item = 'tea'", "DELETE FROM prices WHERE item = 'salt'")
			expect(r, prices, "chai:{chai 1} milk:{milk 4}")

			exec("ALTER TABLE prices ADD note text", "INSERT INTO prices VALUES ('oil', 5, 'new')", "ALTER TABLE prices RENAME COLUMN cents TO old_cents")
			expectFault(r, prices, live.ErrStale, "[Cents]")
			exec("ALTER TABLE prices ADD cents int DEFAULT 7")
			expect(r, prices, "chai:{chai 7} milk:{milk 7} oil:{oil 7}")
			exec("ALTER TABLE prices RENAME COLUMN cents TO new_cents", "ALTER TABLE prices RENAME COLUMN old_cents TO cents")
			expect(r, prices, "chai:{chai 1} milk:{milk 4} oil:{oil 5}")

			exec("ALTER TABLE prices RENAME TO former", "ALTER TABLE next RENAME TO prices", "DELETE FROM former WHERE item = 'oil'")
			expect(r, prices, "jam:{jam 9}")
			exec("DROP TABLE prices")
			expectFault(r, prices, live.ErrStale, "no table of that name")
			if row, found, _ := prices.Get("jam"); !found || row.Cents != 9 {
				t.Fatalf("a stale table has %v, and not its last rows", row)
			}
			exec("ALTER TABLE former RENAME TO prices")
			expect(r, prices, "chai:{chai 1} milk:{milk 4}")
			exec("DROP TABLE prices", createPrices, "INSERT INTO prices VALUES ('rye', 6)")
			expect(r, prices, "rye:{rye 6}")
		})
	}
}

func TestUnchangedValuesAndRowsThatDoNotFit(t *testing.T) {
	type key struct{ Book, Page int }
	type page struct {
		Views int8
		Text  sql.NullString `db:"body" json:"-"`
	}
	db, r := pgtest.New(t), newRig(t)
	db.Exec(`CREATE TABLE pages (book int, page int, views int, body text, PRIMARY KEY (book, page));
		ALTER TABLE pages ALTER body SET STORAGE EXTERNAL; INSERT INTO pages VALUES (1, 1, 0, repeat('x', 9000))`)
	r.start(shop(db))
	pages, body := keep[key, page](r, "public.pages"), "{"+strings.Repeat("x", 9000)+" true}"
	expect(r, pages, "{1 1}:{0 "+body+"}")
	refills := r.eng.Stats().Sources[0].Changes

	db.Exec("UPDATE pages SET views = 1; UPDATE pages SET page = 2")
	expect(r, pages, "{1 2}:{1 "+body+"}")
	db.Exec("UPDATE pages SET views = 987654; UPDATE pages SET page = 3")
	expectFault(r, pages, live.ErrStale, `column "views"`)
	if _, err := pages.Rows(); strings.Contains(err.Error(), "987654") {
		t.Errorf("the error has the value: %v", err)
	}
	db.Exec("UPDATE pages SET views = 2")
	expect(r, pages, "{1 3}:{2 "+body+"}")
	db.Exec("TRUNCATE pages")
	expect(r, pages, "")
	if changes := r.eng.Stats().Sources[0].Changes - refills; changes != 6 {
		t.Errorf("that took %d changes; want 6, and no refill", changes)
	}
}

func TestKeys(t *testing.T) {
	type key struct {
		Gauge int8
		At    sql.NullTime
	}
	type reading struct{ Level int }
	db, r := pgtest.New(t), newRig(t)
	db.Exec(`CREATE TABLE readings (gauge int, at timestamptz, level int, PRIMARY KEY (gauge, at));
		INSERT INTO readings VALUES (1, '2024-06-01 12:00Z', 7), (300, '2024-06-01 12:00Z', 8), (400, '2024-06-01 12:00Z', 9)`)
	r.start(shop(db))
	readings := keep[key, reading](r, "readings")
	expectFault(r, readings, live.ErrNotFilled, `column "gauge"`)
	db.Exec("DELETE FROM readings WHERE gauge = 300; UPDATE readings SET gauge = 2 WHERE gauge = 400")
	must(t, readings.Sync(r.ctx))
	elsewhere := sql.NullTime{Time: time.Date(2024, 6, 1, 14, 0, 0, 0, time.FixedZone("", 2*3600)), Valid: true}
	if got, _, err := readings.Get(key{2, elsewhere}); got.Level != 9 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	db.Exec("UPDATE readings SET gauge = 500 WHERE gauge = 1")
	expectFault(r, readings, live.ErrStale, `column "gauge"`)
	db.Exec("DELETE FROM readings")
	expect(r, readings, "")
}

func TestOnCouchDB(t *testing.T) {
	server, r := couchtest.Shared(t), newRig(t)
	db := server.Create(couchtest.Name())
	db.Put(`{"_id":"tea","cents":1}`, `{"_id":"jam","cents":2}`)
	prices := keep[string, struct{ Cents int }](r, db.Name)
	r.start(walrill.Capturing("shop", couchdb.New(couchdb.Config{URL: db.URL("")})))
	expect(r, prices, "jam:{2} tea:{1}")
	db.Put(`{"_id":"tea","cents":3,"note":"new"}`, `{"_id":"jam","_deleted":true}`, `{"_id":"oil","cents":"many"}`)
	expectFault(r, prices, live.ErrStale, `column "cents"`)
	db.Put(`{"_id":"oil"}`)
	expect(r, prices, "oil:{0} tea:{3}")
}

func TestOnVertica(t *testing.T) {
	db, r := verticatest.Any(t).Open(t), newRig(t)
	db.Exec("CREATE TABLE $.prices (item varchar(20) PRIMARY KEY, cents int)", "INSERT INTO $.prices VALUES ('tea', 1)", "INSERT INTO $.prices VALUES ('jam', 2)", "COMMIT")
	prices := keep[string, price](r, db.Schema+".prices")
	r.start(walrill.Capturing("shop", vertica.New(vertica.Config{URL: db.URL(db.Addr(), ""), Tables: sources.Tables{db.Schema + ".*"}})))
	expect(r, prices, "jam:{jam 2} tea:{tea 1}")
	db.Exec("UPDATE $.prices SET item = 'chai' WHERE item = 'tea'", "DELETE FROM $.prices WHERE item = 'jam'", "COMMIT")
	expect(r, prices, "chai:{chai 1}")
	db.Exec("TRUNCATE TABLE $.prices", "INSERT INTO $.prices VALUES ('oil', 5)", "COMMIT")
	expect(r, prices, "oil:{oil 5}")
	db.Exec("DROP TABLE $.prices")
	expectFault(r, prices, live.ErrStale, "no table of that name")
}

func TestWhatCannotBeFilledSaysWhy(t *testing.T) {
	db, r := pgtest.New(t), newRig(t)
	db.Exec(createPrices + `; CREATE SCHEMA old; CREATE TABLE old.prices (LIKE prices INCLUDING ALL);
		CREATE TABLE bag (item text, cents int); ALTER TABLE bag REPLICA IDENTITY FULL;
		INSERT INTO prices VALUES ('tea', 1)`)
	r.start(shop(db))
	twice := keep[string, price](r, "prices")
	expectFault(r, twice, live.ErrNotFilled, "give one in full")
	expectFault(r, keep[string, price](r, "pricez"), live.ErrNotFilled, "no table of that name")
	expectFault(r, keep[string, price](r, "bag"), live.ErrNotFilled, "has no key")
	expectFault(r, keep[int, price](r, "public.prices"), live.ErrNotFilled, `column "item"`)
	db.Exec("CREATE TABLE bare (item text, cents int)")
	bare := keep[string, price](r, "bare")
	expectFault(r, bare, live.ErrNotFilled, "is not captured")

	db.Exec("DROP TABLE old.prices; INSERT INTO bare VALUES ('jam', 2); ALTER TABLE bare ADD PRIMARY KEY (item)")
	expect(r, twice, "tea:{tea 1}")
	expect(r, bare, "jam:{jam 2}")

	for _, task := range []walrill.Task{live.New[*int, price](live.Config{Source: "shop", Table: "prices"}), live.New[int, price](live.Config{})} {
		if err := task.Run(r.ctx, r.eng); !errors.Is(err, walrill.ErrInvalidOption) {
			t.Errorf("%T: %v", task, err)
		}
	}
	if err := twice.Run(r.ctx, r.eng); !errors.Is(err, walrill.ErrBusy) {
		t.Errorf("a second Run: %v", err)
	}
}

func TestItSaysWhenItIsNotCurrent(t *testing.T) {
	db, r := pgtest.New(t), newRig(t)
	db.Exec(createPrices + "; INSERT INTO prices VALUES ('tea', 1)")
	prices := live.New[string, price](live.Config{Source: "shop", Table: "prices", Name: "prices"})
	is := func(state error, cents int) func() bool {
		return func() bool {
			row, _, err := prices.Get("tea")
			return errors.Is(err, state) && row.Cents == cents
		}
	}
	stopTable := r.start(prices)
	soon, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	if err := prices.Sync(soon); !errors.Is(err, context.DeadlineExceeded) || !is(live.ErrNotFilled, 0)() {
		t.Fatalf("with no source: %v", err)
	}
	stopSource := r.start(shop(db))
	expect(r, prices, "tea:{tea 1}")

	stopSource()
	must(t, r.eng.Wait(r.ctx, "prices", walrill.Newest))
	if !is(live.ErrStale, 1)() {
		t.Fatal("it is not stale without its source")
	}
	db.Exec("UPDATE prices SET cents = 2")
	r.start(shop(db))
	expect(r, prices, "tea:{tea 2}")

	must(t, r.eng.StopOnline("prices"))
	r.eventually("it is stale without delivery", is(live.ErrStale, 2))
	db.Exec("UPDATE prices SET cents = 3")
	must(t, r.eng.StartOnline("prices"))
	expect(r, prices, "tea:{tea 3}")

	stopTable()
	if err := prices.Sync(r.ctx); !errors.Is(err, live.ErrStale) || !is(live.ErrStale, 3)() {
		t.Fatalf("after Run: %v", err)
	}
	db.Exec("UPDATE prices SET cents = 4")
	r.start(prices)
	r.eventually("a second Run fills it", is(nil, 4))
}

func TestReadersSeeWholeTransactions(t *testing.T) {
	type account struct {
		Balance int
		Filler  string
	}
	const accounts = 3000 // with the filler, more than the log keeps in one frame
	db, r := pgtest.New(t), newRig(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE accounts AS SELECT id, 10 AS balance, repeat('x', 1500) AS filler FROM generate_series(1, %d) id;
		ALTER TABLE accounts ADD PRIMARY KEY (id)`, accounts))
	r.start(shop(db))
	table := keep[int, account](r, "accounts")

	var reader sync.WaitGroup
	defer reader.Wait()
	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	reader.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
			rows, err := table.Rows()
			sum := 0
			for _, a := range rows.All() {
				sum += a.Balance
			}
			if unfilled := errors.Is(err, live.ErrNotFilled); unfilled && rows.Len() > 0 || !unfilled && (rows.Len() != accounts || sum != 10*accounts) {
				t.Errorf("a reader has %d rows that sum to %d, with %v", rows.Len(), sum, err)
				return
			}
		}
	})
	transfer := fmt.Sprintf("UPDATE accounts SET balance = balance + 1 WHERE id <= %d; UPDATE accounts SET balance = balance - 1 WHERE id > %[1]d;", accounts/2)
	for _, step := range []func(){
		func() {},
		func() { must(t, r.eng.Snapshot("shop", walrill.SnapshotRequest{})) },
		func() {
			db.Exec("CREATE TEMP TABLE was AS TABLE accounts; TRUNCATE accounts; INSERT INTO accounts TABLE was")
		},
	} {
		step()
		db.Exec(transfer)
		must(t, table.Sync(r.ctx))
	}
	if a, _, err := table.Get(1); a.Balance != 13 || err != nil {
		t.Errorf("the first account has %d, %v", a.Balance, err)
	}
}
