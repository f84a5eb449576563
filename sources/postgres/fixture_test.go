package postgres

import (
	"cmp"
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

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
)

// patience only has to end a hung test.
const patience = 2 * time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func uniqueName() string { return "source_" + strings.ToLower(rand.Text()[:12]) }

// A database is one that a test has to itself.
type database struct {
	t    testing.TB
	name string
	url  url.URL
	conn *pgconn.PgConn
}

func openDatabase(t testing.TB, rawURL string) *database {
	t.Helper()
	u, err := url.Parse(rawURL)
	must(t, err)
	d := &database{t: t, name: u.Path[1:], url: *u}
	t.Cleanup(d.close)
	return d
}

// newDatabase makes a database on the shared server and runs setup in it.
func newDatabase(t testing.TB, setup string, options ...string) *database {
	t.Helper()
	admin := openDatabase(t, testenv.Postgres.URL(t))
	name := uniqueName()
	admin.exec("CREATE DATABASE " + name + " TEMPLATE template0 " + strings.Join(options, " "))
	admin.close()
	t.Cleanup(func() {
		// Idle slots go with the database.
		eventually(t, "the slots are idle", func() bool {
			return admin.one("SELECT count(*) FROM pg_replication_slots WHERE active AND database = '"+name+"'") == "0"
		})
		admin.exec("DROP DATABASE " + name + " WITH (FORCE)")
	})
	u := admin.url
	u.Path = "/" + name
	d := openDatabase(t, u.String())
	d.exec(setup)
	return d
}

// session returns another connection to the same database.
func (d *database) session() *database { return openDatabase(d.t, d.url.String()) }

func (d *database) close() {
	if d.conn != nil {
		_ = d.conn.Close(context.Background())
		d.conn = nil
	}
}

func (d *database) try(sql string) (rows [][][]byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if d.conn == nil {
		if d.conn, err = pgconn.Connect(ctx, d.url.String()+"&client_encoding=UTF8"); err != nil {
			return nil, err
		}
	}
	results, err := d.conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 {
		return nil, err
	}
	return results[len(results)-1].Rows, nil
}

// exec runs each argument as one transaction.
func (d *database) exec(statements ...string) {
	d.t.Helper()
	for _, sql := range statements {
		if _, err := d.try(sql); err != nil {
			d.t.Fatalf("%.200s: %v", sql, err)
		}
	}
}

func (d *database) column(sql string) (values []string) {
	d.t.Helper()
	rows, err := d.try(sql)
	must(d.t, err)
	for _, row := range rows {
		values = append(values, string(row[0]))
	}
	return values
}

func (d *database) one(sql string) string {
	d.t.Helper()
	return strings.Join(d.column(sql), ",")
}

// ourSlot ends a query for this database's lasting slot.
const ourSlot = " FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"

func (d *database) awaitIdleSlot() {
	d.t.Helper()
	eventually(d.t, "the slot is idle", func() bool { return d.one("SELECT count(*)"+ourSlot+" AND active") == "0" })
}

// A capture is an engine that follows a database.
type capture struct {
	t      testing.TB
	db     *database
	config Config
	engine *walrill.Engine
	// beforeCommit, if set, sees each batch that is not a streamed transaction, and may refuse it.
	beforeCommit func(sources.Batch) error
	// wrap, if set, changes the log that the source sees.
	wrap func(sources.Log) sources.Log
	// maxRowBytes, if set, is where the source starts to look for rows that are too large.
	maxRowBytes     int64
	backlogInterval time.Duration

	cancel context.CancelFunc
	ended  context.Context // its cause is what Capture returned
	read   event.Position
	mirror mirror

	mu      sync.Mutex
	notices []string
	log     sources.Log // of the latest Run
}

