package vertica

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/walrill/walrill/internal/conn/verticadb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// A reread sends a table's rows again without emptying it. Each piece is read
// at the table's own position, so it is never older or newer than the stream.
type reread struct {
	Active      bool   `json:"active"`
	Paused      bool   `json:"paused,omitempty"`
	Incremental bool   `json:"incremental,omitempty"` // polls go on between the pieces
	Where       string `json:"where,omitempty"`
	Bucket      int64  `json:"bucket,omitempty"` // the next to read
	Rows        int64  `json:"rows,omitempty"`   // sent so far
}

func (r *reread) running() bool { return r.Active && !r.Paused }

// Required implements [sourcekit.Job]. A reload is no reread, but the stage outdated.
func (r *reread) Required() bool { return false }

// SetPaused implements [sourcekit.Job].
func (r *reread) SetPaused(paused bool) { r.Paused = r.Active && paused }

// with returns a reread that does next and what is left of r, since a table has
// only one at a time.
func (r *reread) with(next reread) reread {
	if !r.Active {
		return next
	}
	next.Paused, next.Incremental = next.Incremental && r.Paused, next.Incremental && r.Incremental
	if r.Where == "" {
		next.Where = ""
	} else if next.Where != "" && next.Where != r.Where {
		next.Where = r.Where + " OR " + next.Where
	}
	return next
}

// Accept implements [sources.Snapshotter].
func (s *Source) Accept(r sources.Request) error {
	for table, condition := range r.Where {
		if err := checkCondition(condition, false); err != nil {
			return fmt.Errorf("the condition for %s: %w", table, err)
		}
	}
	return s.err
}

// handle notes in each table's position what a request asks of it.
func (r *run) handle(ctx context.Context, req sources.Request) error {
	orders, err := r.orders(ctx, req)
	if err != nil {
		return err
	}
	moved := positions{}
	for _, o := range orders {
		p := r.positions[o.Table]
		switch {
		case !o.Starts():
			if _, stopped := sourcekit.Steer(o.Action, &p.Reread); stopped != nil {
				p.Reread = reread{}
			}
		case o.Consumer != "":
			p = p.withRefill(o.Consumer)
		case p.Stage == unseen && r.Snapshot != sources.SnapshotNever && r.CustomSnapshot == nil: // is about to be copied
		case o.Reloads(), r.copiesOnce(o.Table): // the latter has no current position to read at
			p = p.reload("")
		default:
			p.Reread = p.Reread.with(reread{Active: true, Incremental: o.Incremental, Where: and(o.Where...)})
		}
		moved[o.Table] = p
	}
	if req.Consumer != "" {
		r.show(sources.Progress{Phase: sources.PhaseSnapshot})
	}
	return r.commit(ctx, r.log, moved, sources.Batch{Handled: req.ID})
}

// orders is [sourcekit.Orders] without regard to case. They have folded names.
func (r *run) orders(ctx context.Context, req sources.Request) ([]sourcekit.Order, error) {
	folded := sources.Request{Action: req.Action, Incremental: req.Incremental, Consumer: req.Consumer, Where: map[string]string{}}
	for _, pattern := range req.Tables {
		folded.Tables = append(folded.Tables, verticadb.Fold(pattern))
	}
	for pattern, condition := range req.Where {
		if same := folded.Where[verticadb.Fold(pattern)]; same != "" {
			condition = and(same, condition)
		}
		folded.Where[verticadb.Fold(pattern)] = condition
	}
	return sourcekit.Orders(ctx, r.log, folded, slices.Sorted(maps.Keys(byID(r.tables))))
}

// rereading returns the first table with a reread to go on with, or nil.
func (r *run) rereading() *table {
	for _, t := range r.active() {
		if p := r.positions[t.id()]; p.Stage == following && p.Reread.running() {
			return t
		}
	}
	return nil
}

// reread sends the next piece of t, or all that is left if streaming must wait.
func (r *run) reread(ctx context.Context, t *table, now clock) error {
	p := r.positions[t.id()]
	job := p.Reread
	rest := t.whole().within(job.Where).where("%s >= %d", t.whole().bucket(), job.Bucket)
	c, err := r.sumBuckets(ctx, rest, sumQuery{at: p.Epoch, deep: true})
	if verticadb.Rejected(err) { // an operator's mistake must not stop the stream
		c, err = nil, r.warn(ctx, fmt.Sprintf("the snapshot of table %s is given up: %v", t.name, err))
	}
	if err == nil {
		err = r.recheck(ctx, []*table{t})
	}
	if err != nil {
		return err
	}
	var chunks []chunk
	for part := range c.pages(r.pageLimit()) {
		p.Reread.Bucket, p.Reread.Rows = part[len(part)-1].bucket+1, p.Reread.Rows+part.total().all.rows
		chunks = append(chunks, chunk{rest, part, p})
	}
	s := &snapshot{clock: now, done: job.Rows, total: p.Reread.Rows}
	if p.Reread = (reread{}); len(chunks) == 0 {
		return r.save(ctx, positions{t.id(): p})
	}
	chunks[len(chunks)-1].after = p
	if job.Incremental {
		s.incremental, chunks = true, chunks[:min(len(chunks), r.SnapshotReaders)]
	}
	return r.send(ctx, s, chunks, s.done, s.total)
}
