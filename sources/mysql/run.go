package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/binlog"
	"github.com/walrill/walrill/sources/mysql/internal/history"
)

// tick is how often a position that only unwatched traffic moved is saved,
// and lag is measured.
const tick = time.Second

// A run is one session of capture. One goroutine owns all of it.
type run struct {
	*server
	log sources.Log
	out output

	position history.Position
	gtids    binlog.Tally // stands in for position.GTIDs
	moved    bool         // since the position was saved
	encoded  []byte       // as last saved
	// at is where this session's reader stands. It starts out behind the
	// position, as the server skips the GTIDs that we have.
	at    binlog.Place
	marks []mark // oldest first
	// reported is the position as of the last report, for the goroutine that watches the backlog.
	reported *atomic.Pointer[binlog.Place]

	tables      map[myconn.Table]*table
	lineages    map[myconn.Table]lineage
	shadows     map[myconn.Table]*shadow
	temporaries map[temporary]bool
	reviews     pace // of the tables held back

	savedTraits     *history.Traits
	links           *links // nil if they may have changed
	sawDDL          bool
	followsCascades bool // so the state says

	stream
	settling
	queue
	refreshing
}

// A mark is reached when the stream has come to end.
type mark struct {
	sources.Mark
	end      binlog.Place
	awaited  bool // somebody waits for it
	reviewed bool
}

func newRun(srv *server, log sources.Log) *run {
	return &run{
		server: srv, log: log, out: output{log: log}, reported: new(atomic.Pointer[binlog.Place]),
		tables: map[myconn.Table]*table{}, lineages: map[myconn.Table]lineage{},
		shadows: map[myconn.Table]*shadow{}, temporaries: map[temporary]bool{},
		settling:   settling{doubts: map[myconn.Table]*doubt{}},
		stream:     stream{layouts: map[string]*mapped{}, prepared: map[string]*recorded{}, byID: map[uint64]*mapped{}, triggers: map[myconn.Table]bool{}},
		queue:      queue{withheld: map[myconn.Table]*job{}, pool: myconn.NewPool(srv.dial, srv.SnapshotReaders)},
		refreshing: refreshing{outdated: map[myconn.Table]binlog.Place{}, ledgers: map[myconn.Table]*ledger{}, seed: maphash.MakeSeed(), refreshes: pace{ratio: 4}},
		reviews:    pace{least: 5 * time.Second, ratio: 50},
	}
}

// start loads the state, and plans the copies that are due. Opening says
// that it is the Capture's first session.
func (r *run) start(ctx context.Context, afresh, opening bool) error {
	if err := r.load(); err != nil {
		return err
	}
	first := r.position.Server == ""
	listed, _, err := r.listWithShadows(r.tables)
	if err == nil {
		err = r.admit(ctx, listed, first)
	}
	if err != nil || !first && r.finished() && !slices.ContainsFunc(r.knownTables(), r.unfinished) {
		return err
	}
	if afresh, err = r.identify(ctx, listed, first, afresh); err != nil {
		return err
	}
	if r.position = r.history.Resume(r.position); first && r.TakeOver != "" {
		r.position, err = r.history.At(ctx, r.TakeOver)
	} else if first || afresh {
		r.position, err = r.history.Now(ctx)
	}
	if err != nil {
		return err
	}
	if r.position.GTIDs != nil {
		if r.gtids.Set, err = r.history.GTIDs(r.position); err != nil {
			return err
		}
	}
	r.upgrade()
	if err := r.reconcile(ctx, first, afresh && !first, opening); err != nil {
		return err
	}
	if err := r.catchUpOnCascades(); err != nil {
		return err
	}
	r.savePosition()
	return r.out.commit(ctx)
}

