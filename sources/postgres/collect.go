package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres/internal/wire"
)

// A chunk is rows of one piece that are committed together.
type chunk struct {
	piece
	encoder encoder
	changes []event.Change
	rows    []wire.Row // the same, if the stream may have to patch them
	through key        // the last row's key, unless the piece ends here
	ends    bool       // the piece
}

// A collector commits the chunks of a pass's readers, each with the progress that it makes.
//
// Which row is a table's last, or the snapshot's, is known only when no reader
// has another. So the final chunk of a piece is held until another has rows.
type collector struct {
	*session
	pass  *pass
	held  *chunk // the last of a finished table
	begun bool   // a row of a refill is in the log
}

// add commits a chunk that more rows follow.
func (c *collector) add(ctx context.Context, ch *chunk) error {
	return c.locked(func() error {
		if err := c.release(ctx, false); err != nil {
			return err
		}
		if err := c.commit(ctx, ch, false, false); err != nil {
			return err
		}
		if c.pass.beside && ch.reload == nil && time.Now().After(c.pass.until) {
			return errInterrupted
		}
		return nil
	})
}

// end takes the final chunk of a piece, which is empty only if the piece is.
func (c *collector) end(ctx context.Context, ch *chunk) error {
	return c.locked(func() error {
		ch.ends = true
		tc := ch.tableCopy
		if len(ch.changes) > 0 {
			if err := c.release(ctx, false); err != nil {
				return err
			}
			ch, tc.held = tc.held, ch
		}
		if tc.pieces--; ch != nil {
			if err := c.commit(ctx, ch, tc.pieces == 0 && tc.held == nil, false); err != nil {
				return err
			}
		}
		if tc.pieces > 0 || tc.held == nil {
			return nil
		}
		err := c.release(ctx, false)
		c.held, tc.held = tc.held, nil
		return err
	})
}

// release commits the last rows of a finished table.
func (c *collector) release(ctx context.Context, endsSnapshot bool) error {
	ch := c.held
	if c.held = nil; ch == nil {
		return nil
	}
	return c.commit(ctx, ch, true, endsSnapshot)
}

// finish commits the pass's last rows.
func (c *collector) finish(ctx context.Context) error {
	return c.locked(func() error { return c.release(ctx, c.held != nil && !c.moreAfter(c.held.job)) })
}

// moreAfter reports whether another job belongs to the same snapshot.
func (c *collector) moreAfter(last *job) bool {
	for _, t := range c.state.busy {
		if slices.ContainsFunc(t.jobs, func(j *job) bool { return j != last && j.Required() && j.For == last.For }) {
			return true
		}
	}
	return false
}

func (c *collector) commit(ctx context.Context, ch *chunk, endsTable, endsSnapshot bool) error {
	changes, ok := ch.current()
	if !ok || !ch.valid() {
		return errInterrupted
	}
	entry, j, origin := ch.entry, ch.job, &c.state.origin
	begun := &origin.Begun
	if j.For != "" || j.Incremental {
		begun = &c.begun
	}
	sourcekit.Chunk{Incremental: j.Incremental, StartsTable: !j.Begun, EndsTable: endsTable, FirstTable: !*begun, LastTable: endsSnapshot}.Mark(changes)
	if len(changes) > 0 {
		*begun, j.Begun, entry.bare = true, true, false
	}
	c.progress.RowsDone, j.rows = c.progress.RowsDone+int64(len(changes)), j.rows+int64(len(changes))
	commit := c.state.commit
	if ch.reload != nil {
		if err := ch.reload.Add(ctx, changes...); err != nil || !endsTable {
			c.report()
			return err
		}
		if err := ch.takeOut(ctx); err != nil {
			return err
		}
		changes, commit = nil, func(ctx context.Context, b sources.Batch) error { return c.state.commitTo(ctx, ch.reload, b) }
	}
	c.advance(ch)
	if endsTable {
		if loaded := sourcekit.Loaded(ch.layout.table, ch.layout.schema, j.For); j.Whole {
			loaded.Place.Offset = uint64(ch.at)
			changes = append(changes, loaded)
		}
		*begun, entry.bare = *begun && c.moreAfter(j), false
		c.state.dropJob(entry, j)
	}
	origin.Read = c.state.position
	c.state.saveOrigin()
	if err := commit(ctx, sources.Batch{Changes: changes}); err != nil {
		return err
	}
	c.report()
	return nil
}

// advance takes the chunk's keys off its job's spans.
func (c *collector) advance(ch *chunk) {
	j := ch.job
	if ch.span != nil {
		i := slices.IndexFunc(j.Spans, func(sp span) bool { return sp.N == ch.span.N })
		if j.Spans[i].After = ch.through; ch.ends {
			j.Spans = slices.Delete(j.Spans, i, i+1)
		}
	}
	c.state.setJobs(ch.entry, ch.entry.jobs)
}
