package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/columns"
)

// Config says where letters go, and when to stop.
type Config struct {
	Box Box
	// MaxInARow is how many events may be set aside with none delivered in
	// between: 100 by default, and any number if negative. One more ends
	// delivery, since the fault is then hardly the events'.
	MaxInARow int
	// Logger hears of each letter. It is slog.Default() by default.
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

	// kept has the letters' file names, so that a redelivery passes them by.
	kept map[event.Position][]string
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
	names, err := g.config.Box.names()
	if err != nil {
		return err
	}
	g.kept = map[event.Position][]string{}
	for _, name := range names {
		digits, _, _ := strings.Cut(name, "-")
		if p, err := strconv.ParseUint(digits, 10, 64); err == nil {
			g.kept[event.Position(p)] = append(g.kept[event.Position(p)], name)
		}
	}
	return nil
}

func (g *guard) Resume(ctx context.Context) (event.Cursor, error) {
	g.unflushed = 0
	if err := g.load(); err != nil {
		return "", err
	}
	return consumer.Resume(ctx, g.next)
}

func (g *guard) OnEvents(ctx context.Context, events []event.Event) error {
	if g.kept == nil {
		if err := g.load(); err != nil {
			return err
		}
	}
	if events = g.withoutKept(events); len(events) == 0 {
		return nil
	}
	if events[0].Position <= g.suspect {
		return g.settle(ctx, events)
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

func (g *guard) withoutKept(events []event.Event) []event.Event {
	if len(g.kept) == 0 {
		return events
	}
	rest := events[:0]
	for _, e := range events {
		if names := g.kept[e.Position]; names == nil || !slices.Contains(names, fileName(&e)) {
			rest = append(rest, e)
		} else if e.TxEnd && len(rest) > 0 {
			rest[len(rest)-1].TxEnd = true
		}
	}
	return rest
}

func (g *guard) OnNotice(ctx context.Context, n event.Notice) error {
	if err := consumer.Notify(ctx, g.next, n); err != nil {
		return g.goBack(ctx, err)
	}
	return nil
}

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
	return errors.New("going back to find the event that fails: " + err.Error())
}

// settle leaves each of events either delivered and flushed, or in the box.
func (g *guard) settle(ctx context.Context, events []event.Event) error {
	if len(events) == 0 {
		return nil
	}
	if err := deliver(ctx, g.next, g.copy(events)); err != nil {
		return g.isolate(ctx, events, err)
	}
	g.inARow = 0
	return nil
}

// isolate settles events that have just failed with err.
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
		return g.settle(ctx, events[i+1:])
	}
	if len(events) == 1 {
		return g.setAside(&events[0], err)
	}
	if err := g.settle(ctx, events[:len(events)/2]); err != nil {
		return err
	}
	return g.settle(ctx, events[len(events)/2:])
}

func (g *guard) setAside(e *event.Event, cause error) error {
	if g.inARow == g.config.MaxInARow {
		return consumer.Fatal(fmt.Errorf("%d events in a row became dead letters and the next fails too; mend the destination, or raise the limit: %w", g.inARow, cause))
	}
	if err := g.config.Box.put(Letter{Event: *e, Error: cause.Error(), Time: time.Now(), Attempts: 1}); err != nil {
		return err
	}
	g.inARow++
	g.kept[e.Position] = append(g.kept[e.Position], fileName(e))
	g.config.Logger.Warn("an event became a dead letter", "position", e.Position, "table", e.Table, "box", string(g.config.Box), "error", cause)
	return nil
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
