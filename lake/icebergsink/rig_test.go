package icebergsink

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/store"
	"github.com/walrill/walrill/sources"
)

// A rig is a lake, a log, and an engine that delivers the one to the other.
type rig struct {
	t       *testing.T
	name    string // the consumer's
	dir     string
	url     string
	files   bucket.Bucket                         // in place of dir's, if set
	wrap    func(catalog.Catalog) catalog.Catalog // if set
	history event.History
	log     []event.Event
	sink    *Sink
	logger  *slog.Logger
	logged  bytes.Buffer

	mu      sync.Mutex
	refills []contract.TableRef
	report  contract.TableReport
}

func newRig(t *testing.T, params string) *rig {
	r := &rig{t: t, name: "lake", dir: filepath.Join(t.TempDir(), "lake"), history: event.NewHistory("log", "run", 0)}
	r.url, r.logger = "iceberg:"+r.dir+"?"+params, slog.New(slog.NewTextHandler(&r.logged, nil))
	return r
}

func (r *rig) newSink() *Sink {
	s := New(Config{URL: r.url, Name: r.name, Logger: r.logger})
	if s.invalid != nil {
		r.t.Fatal(s.invalid)
	}
	s.settings.open = func(ctx context.Context) (*icetable.Lake, error) {
		lake, err := s.settings.openLake(ctx)
		if err != nil {
			return nil, err
		}
		if r.files != nil {
			lake.Files = store.Local(r.dir, r.files)
			lake.Catalog = catalog.SQLite(r.dir, lake.Files)
		}
		if r.wrap != nil {
			lake.Catalog = r.wrap(lake.Catalog)
		}
		return lake, nil
	}
	r.t.Cleanup(func() { s.Close() })
	return s
}

func (r *rig) Refill(t contract.TableRef) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refills = append(r.refills, t)
	return nil
}

func (r *rig) Report(report contract.TableReport) { r.report = report }

// beat is the flush that follows a heartbeat, after a pause.
func (r *rig) beat(pause time.Duration) {
	r.t.Helper()
	time.Sleep(pause)
	if err := r.sink.Flush(r.ctx()); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) ctx() context.Context {
	return contract.WithDeliverer(contract.WithLogID(r.t.Context(), r.history.Log()), r)
}

// record adds a transaction to the log. A change whose schema has no System is a host's.
func (r *rig) record(changes ...event.Change) {
	for i, c := range changes {
		e := event.Event{Change: c, Position: event.Position(len(r.log) + 1), History: r.history, TxEnd: i == len(changes)-1}
		if e.Tx = new(event.Tx); c.Schema != nil && c.Schema.System != "" {
			e.Source = "shop"
		}
		r.log = append(r.log, e)
	}
}

// deliver hands over the log from the stored cursor on, and does not flush.
func (r *rig) deliver() error {
	if r.sink == nil {
		r.sink = r.newSink()
	}
	cursor, err := r.sink.Resume(r.ctx())
	if err != nil {
		return err
	}
	history, position, _ := cursor.Split()
	if cursor != "" && history.Log() != r.history.Log() {
		return event.ErrBadCursor
	}
	if events := slices.Clone(r.log[position:]); len(events) > 0 {
		return r.sink.OnEvents(r.ctx(), events)
	}
	return nil
}

func (r *rig) try(changes ...event.Change) error {
	r.record(changes...)
	if err := r.deliver(); err != nil {
		return err
	}
	return r.sink.Flush(r.ctx())
}

func (r *rig) commit(changes ...event.Change) {
	r.t.Helper()
	r.logged.Reset()
	if err := r.try(changes...); err != nil {
		r.t.Fatal(err)
	} else if strings.Contains(r.logged.String(), "upkeep") {
		r.t.Fatal(&r.logged)
	}
}

func (r *rig) wantFatal(err error, text string) {
	r.t.Helper()
	if !consumer.IsFatal(err) || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("got %v, want a fatal error with %q", err, text)
	}
}

func (r *rig) kill() {
	if r.sink != nil {
		r.sink.Close()
	}
	r.sink = nil
}

