package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/refill"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// ErrWrappersChanged reports a consumer whose filters or wrappers are not those
// with which it wrote its destination.
var ErrWrappersChanged = errors.New("its wrappers have changed")

// checkWrappers records the consumer's wrappers, together with the refills that put
// right what it has written with others. It refuses them where no refill can, or if
// they would expose what it has yet to deliver.
func (t *turn) checkWrappers(ctx context.Context, steps wrapping.Steps) error {
	c := t.status(0)
	was, orders, err := t.planWrappers(ctx, &c, steps)
	if err != nil {
		return err
	}
	now := &wrapping.Record{Steps: steps, Known: t.known.List(), Holders: was.Holders, From: min(was.From, c.Position), Furthest: was.Furthest}
	for i, s := range steps {
		if s.Lanes != nil {
			t.resumeLanes(s.Lanes, was, now)
			steps[i].Lanes = nil
		}
	}
	if reflect.DeepEqual(now, c.Wrappers) {
		return nil
	}
	t.mu.Lock()
	t.state.Wrappers, t.state.Owed = now, slices.Concat(c.Owed, orders)
	t.mu.Unlock()
	// With no wrappers there is nothing to wait for, and a full disk may be
	// waiting for this consumer.
	if err := t.checkpoint(0); err != nil && len(steps)+len(orders) > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.state.Wrappers, t.state.Owed = c.Wrappers, c.Owed
		return err
	}
	return nil
}

// noteKnown records the patterns that have matched since the start: by the next one,
// the rows that showed it may have left the log. It needs Worker.mu.
func (t *turn) noteKnown() {
	if was := t.state.Wrappers; was != nil && t.known.Len() > len(was.Known) && !t.trial.Pending() {
		now := *was
		now.Known, t.state.Wrappers = t.known.List(), &now
	}
}

// planWrappers returns the wrappers that c had, and the orders that go with steps.
func (t *turn) planWrappers(ctx context.Context, c *metastore.Consumer, steps wrapping.Steps) (was wrapping.Record, orders []refill.Order, err error) {
	if was.Accepted = true; c.Wrappers != nil {
		was = *c.Wrappers
	}
	if err := t.checkLetters(was.Steps, steps); err != nil {
		return was, nil, err
	}
	changed := steps.String() != was.Steps.String()
	if changed && !was.Accepted && t.cfg.Role == RoleBackup {
		return was, nil, retry.Permanent(fmt.Errorf("%w: the host ran it with %s, and this backup has %s; give both the same, and start the host first", ErrWrappersChanged, was.Steps, steps))
	}
	if changed || slices.ContainsFunc(steps, func(s wrapping.Step) bool { return len(t.known.Unknown(slices.Concat(s.Columns, s.Filter.Skip))) > 0 }) {
		orders, err = t.tryWrappers(ctx, was, steps, c.Position)
	}
	return was, orders, err
}

