package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/wrapping"
)

// Config says where letters go, and when to stop.
type Config struct {
	Box Box
	// MaxInARow is how many events may be set aside with none delivered in
	// between: 100 by default, and any number if negative. One more ends
	// delivery, since the fault is then hardly the events'.
	MaxInARow int
	// Logger hears of each letter, but not its error, which may quote the row.
	// It is slog.Default() by default.
	Logger *slog.Logger
}

// Wrap returns c with dead letters. It does no I/O, and does not close c.
func Wrap(c consumer.Consumer, config Config) consumer.Consumer {
	config.MaxInARow = cmp.Or(config.MaxInARow, 100)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &guard{next: c, config: config}
}

type guard struct {
	next   consumer.Consumer
	config Config

	// letters is what the box held at the last look. A retry may have taken some.
	letters *index
	// unflushed is the last event that next took and has not flushed, or 0.
	unflushed event.Position
	// suspect is the last event that may be at fault. Up to there every batch
	// is flushed at once, which ties an error to the events that caused it.
	suspect event.Position
	inARow  int

	// The copy that next gets, which it may change.
	events []event.Event
	bytes  []byte
}

// blames reports whether err may be the fault of an event.
func blames(ctx context.Context, err error) bool {
	return consumer.IsPermanent(err) && !consumer.IsFatal(err) && ctx.Err() == nil &&
		!errors.Is(err, consumer.ErrGap) && !errors.Is(err, event.ErrBadCursor)
}

// deliver makes events permanent at c, even in the middle of a transaction.
func deliver(ctx context.Context, c consumer.Consumer, events []event.Event) error {
	events[len(events)-1].TxEnd = true
	if err := c.OnEvents(ctx, events); err != nil {
		return err
	}
	return consumer.Flush(ctx, c)
}

// resume is consumer.Resume, with no cursor for a consumer that stores none.
func resume(ctx context.Context, c consumer.Consumer) (event.Cursor, error) {
	cursor, err := consumer.Resume(ctx, c)
	if errors.Is(err, consumer.ErrNoCursor) {
		return "", nil
	}
	return cursor, err
}

func (g *guard) load() error {
	if g.config.Box == "" {
		return consumer.Fatal(errors.New("dead letters: Config.Box names no directory"))
	}
	if _, err := g.config.Box.Len(); err != nil {
		return err
	}
	g.letters = &index{}
	for l, err := range g.config.Box.All() {
		if err == nil && !l.Obsolete { // one that cannot be read cannot be retried either
			g.letters.add(&l.Event)
		}
	}
	return nil
}

func (g *guard) Resume(ctx context.Context) (event.Cursor, error) {
	g.unflushed = 0
	if log := wrapping.LogFrom(ctx); log != nil && g.letters == nil {
		if _, err := g.config.Box.Review(ctx, log); err != nil {
			return "", err
		}
	}
	if err := g.load(); err != nil {
		return "", err
	}
	dir, err := filepath.Abs(string(g.config.Box))
	if err != nil {
		return "", err
	}
	wrapping.Declare(ctx, wrapping.Step{Kind: wrapping.DeadLetters, Box: dir})
	return consumer.Resume(ctx, g.next)
}

func (g *guard) OnEvents(ctx context.Context, events []event.Event) error {
	if g.letters == nil {
		if err := g.load(); err != nil {
			return err
		}
	}
	if events[0].Position <= g.suspect {
		return g.deliverOrKeep(ctx, events)
	}
	if g.firstBehindLetter(events) >= 0 {
		// All before is flushed first: a retry that holds the box's lock may be
		// waiting for a row that this transaction has.
		if g.unflushed != 0 {
			if err := g.Flush(ctx); err != nil {
				return err
			}
		}
		return g.deliverOrKeep(ctx, events)
	}
	last := events[len(events)-1].Position
	err := g.next.OnEvents(ctx, g.copy(events))
	_, buffers := g.next.(consumer.Flusher)
	switch {
	case err == nil && buffers:
		g.unflushed = last
		return nil
	case err == nil:
		g.inARow = 0
		return nil
	case g.unflushed == 0:
		return g.isolate(ctx, events, err)
	default:
		g.unflushed = last
		return g.goBack(ctx, err)
	}
}

// firstBehindLetter returns the index of the first event whose row has a letter, or -1.
func (g *guard) firstBehindLetter(events []event.Event) int {
	for i := 0; i < len(events) && len(g.letters.tables) > 0; i++ {
		if len(g.letters.before(&events[i])) > 0 {
			return i
		}
	}
	return -1
}

