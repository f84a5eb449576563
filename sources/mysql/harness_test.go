package mysql_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql"
)

const patience = 2 * time.Minute

// onBoth runs a test against each shared server.
func onBoth(t *testing.T, test func(*testing.T, *database)) {
	for _, kind := range []testenv.Kind{testenv.MySQL, testenv.MariaDB} {
		t.Run(string(kind), func(t *testing.T) { test(t, newDatabase(t, kind.URL(t))) })
	}
}

// A database is a test's own, with one session in it.
type database struct {
	t       *testing.T
	url     *url.URL
	name    string
	conn    *client.Conn
	mariadb bool
}

func newDatabase(t *testing.T, server string) *database {
	t.Helper()
	u, err := url.Parse(server)
	must(t, err)
	db := &database{t: t, url: u, name: "w" + strings.ToLower(rand.Text()[:12])}
	db.url.Path = "/" + db.name
	db.connect("")
	db.exec("CREATE DATABASE "+db.name, "USE "+db.name)
	t.Cleanup(func() {
		db.conn.Close() // with any transaction that a failure left open
		if conn, err := db.dial(""); err == nil {
			defer conn.Close()
			_, _ = conn.Execute("SET lock_wait_timeout = 5")
			_, _ = conn.Execute("DROP DATABASE IF EXISTS " + db.name)
		}
	})
	return db
}

func (db *database) dial(name string) (*client.Conn, error) {
	password, _ := db.url.User.Password()
	return client.Connect(db.url.Host, db.url.User.Username(), password, name)
}

func (db *database) connect(name string) {
	db.t.Helper()
	var err error
	db.conn, err = db.dial(name)
	must(db.t, err)
	db.mariadb = strings.Contains(db.conn.GetServerVersion(), "MariaDB")
	db.exec("SET NAMES utf8mb4")
}

// session opens another session in the same database.
func (db *database) session() *database {
	other := *db
	other.connect(db.name)
	db.t.Cleanup(func() { other.conn.Close() })
	return &other
}

func (db *database) try(statements ...string) error {
	for _, s := range statements {
		if _, err := db.conn.Execute(s); err != nil {
			return fmt.Errorf("%.200s: %w", s, err)
		}
	}
	return nil
}

func (db *database) exec(statements ...string) {
	db.t.Helper()
	must(db.t, db.try(statements...))
}

func (db *database) value(query string) string {
	db.t.Helper()
	result, err := db.conn.Execute(query)
	must(db.t, err)
	text, err := result.GetString(0, 0)
	must(db.t, err)
	return text
}

// fill inserts n rows, whose values row gives.
func (db *database) fill(table string, n int, row func(i int) string) {
	db.t.Helper()
	var values []string
	for i := range n {
		if values = append(values, "("+row(i)+")"); len(values) == 2000 || i == n-1 {
			db.exec("INSERT INTO " + table + " VALUES " + strings.Join(values, ","))
			values = nil
		}
	}
}

func (db *database) config(query string) mysql.Config {
	return mysql.Config{URL: db.url.String() + "?" + query}
}

// A capture is an engine with one source, which may be stopped and started.
type capture struct {
	t      *testing.T
	db     *database
	config mysql.Config
	engine *walrill.Engine
	read   event.Position
	// committed, if set, is called by the source after each of its commits.
	committed func(sources.Batch)
	// loaded, if set, edits the state that the source starts from.
	loaded      func(sources.State)
	exclude     string // a pattern of columns
	maxRowBytes int    // in place of the log's limit
	maxTally    int
	dir         string

	backlogInterval time.Duration

	cancel context.CancelFunc
	ended  chan struct{}
	err    error

	mu       sync.Mutex
	warnings []string
	retried  []error
}

