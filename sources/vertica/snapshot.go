package vertica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/verticadb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// A snapshot numbers the rows of one or more tables, to mark its first and last.
type snapshot struct {
	clock
	done, total int64
	incremental bool
	consumer    string // whose refill it is, if anybody's
}

// A chunk is a run of buckets that is committed as one.
type chunk struct {
	scope
	cells cells
	after position // the table's, once it is committed
}

// pin gives each table that needs a snapshot its epoch, and returns the bucket
// sums that it took. A table that is not to be copied counts as copied already.
func (r *run) pin(ctx context.Context, now clock) (map[string]cells, error) {
	pinned, sums := positions{}, map[string]cells{}
	var tables []*table
	for _, t := range r.active() {
		was := r.positions[t.id()]
		if was.Stage != unseen && was.Stage != outdated {
			continue
		}
		answer := sources.SnapshotAnswer{Copy: true, Where: was.Only}
		var err error
		if was.Stage == unseen {
			if answer, err = r.ask(ctx, t.name, true); err != nil {
				return nil, err
			}
		}
		epoch := now.epoch
		if !t.snapshotOnly && now.ahm < was.Epoch && was.Epoch < epoch {
			epoch = was.Epoch
		}
		p, c, err := r.pinTable(ctx, t, epoch, answer)
		if epoch != now.epoch && tablesFault(err) { // it may have been fixed since
			p, c, err = r.pinTable(ctx, t, now.epoch, answer)
		}
		if err != nil {
			if err := r.holdBack(t, err); err != nil {
				return nil, err
			}
			continue
		}
		tables, p.Reread, p.Refills, p.Loading = append(tables, t), was.Reread, was.Refills, answer.Copy
		p.Beside = r.started && p.Stage == copying
		if pinned[t.id()] = p; len(sums) < keptSums {
			sums[t.id()] = c
		}
		r.timers(t).contentAudited, r.timers(t).windowStart = r.now, p.Epoch
	}
	if len(pinned) == 0 && r.started {
		return nil, nil
	}
	if err := r.recheck(ctx, tables); err != nil {
		return nil, err
	}
	var b sources.Batch
	for _, t := range tables {
		if b.Changes = append(b.Changes, r.announce(t)...); r.positions[t.id()].Stage == outdated {
			reload := sourcekit.Reload(t.name, t.schema, "")
			reload.Place.Offset = uint64(pinned[t.id()].Epoch)
			b.Changes = append(b.Changes, reload)
		}
	}
	r.started = true
	startedKey.Put(&r.edits, 1)
	return sums, r.commit(ctx, r.log, pinned, b)
}

// pinTable returns t's position at an epoch, and its bucket sums.
func (r *run) pinTable(ctx context.Context, t *table, epoch int64, answer sources.SnapshotAnswer) (position, cells, error) {
	whole, err := r.sumBuckets(ctx, t.whole(), sumQuery{at: epoch, deep: true, checkKeys: true})
	total := whole.total()
	p := position{Stage: following, Shape: t.shape, Epoch: epoch, Rows: total.all.rows, Versions: total.all.sum, Content: total.content.sum}
	if err != nil || !answer.Copy {
		return p, whole, err
	}
	wanted, ranges := whole, slices.Clone(t.ranges)
	if answer.Where != "" {
		wanted, err = r.sumBuckets(ctx, t.whole().within(answer.Where), sumQuery{at: epoch})
		if verticadb.Rejected(err) { // the same query has just run without the condition
			return p, nil, unfit{fmt.Errorf("the condition from CustomSnapshot: %w", err)}
		} else if err != nil {
			return p, nil, err
		}
		for i := range ranges {
			ranges[i] = and(ranges[i], answer.Where)
		}
	}
	if rows := wanted.total().all.rows; rows > 0 {
		p.Stage, p.Next = copying, bookmark{Ranges: ranges, Omitted: p.Rows - rows}
	}
	return p, whole, r.vetRows(ctx, t, epoch, whole)
}

// keptSums bounds the memory between pinning and copying. Further tables are
// summed twice.
const keptSums = 16

