package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// The source writes to the file only to make triggers and to trim the outbox. Each
// takes the write lock, so it waits for a pause in the application's commits, and is rare.
const (
	pauseForTriggers = 200 * time.Millisecond
	longestDelay     = 5 * time.Second // of triggers, if there is no pause
	pauseForTrim     = time.Second
	trimInterval     = time.Minute // unless worthTrimming have gathered
	worthTrimming    = 1000
	mostUntrimmed    = 100_000 // entries, if there is no pause
	trimBatch        = 10_000
)

// lookInterval is how often an idle run reports, and looks for a swapped file.
const lookInterval = time.Second

// pollFor is how long polling goes on after a write to the WAL, whose commit shows only when it is synced.
const pollFor = 250 * time.Millisecond

// A run is one call of Source.Run.
type run struct {
	*Source
	file
	log   sources.Log
	edits sourcekit.Edits

	at     position
	tables map[int]*captured // by number
	first  bool              // this run makes the first snapshot

	tx  sources.Tx     // takes the changes of the next commit
	end event.Position // of the last commit

	trimmed   int64 // the outbox has no entry before it
	lastTrim  time.Time
	changed   time.Time // when a commit of the application's was last noticed
	migrated  time.Time // when a new schema was, until it has its triggers
	retried   time.Time // when the held tables were last tried
	heartbeat time.Time
}

func (r *run) start(ctx context.Context) (err error) {
	state := r.log.State()
	if r.at, err = positionKey.Load(state); err != nil {
		return err
	}
	saved, err := tableKeys.Load(state)
	if err != nil {
		return err
	}
	r.tables, r.first, r.heartbeat = map[int]*captured{}, !r.at.Started, time.Now()
	for _, c := range saved {
		c.describe()
		r.tables[c.Number], c.touched = c, true
	}
	if r.at.Finished && r.config.Snapshot == sources.SnapshotInitialOnly {
		r.log.Reached(r.log.Mark())
		return nil
	}
	_, findings, err := r.check(r.db, r.at.Started)
	if err = cmp.Or(err, sources.Report{Findings: findings}.Err()); err != nil {
		return err
	}
	for _, f := range findings {
		if f.Severity == sources.Caution {
			r.log.Logger().Warn(f.Text, "remedy", f.Remedy)
		}
	}
	if err := sources.Bind(ctx, r.log, "a SQLite file"); err != nil {
		return err
	}
	if err := r.checkHistory(ctx); err != nil {
		return err
	}
	// A config reload may yet be refused, and the triggers must then be as they were.
	if err := trial.From(ctx).Pass(ctx); err != nil {
		return err
	}
	r.log.UsesSlot(r.outbox)
	if err := r.install(); err != nil { // the selection may have changed
		return err
	}
	if !r.resumed.Load() {
		err = r.askAgain(ctx)
		r.resumed.Store(err == nil)
	}
	return err
}

// checkHistory applies the policy unless the outbox goes on from the position.
func (r *run) checkHistory(ctx context.Context) error {
	if r.at.Seq == 0 {
		return nil
	}
	var known, later bool
	sql := fmt.Sprintf("SELECT seq, nonce FROM %s WHERE seq >= %d AND EXISTS (SELECT 1 FROM %[1]s_tables, %[1]s_canary) LIMIT 1", r.outbox, r.at.Seq)
	err := r.db.Query(sql, func(row *sqlite3.Stmt) error {
		later = row.ColumnInt64(0) > r.at.Seq
		known = !later && row.ColumnInt64(1) == r.at.Nonce
		return nil
	})
	switch {
	case known || err != nil && !sqlitedb.Rejected(err):
		return err
	case later || r.at.Finished:
		err = r.config.OnLostHistory.Lost(ctx, r.log, r.path+" has let go of changes that the data directory lacks")
	default:
		err = r.config.OnLostHistory.Replaced(ctx, r.log, r.path+" lacks the last change that was read from it: it is another file, was restored, or lost its last commits in a power cut")
	}
	if err != nil {
		return err
	}
	r.at.Seq, r.at.Finished = 0, false
	return r.commit(ctx, sources.Batch{})
}

