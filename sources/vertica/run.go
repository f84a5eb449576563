package vertica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/verticadb"
	"github.com/walrill/walrill/sources"
)

// A run is one call of Source.Run.
type run struct {
	*database
	log sources.Log

	started   bool // as startedKey says
	positions positions
	tables    []*table // those captured, as of the last look at the catalog
	clocks    map[string]*timers
	warned    map[string]bool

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

func (r *run) start(ctx context.Context) (err error) {
	state := r.log.State()
	_, r.started = state[startedKey]
	if r.positions, err = loadPositions(state); err != nil {
		return err
	}
	now, tables, setup, err := r.check(ctx, r.started)
	if err != nil {
		return err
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
	return sources.Bind(ctx, r.log, "the Vertica database "+verticadb.Fold(now.database))
}

// adopt takes a fresh list of tables. A table that cannot be captured stops the
// run, unless it is a newcomer that only a pattern selects: somebody's scratch
// table must not hold up the others.
func (r *run) adopt(ctx context.Context, tables []*table) error {
	var problems []error
	r.tables, r.catalogRead = nil, time.Now()
	for _, t := range tables {
		known := r.positions[t.id()].Stage != unseen
		if !known && r.started { // a pattern's filter may not fit it, or a grant be missing
			if err := r.probe(ctx, t); err != nil {
				return t.wrap(err)
			}
		}
		if err := t.problem(); err != nil && (t.named || known || !r.started && !t.timeless) {
			problems = append(problems, err)
			continue
		} else if err == nil {
			r.tables = append(r.tables, t)
		}
		for _, f := range t.findings {
			if f.Severity == sources.Problem {
				f.Text += ", and is skipped; " + f.Remedy
			}
			if !r.warned[f.Text] {
				r.warned[f.Text] = true
				problems = append(problems, r.warn(ctx, f.Text))
			}
		}
	}
	return errors.Join(problems...)
}

func (r *run) refreshCatalog(ctx context.Context) error {
	tables, err := r.readCatalog(ctx)
	if err != nil {
		return err
	}
	return r.adopt(ctx, tables)
}

func (r *run) warn(ctx context.Context, text string) error {
	return r.log.Notify(ctx, event.Warning, text)
}

func (r *run) outdateAll(ctx context.Context) error {
	moved := positions{}
	for name := range r.positions {
		moved[name] = position{Stage: outdated}
	}
	if len(moved) == 0 {
		return nil
	}
	return r.save(ctx, r.log, moved, sources.Batch{})
}

// lose applies the policy for lost history to one table.
func (r *run) lose(ctx context.Context, t *table, cause string) error {
	if err := r.OnLostHistory.Lost(ctx, r.log, "table "+t.name+": "+cause); err != nil {
		return err
	}
	return r.save(ctx, r.log, positions{t.id(): {Stage: outdated}}, sources.Batch{})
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
		if err == nil && slices.ContainsFunc(r.tables, func(t *table) bool { return r.positions[t.id()].Stage != following }) {
			err = errUnsettled
		}
		switch {
		case err == nil && r.Snapshot == sources.SnapshotInitialOnly:
			return nil
		case err == nil:
			setbacks = 0
			timer.Reset(r.pause())
			thorough, err = r.wait(ctx, timer.C)
		case setbacks < maxSetbacks && (errors.Is(err, errUnsettled) || shifted(err)):
			thorough, setbacks, err = true, setbacks+1, nil
		}
		if err != nil {
			return err
		}
	}
}

var errUnsettled = errors.New("tables lose their history as fast as they are copied; look for a job that truncates them, or raise HistoryRetentionTime")

// pause returns the time until a table is due.
func (r *run) pause() time.Duration {
	if r.rereading() != nil {
		return 0
	}
	pause := r.AuditInterval
	if r.Heartbeat > 0 {
		pause = min(pause, r.Heartbeat)
	}
	for _, t := range r.tables {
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
		if err := r.refreshCatalog(ctx); err != nil {
			return false, err
		}
		return true, r.handle(ctx, req)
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
	if err := r.takeRequests(ctx); err != nil {
		return err
	}
	if err := r.reconcile(ctx); err != nil {
		return err
	}
	now, err := r.readClock(ctx)
	if err != nil {
		return err
	}
	if copied, err := r.copyTables(ctx, now); err != nil {
		return err
	} else if copied { // that took time
		if now, err = r.readClock(ctx); err != nil {
			return err
		}
	}
	if err := r.poll(ctx, now, mark, thorough); err != nil {
		return err
	}
	if t := r.rereading(); t != nil {
		if err := r.reread(ctx, t, now); err != nil || r.rereading() != nil {
			return t.wrap(err)
		}
	}
	return r.announce(ctx, now, mark)
}

func (r *run) takeRequests(ctx context.Context) error {
	for {
		select {
		case req := <-r.log.Requests():
			if err := r.handle(ctx, req); err != nil {
				return err
			}
		default:
			return nil
		}
	}
}

// reconcile deals with tables that are not what their positions describe.
func (r *run) reconcile(ctx context.Context) error {
	present := make(map[string]bool, len(r.tables))
	for _, t := range r.tables {
		present[t.id()] = true
		p := r.positions[t.id()]
		watched := p.Stage == copying || p.Stage == following && !t.snapshotOnly
		if cause := t.shape.changedFrom(p.Shape); watched && cause != "" {
			if err := r.lose(ctx, t, cause); err != nil {
				return err
			}
		}
	}
	for name, p := range r.positions {
		if p.Missing != present[name] {
			continue
		}
		if p.Missing = !p.Missing; p.Missing && (len(r.Tables) == 0 || selects(r.Tables, name)) {
			if err := r.warn(ctx, "table "+name+" was dropped or renamed, or may no longer be read; its rows stay at the targets"); err != nil {
				return err
			}
		}
		if err := r.save(ctx, r.log, positions{name: p}, sources.Batch{}); err != nil {
			return err
		}
	}
	return nil
}

// announce tells the engine how far all tables have come.
func (r *run) announce(ctx context.Context, now clock, mark sources.Mark) error {
	for _, t := range r.tables {
		if r.positions[t.id()].Stage != following {
			return nil
		}
		if !t.snapshotOnly {
			mark, now.epoch = min(mark, r.timers(t).reached), min(now.epoch, r.positions[t.id()].Epoch)
		}
	}
	r.log.Reached(mark)
	place := fmt.Sprint("epoch ", now.epoch)
	r.log.Report(sources.Progress{Phase: sources.PhaseStreaming, Place: place})
	if r.Heartbeat > 0 && r.now.Sub(r.heartbeat) >= r.Heartbeat {
		r.heartbeat = r.now
		return r.log.Notify(ctx, event.Heartbeat, place)
	}
	return nil
}
