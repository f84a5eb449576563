package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// A job is one reading of a table's rows, chunk by chunk between the stream's changes.
type job struct {
	Whole       bool      `json:"whole,omitempty"`    // consumers lack rows until its Loaded
	Truncate    bool      `json:"truncate,omitempty"` // it has yet to send one
	Incremental bool      `json:"incremental,omitempty"`
	Paused      bool      `json:"paused,omitempty"`
	Consumer    string    `json:"consumer,omitempty"`
	Where       string    `json:"where,omitempty"`
	Stale       staleRows `json:"stale,omitzero"`

	After []value `json:"after,omitempty"` // where the last row stands in the table's order
	Rows  int64   `json:"rows,omitempty"`
}

// Required implements [sourcekit.Job].
func (j *job) Required() bool { return j.Whole }

// SetPaused implements [sourcekit.Job].
func (j *job) SetPaused(paused bool) { j.Paused = paused }

// queue adds a job: one that is incremental and may be paused comes last.
func (c *captured) queue(j *job) {
	at := slices.IndexFunc(c.Jobs, func(other *job) bool { return !other.Whole })
	if at < 0 || j.Incremental && !j.Whole {
		at = len(c.Jobs)
	}
	c.Jobs = slices.Insert(c.Jobs, at, j)
}

// reload replaces the copies for everybody with one, and starts the refills over.
func (c *captured) reload(where string) *job {
	c.Jobs = slices.DeleteFunc(c.Jobs, func(j *job) bool { return j.Whole && j.Consumer == "" })
	for _, j := range c.Jobs {
		j.After, j.Rows, j.Truncate = nil, 0, j.Consumer != ""
	}
	c.Jobs = slices.Insert(c.Jobs, 0, &job{Whole: true, Truncate: true, Where: where})
	return c.Jobs[0]
}

// reloadNow puts the Truncate before any further change.
func (r *run) reloadNow(ctx context.Context, c *captured) error {
	c.reload("").Truncate = false
	r.save(c)
	return r.emit(ctx, sourcekit.Reload(c.Name, c.schema, ""))
}

func (r *run) ask(ctx context.Context, c *captured, isNew bool) (sources.SnapshotAnswer, error) {
	return sourcekit.Ask(ctx, r.config.Snapshot, r.config.CustomSnapshot, sources.SnapshotQuestion{Table: c.Name, New: isNew})
}

// askAgain queues the reloads that are due at the start of a Capture.
func (r *run) askAgain(ctx context.Context) error {
	for _, c := range r.inOrder() {
		if len(c.Jobs) > 0 && c.Jobs[0].Whole && !c.Jobs[0].Incremental {
			continue
		}
		if answer, err := r.ask(ctx, c, false); err != nil {
			return err
		} else if answer.Copy {
			c.reload(answer.Where)
			r.save(c)
		}
	}
	if r.edits.Empty() {
		return nil
	}
	return r.commit(ctx, sources.Batch{})
}

// Accept implements [sources.Snapshotter]. A condition is SQL.
func (s *Source) Accept(sources.Request) error { return s.invalid }

// CanRefill implements [sources.Refiller].
func (*Source) CanRefill() bool { return true }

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

func (r *run) handle(ctx context.Context, req sources.Request) error {
	byName, names, where := map[string]*captured{}, []string{}, map[string]string{}
	for _, c := range r.inOrder() {
		byName[sqlitedb.Fold(c.Name)], names = c, append(names, sqlitedb.Fold(c.Name))
	}
	for pattern, condition := range req.Where {
		where[sqlitedb.Fold(pattern)] = condition
	}
	req.Tables, req.Where = folded(req.Tables), where
	orders, err := sourcekit.Orders(ctx, r.log, req, names)
	if err != nil {
		return err
	}
	for _, o := range orders {
		c := byName[o.Table]
		switch r.save(c); {
		case o.Consumer != "":
			if !slices.ContainsFunc(c.Jobs, func(j *job) bool { return j.Consumer == o.Consumer && j.Truncate }) {
				c.queue(&job{Whole: true, Truncate: true, Incremental: true, Consumer: o.Consumer})
			}
			r.show(sources.Progress{Phase: sources.PhaseSnapshot, Place: c.Name})
		case o.Reloads():
			c.reload("")
		case o.Starts():
			c.queue(&job{Incremental: o.Incremental, Where: allOf(o.Where...)})
		default:
			c.Jobs, _ = sourcekit.Steer(o.Action, c.Jobs...)
		}
	}
	return r.commit(ctx, sources.Batch{Handled: req.ID})
}

// allOf joins conditions. A line break ends a comment in one.
func allOf(conditions ...string) string {
	conditions = slices.DeleteFunc(conditions, func(c string) bool { return c == "" })
	return join(conditions, " AND ", func(_ int, c string) string { return "(" + c + "\n)" })
}

// active returns the job that c is to work on, or nil.
func (c *captured) active() *job {
	if len(c.Jobs) == 0 || c.Jobs[0].Paused || c.Held != "" {
		return nil
	}
	return c.Jobs[0]
}

// nextJob returns a job to work on, a blocking one if there is any.
func (r *run) nextJob() (next *captured, j *job) {
	for _, c := range r.tables {
		if mine := c.active(); mine != nil && (j == nil || j.Incremental && !mine.Incremental || j.Incremental == mine.Incremental && c.Number < next.Number) {
			next, j = c, mine
		}
	}
	return next, j
}

// blocked reports whether a job is under way that the source has not caught up without.
func (r *run) blocked() bool {
	for _, c := range r.tables {
		if j := c.active(); j != nil && (j.Whole || !j.Incremental) {
			return true
		}
	}
	return false
}

