package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres/internal/wire"
)

// All rows are copied by passes. A pass reads some tables under one snapshot.
//
// The first is at the start of a new slot, whose snapshot sees exactly the
// transactions before the stream, and the stream waits for it. Every other runs
// beside the stream, under an ordinary snapshot: see overlay.go.
//
// A table's unread keys are saved as spans, which each chunk's commit shortens. So
// a pass may end at any time, and the next goes on from there. Those beside the
// stream soon do, which lets the server vacuum and alter the table, and gives other jobs a turn.

const (
	passTables      = 100
	passTime        = time.Minute
	incrementalTime = 5 * time.Second
	passLockTimeout = time.Second
	jobRetry        = 200 * time.Millisecond // the pause when a table cannot be read yet
)

// A pass has jobs of one kind, for one consumer or for all.
type pass struct {
	kind     job
	copies   []*tableCopy
	snapshot string // as the server exports it

	// The rest is of a pass beside the stream.
	beside bool
	end    lsn // past all that the snapshot sees
	passed chan struct{}
	until  time.Time
}

// A tableCopy is one table's part in a pass. It counts only while it is its entry's copy.
type tableCopy struct {
	*table
	entry      *tableState
	job        *job
	layout     *layout
	conditions []string
	at         lsn
	reload     sources.Tx // of a table with no key, beside the stream
	overlay

	pieces int    // not yet read to their end
	held   *chunk // see collector
}

func (tc *tableCopy) valid() bool { return tc.entry.copy == tc }

func (tc *tableCopy) change(enc *encoder, op event.Op, l *layout, r wire.Row) event.Change {
	c := enc.change(op, l, r)
	tc.locate(&c)
	return c
}

func (tc *tableCopy) locate(c *event.Change) { c.Place.Offset, c.For = uint64(tc.at), tc.job.For }

func (p *pass) add(entry *tableState) {
	entry.copy = &tableCopy{entry: entry, job: entry.nextJob()}
	p.copies = append(p.copies, entry.copy)
}

// live returns the copies that still count.
func (p *pass) live() []*tableCopy {
	return slices.DeleteFunc(slices.Clone(p.copies), func(tc *tableCopy) bool { return !tc.valid() })
}

// errInterrupted ends a pass whose jobs go on in the next.
var errInterrupted = errors.New("the pass was interrupted")

// copyAtCut runs the first pass, and closes the cut.
func (s *session) copyAtCut(ctx context.Context, k *cut) error {
	defer k.conn.close()
	p := &pass{snapshot: k.snapshot}
	for _, entry := range s.state.sorted() {
		if entry.load() != nil {
			p.add(entry)
		}
	}
	if p.copies == nil {
		return nil
	}
	s.report()
	c, err := s.connect(ctx, plainConn)
	if err != nil {
		return err
	}
	defer c.close()
	if err = s.prepare(ctx, c, p, k.catalog); err == nil {
		err = p.join(ctx, c)
	}
	if err == nil {
		err = s.startCopies(ctx, p)
	}
	if err == nil {
		err = s.readAll(ctx, c, p)
	}
	return s.endPass(ctx, p, err)
}