// identify makes sure of the server, and reports whether all is to be copied again.
func (r *run) identify(ctx context.Context, listed []listing, first, afresh bool) (_ bool, err error) {
	var now history.Traits
	created := creationTimes(listed)
	if r.mariadb {
		if now, err = r.history.Traits(ctx, created); err != nil {
			return false, err
		}
		traitsKey.Put(&r.out.edits, &now)
	} else if r.savedTraits != nil {
		traitsKey.Delete(&r.out.edits)
	}
	if r.changedKind() {
		r.out.edits.PutBytes(identityKey, []byte(r.identity(r.mariadb)))
	}
	if first {
		return afresh, nil
	}
	if r.changedKind() {
		err = history.ReplacedError(fmt.Sprintf("it followed %s, and %s has %s", r.identity(!r.mariadb), r.dial.Addr, r.identity(r.mariadb)))
	} else if err = r.history.Recognize(ctx, r.position, r.savedTraits, now, created); err == nil && afresh {
		err = r.checkRecreated(listed)
	}
	if cause, ok := errors.AsType[history.ReplacedError](err); ok {
		return true, r.OnLostHistory.Replaced(ctx, r.log, string(cause))
	}
	return afresh, err
}

// finished reports whether a source that is only to copy has done so.
func (r *run) finished() bool {
	return r.Snapshot == sources.SnapshotInitialOnly && len(r.jobs)+len(r.outdated)+len(r.doubts) == 0
}

// unfinished reports whether a table's copy is short, or was made by another condition.
func (r *run) unfinished(t myconn.Table) bool {
	return r.selects(t) && (r.tables[t].Held || r.tables[t].Where != r.digest(t))
}

// admit refuses a server that cannot be captured, before anything is saved.
func (r *run) admit(ctx context.Context, listed []listing, first bool) error {
	c := checker{server: r.server}
	// Later on, a missing table may just have been dropped.
	err := c.checkServer(ctx, listed)
	if err == nil && first {
		err = c.checkSelection(listed)
	}
	if err = cmp.Or(err, c.report.Err()); err != nil {
		return err
	}
	if err := r.admitConditions(listed); err != nil {
		return err
	}
	for _, f := range c.report.Findings {
		if first && f.Severity == sources.Caution {
			r.log.Logger().Warn(f.Text, "remedy", f.Remedy)
		}
	}
	if r.changedKind() {
		return nil
	}
	return sources.Bind(ctx, r.log, r.identity(r.mariadb))
}

// follow reads the binlog and copies tables, until it fails.
func (r *run) follow(ctx context.Context) (err error) {
	if r.finished() {
		r.log.Reached(r.log.Mark())
		return nil
	}
	if err := r.conn.Exec("SET lock_wait_timeout = " + lockWait); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.watchBacklog()
	d := r.dial
	d.SilenceTimeout = r.StallTimeout
	// Ids that people choose are small, so a derived one has its top bit set.
	id := cmp.Or(r.ServerID, crc32.ChecksumIEEE([]byte(r.log.ID()+r.log.Name()))|1<<31)
	if r.feed, err = binlog.OpenFeed(ctx, d, binlog.Request{After: r.gtids.Set, From: r.position.Place, ServerID: id}); err != nil {
		return err
	}
	defer func() {
		cancel()
		r.out.discard()
		r.deactivate()
		r.pool.Close()
		r.feed.Drain()
	}()
	return r.loop(ctx)
}