func (d *database) capture(c Config) *capture {
	d.t.Helper()
	c.URL = cmp.Or(c.URL, d.url.String())
	engine, err := walrill.Open(d.t.TempDir(), walrill.Options{
		SegmentSize: 1 << 20, Logger: slog.New(slog.NewTextHandler(d.t.Output(), nil)),
	})
	must(d.t, err)
	cp := &capture{t: d.t, db: d, config: c, engine: engine, mirror: mirror{}}
	d.t.Cleanup(func() {
		cp.stop()
		must(d.t, engine.Close())
	})
	return cp
}

// follow starts a capture and returns once it has caught up.
func (d *database) follow(c Config) *capture {
	d.t.Helper()
	cp := d.capture(c).start()
	cp.catchUp()
	return cp
}

var errFinished = errors.New("the source finished")

func (c *capture) start() *capture {
	ctx, cancel := context.WithCancel(context.Background())
	ended, end := context.WithCancelCause(context.Background())
	c.cancel, c.ended = cancel, ended
	source := spiedSource{New(c.config), c}
	source.maxRowBytes, source.backlogInterval = cmp.Or(c.maxRowBytes, source.maxRowBytes), c.backlogInterval
	go func() { end(cmp.Or(c.engine.Capture(ctx, "db", source), errFinished)) }()
	return c
}

func (c *capture) stop() {
	if c.cancel != nil {
		c.cancel()
		<-c.ended.Done()
	}
}

// result waits for Capture to return.
func (c *capture) result() error {
	c.t.Helper()
	eventually(c.t, "Capture returns", func() bool { return c.ended.Err() != nil })
	return context.Cause(c.ended)
}

// catchUp waits for the source, and returns the new events.
func (c *capture) catchUp() []event.Event {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.ended, patience)
	defer cancel()
	for {
		_, err := c.engine.WaitSource(ctx, "db")
		if err == nil {
			return c.drain()
		}
		// The engine may still report how the Capture before ended.
		select {
		case <-ctx.Done():
			c.t.Fatalf("waiting for the source: %v; Capture: %v", err, context.Cause(c.ended))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// drain returns the events logged since the last call, and applies them to the mirror.
func (c *capture) drain() (events []event.Event) {
	c.t.Helper()
	must(c.t, c.engine.Sync(context.Background()))
	for e, err := range c.engine.Replay(context.Background(), c.read) {
		must(c.t, err)
		e = e.Clone()
		if err := c.mirror.apply(e); err != nil {
			c.t.Fatalf("%s: %v", brief(e), err)
		}
		events, c.read = append(events, e), e.Position
	}
	return events
}

func brief(e event.Event) string {
	image := e.After
	if e.Op == event.Delete {
		image = e.Before
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s %.100s", e.Op, strings.TrimPrefix(e.Table, "public."), image))
}

// expect catches up and checks the new events, each as brief writes it.
func (c *capture) expect(want ...string) []event.Event {
	c.t.Helper()
	events := c.catchUp()
	var got []string
	for _, e := range events {
		got = append(got, brief(e))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got events\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
	return events
}

// differs compares the mirror with the server's own JSON of a table.
func (c *capture) differs(table string) error {
	c.t.Helper()
	var got, want []string
	for _, rows := range c.mirror["public."+table] {
		for _, row := range rows {
			got = append(got, row.String())
		}
	}
	for _, text := range c.db.column("SELECT to_json(whole) FROM " + quoteName(table) + " whole") {
		want = append(want, parseFields([]byte(text)).String())
	}
	slices.Sort(got)
	slices.Sort(want)
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			return fmt.Errorf("table %s has %d rows and its events %d; from row %d on it has %.200q and they %.200q",
				table, len(want), len(got), i, want[i:min(i+1, len(want))], got[i:min(i+1, len(got))])
		}
	}
	return nil
}

// expectEqual catches up and checks that the events add up to the tables.
func (c *capture) expectEqual(tables ...string) []event.Event {
	c.t.Helper()
	events := c.catchUp()
	for _, table := range tables {
		must(c.t, c.differs(table))
	}
	return events
}

func (c *capture) warned(part string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.notices, func(text string) bool { return strings.Contains(text, part) })
}

func (c *capture) expectWarning(part string) {
	c.t.Helper()
	eventually(c.t, "a notice says "+part, func() bool { return c.warned(part) })
}

func (c *capture) request(r sources.Request) {
	c.t.Helper()
	must(c.t, c.engine.Snapshot("db", r))
}

func count(events []event.Event, op event.Op) (n int) {
	for _, e := range events {
		if e.Op == op {
			n++
		}
	}
	return n
}

type spiedSource struct {
	*Source
	c *capture
}

func (s spiedSource) Run(ctx context.Context, log sources.Log) error {
	s.c.mu.Lock()
	s.c.log = log
	s.c.mu.Unlock()
	if s.c.wrap != nil {
		log = s.c.wrap(log)
	}
	return s.Source.Run(ctx, spiedLog{log, s.c})
}

type spiedLog struct {
	sources.Log
	c *capture
}

func (l spiedLog) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	if l.c.beforeCommit != nil {
		if err := l.c.beforeCommit(b); err != nil {
			return 0, err
		}
	}
	return l.Log.Commit(ctx, b)
}

