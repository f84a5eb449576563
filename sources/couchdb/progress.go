package couchdb

import (
	"fmt"
	"math"
	"sync"

	"github.com/walrill/walrill/internal/conn/couch"
	"github.com/walrill/walrill/sources"
)

// The marks before and after every real one.
const (
	never   sources.Mark = math.MinInt64
	forever sources.Mark = math.MaxInt64
)

// A tracker sums up the feeds for the engine. The source has reached a mark
// once all feeds have, and the list of databases is as new.
type tracker struct {
	log sources.Log

	mu       sync.Mutex
	rows     map[string]*feedStatus
	listedAt sources.Mark
	reported sources.Mark
	begun    bool // a row of the blocking snapshots now under way has been sent
}

// A feedStatus is one database's part in that.
type feedStatus struct {
	reached     sources.Mark
	seq         couch.Seq
	job         jobKind
	paused      bool  // it has a snapshot, but none to work on
	done, total int64 // of its snapshot; they stay until the others' end too
	rows        int64 // of its first snapshot that has not ended
}

// follow notes which snapshot is next.
func (s *feedStatus) follow(at *checkpoint) {
	if s.job, s.paused, s.rows = at.job(), false, 0; len(at.Snapshots) > 0 {
		s.paused, s.rows = at.Snapshots[0].Paused, at.Snapshots[0].Rows
	}
}

// A jobKind says what snapshot a database has to work on.
type jobKind uint8

const (
	noJob       jobKind = iota
	blockingJob         // its rows count for SnapshotFirst and SnapshotLast
	otherJob
)

func (c *checkpoint) job() jobKind {
	switch s := c.active(); {
	case s == nil:
		return noJob
	case s.Incremental || s.Attached:
		return otherJob
	}
	return blockingJob
}

func newTracker(log sources.Log) *tracker {
	return &tracker{log: log, rows: map[string]*feedStatus{}, listedAt: never, reported: never}
}

// add enters a database. The next change reports it.
func (b *tracker) add(db string, at *checkpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := &feedStatus{reached: never, seq: at.Seq}
	status.follow(at)
	if s := at.active(); s != nil {
		status.done, b.begun = s.Rows, b.begun || status.job == blockingJob && s.Rows > 0
	}
	b.rows[db] = status
}

func (b *tracker) remove(db string) { b.change(func() { delete(b.rows, db) }) }

func (b *tracker) listed(m sources.Mark) { b.change(func() { b.listedAt = m }) }

func (b *tracker) update(db string, change func(*feedStatus)) {
	b.change(func() { change(b.rows[db]) })
}

func (b *tracker) change(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	progress, reached := sources.Progress{Phase: sources.PhaseStreaming}, b.listedAt
	var seqs uint64
	for _, status := range b.rows {
		reached, seqs = min(reached, status.reached), seqs+status.seq.Count()
		progress.RowsDone += status.done
		progress.RowsTotal += max(status.total, status.done)
		if status.job != noJob {
			progress.Phase = sources.PhaseSnapshot
		}
	}
	if progress.Place = fmt.Sprintf("seq %d", seqs); len(b.rows) != 1 {
		progress.Place += fmt.Sprintf(" in %d databases", len(b.rows))
	}
	if progress.Phase == sources.PhaseStreaming && (progress.RowsTotal > 0 || b.begun) {
		progress.RowsDone, progress.RowsTotal, b.begun = 0, 0, false
		for _, status := range b.rows {
			status.done, status.total = 0, 0
		}
	}
	b.log.Report(progress)
	b.log.ReportSnapshots(b.snapshots)
	if reached > b.reported && reached != forever {
		b.reported = reached
		b.log.Reached(reached)
	}
}

// snapshots needs b.mu.
func (b *tracker) snapshots(yield func(sources.TableSnapshot) bool) {
	for db, status := range b.rows {
		s := sources.TableSnapshot{Table: db, RowsDone: status.rows, Paused: status.job == noJob}
		if status.job != noJob && status.rows > 0 {
			s.RowsTotal = status.total
		}
		if (status.job != noJob || status.paused) && !yield(s) {
			return
		}
	}
}

// firstRows notes that a blocking snapshot sends rows, and reports whether they are its first.
func (b *tracker) firstRows() (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first, b.begun = !b.begun, true
	return first
}

// blockedBesides returns the other databases that have a blocking snapshot to finish.
func (b *tracker) blockedBesides(db string) (others []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for other, status := range b.rows {
		if status.job == blockingJob && other != db {
			others = append(others, other)
		}
	}
	return others
}