// install makes the triggers, and first the outbox if the position says so.
func (r *run) install() error {
	r.migrated = time.Time{}
	return r.db.Within("BEGIN IMMEDIATE", func() (err error) {
		var was []table
		if r.at.Seq != 0 {
			was, err = r.installed()
		} else if _, err = r.drop(r.outbox); err == nil {
			for _, c := range r.inOrder() {
				was = append(was, c.table)
			}
			err = r.create()
		}
		if err != nil {
			return err
		}
		return r.file.install(was, r.selects, r.at.Seq)
	})
}

func (r *run) inOrder() []*captured {
	return slices.SortedFunc(maps.Values(r.tables), func(a, b *captured) int { return cmp.Compare(a.Number, b.Number) })
}

// follow does a round whenever the file has changed or somebody waits.
func (r *run) follow(ctx context.Context) error {
	probe, err := r.db.Prepare("PRAGMA data_version")
	if err != nil {
		return err
	}
	defer probe.Close()
	defer r.trimAtStop(ctx)
	written, stop := watchWrites(r.db.Filename("").WAL())
	defer stop()
	p := &pace{poll: time.NewTicker(r.config.PollInterval), written: written, active: time.Now()}
	defer p.poll.Stop()
	var version int64
	var looked time.Time
	for urgent := true; ; {
		was := version
		if err := sqlitedb.Rows(probe, func(row *sqlite3.Stmt) error { version = row.ColumnInt64(0); return nil }); err != nil {
			return err
		}
		if version != was {
			r.changed = time.Now()
		}
		look := urgent || time.Since(looked) >= lookInterval
		if look {
			if err := r.db.CheckFile(); err != nil {
				return err
			}
			r.reportBacklog()
			looked = time.Now()
		}
		more := false
		if look || version != was || !r.migrated.IsZero() {
			if more, err = r.round(ctx, urgent); err != nil || r.at.Finished {
				return err
			}
		}
		if urgent, err = r.wait(ctx, p, more); err != nil {
			return err
		}
	}
}

// A pace has a run poll while the file is being written, and sleep while it is not.
type pace struct {
	poll    *time.Ticker
	written <-chan struct{} // nil if writes cannot be watched
	active  time.Time       // when one was last noticed
}

// next returns the channels on which to wait for the next poll.
func (p *pace) next(changed time.Time) (due <-chan time.Time, written <-chan struct{}) {
	select {
	case <-p.written:
		p.active = time.Now()
	default:
	}
	if p.written == nil || time.Since(p.active) < pollFor || time.Since(changed) < pollFor {
		return p.poll.C, nil
	}
	return time.After(lookInterval), p.written
}

