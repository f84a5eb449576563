package vertica

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/verticadb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// A run is one call of Source.Run.
type run struct {
	*database
	log   sources.Log
	edits sourcekit.Edits

	started   bool // as startedKey says
	positions positions
	names     map[string]names
	announced map[string]announcement
	tables    []*table // those captured, as of the last look at the catalog
	clocks    map[string]*timers
	warned    map[string]bool
	probed    map[string]shape // as the server last accepted its query

	origin        origin
	checkedLogins int64 // the pool's, when the origin was last checked

	taken *sources.Request // from the log, and not yet handled

	held        map[string]hold
	retryBefore time.Time // a table that failed before this is tried again

	now         time.Time // when this round began
	catalogRead time.Time
	heartbeat   time.Time
}

// timers say when a table was last looked at.
type timers struct {
	polled, audited, contentAudited time.Time
	reached                         sources.Mark
	windowStart                     int64 // the epoch at which its last poll began
}

func (r *run) timers(t *table) *timers {
	if r.clocks[t.id()] == nil {
		r.clocks[t.id()] = new(timers)
	}
	return r.clocks[t.id()]
}

func (r *run) start(ctx context.Context) error {
	if err := r.load(r.log.State()); err != nil {
		return err
	}
	now, tables, setup, err := r.check(ctx, r.started)
	if err != nil {
		return err
	}
	bind := func() error {
		if err := sources.Bind(ctx, r.log, "the Vertica database "+verticadb.Fold(now.database)); err != nil {
			return err
		}
		if err := r.checkOrigin(ctx); !errors.Is(err, errReplaced) {
			return err
		}
		return nil
	}
	if r.started {
		if err := bind(); err != nil {
			return err
		}
	}
	if err := (sources.Report{Findings: setup}).Err(); err != nil {
		return err
	}
	if err := r.adopt(ctx, tables); err != nil {
		return err
	}
	for _, f := range setup {
		if f.Severity == sources.Caution {
			r.log.Logger().Warn(f.Text, "remedy", f.Remedy)
		}
	}
	if r.started {
		return nil
	}
	return bind() // last, so that a wrong URL can still be corrected
}

// adopt takes a fresh list of tables, and holds back those that cannot be
// captured. Before the first pin, one that the settings name stops the run.
func (r *run) adopt(ctx context.Context, tables []*table) error {
	if err := r.stampLineage(ctx, tables); err != nil {
		return err
	}
	var captured []*table
	var mistakes []error
	refused := map[string]error{}
	for _, t := range tables {
		t.exclude(func(column string) bool { return r.log.Excludes(t.name, t.schema, column) })
		if r.probed[t.id()] != t.shape { // a pattern's filter may not fit it, or a grant be missing
			if err := r.probe(ctx, t); err != nil {
				return t.wrap(err)
			}
		}
		switch err := t.problem(); {
		case err == nil:
			captured, r.probed[t.id()] = append(captured, t), t.shape
		case t.named && !r.started:
			mistakes = append(mistakes, err)
		case t.timeless && !t.named && r.positions[t.id()].Stage == unseen:
			t.findings = t.skipped()
		default:
			refused[t.name] = err
		}
		for _, f := range t.findings {
			if f.Severity == sources.Caution && !r.warned[f.Text] {
				r.warned[f.Text] = true
				mistakes = append(mistakes, r.warn(ctx, f.Text))
			}
		}
	}
	if err := errors.Join(append(mistakes, r.refuseAbsent(ctx, tables, refused))...); err != nil {
		return err
	}
	r.tables, r.catalogRead = captured, time.Now()
	r.holdRefused(refused)
	return nil
}

func (r *run) refreshCatalog(ctx context.Context) error {
	tables, err := r.readCatalog(ctx)
	if err == nil && r.reconnected() {
		err = r.checkOrigin(ctx)
	}
	if err != nil {
		return err
	}
	return r.adopt(ctx, tables)
}

func (r *run) warn(ctx context.Context, text string) error {
	return r.log.Notify(ctx, event.Warning, text)
}