// copyTables takes or resumes the snapshots that are due, and reports whether
// there were any.
func (r *run) copyTables(ctx context.Context, now clock) (bool, error) {
	sums, err := r.pin(ctx, now)
	if err == nil {
		err = r.endCopies(ctx)
	}
	if err != nil {
		return false, err
	}
	due := slices.DeleteFunc(r.active(), func(t *table) bool { return r.positions[t.id()].Stage != copying })
	if slices.ContainsFunc(due, func(t *table) bool { return t.shape != r.positions[t.id()].Shape }) {
		return false, errShifted // pin has read the catalog again
	}
	s := &snapshot{clock: now}
	for _, t := range due {
		p := r.positions[t.id()]
		s.done, s.total = s.done+p.Next.Rows, s.total+p.toCopy()
	}
	defer r.pool.trim(1)
	copied := byID(due)
	for _, t := range due {
		p := r.positions[t.id()]
		r.report(s, t)
		chunks, err := r.plan(ctx, t, p, sums[t.id()])
		step := len(chunks) + 1
		if p.Beside {
			step = r.SnapshotReaders
		}
		for some := range slices.Chunk(chunks, step) {
			if err = r.send(ctx, s, some, r.positions[t.id()].Next.Rows, p.toCopy()); err != nil || !p.Beside {
				break
			}
			if err := r.pollBeside(ctx, copied); err != nil {
				return true, err
			}
		}
		if verticadb.EpochGone(err) {
			err = lostHistory(fmt.Sprintf("epoch %d, at which its snapshot was pinned, can no longer be read; raise HistoryRetentionTime above the time that a snapshot takes", p.Epoch))
		} else if errors.Is(err, errShifted) {
			err = rewritten
		}
		if lost, ok := errors.AsType[lostHistory](err); ok {
			s.total -= p.toCopy() - r.positions[t.id()].Next.Rows
			err = r.lose(ctx, t, string(lost))
		} else if tablesFault(err) { // the pinned epoch keeps the fault, however the rows are fixed
			s.total -= p.toCopy() - r.positions[t.id()].Next.Rows
			err = cmp.Or(r.save(ctx, positions{t.id(): p.repin()}), err)
		}
		if err = r.holdBack(t, err); err == nil {
			err = r.endCopies(ctx)
		}
		if err != nil {
			return true, err
		}
	}
	return len(due) > 0, nil
}

// pollBeside keeps the other tables streaming while some are copied.
func (r *run) pollBeside(ctx context.Context, copied map[string]*table) error {
	r.now = time.Now()
	tables := slices.DeleteFunc(r.active(), func(t *table) bool { return copied[t.id()] != nil || !r.due(t) })
	if len(tables) == 0 {
		return nil
	}
	mark := r.log.Mark()
	now, err := r.tick(ctx)
	if err != nil {
		return err
	}
	return r.poll(ctx, tables, now, mark, false)
}

// endCopies sends the Loaded of each table whose rows are all there.
func (r *run) endCopies(ctx context.Context) error {
	var b sources.Batch
	moved := positions{}
	for _, t := range r.tables {
		if p := r.positions[t.id()]; p.Stage == following && p.Loading && p.Shape == t.shape {
			p.Loading = false
			moved[t.id()], b.Changes = p, append(b.Changes, sourcekit.Loaded(t.name, t.schema, ""))
		}
	}
	if len(moved) == 0 {
		return nil
	}
	return r.commit(ctx, r.log, moved, b)
}

// plan cuts what remains of a table's snapshot into chunks. It is given the
// whole table's bucket sums if they are at hand.
func (r *run) plan(ctx context.Context, t *table, p position, whole cells) (chunks []chunk, err error) {
	deep := sumQuery{at: p.Epoch, deep: true}
	if whole == nil {
		whole, err = r.sumBuckets(ctx, t.whole(), deep)
		if err := expect(whole.total().content, p.content(), err); err != nil {
			return nil, err
		}
	}
	// Smaller chunks keep all readers busy, but each costs the server a scan.
	const leastWorthSplitting = 1000
	limit := r.pageLimit()
	limit.rows = min(limit.rows, max(p.Rows/int64(r.SnapshotReaders)+p.Rows/100, leastWorthSplitting))
	for ranges := p.Next.Ranges; len(ranges) > 0; ranges, p.Next.Bucket = ranges[1:], 0 {
		s, c := t.whole().within(ranges[0]), whole
		if ranges[0] != "" {
			if c, err = r.sumBuckets(ctx, s, deep); err != nil {
				return nil, err
			}
		}
		c = slices.DeleteFunc(c, func(c cell) bool { return c.bucket < p.Next.Bucket })
		for part := range c.pages(limit) {
			p.Next.Ranges, p.Next.Bucket, p.Next.Rows = ranges, part[len(part)-1].bucket+1, p.Next.Rows+part.total().all.rows
			chunks = append(chunks, chunk{s, part, p})
		}
	}
	if p.Next.Rows != p.toCopy() || len(chunks) == 0 {
		return nil, r.explainRanges(ctx, t, p)
	}
	last := &chunks[len(chunks)-1].after
	last.Stage, last.Next, last.Beside = following, bookmark{}, false
	return chunks, nil
}