func (l spiedLog) Notify(ctx context.Context, kind event.NoticeKind, text string) error {
	l.c.mu.Lock()
	l.c.notices = append(l.c.notices, kind.String()+": "+text)
	l.c.mu.Unlock()
	return l.Log.Notify(ctx, kind, text)
}

var errKilled = sources.Permanent(errors.New("killed"))

// dieAfter runs a capture until n chunks of a snapshot are in the log.
func (c *capture) dieAfter(n int) []event.Event {
	c.t.Helper()
	c.beforeCommit = func(b sources.Batch) error {
		if len(b.Changes) > 0 && b.Changes[0].Op == event.Read {
			n--
		}
		if n < 0 {
			return errKilled
		}
		return nil
	}
	wantError(c.t, c.start().result(), "killed")
	c.beforeCommit = nil
	defer c.allowUpserts() // changes to the unread rows will come before them
	return c.drain()
}

// A mirror is a strict target: rows by table and by key. The rows of a keyless
// table are filed by their content.
type mirror map[string]map[string][]fields

type fields map[string]any

func parseFields(object []byte) (f fields) {
	decoder := json.NewDecoder(strings.NewReader(string(object)))
	decoder.UseNumber()
	_ = decoder.Decode(&f)
	return f
}

// String leaves out NULLs, which is what a column that is absent stands for.
func (f fields) String() string {
	f = maps.Clone(f)
	maps.DeleteFunc(f, func(_ string, v any) bool { return v == nil })
	return fmt.Sprint(map[string]any(f))
}

func (f fields) id(key []string) string {
	if len(key) == 0 {
		return f.String()
	}
	var id []any
	for _, name := range key {
		id = append(id, f[name])
	}
	return fmt.Sprintf("%q", id)
}

func (m mirror) apply(e event.Event) error {
	if m[e.Table] == nil || e.Op == event.Truncate {
		m[e.Table] = map[string][]fields{}
	}
	rows, key, after := m[e.Table], e.Schema.Key, parseFields(e.After)
	if e.Op == event.Update || e.Op == event.Delete {
		id := after.id(key)
		if e.Before != nil {
			id = parseFields(e.Before).id(key)
		}
		if len(rows[id]) > 0 {
			for _, name := range e.Unchanged {
				after[name] = rows[id][0][name]
			}
			rows[id] = rows[id][1:]
		} else if m[lenient] == nil {
			return errors.New("its row is not there")
		}
	}
	if e.After == nil {
		return nil
	}
	id := after.id(key)
	if len(key) > 0 && len(rows[id]) > 0 {
		if m[lenient] == nil {
			return errors.New("its row is there already")
		}
		rows[id] = nil
	}
	rows[id] = append(rows[id], after)
	return nil
}

// lenient is the entry that lets a mirror take upserts.
const lenient = "lenient"

func (c *capture) allowUpserts() *capture {
	c.mirror[lenient] = map[string][]fields{}
	return c
}
