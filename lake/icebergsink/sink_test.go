package icebergsink

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	ice "github.com/apache/iceberg-go/table"
	"github.com/google/go-cmp/cmp"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/sources"
)

func (r *rig) dataFiles(name string) (locations []string) {
	content, err := r.load(name).Read(r.t.Context(), icetable.Main)
	if err != nil {
		r.t.Fatal(err)
	}
	for _, f := range content.Files {
		locations = append(locations, f.Location)
	}
	return locations
}

func (r *rig) wantRefill() {
	r.t.Helper()
	if len(r.refills) != 1 || len(r.report.Reloading) != 1 {
		r.t.Fatalf("refills %v, report %+v; want one of each", r.refills, r.report)
	}
	r.refills = nil
}

func TestASchemaChangeRewritesNothing(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "a")), table.insert(item(2, "b")))
	files := r.dataFiles("items")
	table = table.altered(func(s *event.Schema) {
		s.Name, s.Columns[0].Precision, s.Columns[1].Name = "goods", 64, "title"
		s.Columns = append(s.Columns, event.Column{Name: "name", ID: 3})
	})
	r.commit(table.ddl(event.Step{Kind: event.TableRenamed, Was: "public.items"}))
	if got := r.dataFiles("goods"); !slices.Equal(got, files) || len(r.refills) > 0 {
		t.Errorf("the files %v became %v, with refills %v", files, got, r.refills)
	}
	r.commit(table.update("", `{"id":2,"name":"new"}`, "title"))
	r.want("goods", `{"id":1,"title":"a","name":null}`, `{"id":2,"title":"b","name":"new"}`)
	r.want("items")
}

func TestAReloadIsOneReplace(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "old")))
	before := r.load("items").Metadata.CurrentSnapshot().SnapshotID

	table = table.altered(func(s *event.Schema) { s.Columns[1].Name, s.Columns[1].Type = "flag", event.Bool })
	reload := table.reload(`{"id":2,"flag":true}`, `{"id":3,"flag":true}`)
	r.commit(table.ddl(), reload[0], reload[1])
	r.kill()
	r.commit(reload[2], table.update("", `{"id":2,"flag":false}`))
	if r.want("items", item(1, "old")); len(r.report.Reloading) != 1 || len(r.refills) > 0 {
		t.Errorf("report %+v, refills %v", r.report, r.refills)
	}
	r.commit(reload[3])
	r.want("items", `{"id":2,"flag":false}`, `{"id":3,"flag":true}`)
	if got := r.load("items"); *got.Metadata.CurrentSnapshot().ParentSnapshotID != before || got.Has(icetable.Stage) || len(r.report.Reloading) > 0 {
		t.Errorf("the reload took several snapshots, or has not ended: %+v", r.report)
	}
}

// Else a busy table's reload would start over for ever.
func TestAChangeMayComeBeforeItsRowInAReload(t *testing.T) {
	r, keyed, keyless := newRig(t, ""), items(), newRelation("history", nil, event.Column{Name: "v"})
	const twin = `{"v":"twin"}`
	r.commit(keyed.insert(item(1, "old")), keyless.insert(twin), keyless.insert(twin))
	a, b := keyed.reload(item(2, "old")), keyless.reload(twin)
	r.commit(a[0], keyed.update(`{"id":1}`, `{"id":2}`, "name"))
	r.commit(a[1], a[2], b[0], keyless.delete(twin), b[1], b[2])
	r.want("items", item(2, "old"))
	if r.want("history", twin); len(r.refills)+len(r.report.Reloading) > 0 {
		t.Errorf("refills %v, report %+v", r.refills, r.report)
	}
}

func TestATableThatWasEmptiedAtRestIsRefilled(t *testing.T) {
	r := newRig(t, "")
	r.commit(items().insert(item(1, "a")))
	r.kill()
	must(r.open("items").Delete(t.Context(), iceberg.AlwaysTrue{}, nil))
	r.commit()
	r.wantRefill()
}