// explainRanges says why a table's ranges do not add up to the table.
func (r *run) explainRanges(ctx context.Context, t *table, p position) error {
	if same, err := r.holds(ctx, t.whole(), p.Epoch, p.content()); err != nil {
		return err
	} else if !same || len(t.ranges) == 1 {
		return errShifted
	}
	// The ranges are saved, so only a new pin takes up the corrected ones.
	return cmp.Or(r.save(ctx, positions{t.id(): p.repin()}),
		sources.Permanent(fmt.Errorf("its ranges overlap; give the bounds of ranges.%s in rising order", t.name)))
}

// send reads chunks of one table side by side and commits them in order. Of
// the table's total rows, done have been sent before.
func (r *run) send(ctx context.Context, s *snapshot, chunks []chunk, done, total int64) error {
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(r.SnapshotReaders)
	turn := make(chan struct{})
	close(turn)
	before, all := s.done-done, s.total // the rows of other tables before this one, and of all
	for _, c := range chunks {
		if ctx.Err() != nil {
			break
		}
		n, rows, mine, next := done, c.cells.total().all.rows, turn, make(chan struct{})
		done, turn = done+rows, next
		readers.Go(func() error {
			tx := r.log.Begin()
			defer tx.Abort()
			err := r.readAll(ctx, c.scope, c.after.Epoch, c.cells, func(row *row) error {
				n++
				row.Op, row.Place.Offset, row.For = event.Read, uint64(c.after.Epoch), s.consumer
				row.Snapshot = sourcekit.Chunk{
					Incremental: s.incremental, StartsTable: n == 1, EndsTable: n == total, FirstTable: before == 0, LastTable: before+total == all,
				}.Marks()
				if r.TechnicalFields {
					row.addTechnicalFields(c.after.Epoch, s.time)
				}
				if err := r.vet(row); err != nil {
					return err
				}
				return tx.Add(ctx, row.Change)
			})
			if err != nil {
				return err
			}
			select {
			case <-mine:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if err := r.commit(ctx, tx, positions{c.table.id(): c.after}, sources.Batch{}); err != nil {
				return err
			}
			s.done += rows
			r.report(s, c.table)
			close(next)
			return nil
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	select {
	case <-turn:
		return nil
	default:
		return context.Cause(ctx)
	}
}

func (r *run) report(s *snapshot, t *table) {
	r.show(sources.Progress{
		Phase: sources.PhaseSnapshot, RowsDone: s.done, RowsTotal: s.total,
		Place: fmt.Sprintf("%s at epoch %d", t.name, r.positions[t.id()].Epoch),
	})
}

// show publishes the run's progress, with that of its tables.
func (r *run) show(p sources.Progress) {
	r.log.Report(p)
	r.log.ReportSnapshots(r.snapshots)
}

func (r *run) snapshots(yield func(sources.TableSnapshot) bool) {
	for _, t := range r.tables {
		s := sources.TableSnapshot{Table: t.name}
		switch p := r.positions[t.id()]; {
		case p.Stage == outdated:
		case p.Stage == copying:
			s.RowsDone, s.RowsTotal = p.Next.Rows, p.toCopy()
		case len(p.Refills) > 0:
			s.RowsDone, s.RowsTotal = p.Refills[0].Rows, p.Rows
		case p.Reread.Active:
			s.RowsDone, s.Paused = p.Reread.Rows, p.Reread.Paused
		default:
			continue
		}
		if !yield(s) {
			return
		}
	}
}
