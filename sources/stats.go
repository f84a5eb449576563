package sources

import "time"

// A TableSnapshot is a copy of one table's rows that is due or under way.
type TableSnapshot struct {
	Table string
	// RowsTotal may be an estimate, and is 0 if unknown.
	RowsDone, RowsTotal int64
	Paused              bool
}

// TableState is what a source is doing with one table.
type TableState string

// The states of a table.
const (
	TableStreaming TableState = "STREAMING" // it has no snapshot to finish
	TableQueued    TableState = "QUEUED"    // its snapshot has no row yet
	TableCopying   TableState = "SNAPSHOT"
	TablePaused    TableState = "PAUSED"    // an operator has paused its snapshot
	TableHeldBack  TableState = "HELD_BACK" // see [Log.HoldBack]
	TableStopped   TableState = "STOPPED"   // its source is neither streaming nor taking a snapshot
)

// TableStats describes one table of a source. The counters start at zero with
// each process, and count what has entered the log.
type TableStats struct {
	// Name is * for the sum of the tables past a source's first 50,000.
	Name  string     `json:"name"`
	State TableState `json:"state"`

	Inserts   uint64 `json:"inserts,omitempty"`
	Updates   uint64 `json:"updates,omitempty"`
	Deletes   uint64 `json:"deletes,omitempty"`
	Truncates uint64 `json:"truncates,omitempty"` // but for those that start a snapshot
	Reads     uint64 `json:"reads,omitempty"`     // the rows of snapshots
	// LastChange is when the database committed the last change that was no
	// snapshot's, or else when that entered the log. It outlasts a restart.
	LastChange time.Time `json:"last_change,omitzero"`

	// RowsDone and RowsTotal are those of its [TableSnapshot], if it has one.
	RowsDone  int64 `json:"rows_done,omitempty"`
	RowsTotal int64 `json:"rows_total,omitempty"`
}

// Changes returns the sum of the counters, without the rows of snapshots.
func (t *TableStats) Changes() uint64 { return t.Inserts + t.Updates + t.Deletes + t.Truncates }

// A Backlog is what a database has to keep for a source's sake.
type Backlog struct {
	Size int64 `json:"size"`
	// Limit is the size past which the database may let go of it, or 0 for none.
	Limit int64       `json:"limit,omitempty"`
	Unit  BacklogUnit `json:"unit"`
}

// BacklogUnit is what a Backlog counts.
type BacklogUnit string

// The units.
const (
	BacklogBytes BacklogUnit = "bytes" // of the database's own log
	BacklogRows  BacklogUnit = "rows"  // of a table of changes
)
