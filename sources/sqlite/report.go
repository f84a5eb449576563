package sqlite

import (
	"fmt"

	"github.com/walrill/walrill/sources"
)

// show publishes the run's progress, with that of its jobs.
func (r *run) show(p sources.Progress) {
	r.log.Report(p)
	r.log.ReportSnapshots(r.snapshots)
}

func (r *run) snapshots(yield func(sources.TableSnapshot) bool) {
	for _, c := range r.tables {
		for _, j := range c.Jobs {
			if !yield(sources.TableSnapshot{Table: c.Name, RowsDone: j.Rows, Paused: j.Paused}) {
				return
			}
		}
	}
}

// reportBacklog counts the entries in the outbox, without the one that always stays. It
// takes no connection of its own, since to close one may unlock the host's.
func (r *run) reportBacklog() {
	// Apart, min and max need no scan. If the outbox has gone, the next round says so.
	if rows, err := r.db.Int(fmt.Sprintf("SELECT (SELECT max(seq) FROM %s) - (SELECT min(seq) FROM %[1]s)", r.outbox)); err == nil {
		r.log.ReportBacklog(sources.Backlog{Size: rows, Unit: sources.BacklogRows})
	}
}