// outdate has tables emptied and copied again: all if their history is lost, or
// else those that the snapshot mode asks for. With no ids it means every table.
func (r *run) outdate(ctx context.Context, lost bool, ids ...string) (err error) {
	moved := positions{}
	if ids == nil {
		ids = slices.Sorted(maps.Keys(r.positions))
	}
	for _, id := range ids {
		p, answer := r.positions[id], sources.SnapshotAnswer{}
		if r.captures(id) && (lost || p.Stage != copying) {
			if answer, err = r.ask(ctx, r.names[id].name(id), false); err != nil {
				return err
			}
		}
		// A condition that is saved gives way, so that a mistake in it can be fixed.
		if lost {
			p = p.repin()
		}
		if lost || answer.Copy || p.Only != "" {
			moved[id] = p.reload(answer.Where)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	return r.save(ctx, moved)
}

// ask says whether a table is to be copied.
func (r *run) ask(ctx context.Context, table string, isNew bool) (sources.SnapshotAnswer, error) {
	answer, err := sourcekit.Ask(ctx, r.Snapshot, r.CustomSnapshot, sources.SnapshotQuestion{Table: table, New: isNew})
	if err == nil && answer.Where != "" {
		if err = checkCondition(answer.Where, true); err != nil {
			err = sources.Permanent(fmt.Errorf("CustomSnapshot for table %s: %w", table, err))
		}
	}
	// Even in mode never: the rows of a table that appears later are changes.
	answer.Copy = answer.Copy || isNew && r.started && r.CustomSnapshot == nil
	return answer, err
}

// lose applies the policy for lost history to one table.
func (r *run) lose(ctx context.Context, t *table, cause string) error {
	if err := r.checkOrigin(ctx); err != nil {
		return err
	}
	if err := r.OnLostHistory.Lost(ctx, r.log, "table "+t.name+": "+cause); err != nil {
		return err
	}
	return r.outdate(ctx, true, t.id())
}

// maxSetbacks is how many rounds in a row may be upset by what others do to the
// tables, before the engine is asked to pause.
const maxSetbacks = 8

// follow runs rounds until ctx ends.
func (r *run) follow(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	r.heartbeat = time.Now()
	thorough, setbacks := true, 0
	for {
		err := r.round(ctx, thorough)
		if err == nil && slices.ContainsFunc(r.active(), func(t *table) bool { return r.positions[t.id()].Stage != following }) {
			err = errAlwaysCopying
		}
		switch {
		case err == nil && r.Snapshot == sources.SnapshotInitialOnly && r.refilling() == nil:
			return nil
		case err == nil:
			setbacks = 0
			timer.Reset(r.pause())
			thorough, err = r.wait(ctx, timer.C)
			if r.retryBefore = time.Now(); !thorough {
				r.retryBefore = r.retryBefore.Add(-r.AuditInterval)
			}
		case setbacks < maxSetbacks && (errors.Is(err, errAlwaysCopying) || shifted(err)):
			thorough, setbacks, err = true, setbacks+1, nil
		}
		if err != nil {
			return err
		}
	}
}

var errAlwaysCopying = errors.New("tables lose their history as fast as they are copied; look for a job that truncates them, or raise HistoryRetentionTime")

// pause returns the time until a table is due.
func (r *run) pause() time.Duration {
	if r.rereading() != nil || r.refilling() != nil {
		return 0
	}
	pause := r.AuditInterval
	if r.Heartbeat > 0 {
		pause = min(pause, r.Heartbeat)
	}
	for _, t := range r.active() {
		if !t.snapshotOnly {
			pause = min(pause, t.interval-time.Since(r.timers(t).polled))
		}
	}
	return pause
}

// wait returns when a round is due, and says whether it must be thorough.
func (r *run) wait(ctx context.Context, timer <-chan time.Time) (bool, error) {
	select {
	case <-timer:
		return false, nil
	case <-r.log.Waiting():
		return true, nil
	case req := <-r.log.Requests():
		r.taken = &req
		return true, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// round brings the tables that are due up to the latest epoch. A thorough one
// takes all, and does not trust an epoch that stands still.
func (r *run) round(ctx context.Context, thorough bool) error {
	r.now = time.Now()
	mark := r.log.Mark()
	if thorough || r.now.Sub(r.catalogRead) >= r.AuditInterval {
		if err := r.refreshCatalog(ctx); err != nil {
			return err
		}
	}
	if err := r.reconcile(ctx); err != nil {
		return err
	}
	if err := r.takeRequests(ctx); err != nil {
		return err
	}
	now, err := r.tick(ctx)
	if err != nil {
		return err
	}
	if copied, err := r.copyTables(ctx, now); err != nil {
		return err
	} else if copied { // that took time
		if now, err = r.tick(ctx); err != nil {
			return err
		}
	}
	if err := r.poll(ctx, r.active(), now, mark, thorough); err != nil {
		return err
	}
	if t := r.rereading(); t != nil {
		if err := r.holdBack(t, r.reread(ctx, t, now)); err != nil {
			return err
		}
	}
	if t := r.refilling(); t != nil {
		if err := r.holdBack(t, r.refill(ctx, t, now)); err != nil {
			return err
		}
	}
	for _, t := range r.active() {
		r.release(t.id())
	}
	if r.rereading() != nil || r.refilling() != nil {
		return nil
	}
	return r.reportReached(ctx, now, mark)
}

func (r *run) takeRequests(ctx context.Context) error {
	for ; ; r.taken = nil {
		if r.taken == nil {
			select {
			case req := <-r.log.Requests():
				r.taken = &req
			default:
				return nil
			}
		}
		if err := r.handle(ctx, *r.taken); err != nil {
			return err
		}
	}
}

// reportReached tells the engine how far all tables have come.
func (r *run) reportReached(ctx context.Context, now clock, mark sources.Mark) error {
	for _, t := range r.active() {
		if r.positions[t.id()].Stage != following {
			return nil
		}
		if !t.snapshotOnly {
			mark, now.epoch = min(mark, r.timers(t).reached), min(now.epoch, r.positions[t.id()].Epoch)
		}
	}
	r.log.Reached(mark)
	place := fmt.Sprint("epoch ", now.epoch)
	r.show(sources.Progress{Phase: sources.PhaseStreaming, Place: place})
	if r.Heartbeat > 0 && r.now.Sub(r.heartbeat) >= r.Heartbeat {
		r.heartbeat = r.now
		return r.log.Notify(ctx, event.Heartbeat, place)
	}
	return nil
}