// order returns the terms by which c is read.
func (c *captured) order() (terms []string) {
	if c.Rowid != "" {
		return []string{sqlitedb.Name(c.Rowid)}
	}
	for i := range c.Key {
		terms = append(terms, c.keyName(i)+" COLLATE "+sqlitedb.Name(c.Collations[i]))
	}
	return terms
}

// condition selects the rows of j.
func (c *captured) condition(j *job) string {
	stale := []string{"0"}
	for _, col := range c.Columns {
		switch name := sqlitedb.Name(col.Name); {
		case slices.Contains(j.Stale.Added, col.ID):
			stale = append(stale, name+" IS NOT NULL")
		case slices.Contains(j.Stale.Readded, col.ID) && col.Default:
			stale = append(stale, "1")
		case slices.Contains(j.Stale.Readded, col.ID):
			stale = append(stale, name+" IS NULL")
		}
	}
	if !j.Stale.any() {
		return allOf("1", j.Where)
	}
	return allOf(strings.Join(stale, " OR "))
}

// prepareChunk returns the rows that j has yet to send, each followed by its place in the order.
func (r *run) prepareChunk(c *captured, j *job) (*sqlite3.Stmt, error) {
	order, condition := strings.Join(c.order(), ", "), c.condition(j)
	if j.After != nil {
		condition += fmt.Sprintf(" AND (%s) > (?%s)", order, strings.Repeat(", ?", len(j.After)-1))
	}
	s, err := r.db.Prepare(fmt.Sprintf("SELECT %s, %s FROM %s WHERE %s ORDER BY %[2]s", c.columnList(), order, sqlitedb.Name(c.Name), condition))
	for i := 0; i < len(j.After) && err == nil; i++ {
		err = j.After[i].bind(s, s.BindCount()-len(j.After)+i+1)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// chunkBytes bounds the time for which a chunk holds up the stream.
const chunkBytes = 3 << 20

// copyChunk commits the next rows of a job, if there is one.
func (r *run) copyChunk(ctx context.Context) error {
	c, j := r.nextJob()
	if c == nil {
		return nil
	}
	if j.Truncate && j.Consumer == "" && j.Where == "" && len(c.Forms) > 0 {
		return r.refit(ctx, c)
	}
	r.save(c)
	r.show(sources.Progress{Phase: sources.PhaseSnapshot, Place: c.Name, RowsDone: j.Rows})
	done, err := r.readChunk(ctx, c, j)
	if m, widens := errors.AsType[misfit](err); widens {
		err = r.retype(ctx, c, m)
	} else if sqlitedb.Rejected(err) && !j.Whole { // an operator's mistake must not stop the stream
		done, err = true, r.log.Notify(ctx, event.Warning, fmt.Sprintf("the snapshot of table %s is given up: %v", c.Name, err))
	}
	if err = r.holdBack(c, err); err == nil && done {
		if c.Jobs = c.Jobs[1:]; j.Whole {
			err = r.emit(ctx, sourcekit.Loaded(c.Name, c.schema, j.Consumer))
		}
	}
	if _, next := r.nextJob(); next == nil || next.Incremental {
		r.at.Copying = false
	}
	if err != nil {
		return err
	}
	return r.commit(ctx, sources.Batch{})
}

func (r *run) readChunk(ctx context.Context, c *captured, j *job) (done bool, err error) {
	rows, err := r.prepareChunk(c, j)
	if err != nil {
		return false, err
	}
	defer rows.Close()
	if j.Truncate {
		start := []event.Change{sourcekit.Created(c.Name, c.schema, c.definition()), sourcekit.Reload(c.Name, c.schema, j.Consumer)}
		if start[0].For, j.Truncate = j.Consumer, false; j.Consumer == "" {
			start = start[1:]
		}
		if err := r.emit(ctx, start...); err != nil {
			return false, err
		}
	}
	more, after := rows.Step(), make([]value, len(c.order()))
	for n, size := 0, 0; more && n < r.config.ChunkRows && size < chunkBytes; n++ {
		row, err := c.image(event.Read, rows, 0)
		if err == nil {
			err = r.vet(row)
		}
		if err != nil {
			return false, err
		}
		for i := range after {
			after[i].read(rows, len(c.Columns)+i)
		}
		if more = rows.Step(); rows.Err() != nil {
			return false, rows.Err()
		}
		row.For, row.Place.Offset = j.Consumer, uint64(r.at.Seq)
		row.Snapshot = sourcekit.Chunk{
			Incremental: j.Incremental, StartsTable: j.Rows == 0, EndsTable: !more,
			FirstTable: !r.at.Copying, LastTable: !more && !j.Incremental && r.isLast(c),
		}.Marks()
		if err := r.emit(ctx, *row); err != nil {
			return false, err
		}
		j.After, j.Rows, size, r.at.Copying = after, j.Rows+1, size+len(row.After), r.at.Copying || !j.Incremental
	}
	return !more && rows.Err() == nil, rows.Err()
}

// isLast reports whether no other table has a row for the blocking snapshot.
func (r *run) isLast(besides *captured) bool {
	for _, c := range r.tables {
		if j := c.active(); c != besides && j != nil && !j.Incremental {
			// An error is met again when the table's turn comes.
			if some, _ := r.db.Int("SELECT 1 FROM " + sqlitedb.Name(c.Name) + " WHERE " + c.condition(j) + " LIMIT 1"); some == 1 {
				return false
			}
		}
	}
	return true
}