func (r *run) loop(ctx context.Context) error {
	ticks := time.NewTicker(tick)
	defer ticks.Stop()
	var heartbeats <-chan time.Time
	if r.Heartbeat > 0 {
		t := time.NewTicker(r.Heartbeat)
		defer t.Stop()
		heartbeats = t.C
	}
	r.report()
	requests, waiting := r.log.Requests(), r.log.Waiting()
	ready := make(chan struct{})
	close(ready)
	err := r.mark(ctx, false)
	for turns := 0; err == nil; {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err = r.settle(ctx); err != nil {
			break
		}
		var more bool
		if more, err = r.copyStep(ctx); err != nil {
			break
		}
		if r.finished() {
			r.log.Reached(r.log.Mark())
			break
		}
		jobs := len(r.jobs)
		if err = r.reach(ctx); err != nil {
			break
		}
		copyable := r.splitRead()
		if more || len(r.jobs) > jobs || r.canSettle() {
			copyable = ready
		}
		// All else is heeded once for each batch, which spares small transactions the select.
		if r.feed.Ready() && r.feed.Turns() == turns {
			err = r.event(ctx, r.feed.Next())
			continue
		}
		batches, atHand := r.feed.Batches, (chan struct{})(nil)
		if r.feed.Ready() {
			batches, atHand = nil, ready
		}
		select {
		case b, ok := <-batches:
			if !ok {
				return r.feedFailure()
			}
			r.feed.Take(b)
			err = r.event(ctx, r.feed.Next())
		case <-atHand:
			turns = r.feed.Turns()
		case <-copyable:
		case req := <-requests:
			err = r.request(ctx, req)
		case <-waiting:
			err = r.mark(ctx, true)
		case <-ticks.C:
			err = r.tick(ctx)
		case <-heartbeats:
			err = r.log.Notify(ctx, event.Heartbeat, r.position.Place.String())
		}
	}
	return err
}

func (r *run) tick(ctx context.Context) error {
	r.report()
	if r.moved {
		r.savePosition()
	}
	if err := r.out.commit(ctx); err != nil || len(r.marks) > 0 {
		return err
	}
	return r.mark(ctx, false)
}

// mark notes where the binlog ends now.
func (r *run) mark(ctx context.Context, awaited bool) error {
	m := r.log.Mark()
	// When the network goes silent this is where the run is apt to be waiting.
	r.conn.SetSilenceTimeout(r.StallTimeout)
	end, err := binlog.End(r.conn)
	r.conn.SetSilenceTimeout(r.RequestTimeout)
	if err != nil {
		return err
	}
	r.marks = append(r.marks, mark{Mark: m, end: end, awaited: awaited})
	// Whoever asked for a snapshot and then waits, waits for that too.
	for {
		select {
		case req := <-r.log.Requests():
			if err := r.request(ctx, req); err != nil {
				return err
			}
		default:
			return nil
		}
	}
}

// reach reports the marks that the log has caught up with.
func (r *run) reach(ctx context.Context) error {
	for len(r.marks) > 0 && !r.at.Before(r.marks[0].end) && !r.blocked() && r.settledUpTo(r.marks[0].end) {
		if due, err := r.planCopies(ctx); err != nil {
			return err
		} else if due {
			return r.commit(ctx)
		}
		if r.moved { // a one-off run ends here, and must keep ahead of purges too
			r.savePosition()
		}
		if err := r.out.commit(ctx); err != nil {
			return err
		}
		r.report()
		r.log.Reached(r.marks[0].Mark)
		r.marks = r.marks[1:]
	}
	return nil
}

// planCopies plans what must be copied before the next mark counts as reached, and
// reports whether there is any. It keeps to a pace, unless somebody waits.
func (r *run) planCopies(ctx context.Context) (due bool, _ error) {
	m := &r.marks[0]
	awaited := slices.ContainsFunc(r.marks, func(m mark) bool { return m.awaited })
	if t, found := r.overdue(m.end); found {
		if j := r.due(); (j == nil || !j.refresh) && (awaited || r.refreshes.ready()) {
			r.enqueue(&job{ID: r.lastID + 1, Table: t, refresh: true, First: true})
		}
		return true, nil
	}
	if !m.reviewed && (m.awaited || r.reviews.ready()) {
		m.reviewed = true
		if err := r.review(ctx); err != nil {
			return false, err
		}
	}
	return r.blocked(), nil
}

// warn tells the logger and the consumers.
func (r *run) warn(ctx context.Context, format string, args ...any) error {
	return r.log.Notify(ctx, event.Warning, fmt.Sprintf(format, args...))
}