func TestTheAuditFindsWhatTheSourceLacks(t *testing.T) {
	r, table := newRig(t, "commit_interval=5m"), items()
	stale, dropped := newRelation("stale", nil, event.Column{Name: "v"}), newRelation("dropped", nil, event.Column{Name: "v"})
	wrapped := table.altered(func(s *event.Schema) { s.Columns = append(s.Columns, event.Column{Name: "_op"}) })
	r.commit(wrapped.insert(item(1, "a")), stale.ddl(), dropped.ddl(), dropped.ddl(event.Step{Kind: event.TableDropped}))

	r.name = "verify"
	now := table.altered(func(s *event.Schema) { s.Columns = s.Columns[:1] })
	m := must(r.newSink().Mirror("shop", []sources.Table{{Name: "public.items", Schema: now.Schema}}, nil))
	must(m.Tables(t.Context()))
	want := sqlsink.Audit{
		Consumer: "lake", Log: "log", Follows: true, Gathers: 5 * time.Minute,
		Columns: map[string]map[sqlsink.Standing][]string{"public.items": {sqlsink.Stale: {"name"}, sqlsink.Foreign: {"_op"}}},
		Tables: []sqlsink.SurplusTable{
			{Name: "public.stale", Source: "public.stale", Standing: sqlsink.Stale},
			{Name: r.report.Parked[0].Table, Source: "public.dropped", Standing: sqlsink.Parked},
		},
	}
	if diff := cmp.Diff(want, must(m.(sqlsink.Auditor).Audit(t.Context(), nil))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAReloadDropsWhatWasNotCommitted(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "old")))
	table = table.altered(func(s *event.Schema) { s.Columns[1].Name = "title" })
	reload := table.reload(`{"id":2,"title":"new"}`)
	r.commit(table.ddl(), reload[0], reload[1])
	r.want("items", item(1, "old"))
	r.commit(reload[2])
	r.want("items", `{"id":2,"title":"new"}`)
}

func TestALostTableIsRefilled(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"dropped": func(r *rig) { r.sql("DELETE FROM iceberg_tables WHERE table_name = 'items'") },
		"rolled back": func(r *rig) {
			r.foreign("items", ice.NewSetSnapshotRefUpdate(ice.MainBranch, *r.load("items").Metadata.CurrentSnapshot().ParentSnapshotID, ice.BranchRef, 0, 0, 0))
		},
		"emptied": func(r *rig) {
			if _, err := r.open("items").Delete(t.Context(), iceberg.AlwaysTrue{}, nil); err != nil {
				t.Fatal(err)
			}
		},
		"short of a row": func(r *rig) { r.record(items().update("", `{"id":9}`, "name")) },
		"reset":          func(r *rig) { r.history = event.NewHistory("log", "run", 1); r.replayFrom(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r, table := newRig(t, ""), items()
			r.commit(table.insert(item(1, "a")))
			r.commit(table.insert(item(2, "b")))
			lose(r)
			if err := r.try(table.insert(item(3, "c"))); err != nil { // it has only now found the table gone
				r.commit()
			}
			r.wantRefill()
			r.kill()
			r.commit(table.insert(item(4, "d")))
			if rows, _ := r.scan("public.items"); len(rows) > 2 {
				t.Errorf("it took changes meanwhile: %v", rows)
			}
			r.commit(table.reload(item(1, "a"), item(4, "d"))...)
			r.kill()
			r.commit(table.insert(item(5, "e")))
			if r.want("items", item(1, "a"), item(4, "d"), item(5, "e")); len(r.refills)+len(r.report.Reloading) > 0 {
				t.Errorf("refills %v, report %+v", r.refills, r.report)
			}
		})
	}
}

