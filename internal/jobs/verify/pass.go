package verify

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
)

// A comparison is that of one pair.
type comparison struct {
	*job
	pair           Pair
	source, target *side
	result         Result // until conclude, as the last pass found it

	passes int
	open   []*suspect // in the order of their keys
	byID   map[string]*suspect
	// overflowed says that the last pass found more suspects than were kept.
	overflowed bool

	// A row that leaves the source before the target has it proves nothing: the
	// target may never get any. So once one has vanished, the table's size must agree
	// too. With a key a sign of life will do, since a change replaces whatever was there.
	vanished, alive, sizeAgreed bool
	fewest, most                int64 // rows that the source was seen to have
	targetRows                  int64

	due   time.Time // of the next read
	pause time.Duration
	whole bool // a database could not narrow a read
}

func newComparison(j *job, pair Pair) *comparison {
	c := &comparison{job: j, pair: pair, fewest: math.MaxInt64}
	c.source, c.target = newSides(pair.From.Schema, pair.To.Schema)
	c.target.exclusion = newExclusion(j.Excluded, pair.From)
	return c
}

func (c *comparison) keyed() bool { return len(c.source.key) > 0 }

// idOf returns what tells a row from the others. With no key that is all of it, which
// makes the table a multiset.
func (c *comparison) idOf(record []byte) []byte {
	if c.keyed() {
		return keyOf(record)
	}
	return record
}

// shownEqual reports whether the rows have been shown equal.
func (c *comparison) shownEqual() bool {
	return len(c.open) == 0 && !c.overflowed && (!c.vanished || c.sizeAgreed || c.alive && c.keyed())
}

func (c *comparison) noteSizes(source, target int64) {
	c.fewest, c.most, c.targetRows = min(c.fewest, source), max(c.most, source), target
	c.sizeAgreed = c.sizeAgreed || c.fewest <= target && target <= c.most
}

// read passes on the record of each row that one side has. It returns their number.
func (c *comparison) read(ctx context.Context, s *side, only []contract.Among, use func([]byte, *event.Change) error) (rows int64, _ error) {
	db, whose, table := c.from, "source", c.pair.From.Name
	if s == c.target {
		db, whose, table = c.to, "target", c.pair.To.Name
	}
	if table == "" {
		return 0, nil
	}
	var mu sync.Mutex // a scanner may have several readers
	err := db.scan(ctx, table, only, func(row *event.Change) error {
		mu.Lock()
		defer mu.Unlock()
		rows++
		record, err := s.record(row)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		return use(record, row)
	})
	if err != nil {
		return rows, fmt.Errorf("reading the %s's %s: %w", whose, table, err)
	}
	return rows, nil
}

// pass reads all rows of both tables, and makes suspects of those that differ.
func (c *comparison) pass(ctx context.Context) error {
	memory := cmp.Or(c.Memory, 32<<20)
	ours, theirs := &sorter{limit: memory, dir: c.TempDir}, &sorter{limit: memory, dir: c.TempDir}
	defer ours.close()
	defer theirs.close()

	c.passes++
	var sourceRows, targetRows int64
	var reading sync.WaitGroup
	readInto := func(into *sorter, s *side, rows *int64) {
		var err error
		*rows, err = c.read(ctx, s, nil, func(record []byte, _ *event.Change) error {
			if s == c.source && c.passes == 1 && c.OnRow != nil {
				c.OnRow(c.pair.From.Name)
			}
			return into.add(record)
		})
		if err != nil {
			c.cancel(err) // a context for only this pass would take a kept connection with it
		}
	}
	reading.Go(func() { readInto(ours, c.source, &sourceRows) })
	reading.Go(func() { readInto(theirs, c.target, &targetRows) })
	if reading.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.noteSizes(sourceRows, targetRows)
	c.result, c.byID, c.overflowed, c.vanished = Result{Rows: sourceRows}, map[string]*suspect{}, false, false
	if err := c.merge(ctx, ours.sorted(), theirs.sorted()); err != nil {
		return fmt.Errorf("comparing %s: %w", c.pair.From.Name, err)
	}
	return nil
}

// minSuspects is how many a table may keep, whatever the others have taken.
const minSuspects = 100

// merge walks both sequences, one id at a time.
func (c *comparison) merge(ctx context.Context, from, to *sequence) error {
	var id []byte
	gather := func(q *sequence, record []byte) (s state, next []byte) {
		for ; record != nil && bytes.Equal(c.idOf(record), id); record = q.next() {
			s.add(record)
		}
		return s, record
	}
	for a, b := from.next(), to.next(); (a != nil || b != nil) && ctx.Err() == nil; {
		first := a
		if a == nil || b != nil && bytes.Compare(b, a) < 0 {
			first = b
		}
		id = append(id[:0], c.idOf(first)...)
		var source, target state
		source, a = gather(from, a)
		if target, b = gather(to, b); source == target {
			continue
		}
		s := &suspect{id: string(id), source: sighting{now: source}, target: sighting{now: target}}
		c.result.count(s, c.Examples)
		if len(c.open) >= minSuspects && c.suspects >= cmp.Or(c.Suspects, 250_000) {
			c.overflowed = true
			continue
		}
		c.open, c.byID[s.id] = append(c.open, s), s
		c.suspects++
	}
	return cmp.Or(from.err, to.err, ctx.Err())
}

// conclude gives the verdict, with the suspects that are left.
func (c *comparison) conclude() {
	left := Result{Rows: c.result.Rows}
	for _, s := range c.open {
		if c.passes <= maxPasses { // those of a later pass have not had their time
			left.count(s, c.Examples)
		}
	}
	// Rows come and go too fast to be named, but their number stays wrong.
	if c.passes > maxPasses && !c.sizeAgreed && (c.fewest == c.most || !c.alive) {
		left.Missing, left.Extra = max(c.fewest-c.targetRows, 0), max(c.targetRows-c.most, 0)
	}
	rowsDiffer := left.Missing+left.Extra+left.Changed > 0
	if c.overflowed && rowsDiffer {
		left = c.result // which has counted them all
	}
	left.Table, left.Target, left.Surplus = c.pair.From.Name, c.pair.To.Name, c.pair.Surplus
	left.MissingColumns = missingColumns(c.pair.From.Schema, c.pair.To.Schema)
	switch {
	case rowsDiffer, len(left.MissingColumns)+len(left.StaleColumns) > 0, c.pair.Required && left.Target == "":
		left.Verdict = Differs
	case c.shownEqual():
		left.Verdict = Equal
	default:
		left.Verdict = Unsure
	}
	c.suspects -= len(c.open)
	c.result, c.open, c.byID = left, nil, nil
}
