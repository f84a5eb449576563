package metrics

import (
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/sources"
)

// defaultMaxTables keeps the tables' series under 1,000.
const defaultMaxTables = 100

// collectTables sends the series of at most limit tables. Each counter is its
// table's own, so a table that comes or goes makes no rate wrong.
func collectTables(send func(prometheus.Metric), s walrill.Stats, limit int) {
	all := health.Tables(s)
	shown := min(max(limit, 0), len(all))
	if 0 < shown && shown < len(all) {
		slices.SortFunc(all, health.ByTrouble)
	}
	scope{send: send, prefix: "walrill_"}.gauge("tables_omitted", "Tables that have no series of their own.", float64(len(all)-shown))
	for _, t := range all[:shown] {
		name := t.Name
		if !utf8.ValidString(name) { // which would fail the scrape
			name = strconv.Quote(name)
		}
		collectTable(scope{send, "walrill_table_", []string{"source", "table"}, []string{t.Source, name}}, t.TableStats)
	}
}

func collectTable(m scope, t *sources.TableStats) {
	m.with("state", string(t.State)).flag("state", "1 for the table's state. The others have no series.", true)
	for op, n := range map[event.Op]uint64{
		event.Insert: t.Inserts, event.Update: t.Updates, event.Delete: t.Deletes, event.Truncate: t.Truncates, event.Read: t.Reads,
	} {
		m.with("op", op.String()).counter("changes_total", "Changes captured, by operation.", n)
	}
	if !t.LastChange.IsZero() {
		m.gauge("last_change_timestamp_seconds", "When the table last changed.", float64(t.LastChange.UnixMilli())/1000)
	}
	if t.RowsDone > 0 || t.RowsTotal > 0 {
		m.gauge("snapshot_rows_done", "Rows that the table's snapshot has read.", float64(t.RowsDone))
		m.gauge("snapshot_rows_expected", "Rows that it will read: perhaps an estimate, and 0 if unknown.", float64(t.RowsTotal))
	}
}

// collectTableStates counts all of a source's tables, those without series too.
func collectTableStates(m scope, tables []sources.TableStats) {
	counts := map[sources.TableState]int{
		sources.TableStreaming: 0, sources.TableQueued: 0, sources.TableCopying: 0,
		sources.TablePaused: 0, sources.TableHeldBack: 0, sources.TableStopped: 0,
	}
	for i := range tables {
		counts[tables[i].State]++
	}
	for state, n := range counts {
		m.with("state", string(state)).gauge("tables", "The source's tables, by state.", float64(n))
	}
}
