package sourcetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// Snapshots holds a [sources.Snapshotter] to the rule that all built-in sources
// follow: what a request does, which rows are marked, and when CustomSnapshot is
// asked. Each part of the rule is a subtest.
type Snapshots struct {
	// Open makes a database of two tables, whose URL asks for chunks of 2 to 5 rows.
	Open func(t *testing.T) Database
	// NewSource makes a source with that CustomSnapshot, which may be nil.
	NewSource func(url string, custom func(context.Context, sources.SnapshotQuestion) (sources.SnapshotAnswer, error)) sources.Source
	// Where returns a condition that only the row with this key meets.
	Where func(id int64) string

	KeyColumn string // as in [Suite]
	// Reports says that the source calls ReportSnapshots, which is then tested too.
	Reports bool
}

// tableRows is a prime, so that no table's last chunk is empty.
const tableRows = 61

// Run runs the subtests.
func (s Snapshots) Run(t *testing.T) {
	t.Helper()
	if s.Open == nil || s.NewSource == nil || s.Where == nil {
		t.Fatal("sourcetest: Snapshots needs Open, NewSource and Where")
	}
	t.Run("kinds and marks", func(t *testing.T) { kindsAndMarks(newScene(t, s)) })
	t.Run("pause and resume", func(t *testing.T) { pauseAndResume(newScene(t, s)) })
	t.Run("stop", func(t *testing.T) { stop(newScene(t, s)) })
	t.Run("a reload runs to its end", func(t *testing.T) { reloadIsRequired(newScene(t, s)) })
	t.Run("custom", func(t *testing.T) { custom(newScene(t, s)) })
	if s.Reports {
		t.Run("the figures of tables", func(t *testing.T) { tableFigures(newScene(t, s)) })
	}
	t.Run("reloads and refills", func(t *testing.T) {
		sc := newScene(t, s)
		if r, ok := s.NewSource(sc.db.URL(sc.db.Addr()), nil).(sources.Refiller); ok && r.CanRefill() {
			reloadsAndRefills(sc)
		}
	})
}

func kindsAndMarks(s *scene) {
	s.start()
	s.expect("the first snapshot", copied{rows: tableRows}, copied{rows: tableRows})
	s.expectMarks(false)

	s.request(sources.Request{})
	s.expect("a reload", copied{true, tableRows}, copied{true, tableRows})
	s.expectMarks(false)

	s.request(sources.Request{Incremental: true})
	s.expect("an incremental snapshot", copied{rows: tableRows}, copied{rows: tableRows})
	s.expectMarks(true)

	s.request(sources.Request{Tables: s.only(0), Where: map[string]string{s.tables[0]: s.Where(7)}})
	s.expect("a snapshot with a condition", copied{rows: 1}, copied{})
	s.expectMarks(s.reads[0].Snapshot&event.SnapshotIncremental != 0) // streaming may go on meanwhile

	// Whichever table is read last, the snapshot's last row is in the other.
	for empty := range 2 {
		s.writeAll(event.Delete, empty)
		s.request(sources.Request{})
		want := [2]copied{{true, tableRows}, {true, tableRows}}
		want[empty].rows = 0
		s.expect("a reload with an empty table", want[0], want[1])
		s.expectMarks(false)
		s.writeAll(event.Insert, empty)
	}
}

func pauseAndResume(s *scene) {
	s.start()
	s.expect("the first snapshot", copied{rows: tableRows}, copied{rows: tableRows})

	s.interrupt(sources.Request{Tables: s.only(0), Incremental: true}, sources.Request{Action: sources.ActionPause, Tables: s.only(1)})
	s.expect("a snapshot after the pause of another table", copied{rows: tableRows}, copied{})

	s.interrupt(sources.Request{Tables: s.only(0), Incremental: true}, sources.Request{Action: sources.ActionPause})
	s.restart()
	s.request(sources.Request{Action: sources.ActionResume, Tables: s.only(1)})
	s.request(sources.Request{Tables: s.only(0), Incremental: true, Where: map[string]string{s.tables[0]: s.Where(7)}})
	s.expectIdle("paused")
	s.request(sources.Request{Action: sources.ActionResume})
	s.expect("a snapshot that was resumed", copied{rows: tableRows}, copied{rows: tableRows})
}

