package mysql

import (
	"context"
	"fmt"
	"slices"

	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/binlog"
)

func (r *run) report() {
	p := sources.Progress{Phase: sources.PhaseStreaming, Place: r.position.Place.String()}
	if len(r.jobs) > 0 {
		p.RowsDone, p.RowsTotal = r.rowsDone, max(r.rowsDone, r.rowsTotal)
	}
	if r.blocked() {
		p.Phase = sources.PhaseSnapshot
	}
	r.log.Report(p)
	r.log.ReportSnapshots(r.snapshots)
	r.reported.Store(new(r.position.Place))
}

func (q *queue) snapshots(yield func(sources.TableSnapshot) bool) {
	for _, j := range q.jobs {
		if !yield(sources.TableSnapshot{Table: j.Table.String(), RowsDone: j.Rows, RowsTotal: j.Estimate, Paused: j.Paused}) {
			return
		}
	}
}

// watchBacklog reports how much of the binlog lies past the position, from now on.
func (r *run) watchBacklog() {
	r.reported.Store(new(r.position.Place))
	if b, err := readBacklog(r.conn, r.position.Place); err == nil {
		r.log.ReportBacklog(b)
	}
	dialer, reported := r.dial, r.reported // the watch outlives the run
	r.log.WatchBacklog(r.backlogInterval, func(ctx context.Context) (sources.Backlog, error) {
		c, err := dialer.Dial(ctx)
		if err != nil {
			return sources.Backlog{}, err
		}
		defer c.Quit()
		return readBacklog(c, *reported.Load())
	})
}

func readBacklog(c *myconn.Conn, from binlog.Place) (sources.Backlog, error) {
	end, err := binlog.End(c)
	ends := []binlog.Place{end}
	if err == nil && end.File != from.File { // a list costs the server a look at each file
		ends, err = binlog.Files(c)
	}
	if err != nil {
		return sources.Backlog{}, err
	}
	size, err := bytesAfter(from, ends)
	return sources.Backlog{Size: size, Unit: sources.BacklogBytes}, err
}

// bytesAfter measures from a place to the last of the files' ends.
func bytesAfter(from binlog.Place, ends []binlog.Place) (int64, error) {
	first := slices.IndexFunc(ends, func(p binlog.Place) bool { return p.File == from.File })
	if first < 0 {
		return 0, fmt.Errorf("the server has no binlog %q", from.File)
	}
	size := -int64(from.Offset)
	for _, p := range ends[first:] {
		size += int64(p.Offset)
	}
	return max(size, 0), nil
}