// lake is another writer's or reader's way in.
func (r *rig) lake() *icetable.Lake {
	s := r.newSink()
	if err := s.connect(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	return s.lake
}

func (r *rig) load(name string) *icetable.Table {
	r.t.Helper()
	ice, err := r.lake().Load(r.t.Context(), catalog.Name{Namespace: "public", Table: name})
	if err != nil {
		r.t.Fatal(err)
	}
	return ice
}

// sql runs a statement in the catalog's file, and returns the first value of each row.
func (r *rig) sql(statement string) (values []string) {
	r.t.Helper()
	db, err := sqlitedb.Open(r.t.Context(), filepath.Join(r.dir, catalog.File), sqlite3.OPEN_READWRITE)
	if err == nil {
		defer db.Close()
		err = db.Query(statement, func(row *sqlite3.Stmt) error {
			values = append(values, row.ColumnText(0))
			return nil
		})
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return values
}

func (r *rig) location(name string) string {
	return r.sql("SELECT metadata_location FROM iceberg_tables WHERE table_name = " + sqlitedb.Literal(name))[0]
}

// scan returns a table's rows as verify reads them, sorted, each with its verbatim values.
func (r *rig) scan(table string) (rows []string, err error) {
	s := r.newSink()
	defer s.Close()
	m, err := s.Mirror("shop", []sources.Table{{Name: table}}, nil)
	if err != nil {
		return nil, err
	}
	err = m.Scan(r.t.Context(), table, func(c *event.Change) error {
		row := string(c.After)
		for _, v := range c.Verbatim {
			row += fmt.Sprintf(" %s=%q", v.Column, v.Text)
		}
		rows = append(rows, row)
		return nil
	})
	slices.Sort(rows)
	return rows, err
}

func (r *rig) want(table string, want ...string) {
	r.t.Helper()
	got, err := r.scan("public." + table)
	if err != nil {
		r.t.Fatal(err)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		r.t.Fatalf("table %s (-want +got):\n%s", table, diff)
	}
}

// A relation makes the changes of a source's table.
type relation struct{ *event.Schema }

func newRelation(name string, key []string, columns ...event.Column) relation {
	columns = slices.Clone(columns)
	for i := range columns {
		columns[i].ID = i + 1
	}
	return relation{&event.Schema{System: "postgres", Namespace: "public", Name: name, ID: name, Key: key, Columns: columns}}
}

func items() relation {
	return newRelation("items", []string{"id"}, event.Column{Name: "id", Type: event.Int, Precision: 32}, event.Column{Name: "name"})
}

func item(id int, name string) string { return fmt.Sprintf(`{"id":%d,"name":%q}`, id, name) }

func (t relation) change(op event.Op, before, after string) event.Change {
	c := event.Change{Op: op, Table: "public." + t.Name, Schema: t.Schema, Before: []byte(before), After: []byte(after)}
	c.Key = image{}.filled(t.Key, image{json: c.After}).filled(t.Key, image{json: c.Before}).json
	return c
}

func (t relation) insert(row string) event.Change { return t.change(event.Insert, "", row) }
func (t relation) delete(row string) event.Change { return t.change(event.Delete, row, "") }
func (t relation) mark(op event.Op) event.Change  { return t.change(op, "", "") }

func (t relation) update(before, after string, unchanged ...string) event.Change {
	c := t.change(event.Update, before, after)
	c.Unchanged = unchanged
	return c
}

func (t relation) ddl(steps ...event.Step) event.Change {
	c := t.mark(event.DDL)
	c.DDL = &event.SchemaChange{Steps: steps}
	return c
}

func (t relation) reload(rows ...string) []event.Change {
	changes := []event.Change{t.mark(event.Truncate)}
	changes[0].Snapshot = event.SnapshotReload
	for _, row := range rows {
		changes = append(changes, t.change(event.Read, "", row))
	}
	return append(changes, t.mark(event.Loaded))
}

func (t relation) altered(alter func(*event.Schema)) relation {
	s := t.Clone()
	alter(s)
	return relation{s}
}
