package sourcetest

import (
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// tableFigures is the part of the rule for a source that calls ReportSnapshots.
func tableFigures(s *scene) {
	s.start()
	s.expect("the first snapshot", copied{rows: tableRows}, copied{rows: tableRows})
	s.expectStates("after the first snapshot", sources.TableStreaming, sources.TableStreaming)
	var reported []sources.TableSnapshot
	s.source.locked(func() { reported = s.source.reported })
	for _, table := range s.tables {
		if !slices.ContainsFunc(reported, func(r sources.TableSnapshot) bool {
			return r.Table == table && r.RowsDone > 0 && r.RowsDone < tableRows
		}) {
			s.t.Fatalf("no report has %s half copied: %+v", table, reported)
		}
	}

	s.must(s.db.Apply(s.t.Context(), []Write{s.write(event.Delete, 1, 1), s.write(event.Delete, 1, 2)}))
	s.catchUp()
	if a, b := s.tableStats(0), s.tableStats(1); a.Reads < tableRows || a.Changes() != 0 || b.Deletes != 2 || b.LastChange.IsZero() {
		s.t.Fatalf("after two deletes from the second table, the figures are %+v and %+v", a, b)
	}

	s.interrupt(sources.Request{Tables: s.only(0), Incremental: true}, sources.Request{Action: sources.ActionPause})
	s.expectStates("after a pause", sources.TablePaused, sources.TableStreaming)
	s.request(sources.Request{Action: sources.ActionStop})
	s.expectStates("after a stop", sources.TableStreaming, sources.TableStreaming)
}

func (s *scene) tableStats(table int) sources.TableStats {
	for _, t := range s.engine.Stats().Sources[0].Tables {
		if t.Name == s.tables[table] {
			return t
		}
	}
	return sources.TableStats{}
}

func (s *scene) expectStates(when string, a, b sources.TableState) {
	s.t.Helper()
	s.await("the tables to be "+string(a)+" and "+string(b)+" "+when, func() bool {
		s.catchUp()
		return s.tableStats(0).State == a && s.tableStats(1).State == b
	})
}
