package tally

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func commit(t *Tally, when time.Time, changes ...event.Change) {
	var d Draft
	for i := range changes {
		d.Add(&changes[i])
	}
	t.Commit(&d, when)
}

func ddl(table string, kind event.StepKind, was string) event.Change {
	return event.Change{Op: event.DDL, Table: table, DDL: &event.SchemaChange{Steps: []event.Step{{Kind: kind, Was: was}}}}
}

func expect(t *testing.T, got []sources.TableStats, want ...sources.TableStats) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func newDir(t testing.TB) datadir.Dir {
	dir := datadir.At(vfs.OS{}, t.TempDir())
	if err := dir.Init(); err != nil {
		t.Fatal(err)
	}
	return dir
}

// One Draft serves all transactions, as a pooled one does.
func TestCountsAgreeWithAModel(t *testing.T) {
	random, tally, model := rand.New(rand.NewPCG(1, 2)), New(nil, nil), map[string]*sources.TableStats{}
	var d Draft
	for n := range 500 {
		when, names := noon.Add(time.Duration(n)*time.Second), 1+random.IntN(4*searched)
		for range random.IntN(100) {
			name, other := fmt.Sprint("t", random.IntN(names)), fmt.Sprint("t", random.IntN(names))
			if model[name] == nil {
				model[name] = &sources.TableStats{Name: name, State: sources.TableStreaming}
			}
			m, c := model[name], event.Change{Op: event.Insert + event.Op(random.IntN(5)), Table: name}
			switch dice := random.IntN(60); {
			case dice == 0:
				c = ddl(name, event.TableDropped, "")
				delete(model, name)
			case dice == 1 && other != name:
				d.Add(new(ddl(name, event.TableCreated, "")))
				c, m.Name, model[other] = ddl(other, event.TableRenamed, name), other, m
				delete(model, name)
			default:
				if *[...]*uint64{nil, &m.Inserts, &m.Updates, &m.Deletes, &m.Reads, &m.Truncates}[c.Op]++; c.Op != event.Read {
					m.LastChange = when
				}
			}
			d.Add(&c)
		}
		tally.Commit(&d, when)
		d.Reset()
		var want []sources.TableStats
		for _, m := range model {
			want = append(want, *m)
		}
		sortByName(want)
		expect(t, tally.Tables(), want...)
	}
}

func TestASnapshotsOwnEventsAreNoChanges(t *testing.T) {
	tally, withdrawn := New(nil, nil), ddl("a", event.TableDropped, "")
	withdrawn.For = "audit"
	commit(tally, noon, event.Change{Op: event.Truncate, Snapshot: event.SnapshotReload, Table: "a"},
		event.Change{Op: event.Read, Table: "a"}, event.Change{Op: event.Loaded, Table: "a"}, withdrawn)
	expect(t, tally.Tables(), sources.TableStats{Name: "a", State: sources.TableStreaming, Reads: 1})
}

func TestCountingAllocatesNothing(t *testing.T) {
	tally, changes := New(nil, nil), make([]event.Change, 1000)
	for i := range changes {
		changes[i] = event.Change{Op: event.Update, Table: fmt.Sprint("t", i%50)}
	}
	var d Draft
	if n := testing.AllocsPerRun(10, func() {
		for i := range changes {
			d.Add(&changes[i])
		}
		tally.Commit(&d, noon)
		d.Reset()
	}); n > 0 {
		t.Errorf("a transaction allocates %v times", n)
	}
}

func TestTablesPastTheBoundAreSummed(t *testing.T) {
	tally := New(nil, nil)
	for i := range maxTables + 7 {
		commit(tally, noon, event.Change{Op: event.Insert, Table: fmt.Sprint("t", i)})
	}
	if all := tally.Tables(); len(all) != maxTables+1 || all[0].Name != others || all[0].Inserts != 7 {
		t.Errorf("%d tables, of which the first is %+v", len(all), all[0])
	}
}

func TestStates(t *testing.T) {
	tally := New([]string{"a", "b", "c", "d", "e"}, nil)
	tally.SetSnapshots(slices.Values([]sources.TableSnapshot{
		{Table: "b", RowsTotal: 9}, {Table: "d", RowsDone: 3, Paused: true}, {Table: "unannounced"},
		{Table: "c", RowsDone: 8, Paused: true}, {Table: "c", RowsDone: 5, RowsTotal: 9}, {Table: "c"},
	}), false)
	held := []sources.HeldTable{{Table: "aa"}, {Table: "e"}}
	expect(t, Complete(tally.Tables(), sources.PhaseSnapshot, held),
		sources.TableStats{Name: "a", State: sources.TableStreaming},
		sources.TableStats{Name: "aa", State: sources.TableHeldBack},
		sources.TableStats{Name: "b", State: sources.TableQueued, RowsTotal: 9},
		sources.TableStats{Name: "c", State: sources.TableCopying, RowsDone: 5, RowsTotal: 9},
		sources.TableStats{Name: "d", State: sources.TablePaused, RowsDone: 3},
		sources.TableStats{Name: "e", State: sources.TableHeldBack},
		sources.TableStats{Name: "unannounced", State: sources.TableQueued})
	if got := Complete(tally.Tables(), sources.PhaseRetrying, nil)[0].State; got != sources.TableStopped {
		t.Errorf("the table of a failing source is %s", got)
	}
}