// replayFrom delivers old events, as after a reset of the consumer.
func (r *rig) replayFrom(i int) {
	events := slices.Clone(r.log[i:])
	for i := range events {
		events[i].History = r.history
	}
	if err := errors.Join(r.sink.OnEvents(r.ctx(), events), r.sink.Flush(r.ctx())); err != nil {
		r.t.Fatal(err)
	}
}

func TestAHostsLostTableStops(t *testing.T) {
	r, table := newRig(t, ""), items().altered(func(s *event.Schema) { s.System, s.ID = "", "" })
	r.commit(table.insert(item(1, "a")))
	r.kill()
	r.sql("DELETE FROM iceberg_tables WHERE table_name = 'items'")
	r.wantFatal(r.try(table.insert(item(2, "b"))), "is gone")
	r.sql("DELETE FROM iceberg_tables WHERE table_name = 'walrill_cursor_lake'") // as the error says
	r.commit()
	r.want("items", item(1, "a"), item(2, "b"))
}

func TestAnothersTableIsLeftAlone(t *testing.T) {
	r, table := newRig(t, ""), items()
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "theirs", Type: iceberg.PrimitiveTypes.Int64})
	if _, err := r.lake().Create(t.Context(), catalog.Name{Namespace: "public", Table: "items"}, schema, 2, iceberg.Properties{}); err != nil {
		t.Fatal(err)
	}
	r.appendAsAnother("items", `[{"theirs": 7}]`)
	location := r.location("items")
	r.wantFatal(r.try(table.reload(item(1, "a"))...), "on_existing_rows=replace")
	if r.location("items") != location {
		t.Error("the table was changed")
	}

	r.kill()
	r.url += "on_existing_rows=replace"
	r.commit()
	r.want("items", item(1, "a"))

	// Nor does a rename take another's name.
	if _, err := r.lake().Create(t.Context(), catalog.Name{Namespace: "public", Table: "goods"}, schema, 2, iceberg.Properties{}); err != nil {
		t.Fatal(err)
	}
	r.commit(table.altered(func(s *event.Schema) { s.Name = "goods" }).insert(item(2, "b")))
	if r.want("items", item(1, "a"), item(2, "b")); len(r.report.Held) != 1 {
		t.Errorf("report %+v", r.report)
	}
}

// Else the second would skip all that the first has written, and its masks would hide nothing.
func TestATableHasOneConsumer(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "secret")))
	r.kill()
	r.name, r.log[0].After = "masking", []byte(item(1, "***"))
	r.wantFatal(r.try(), `belongs to consumer "lake"`)

	r.kill()
	r.url += "on_existing_rows=replace"
	r.commit()
	r.want("items", item(1, "***"))

	r.kill()
	r.name = "lake"
	r.wantFatal(r.try(table.insert(item(2, "secret"))), `"masking" has taken public.items over`)
}

func TestANewNameNeedsNoChange(t *testing.T) {
	r := newRig(t, "")
	dotted, plain := items().altered(func(s *event.Schema) { s.Name, s.ID = "a.b", "1" }), items().altered(func(s *event.Schema) { s.Name = "a_b" })
	r.commit(dotted.insert(item(1, "dotted")), plain.insert(item(1, "plain")))
	r.kill()
	if err := r.deliver(); err != nil || len(r.report.Held) != 1 {
		t.Fatalf("after a restart: %v, report %+v", err, r.report)
	}
	r.kill()
	r.url += "target_tables.a_b=other" // as the report says
	if err := r.deliver(); err != nil || len(r.report.Held) > 0 {
		t.Fatalf("%v, report %+v", err, r.report)
	}
	r.want("other", item(1, "plain"))
}

func TestTwoDataDirectoriesNeverTakeTurns(t *testing.T) {
	r, table := newRig(t, "on_existing_rows=replace"), items()
	r.commit(table.insert(item(1, "first")))
	first, log := r.history, r.log

	r.history, r.log = event.NewHistory("other", "run", 0), nil
	r.commit(table.reload(item(2, "second"))...)
	r.want("items", item(2, "second"))

	r.history, r.log = first, log
	if err := r.try(table.insert(item(3, "first"))); !errors.Is(err, event.ErrBadCursor) {
		t.Errorf("the first directory got %v", err)
	}
	r.want("items", item(2, "second"))
}