func stop(s *scene) {
	s.start()
	s.expect("the first snapshot", copied{rows: tableRows}, copied{rows: tableRows})

	s.interrupt(sources.Request{Tables: s.only(0), Incremental: true}, sources.Request{Action: sources.ActionStop, Tables: s.only(1)})
	s.expect("a snapshot after the stop of another table", copied{rows: tableRows}, copied{})

	s.interrupt(sources.Request{Tables: s.only(0), Incremental: true}, sources.Request{Action: sources.ActionStop})
	s.request(sources.Request{Action: sources.ActionResume})
	s.restart()
	s.expectIdle("stopped")
}

func reloadIsRequired(s *scene) {
	s.start()
	s.expect("the first snapshot", copied{rows: tableRows}, copied{rows: tableRows})
	for _, action := range []sources.Action{sources.ActionPause, sources.ActionStop} {
		s.interrupt(sources.Request{Tables: s.only(0)}, sources.Request{Action: action})
		s.expect(fmt.Sprintf("a reload after a %s", action), copied{true, tableRows}, copied{})
	}
}

func custom(s *scene) {
	var mu sync.Mutex
	asked := map[sources.SnapshotQuestion]bool{}
	answers := func(a, b sources.SnapshotAnswer) {
		s.custom = func(_ context.Context, q sources.SnapshotQuestion) (sources.SnapshotAnswer, error) {
			mu.Lock()
			defer mu.Unlock()
			asked[q] = true
			return map[string]sources.SnapshotAnswer{s.tables[0]: a, s.tables[1]: b}[q.Table], nil
		}
	}
	expectAsked := func(when string, want ...sources.SnapshotQuestion) {
		s.t.Helper()
		mu.Lock()
		defer mu.Unlock()
		if len(asked) != len(want) || slices.ContainsFunc(want, func(q sources.SnapshotQuestion) bool { return !asked[q] }) {
			s.t.Fatalf("%s, CustomSnapshot was asked %+v, want %+v", when, slices.Collect(maps.Keys(asked)), want)
		}
		clear(asked)
	}

	answers(sources.SnapshotAnswer{Copy: true}, sources.SnapshotAnswer{})
	s.start()
	s.expect("a first snapshot of one table", copied{rows: tableRows}, copied{})
	expectAsked("at the first start", sources.SnapshotQuestion{Table: s.tables[0], New: true}, sources.SnapshotQuestion{Table: s.tables[1], New: true})

	answers(sources.SnapshotAnswer{}, sources.SnapshotAnswer{Copy: true, Where: s.Where(7)})
	s.restart()
	s.expect("a later snapshot with a condition", copied{}, copied{true, 1})
	s.expectMarks(false)
	expectAsked("at a later start", sources.SnapshotQuestion{Table: s.tables[0]}, sources.SnapshotQuestion{Table: s.tables[1]})

	s.reconnect()
	s.expectChange(1) // the condition was for the copy alone
	s.expect("a reconnect", copied{}, copied{})
	expectAsked("after a reconnect")
}

// wantedMarks returns the marks that the rule gives each of a snapshot's rows.
func wantedMarks(reads []event.Event, incremental bool) []event.SnapshotMark {
	marks, first, last := make([]event.SnapshotMark, len(reads)), map[string]bool{}, map[string]int{}
	for i, e := range reads {
		if !first[e.Table] {
			marks[i] = event.SnapshotTableFirst
		}
		if first[e.Table], last[e.Table] = true, i; incremental {
			marks[i] |= event.SnapshotIncremental
		}
	}
	for _, i := range last {
		marks[i] |= event.SnapshotTableLast
	}
	if !incremental {
		marks[0] |= event.SnapshotFirst
		marks[len(marks)-1] |= event.SnapshotLast
	}
	return marks
}