func TestManyTablesAreListedAndSavedAtAPace(t *testing.T) {
	dir := newDir(t)
	synctest.Test(t, func(t *testing.T) {
		tally, lists := New(nil, nil), 0
		many := func(yield func(sources.TableSnapshot) bool) {
			lists++
			for i := 0; i < 1000 && yield(sources.TableSnapshot{Table: fmt.Sprint("t", i)}); i++ {
			}
		}
		tally.SetSnapshots(many, false)
		tally.SetSnapshots(many, false)
		tally.SetSnapshots(many, true)
		time.Sleep(1000 * restPerSnapshot)
		if tally.SetSnapshots(many, false); lists != 3 {
			t.Errorf("the list was gone through %d times, want 3", lists)
		}

		saved := func(urgent bool) uint64 {
			commit(tally, noon, event.Change{Op: event.Insert, Table: "a"})
			if err := tally.Save(dir, "shop", urgent); err != nil {
				t.Fatal(err)
			}
			return Load(dir, "shop")[0].Inserts
		}
		got := []uint64{saved(false), saved(false), saved(true)}
		time.Sleep(restPerTable)
		if got = append(got, saved(false)); !slices.Equal(got, []uint64{1, 1, 3, 4}) {
			t.Errorf("other processes saw %v", got)
		}

		// While nothing changes, nothing is written.
		time.Sleep(time.Hour)
		tally.SetSnapshots(many, true)
		if err := Remove(dir, "shop"); err != nil || tally.Save(dir, "shop", true) != nil || Load(dir, "shop") != nil {
			t.Errorf("an idle tally was saved again: %v", err)
		}
	})
}

func TestFile(t *testing.T) {
	dir, tally := newDir(t), New(nil, nil)
	commit(tally, noon, event.Change{Op: event.Delete, Table: "a\xff\x00é"}, event.Change{Op: event.Read, Table: "gone"})
	tally.SetSnapshots(slices.Values([]sources.TableSnapshot{{Table: "gone", RowsDone: 1, RowsTotal: 1 << 40}}), true)
	if err := tally.Save(dir, "shop", false); err != nil {
		t.Fatal(err)
	}
	expect(t, Load(dir, "shop"), tally.Tables()...)

	next := New([]string{"a\xff\x00é", "new"}, Load(dir, "shop"))
	next.Restart()
	expect(t, next.Tables(), sources.TableStats{Name: "a\xff\x00é", State: sources.TableStreaming, LastChange: noon},
		sources.TableStats{Name: "new", State: sources.TableStreaming})

	body := encode(tally.Tables())
	for n := range body {
		if got := decode(body[:n]); got != nil {
			t.Errorf("the first %d bytes gave %+v", n, got)
		}
	}
	if err := os.WriteFile(path(dir, "shop"), make([]byte, 100), 0o600); err != nil || Load(dir, "shop") != nil {
		t.Errorf("a file of zeros, as a power cut leaves, is not empty: %v", err)
	}
}

func BenchmarkCount(b *testing.B) {
	for _, shape := range []struct{ rows, tables int }{{1, 1}, {1000, 1}, {1000, 4}, {1000, 500}} {
		b.Run(fmt.Sprintf("rows=%d/tables=%d", shape.rows, shape.tables), func(b *testing.B) {
			tally, changes := New(nil, nil), make([]event.Change, shape.rows)
			for i := range changes {
				changes[i] = event.Change{Op: event.Update, Table: fmt.Sprint("public.table_", i%shape.tables)}
			}
			var d Draft
			for b.Loop() {
				for i := range changes {
					d.Add(&changes[i])
				}
				tally.Commit(&d, noon)
				d.Reset()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*shape.rows), "ns/row")
		})
	}
}

// Each is paid once a second by an idle command: the host's, and a backup's.
func BenchmarkLookAt5000Tables(b *testing.B) {
	dir, tally := newDir(b), New(nil, nil)
	for i := range 5000 {
		commit(tally, noon, event.Change{Op: event.Insert, Table: fmt.Sprint("public.table_", i)})
	}
	if err := tally.Save(dir, "shop", true); err != nil {
		b.Fatal(err)
	}
	b.Run("host", func(b *testing.B) {
		for b.Loop() {
			tally.Tables()
		}
	})
	b.Run("other", func(b *testing.B) {
		for b.Loop() {
			Load(dir, "shop")
		}
	})
}