func TestADroppedTableIsParked(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "old")))
	again := table.altered(func(s *event.Schema) { s.ID = "again" })
	r.commit(table.insert(item(2, "last")), table.ddl(event.Step{Kind: event.TableDropped}), again.insert(item(1, "new")))
	r.want("items", item(1, "new"))
	if len(r.report.Parked) != 1 {
		t.Fatalf("report %+v", r.report)
	}
	parked := strings.TrimPrefix(r.report.Parked[0].Table, "public.")
	r.want(parked, item(1, "old"), item(2, "last"))
}

func TestChangedColumnsStop(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "a")))
	fields := append(r.load("items").Metadata.CurrentSchema().Fields(), iceberg.NestedField{ID: 9, Name: "theirs", Type: iceberg.PrimitiveTypes.Bool})
	r.foreign("items", ice.NewAddSchemaUpdate(iceberg.NewSchema(1, fields...)), ice.NewSetCurrentSchemaUpdate(-1))
	r.kill()
	r.wantFatal(r.try(table.insert(item(2, "b"))), "not by Walrill")
	report, err := r.newSink().Check(t.Context())
	if err != nil || report.Err() == nil {
		t.Errorf("check found %+v, %v", report, err)
	}
}

func TestUnfitValuesInKeysAndKeptColumns(t *testing.T) {
	table := newRelation("days", []string{"day"}, event.Column{Name: "day", Type: event.Date}, event.Column{Name: "doc", Type: event.JSON}, event.Column{Name: "text"})
	r := newRig(t, "")
	odd := table.insert(`{"day":"infinity","doc":null,"text":"�"}`)
	odd.Verbatim = []event.Verbatim{{Column: "doc", Text: []byte("null")}, {Column: "text", Text: []byte{0xFF}}}
	r.commit(odd, table.insert(`{"day":"9999-12-31"}`), table.insert(`{"day":"0000-00-00"}`), table.insert(`{"day":"2001-00-00"}`))
	if r.kill(); os.RemoveAll(filepath.Join(r.dir, ".index")) != nil {
		t.Fatal("cannot remove the indexes")
	}
	r.commit(table.update(`{"day":"infinity"}`, `{"day":"-infinity"}`, "doc", "text"), table.delete(`{"day":"0000-00-00"}`))
	r.want("days", `{"day":"-infinity","doc":null,"text":"�"} doc="null" text="\xff"`,
		`{"day":"2001-00-00","doc":null,"text":null}`, `{"day":"9999-12-31","doc":null,"text":null}`)
}

func TestDocumentsAndAHostsRows(t *testing.T) {
	r := newRig(t, "")
	host := func(op event.Op, key, after string) event.Change {
		return event.Change{Op: op, Table: "public.raw", Key: []byte(key), After: []byte(after)}
	}
	docs := newRelation("docs", []string{"_id"}, event.Column{Name: "_id"}).altered(func(s *event.Schema) { s.Open = true })
	sparse := items().altered(func(s *event.Schema) { s.System, s.ID, s.Sparse = "", "", true })
	r.commit(host(event.Insert, "\xff", `{"a":1}`), host(event.Insert, "k", `{"a":2}`), docs.insert(`{"_id":"x","n":[1]}`), docs.insert(`{"_id":"y"}`), sparse.insert(item(1, "kept")))
	r.commit(host(event.Update, "\xff", `{"b":3}`), host(event.Delete, "k", ""), docs.update("", `{"_id":"x","n":"1"}`), docs.delete(`{"_id":"y"}`),
		sparse.update("", `{"id":1}`), sparse.insert(`{"id":2}`))
	r.want("raw", `{"b":3}`)
	r.want("docs", `{"_id":"x","n":"1"}`)
	r.want("items", item(1, "kept"), `{"id":2,"name":null}`)

	good := r.log
	for text, bad := range map[string]event.Change{
		"no JSON object":   host(event.Insert, "k", `{"a":`),
		"its schema lacks": sparse.insert(`{"id":1,"other":2}`),
		"missing or null":  sparse.insert(`{"name":"a"}`),
		"leave it out":     newRelation("odd", nil, event.Column{Name: "_unfit"}).insert(`{"_unfit":"a"}`),
	} {
		r.log = slices.Clip(good)
		r.wantFatal(r.try(bad), text)
	}
}