// wait returns when the next poll is due, or at once if there is more to do. It
// takes requests, and reports whether a round must follow.
func (r *run) wait(ctx context.Context, p *pace, more bool) (urgent bool, err error) {
	if more {
		return true, cmp.Or(ctx.Err(), r.takeRequests(ctx))
	}
	due, written := p.next(r.changed)
	select {
	case <-due:
		return false, nil
	case <-written:
		p.active = time.Now()
		return false, nil
	case <-r.log.Waiting():
		r.retried = time.Time{}
		return true, nil
	case req := <-r.log.Requests():
		return true, r.handle(ctx, req)
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// round reads the outbox and a chunk of a snapshot, and reports whether there is more to do.
func (r *run) round(ctx context.Context, urgent bool) (more bool, err error) {
	mark, current := r.log.Mark(), false
	err = r.db.Within("BEGIN", func() error {
		now, installed, err := r.version()
		if sqlitedb.Rejected(err) { // the next run applies the policy
			return fmt.Errorf("the outbox has gone: %w", err)
		}
		if current = now == installed; err != nil || !current {
			return err
		}
		if err := r.drain(ctx); err != nil {
			return err
		}
		if err := cmp.Or(r.retryHeld(ctx), r.takeRequests(ctx)); err != nil {
			return err
		}
		// The first snapshot is of one moment.
		for again := true; again && err == nil; again = r.first && r.blocked() {
			err = r.copyChunk(ctx)
		}
		r.first = false
		return err
	})
	switch {
	case err != nil:
		return false, err
	case current:
		c, _ := r.nextJob()
		return c != nil, r.report(ctx, mark)
	case r.migrated.IsZero():
		r.migrated = time.Now()
	}
	if !urgent && time.Since(r.changed) < pauseForTriggers && time.Since(r.migrated) < longestDelay {
		return false, nil
	}
	if err := r.checkHistory(ctx); err != nil { // a restore in place changes the version too
		return false, err
	}
	return true, r.install()
}

// report tells the engine where the run stands, and tidies up.
func (r *run) report(ctx context.Context, mark sources.Mark) error {
	progress := sources.Progress{Phase: sources.PhaseStreaming, Place: fmt.Sprint("change ", r.at.Seq)}
	c, j := r.nextJob()
	if c != nil {
		progress = sources.Progress{Phase: sources.PhaseSnapshot, Place: c.Name, RowsDone: j.Rows}
	}
	r.show(progress)
	for _, c := range r.tables {
		if c.Held != "" {
			r.log.HoldBack(c.Name, errors.New(c.Held))
		}
	}
	if r.blocked() {
		return nil
	}
	r.log.Reached(mark)
	if r.config.Heartbeat > 0 && time.Since(r.heartbeat) >= r.config.Heartbeat {
		r.heartbeat = time.Now()
		if err := r.log.Notify(ctx, event.Heartbeat, progress.Place); err != nil {
			return err
		}
	}
	untrimmed := r.at.Seq - r.trimmed
	switch due := untrimmed >= worthTrimming || untrimmed > 0 && time.Since(r.lastTrim) >= trimInterval; {
	case c == nil && r.config.Snapshot == sources.SnapshotInitialOnly:
		return r.finish(ctx)
	case untrimmed >= mostUntrimmed, due && time.Since(r.changed) >= pauseForTrim:
		if err := r.trim(ctx); !errors.Is(err, sqlite3.BUSY) {
			return err
		}
	}
	return nil
}

// finish takes out the outbox, which nobody will read.
func (r *run) finish(ctx context.Context) error {
	err := r.log.WaitDurable(ctx, r.end)
	if r.at.Finished = true; err == nil {
		err = r.commit(ctx, sources.Batch{})
	}
	if err == nil {
		err = r.db.Within("BEGIN IMMEDIATE", func() error { _, err := r.drop(r.outbox); return err })
	}
	if err == nil {
		r.log.UsesSlot("")
	}
	return err
}

// trim deletes the entries that the log holds for good, but for the last. It need not
// outlast a power cut, so it holds the lock for no sync.
func (r *run) trim(ctx context.Context) (err error) {
	r.lastTrim = time.Now()
	defer func() { err = cmp.Or(err, r.db.Exec("PRAGMA synchronous = FULL")) }()
	err = cmp.Or(r.log.WaitDurable(ctx, r.end), r.db.Exec("PRAGMA synchronous = NORMAL"))
	if err == nil {
		r.trimmed, err = r.db.Int("SELECT min(seq) FROM " + r.outbox)
	}
	for err == nil && r.trimmed < r.at.Seq {
		to := min(r.trimmed+trimBatch, r.at.Seq)
		if err = r.db.Exec(fmt.Sprintf("DELETE FROM %s WHERE seq < %d", r.outbox, to)); err == nil {
			r.trimmed = to
		}
	}
	return err
}

// trimAtStop serves a source that runs only until it has caught up.
func (r *run) trimAtStop(ctx context.Context) {
	if ctx.Err() == nil || r.tx != nil || r.at.Finished {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	r.db.SetInterrupt(ctx)
	if saved, err := positionKey.Load(r.log.State()); err == nil && saved == r.at {
		_ = r.trim(ctx) // or else the next run does
	}
}

// emit adds changes to the next commit.
func (r *run) emit(ctx context.Context, changes ...event.Change) error {
	if r.tx == nil {
		r.tx = r.log.Begin()
	}
	return r.tx.Add(ctx, changes...)
}

// save has the next commit store c.
func (r *run) save(c *captured) { tableKeys.Key(strconv.Itoa(c.Number)).Put(&r.edits, c) }

func (r *run) commit(ctx context.Context, b sources.Batch) (err error) {
	positionKey.Put(&r.edits, r.at)
	var to sourcekit.Committer = r.log
	if r.tx != nil {
		to = r.tx
	}
	end, err := r.edits.Commit(ctx, to, b)
	if err == nil {
		r.tx, r.end = nil, end
	}
	return err
}