func (db *database) newCapture(query string) *capture {
	db.t.Helper()
	dir := db.t.TempDir()
	engine, err := walrill.Open(dir, walrill.Options{
		Durability: walrill.LogOnly, SegmentSize: 1 << 20,
		Logger: slog.New(slog.NewTextHandler(db.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	must(db.t, err)
	c := &capture{t: db.t, db: db, config: db.config(query), engine: engine, dir: dir}
	db.t.Cleanup(func() {
		c.stop()
		must(db.t, engine.Close())
	})
	return c
}

// capture starts a capture, and passes over its first snapshot.
func (db *database) capture(query string) *capture {
	db.t.Helper()
	c := db.newCapture(query)
	c.start()
	c.events()
	return c
}

func (c *capture) start() {
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	c.ended = make(chan struct{})
	go func() {
		defer close(c.ended)
		source := mysql.New(c.config)
		if c.maxRowBytes > 0 {
			source.SetMaxRowBytes(c.maxRowBytes)
		}
		if c.maxTally > 0 {
			source.SetMaxTally(c.maxTally)
		}
		source.SetBacklogInterval(c.backlogInterval)
		watched := watchedSource{source, c}
		if c.exclude != "" {
			watched.Snapshotter = sources.ExcludeColumns(source, c.exclude).(sources.Snapshotter)
		}
		c.err = c.engine.Capture(ctx, "db", watched)
	}()
}

func (c *capture) stop() {
	if c.cancel != nil {
		c.cancel()
		<-c.ended
	}
}

// result waits for the capture to end by itself.
func (c *capture) result() error {
	c.t.Helper()
	select {
	case <-c.ended:
	case <-time.After(patience):
		c.t.Fatal("the capture goes on")
	}
	return c.err
}

type watchedSource struct {
	sources.Snapshotter
	c *capture
}

func (s watchedSource) Run(ctx context.Context, log sources.Log) error {
	err := s.Snapshotter.Run(ctx, watchedLog{log, s.c})
	if err != nil && ctx.Err() == nil {
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		s.c.retried = append(s.c.retried, err)
	}
	return err
}

func (watchedSource) CanRefill() bool { return true }

type watchedLog struct {
	sources.Log
	c *capture
}

func (l watchedLog) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	p, err := l.Log.Commit(ctx, b)
	if err == nil && l.c.committed != nil {
		l.c.committed(b)
	}
	return p, err
}

func (l watchedLog) State() sources.State {
	state := l.Log.State()
	if l.c.loaded != nil {
		l.c.loaded(state)
	}
	return state
}

func (l watchedLog) Vet(c *event.Change) error {
	if size := len(c.Before) + len(c.After); l.c.maxRowBytes > 0 && size > l.c.maxRowBytes {
		return contract.TooLarge(c.Table, string(c.Key), "v", int64(size))
	}
	return l.Log.Vet(c)
}

func (l watchedLog) Notify(ctx context.Context, kind event.NoticeKind, text string) error {
	l.c.mu.Lock()
	l.c.warnings = append(l.c.warnings, kind.String()+": "+text)
	l.c.mu.Unlock()
	return l.Log.Notify(ctx, kind, text)
}

func (c *capture) noticed(words string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Contains(strings.Join(c.warnings, "\n"), words)
}

// wait waits for the source to catch up, or to end.
func (c *capture) wait() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ended := c.ended
	go func() {
		select {
		case <-ended:
			cancel()
		case <-ctx.Done():
		}
	}()
	_, err := c.engine.WaitSource(ctx, "db")
	return err
}

// heldBack wants a table to be held back with the words, and returns the error.
func (c *capture) heldBack(words ...string) string {
	c.t.Helper()
	err := c.wait()
	if !errors.Is(err, sources.ErrHeldBack) {
		c.t.Fatalf("no table is held back: %v", err)
	}
	mustFail(c.t, err, words...)
	return err.Error()
}

// events waits for the source to catch up, and returns what is new.
func (c *capture) events() []event.Event {
	c.t.Helper()
	if err := c.wait(); err != nil {
		c.stop()
		c.t.Fatalf("waiting for the source: %v; it ended with: %v", err, c.err)
	}
	return c.logged()
}

// logged returns what is new, without waiting.
func (c *capture) logged() (events []event.Event) {
	c.t.Helper()
	must(c.t, c.engine.Sync(context.Background()))
	for e, err := range c.engine.Replay(context.Background(), c.read) {
		must(c.t, err)
		events, c.read = append(events, e.Clone()), e.Position
	}
	return events
}

// expect compares the new events with lines of "op table before after".
func (c *capture) expect(want ...string) {
	c.t.Helper()
	c.compare(c.events(), want)
}

// expectLogged is expect without the wait.
func (c *capture) expectLogged(want ...string) {
	c.t.Helper()
	c.compare(c.logged(), want)
}

func (c *capture) compare(events []event.Event, want []string) {
	c.t.Helper()
	if got := lines(events); !slices.Equal(got, want) {
		c.t.Fatalf("events:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func lines(events []event.Event) (list []string) {
	for _, e := range events {
		_, table, _ := strings.Cut(e.Table, ".")
		words := []string{e.Op.String(), table, string(e.Before), string(e.After)}
		list = append(list, strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " "))
	}
	return list
}

// exact checks that all events so far make up the database. It applies them
// strictly: a before image must be the row that is there, and no key may be
// there twice, so a change that is lost or repeated shows even if a later one
// would cover it up.
func (c *capture) exact() []event.Event {
	c.t.Helper()
	c.read = 0
	events := c.events()
	tables := map[string]map[string]int{} // how often each row is there
	keys := map[string]map[string]string{}
	reloaded := map[string]bool{} // a read may then repeat a row, as an incremental one may
	for _, e := range events {
		reloaded[e.Table] = reloaded[e.Table] || e.Op == event.Truncate
		if e.Op == event.Truncate || tables[e.Table] == nil {
			tables[e.Table], keys[e.Table] = map[string]int{}, map[string]string{}
		}
		rows := tables[e.Table]
		if e.Before != nil {
			if rows[string(e.Before)]--; rows[string(e.Before)] < 0 {
				c.t.Fatalf("%s of %s at %d: the row %.200s is not there", e.Op, e.Table, e.Position, e.Before)
			}
		}
		if e.After == nil {
			continue
		}
		if old := keys[e.Table][string(e.Key)]; e.Key != nil && rows[old] > 0 {
			if repeats := e.Snapshot&event.SnapshotIncremental != 0 || e.Op == event.Read && reloaded[e.Table]; !repeats || old != string(e.After) {
				c.t.Fatalf("%s of %s at %d: %.200s meets the row %.200s", e.Op, e.Table, e.Position, e.After, old)
			}
			continue
		}
		keys[e.Table][string(e.Key)] = string(e.After)
		rows[string(e.After)]++
	}
	scanner := mysql.New(c.config)
	listed, err := scanner.Tables(c.t.Context())
	must(c.t, err)
	for _, table := range listed {
		must(c.t, scanner.Scan(c.t.Context(), table.Name, func(row *event.Change) error {
			if tables[table.Name][string(row.After)] == 0 {
				return fmt.Errorf("the events lack %s %.200s", table.Name, row.After)
			}
			tables[table.Name][string(row.After)]--
			return nil
		}))
	}
	for table, rows := range tables {
		if maps.DeleteFunc(rows, func(_ string, n int) bool { return n == 0 }); len(rows) > 0 {
			c.t.Fatalf("the events leave in %s what the database lacks: %.500s", table, fmt.Sprint(rows))
		}
	}
	return events
}

// equal checks that all events so far make up the database, when they are
// applied by key as a target does. Each key must be the column id.
func (c *capture) equal() {
	c.t.Helper()
	c.read = 0
	got, want := map[string]string{}, map[string]string{}
	name := func(table string, row []byte) string {
		var key struct{ ID int }
		must(c.t, json.Unmarshal(row, &key))
		return fmt.Sprint(table, " ", key.ID)
	}
	for _, e := range c.events() {
		if e.Op == event.Truncate {
			maps.DeleteFunc(got, func(key, _ string) bool { return strings.HasPrefix(key, e.Table+" ") })
		}
		if e.Before != nil {
			delete(got, name(e.Table, e.Before))
		}
		if e.After != nil {
			got[name(e.Table, e.After)] = string(e.After)
		}
	}
	scanner := mysql.New(c.config)
	listed, err := scanner.Tables(c.t.Context())
	must(c.t, err)
	for _, table := range listed {
		must(c.t, scanner.Scan(c.t.Context(), table.Name, func(row *event.Change) error {
			want[name(table.Name, row.After)] = string(row.After)
			return nil
		}))
	}
	if !maps.Equal(got, want) {
		c.t.Fatalf("the events make up\n%.3000s\nand the database has\n%.3000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// restart stops the capture, runs the statements, and starts it again.
func (c *capture) restart(meanwhile ...string) {
	c.t.Helper()
	c.stop()
	c.db.exec(meanwhile...)
	c.start()
}

// consent waits for the capture to stop at a replaced server with nothing
// logged, twice, and then starts it with the consent to a reload.
func (c *capture) consent(words ...string) {
	c.t.Helper()
	for range 2 {
		err := c.result()
		if mustFail(c.t, err, words...); !errors.Is(err, sources.ErrReplaced) {
			c.t.Fatalf("got %v", err)
		}
		c.expectLogged()
		c.start()
	}
	_ = c.result()
	must(c.t, c.engine.AllowReload("db"))
	c.start()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustFail(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			t.Fatalf("got the error %v, want one that says %q", err, w)
		}
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func asJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}