func TestCheckChangesNothing(t *testing.T) {
	r := newRig(t, "")
	report, err := r.newSink().Check(t.Context())
	if _, absent := os.Stat(r.dir); err != nil || report.Err() != nil || absent == nil {
		t.Fatalf("check found %+v, %v, and the directory: %v", report, err, absent)
	}
	r.commit(items().insert(item(1, "a")))
	r.sql("DELETE FROM iceberg_tables WHERE table_name = 'items'")
	report, err = r.newSink().Check(t.Context())
	if last := report.Findings[len(report.Findings)-1]; err != nil || last.Severity != sources.Caution || !strings.Contains(last.Text, "public.items is gone") {
		t.Errorf("check found %+v, %v", report, err)
	}
}

func TestCheckBesideAWriter(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(0, "a")))
	checker := r.newSink()
	writing, stop := context.WithCancel(t.Context())
	var checking sync.WaitGroup
	defer checking.Wait()
	defer stop()
	checking.Go(func() {
		for writing.Err() == nil {
			if report, err := checker.Check(t.Context()); err != nil || report.Err() != nil {
				t.Errorf("check found %+v, %v", report, err)
				return
			}
		}
	})
	for id := 1; id <= 20; id++ {
		r.commit(table.insert(item(id, "a")))
	}
}