// runPasses does the jobs that are due, until ctx ends.
func (st *stream) runPasses(ctx context.Context) error {
	for {
		var p *pass
		var again <-chan time.Time
		err := st.locked(func() (err error) {
			if p, err = st.nextPass(ctx); len(st.state.busy) > 0 {
				again = time.After(jobRetry)
			}
			return err
		})
		if err != nil {
			return err
		}
		if p != nil {
			if err := st.endPass(ctx, p, st.copyBeside(ctx, p)); err != nil {
				return err
			}
			st.feedback.wake()
			continue
		}
		select {
		case <-st.state.work:
		case <-again:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// nextPass picks the job that has waited longest, and those of its kind. It returns nil if none is due.
func (st *stream) nextPass(ctx context.Context) (*pass, error) {
	due := slices.DeleteFunc(slices.Collect(maps.Values(st.state.busy)), func(t *tableState) bool {
		_, overtaken := st.overtaken[t.OID]
		return st.applied == nil || overtaken || t.nextJob() == nil || time.Now().Before(t.nextJob().retryAt)
	})
	if len(due) == 0 {
		return nil, nil
	}
	writers, err := readWriters(ctx, st.ctl)
	due = slices.DeleteFunc(due, func(t *tableState) bool {
		j := t.nextJob()
		waits := !j.outlast(writers[t.OID]) || slices.ContainsFunc(writers[t.OID], altering)
		if text := "waiting for an open transaction before copying table " + t.Name; waits && time.Since(j.asked) > 5*time.Second && !st.warned[text] {
			st.warned[text] = true
			st.log.Logger().Warn(text)
		}
		return waits
	})
	if err != nil || len(due) == 0 {
		return nil, err
	}
	slices.SortFunc(due, func(a, b *tableState) int {
		return cmp.Or(a.nextJob().served.Compare(b.nextJob().served), cmp.Compare(a.Name, b.Name))
	})
	first := due[0].nextJob()
	p := &pass{kind: job{For: first.For, Incremental: first.Incremental}, beside: true, passed: make(chan struct{})}
	for _, t := range due {
		// The end of a pass would undo all that a table with no key has read.
		alone := t != due[0] && (t.Key == nil || due[0].Key == nil)
		if j := t.nextJob(); !alone && j.For == first.For && j.Incremental == first.Incremental && len(p.copies) < passTables {
			p.add(t)
		}
	}
	return p, nil
}

func (st *stream) copyBeside(ctx context.Context, p *pass) error {
	c, err := st.connect(ctx, plainConn)
	if err != nil {
		return err
	}
	defer c.close()
	cat, err := scanTables(ctx, c, st.publication, collect(p.copies, func(tc *tableCopy) uint32 { return tc.entry.OID })...)
	if err == nil && p.kind.For != "" {
		err = st.define(ctx, c, cat, nil)
	}
	if err == nil {
		err = st.prepare(ctx, c, p, cat)
	}
	if err == nil {
		err = st.locked(func() error { return st.takeSnapshot(ctx, c, p) })
	}
	if err != nil {
		return err
	}
	st.feedback.wake()
	select {
	case <-p.passed:
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.until = time.Now().Add(passTime); p.kind.Incremental {
		p.until = time.Now().Add(incrementalTime)
	}
	return st.readAll(ctx, c, p)
}

// prepare describes the pass's tables, and leaves out those that cannot be read.
func (s *session) prepare(ctx context.Context, c *conn, p *pass, cat *catalog) error {
	var unread []*tableCopy
	err := s.locked(func() error {
		s.types.Forget()
		today := cat.byOID()
		for _, tc := range p.live() {
			if err := s.describeCopy(ctx, cat, today[tc.entry.OID], tc); err != nil {
				return err
			}
			if tc.valid() && tc.job.Whole && tc.job.Order == nil {
				unread = append(unread, tc)
			}
		}
		return nil
	})
	for _, tc := range unread {
		if err != nil {
			return err
		}
		began := time.Now()
		err = c.briefRead(ctx, p.lockTimeout(), func() error {
			if err := tc.lock(ctx, c); err != nil {
				return err
			}
			if err := validateConditions(ctx, c, tc.from(), tc.conditions); err != nil {
				return err
			}
			return s.vetRows(ctx, c, tc.table, tc.layout, tc.conditions)
		})
		if cause := err; cause != nil {
			err = s.locked(func() error { return s.setAside(ctx, tc, cause, time.Since(began)) })
		}
	}
	return err
}

func (s *session) describeCopy(ctx context.Context, cat *catalog, t *table, tc *tableCopy) (err error) {
	if t == nil || tc.job.For != "" && t.definition == nil {
		return s.setAside(ctx, tc, errMoved, 0)
	}
	tc.table, tc.conditions = t, s.conditions(t, tc.job.Where)
	if tc.layout, err = s.tableLayout(ctx, cat, t); err != nil {
		return err
	}
	if a := s.state.announced[t.OID]; a == nil || len(a.until(tc.layout, nil).DDL.Steps) > 0 {
		return s.setAside(ctx, tc, errMoved, 0)
	}
	if obstacle := readObstacle(cat, t); obstacle != nil && tc.job == tc.entry.load() {
		s.holdBack(tc.entry, causeOf(*obstacle))
		return s.state.flush(ctx)
	} else if obstacle != nil {
		return s.giveUp(ctx, tc, causeOf(*obstacle))
	}
	if t.Key == nil && !tc.job.Whole {
		return s.giveUp(ctx, tc, errors.New("it has lost its key"))
	}
	return nil
}

func (p *pass) lockTimeout() time.Duration {
	if p.beside {
		return passLockTimeout
	}
	return 0
}

// begin opens the transaction of one reader. A sort would be done again by every pass.
func (p *pass) begin(ctx context.Context, c *conn) error {
	return c.exec(ctx, fmt.Sprintf("%s; SET LOCAL lock_timeout = %d; SET LOCAL enable_sort = %t", beginRead, p.lockTimeout().Milliseconds(), !p.beside))
}

// join gives c the pass's snapshot.
func (p *pass) join(ctx context.Context, c *conn) error {
	if err := p.begin(ctx, c); err != nil {
		return err
	}
	return c.exec(ctx, "SET TRANSACTION SNAPSHOT "+quoteText(p.snapshot))
}

// takeSnapshot begins the pass on c, under a snapshot that sees all that is in the log.
func (st *stream) takeSnapshot(ctx context.Context, c *conn, p *pass) error {
	var w watermark
	pauses := retry.NewBackoff(time.Millisecond, jobRetry)
	for deadline := time.Now().Add(jobRetry); ; {
		if len(p.live()) == 0 {
			return errInterrupted
		}
		err := p.begin(ctx, c)
		if err == nil {
			w, err = readWatermark(ctx, c)
		}
		if err != nil {
			return err
		}
		if st.noteSnapshot(w.snapshot); len(st.unseen) == 0 {
			break
		}
		if err := cmp.Or(c.exec(ctx, "ROLLBACK"), retry.Sleep(ctx, pauses.Next(nil))); err != nil {
			return err
		}
		for _, tc := range p.live() {
			if time.Now().After(deadline) {
				tc.postpone()
			}
		}
	}
	exported, err := c.query(ctx, "SELECT pg_export_snapshot()")
	if err != nil {
		return err
	}
	p.snapshot, p.end, st.pass = string(exported[0][0]), w.end, p
	for _, tc := range p.copies {
		tc.overlay = overlay{snapshot: &w.snapshot, touched: map[string]*patch{}, patches: map[string]*patch{}}
	}
	if err := st.startCopies(ctx, p); err != nil {
		return err
	}
	return w.flush(ctx, st.ctl)
}

// startCopies commits the Truncates that the pass's rows must follow.
func (s *session) startCopies(ctx context.Context, p *pass) error {
	var b sources.Batch
	for _, tc := range p.live() {
		j, l := tc.job, tc.layout
		tc.at = s.state.position
		if order := l.order(); order == nil || !j.Order.sortsLike(order) {
			j.Truncate, j.Begun, j.Order, j.Spans = j.Truncate || j.Whole && j.Begun, false, nil, nil
		}
		if !j.Begun {
			j.rows = 0
		}
		var opening []event.Change
		if j.For != "" {
			opening = append(opening, sourcekit.Created(l.table, l.schema, tc.definition))
		}
		opening = append(opening, sourcekit.Reload(l.table, l.schema, j.For))
		for i := range opening {
			opening[i].For, opening[i].Place.Offset = j.For, uint64(tc.at)
		}
		if p.beside && l.key == nil {
			tc.reload = s.log.Begin()
			if err := tc.reload.Add(ctx, opening...); err != nil {
				return err
			}
		} else if j.Truncate {
			b.Changes, j.Truncate = append(b.Changes, opening...), false
			tc.entry.bare = tc.entry.bare || j.For == ""
		}
		s.state.setJobs(tc.entry, tc.entry.jobs)
		if !j.Begun && j.served.IsZero() {
			j.estimate = tc.estimate()
			s.progress.RowsTotal += j.estimate
		}
	}
	s.report()
	return s.state.commit(ctx, b)
}

// endPass deals with what ended a pass. It returns an error only if the session cannot go on.
func (s *session) endPass(ctx context.Context, p *pass, cause error) error {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, tc := range p.copies {
			if tc.job.served = time.Now(); tc.valid() {
				tc.entry.copy = nil
			}
			if tc.reload != nil {
				tc.reload.Abort()
			}
		}
	}()
	failed, ok := errors.AsType[*copyError](cause)
	switch {
	case cause == nil, errors.Is(cause, errInterrupted):
		return nil
	case ok:
		return s.locked(func() error { return s.setAside(ctx, failed.tableCopy, cause, 0) })
	case p.beside && hasCode(cause, codeTooMany):
		s.log.Logger().Warn("there is no connection to copy rows on; trying again", "error", cause)
		return retry.Sleep(ctx, probeEvery)
	}
	return cause
}

// setAside takes a table out of its pass. A job that would fail each time must not hold up the others.
func (s *session) setAside(ctx context.Context, tc *tableCopy, cause error, took time.Duration) error {
	passing := errors.Is(cause, errMoved) || hasCode(cause, codeLockTimeout, codeDeadlock)
	switch {
	case !passing && !rowFault(cause) && !conditionFault(cause):
		return cause
	case !tc.valid():
	case passing:
		if tc.postpone(); errors.Is(cause, errMoved) {
			signal(s.rescan)
		}
	case !tc.job.Whole || tc.job.For != "" && tc.job.Truncate:
		return s.giveUp(ctx, tc, cause)
	default:
		s.holdFaulty(tc.entry, cause, took)
		return s.state.flush(ctx)
	}
	return nil
}

func (tc *tableCopy) postpone() { tc.entry.copy, tc.job.retryAt = nil, time.Now().Add(jobRetry) }

func (s *session) giveUp(ctx context.Context, tc *tableCopy, cause error) error {
	s.state.dropJob(tc.entry, tc.job)
	if err := s.warn(ctx, "the snapshot of table %s was given up: %v", tc.entry.Name, cause); err != nil {
		return err
	}
	return s.state.flush(ctx)
}