// overtake reports whether e may be delivered, although its row has letters. It
// may if they become obsolete by it, which is recorded first. Otherwise it joins
// them, for a retry to deliver in order.
func (g *guard) overtake(ctx context.Context, e *event.Event) (may bool, err error) {
	box := g.config.Box
	if _, err := os.Stat(string(box)); errors.Is(err, fs.ErrNotExist) { // discarded by hand
		g.letters = &index{}
		return true, nil
	}
	err = box.locked(ctx, func() error {
		var earlier []*event.Event
		for _, l := range g.letters.before(e) {
			if box.holds(l) {
				earlier = append(earlier, l)
			} else {
				g.letters.remove(l)
			}
		}
		if slices.ContainsFunc(earlier, func(l *event.Event) bool { return same(l, e) }) {
			return nil // it is delivered again
		}
		if !replacesAll(e, earlier) {
			return g.keep(ctx, e, waitsFor(earlier[len(earlier)-1]))
		}
		// The newest first, so that none is left which builds on one that is gone.
		slices.SortFunc(earlier, func(a, b *event.Event) int { return cmp.Compare(b.Position, a.Position) })
		for _, l := range earlier {
			if err := box.makeObsolete(l); err != nil {
				return err
			}
			g.letters.remove(l)
			g.config.Logger.Info("a later change has made a dead letter obsolete", "position", l.Position, "table", l.Table)
		}
		may = true
		return contract.Settle(ctx)
	})
	return may, err
}

func (g *guard) OnNotice(ctx context.Context, n event.Notice) error {
	if err := consumer.Notify(ctx, g.next, n); err != nil {
		return g.goBack(ctx, err)
	}
	return nil
}

func (g *guard) FollowsSchema() bool { return consumer.FollowsSchema(g.next) }

func (g *guard) Flush(ctx context.Context) error {
	if err := consumer.Flush(ctx, g.next); err != nil {
		return g.goBack(ctx, err)
	}
	if g.unflushed != 0 {
		g.unflushed, g.inARow = 0, 0
	}
	return nil
}

// goBack handles an error that may be due to earlier batches. Those are gone,
// so it turns a permanent error into one that has them delivered again.
func (g *guard) goBack(ctx context.Context, err error) error {
	last := g.unflushed
	if g.unflushed = 0; last == 0 || !blames(ctx, err) {
		return err
	}
	g.suspect = last
	return errors.New("going back to find an event that the destination refuses")
}

// deliverOrKeep leaves each of events either delivered and flushed, or in the box.
func (g *guard) deliverOrKeep(ctx context.Context, events []event.Event) error {
	for i := g.firstBehindLetter(events); i >= 0; i = g.firstBehindLetter(events) {
		if err := g.deliverOrKeep(ctx, events[:i]); err != nil {
			return err
		}
		may, err := g.overtake(ctx, &events[i])
		if err != nil {
			return err
		}
		if events = events[i:]; !may {
			events = events[1:]
		}
	}
	if len(events) == 0 {
		return nil
	}
	if err := deliver(ctx, g.next, g.copy(events)); err != nil {
		return g.isolate(ctx, events, err)
	}
	g.inARow = 0
	return nil
}

// isolate is deliverOrKeep for events that have just failed with err.
func (g *guard) isolate(ctx context.Context, events []event.Event, err error) error {
	if !blames(ctx, err) {
		return err
	}
	cursor, resumeErr := resume(ctx, g.next)
	if resumeErr != nil {
		return resumeErr
	}
	// It may have made a part of the batch permanent before it failed.
	if i := slices.IndexFunc(events, func(e event.Event) bool { return cursor != "" && e.Cursor() == cursor }); i >= 0 {
		return g.deliverOrKeep(ctx, events[i+1:])
	}
	if len(events) == 1 {
		return g.setAside(ctx, &events[0], err)
	}
	if err := g.deliverOrKeep(ctx, events[:len(events)/2]); err != nil {
		return err
	}
	return g.deliverOrKeep(ctx, events[len(events)/2:])
}

func (g *guard) setAside(ctx context.Context, e *event.Event, cause error) error {
	if e.Op == event.Truncate || e.Op.OfTable() {
		what := map[event.Op]string{event.Truncate: "a truncate", event.DDL: "a schema change", event.Loaded: "the end of a copy"}[e.Op]
		return consumer.Fatal(fmt.Errorf("%s of table %q cannot be set aside, as every later row depends on it: %w", what, e.Table, cause))
	}
	if g.inARow == g.config.MaxInARow {
		return consumer.Fatal(fmt.Errorf("%d events in a row became dead letters and the next fails too; fix the destination, or raise the limit: %w", g.inARow, cause))
	}
	g.inARow++
	return g.keep(ctx, e, cause)
}

func (g *guard) keep(ctx context.Context, e *event.Event, cause error) error {
	if err := g.config.Box.put(Letter{Event: *e, Error: cause.Error(), Time: time.Now(), Attempts: 1}); err != nil {
		return err
	}
	g.letters.add(new(e.Clone()))
	g.config.Logger.Warn("an event became a dead letter", "position", e.Position, "table", e.Table, "box", string(g.config.Box))
	return contract.Settle(ctx)
}

// copy returns a copy of events that is valid until the next call.
func (g *guard) copy(events []event.Event) []event.Event {
	g.events, g.bytes = append(g.events[:0], events...), columns.Recycle(g.bytes)
	for i := range g.events {
		e := &g.events[i]
		if len(e.Unchanged)+len(e.Verbatim) > 0 {
			*e = e.Clone()
			continue
		}
		for _, image := range []*[]byte{&e.Key, &e.Before, &e.After} {
			if start := len(g.bytes); len(*image) > 0 {
				g.bytes = append(g.bytes, *image...)
				*image = slices.Clip(g.bytes[start:])
			}
		}
	}
	return g.events
}