func TestMistakesInTheConfig(t *testing.T) {
	for url, want := range map[string]string{
		"iceberg:":                                  "iceberg:DIR",
		"iceberg:s3://bucket/lake":                  "REST catalog",
		"iceberg://user:hunter2@localhost/lake":     "REST catalog",
		"iceberg:lake%23":                           "no ? or #",
		"iceberg:lake?deletes=equality":             "not position or vectors",
		"iceberg:lake?on_existing_rows=merge":       "not refuse or replace",
		"iceberg:lake?warehouse=w":                  "warehouse",
		"iceberg+https://c:hunter2@localhost?dog=1": "dog",

		"iceberg+http://:hunter2@catalog.invalid":                          "cleartext_password",
		"iceberg+https://c:hunter2@localhost?oauth_url=http://idp.invalid": "cleartext_password",
	} {
		if err := (Config{URL: url, Name: "lake"}).Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
	for _, url := range []string{"iceberg+http://catalog.invalid", "iceberg+http://:hunter2@catalog.invalid?cleartext_password=true"} {
		if err := (Config{URL: url, Name: "lake", IndexDir: "index"}).Validate(); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
	if err := (Config{URL: "iceberg:lake", Name: "lake.lane2"}).Validate(); err == nil {
		t.Error("a lane was accepted")
	}
}

// Stored states spell types by number, so these may never change.
func TestTheStoredStateOpens(t *testing.T) {
	var sh shape
	const stored = `{"columns":[{"id":1,"name":"a","type":{"Kind":6,"Precision":5,"Scale":2},"source_type":3},{"id":2,"name":"b","type":{"Kind":13},"source_type":17}],"unfit":3}`
	if err := json.Unmarshal([]byte(stored), &sh); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(sh.Columns[0].Type, sh.Columns[0].SourceType, sh.Columns[1].Type, sh.Columns[1].SourceType); got != "decimal(5, 2) decimal string struct" {
		t.Error(got)
	}
}

func TestAnotherTableUnderTheSameName(t *testing.T) {
	r, first := newRig(t, ""), items()
	second := first.altered(func(s *event.Schema) { s.ID = "second" })
	r.commit(first.insert(item(1, "first")))
	r.commit(second.reload(item(1, "second"))...)
	if r.want("items", item(1, "second")); len(r.report.Parked) != 1 || len(r.report.Held) > 0 {
		t.Errorf("report %+v", r.report)
	}

	log := r.log
	r.wantFatal(r.try(first.insert(item(2, "both are in use"))), "cannot share")

	r.log = log
	r.commit(first.altered(func(s *event.Schema) { s.Name = "old" }).insert(item(2, "renamed")))
	if r.want("old", item(1, "first"), item(2, "renamed")); len(r.report.Parked)+len(r.refills) > 0 {
		t.Errorf("report %+v, refills %v", r.report, r.refills)
	}
}

func TestAWrapperMakesTwoTablesOfOne(t *testing.T) {
	r := newRig(t, "")
	odd, even := items().insert(item(1, "a")), items().insert(item(2, "b"))
	odd.Table, even.Table = "public.odd", "public.even"
	r.commit(odd, even)
	r.want("odd", item(1, "a"))
	r.want("even", item(2, "b"))
}

// Large values fill several pages and row groups, and the buffer spills while their file is open.
func TestLargeValuesAreKept(t *testing.T) {
	r, table, random := newRig(t, ""), items(), rand.NewChaCha8([32]byte{})
	var changes []event.Change
	var want []string
	for id := range 60 {
		value := make([]byte, 100<<10+id%20/19*(5<<20))
		_, _ = random.Read(value)
		name := base64.StdEncoding.EncodeToString(value)
		changes = append(changes, table.insert(item(id, name)))
		if id%3 == 1 {
			changes = append(changes, table.update(fmt.Sprintf(`{"id":%d}`, id), fmt.Sprintf(`{"id":%d}`, -id), "name"))
			id = -id
		}
		want = append(want, item(id, name))
	}
	r.commit(append(changes, table.update("", `{"id":0}`, "name"))...)
	r.commit(table.update("", `{"id":2}`, "name"), table.update("", `{"id":3}`, "name"), table.update("", `{"id":-19}`, "name"), table.update("", `{"id":59}`, "name"))
	slices.Sort(want)
	if got, err := r.scan("public.items"); err != nil || !slices.Equal(got, want) {
		t.Errorf("the %d rows differ: %v", len(got), err)
	}
}

func TestAWrapperMakesTwoEventsOfOne(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.record(table.insert(item(1, "a")), table.insert(item(2, "b")))
	r.log[0].Position = r.log[1].Position
	r.commit()
	r.want("items", item(1, "a"), item(2, "b"))
}

func TestACatalogWhoseMakingWasCutShort(t *testing.T) {
	r := newRig(t, "")
	if err := errors.Join(os.Mkdir(r.dir, 0o700), os.WriteFile(filepath.Join(r.dir, catalog.File), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	r.sql("PRAGMA user_version = 0")
	r.commit(items().insert(item(1, "a")))
	r.want("items", item(1, "a"))
}

func TestManyDeletedRowsAreWrittenOut(t *testing.T) {
	r, table := newRig(t, ""), items()
	var inserts, deletes []event.Change
	for id := range 12_000 {
		inserts, deletes = append(inserts, table.insert(item(id, ""))), append(deletes, table.delete(item(id, "")))
	}
	r.commit(inserts...)
	r.commit(deletes[1:]...)
	r.want("items", item(0, ""))
	if s := r.load("items").Metadata.CurrentSnapshot().Summary; s.Operation != ice.OpReplace || s.Properties["total-records"] != "1" || s.Properties["total-delete-files"] != "0" {
		t.Errorf("the last snapshot is %v", s)
	}
}