// tryWrappers reads the log through, for a consumer at position, and returns the
// orders that bring its destination in line with steps.
func (t *turn) tryWrappers(ctx context.Context, was wrapping.Record, steps wrapping.Steps, position event.Position) ([]refill.Order, error) {
	layout, err := t.log.Layout()
	if err != nil {
		return nil, err
	}
	written := max(position, was.Furthest)
	compares := !was.Accepted && written > was.From && steps.String() != was.Steps.String()
	hides := slices.ContainsFunc(steps, func(s wrapping.Step) bool { return len(s.Columns)+len(s.Filter.Skip) > 0 })
	if !compares && !hides {
		return nil, nil
	}
	var shapes wrapping.Shapes
	comparison, complete := wrapping.Compare(was.Steps, steps), event.Position(layout.Trimmed) <= was.From
	// Of what only an archive has, which may be days' worth, it reads what bears on this consumer.
	from := min(event.Position(layout.Local), position)
	if compares {
		from = min(from, was.From)
	}
	if from <= event.Position(layout.Trimmed) {
		from = event.Oldest
	}
	for e, err := range Read(ctx, t.log, from, Reading{SchemaChanges: t.feed.schemas, consumer: t.cfg.Name, passGaps: true}) {
		if errors.Is(err, wal.ErrUnavailable) {
			return nil, err
		}
		if err != nil { // delivery reports damage, if it gets there
			complete = false
			break
		}
		if !e.Op.OfTable() {
			shapes.Add(&e)
		}
		if compares && e.Position > was.From && e.Position <= written {
			comparison.Try(&e)
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, s := range shapes.All {
		for _, step := range steps {
			t.known.Learn(step.Columns, s.Table, s.Schema)
			step.Filter.Learn(t.known, s.Table, s.Schema)
		}
	}
	if err := shapes.CheckBacklog(steps, position); err != nil || !compares {
		return nil, retry.Permanent(err)
	}
	return t.putRight(ctx, was.Steps, steps, slices.Collect(maps.Keys(comparison.Wrong)), complete)
}

// putRight returns the orders for a destination that was written with other wrappers.
// Unless the log was complete, more tables than those of wrong may be.
func (t *turn) putRight(ctx context.Context, was, now wrapping.Steps, wrong []wrapping.Table, complete bool) (orders []refill.Order, err error) {
	named := wrapping.Tables{}
	if !complete && !wrapping.Harmless(was, now) {
		named = t.everyTable()
		orders, err = t.refillAll(ctx, now, wrapping.Widened(was, now))
	} else {
		for _, table := range wrong {
			named.Add(table.Source, table.Name)
		}
		orders, err = t.planner(now).Tables(wrong...)
	}
	switch dir := t.dir.Path(); {
	case errors.Is(err, errors.ErrUnsupported):
		return nil, retry.Permanent(fmt.Errorf("%w from %s to %s, so what it has written of %s is no longer right, and %s. Go back to those: a pattern follows a rename by itself. "+
			"Or have the rows sent again, which every consumer sees, and agree to the change:\n%s%s",
			ErrWrappersChanged, was, now, named, err.Error(), named.Reload(dir), suggest.Command("consumer", "accept", "--dir", dir, "--name", t.cfg.Name)))
	case err != nil:
		return nil, err
	case len(orders) > 0 && !t.trial.Pending():
		t.cfg.Logger.Warn("its wrappers have changed, so it is refilled; a file or a broker keeps what it was sent before", "tables", named.String())
	}
	if _, filters := now.Find(wrapping.Select); !filters || !t.feed.schemas {
		return orders, nil
	}
	withdrawals, err := t.planner(now).Withdrawals(was)
	return append(withdrawals, orders...), err
}

// everyTable stands for all that the host and its sources have.
func (w *Worker) everyTable() wrapping.Tables {
	all := wrapping.Tables{"": nil}
	statuses, _ := datadir.PublishedSources[struct{ Name string }](w.dir) // at worst the remedy names none
	for _, s := range statuses {
		all[s.Name] = nil
	}
	return all
}

// saveHolders waits for the disk: the target may be ahead of the next checkpoint.
func (t *turn) saveHolders(ids map[string]string) error {
	t.mu.Lock()
	next := *t.state.Wrappers
	next.Holders, t.state.Wrappers = ids, &next
	t.mu.Unlock()
	if err := t.checkpoint(0); err != nil {
		return err
	}
	return t.settle()
}

// resumeLanes lets the lanes of a Parallel go on from their own cursors, and
// records in now those that say nothing: the ones from before the events were
// last shared out differently, or the consumer was moved.
func (t *turn) resumeLanes(lanes *wrapping.Lanes, was wrapping.Record, now *wrapping.Record) {
	foreign := func(i int) bool {
		if lanes.Cursors[i] == "" || lanes.Cursors[i] == was.StaleCursors[i] {
			return false
		}
		_, err := t.recognize(lanes.Cursors[i])
		return err != nil
	}
	goesOn := len(was.StaleCursors) == len(lanes.Cursors) && was.Steps.String() == now.Steps.String()
	for i := 0; goesOn && i < len(lanes.Cursors); i++ {
		goesOn = !foreign(i)
	}
	if now.StaleCursors = was.StaleCursors; !goesOn {
		now.StaleCursors = slices.Clone(lanes.Cursors)
	}
	lanes.Stale = now.StaleCursors
	if len(was.StaleCursors) == len(lanes.Cursors) && !was.Accepted {
		now.LanesReached = was.LanesReached
	}
	lanes.Reached = func(position event.Position) {
		t.mu.Lock()
		defer t.mu.Unlock()
		next := *t.state.Wrappers
		next.LanesReached = max(next.LanesReached, position)
		t.state.Wrappers = &next
	}
}

// checkLanes refuses a target that has gone back. Lanes go on from the engine's
// cursor, so nothing would bring back what it has lost.
func (t *turn) checkLanes(lanes *wrapping.Lanes) error {
	if lanes == nil || lanes.Furthest() >= t.status(0).Wrappers.LanesReached {
		return nil
	}
	commands, _ := t.sendAgain()
	return retry.Permanent(fmt.Errorf("its lanes' cursors have gone back to position %d, as after a restore of the target, which now lacks changes. Have the rows sent again, and go on:\n%s%s",
		lanes.Furthest(), commands, suggest.Command("consumer", "accept", "--dir", t.dir.Path(), "--name", t.cfg.Name)))
}

// checkLetters refuses to go on without dead letters while some may be retried:
// nobody would see to it that they undo no later change.
func (t *turn) checkLetters(was, now wrapping.Steps) error {
	box, had := was.Find(wrapping.DeadLetters)
	if _, has := now.Find(wrapping.DeadLetters); has || !had {
		return nil
	}
	files, _ := os.ReadDir(box.Box) // letters that cannot be listed cannot be retried
	if !slices.ContainsFunc(files, func(f os.DirEntry) bool { return filepath.Ext(f.Name()) == ".letter" }) {
		return nil
	}
	return retry.Permanent(fmt.Errorf("%w: it holds dead letters, and must keep dead-letters on until they are retried or discarded", ErrWrappersChanged))
}

// leftLanes is for a consumer that now stores a cursor, and got to its position
// without. If lanes took it there, the destination's cursor is from before them.
func (t *turn) leftLanes(c *metastore.Consumer) (bool, error) {
	if c.Wrappers == nil {
		return false, fmt.Errorf("it was delivered up to position %d in lanes, or to another destination, and this one's cursor is at %d. "+
			"If this one is new, reset the consumer to there. After lanes, go on with:\n%s", c.Position, c.Through,
			suggest.Command("consumer", "reset", "--dir", t.dir.Path(), "--name", c.Name, "--after", strconv.FormatUint(uint64(c.Position), 10)))
	}
	_, lanes := c.Wrappers.Steps.Find(wrapping.Parallel)
	if lanes {
		c.Through = c.Position
	}
	return lanes, nil
}
