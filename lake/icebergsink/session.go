package icebergsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/sinkkit/claim"
	"github.com/walrill/walrill/lake/internal/icetable"
)

const (
	// bufferBytes bounds the changes that all tables have in memory.
	bufferBytes = 16 << 20
	// maxWriting bounds the data files that stay open between spills.
	maxWriting = 3
	// maxCommitting is how many tables are loaded or committed at once.
	maxCommitting = 4
)

// A session is all that is known of a consumer's tables, committed or not.
type session struct {
	*settings
	lake      *icetable.Lake
	log       string
	inventory *inventory
	upkeep    *upkeep

	tables  []*table
	live    map[origin]*table // those that may have events, by identity
	recent  *table            // that of the event before, which is often that of the next
	writing []*table          // those that have spilled since the last flush, the latest last

	last     mark      // of the last event since the last flush; zero if there was none
	due      time.Time // of the next flush
	buffered int       // bytes
}

func openSession(ctx context.Context, settings *settings, lake *icetable.Lake, log string, upkeep *upkeep) (*session, error) {
	v, err := loadInventory(ctx, lake, settings.inventoryName())
	if err != nil {
		return nil, err
	}
	if settings.OnExistingRows == ExistingRowsReplace {
		v.supersede(log)
	}
	s := &session{settings: settings, lake: lake, log: log, inventory: v, upkeep: upkeep, live: map[origin]*table{}}
	history, position, _ := v.Cursor.Split()
	if log != "" && history.Log() != log {
		return s, nil // it has no tables yet, or the engine refuses its cursor
	}
	for _, e := range v.Tables {
		s.enlist(e)
	}
	if err := each(ctx, s.tables, func(t *table, ctx context.Context) error { return t.locate(ctx, history.Log()) }); err != nil {
		return nil, err
	}
	for _, t := range s.tables {
		if t.ice == nil && t.UUID != "" {
			_ = os.RemoveAll(string(t.indexDir())) // it would cost only space
		} else if t.ice != nil && t.state.Consumer != s.Name {
			return nil, halt("consumer %q has taken %s over; run that one instead, or drop the table, and Walrill will load it again", t.state.Consumer, t.Name)
		}
	}
	s.forgetGone()
	if err := s.followConfig(ctx); err != nil {
		return nil, err
	}
	return s, s.refillLost(ctx, mark{history, position})
}

func (s *session) enlist(e *entry) *table {
	t := &table{entry: e, settings: s.settings, lake: s.lake}
	if s.tables = append(s.tables, t); !e.Dropped || e.Displaced {
		s.live[e.identity()] = t
	}
	return t
}

// forgetGone leaves out the tables that neither the source nor the catalog has.
func (s *session) forgetGone() {
	gone := func(t *table) bool { return t.Dropped && t.ice == nil }
	s.tables = slices.DeleteFunc(s.tables, gone)
	maps.DeleteFunc(s.live, func(_ origin, t *table) bool { return gone(t) })
}

// each calls f for some tables at once. One's failure does not cut the others short.
func each(ctx context.Context, tables []*table, f func(*table, context.Context) error) error {
	var group errgroup.Group
	queue, stop := context.WithCancel(ctx)
	defer stop()
	group.SetLimit(maxCommitting)
	for _, t := range tables {
		if queue.Err() != nil {
			break
		}
		group.Go(func() error {
			err := f(t, ctx)
			if err != nil {
				stop()
			}
			return err
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// refillLost does not wait for a lost table's next change, which may never come.
func (s *session) refillLost(ctx context.Context, at mark) error {
	asked := false
	for _, t := range s.tables {
		if t.loss == "" || t.Hold != nil || t.Dropped {
			continue
		}
		t.hold(t.loss, at)
		if err := t.askRefill(ctx); errors.Is(err, errors.ErrUnsupported) {
			t.Hold = nil // its next event decides
		} else if asked = true; err != nil {
			return err
		}
	}
	if !asked {
		return nil
	}
	return s.save(ctx)
}

// isCurrent reports whether the session has nothing to drop, and nobody has delivered since.
func (s *session) isCurrent(ctx context.Context, log string) bool {
	if s.last != (mark{}) || s.log != log || s.inventory.ice == nil {
		return false
	}
	moved, err := s.inventory.ice.Refresh(ctx)
	return err == nil && !moved
}

func (s *session) close() {
	for _, t := range s.tables {
		t.discard()
	}
}

func (s *session) apply(ctx context.Context, events []event.Event) error {
	if s.last == (mark{}) {
		s.due = time.Now().Add(s.CommitInterval)
	}
	contract.FlushAt(ctx, s.due)
	for i := range events {
		e := &events[i]
		if e.Snapshot&event.SnapshotSkipped != 0 {
			_, err := claim.Decide(claim.Facts{Skipped: true, Asker: claim.OwnerOf(e), Target: s.place(e.Source, e.Table, e.Schema).String()})
			return err
		}
		s.last = markOf(e)
		t, err := s.tableFor(e)
		if err != nil {
			return err
		}
		t.seen = e.Position
		s.buffered -= t.buffer.size
		err = t.holdFor(s.applyTo(ctx, t, e), s.last)
		if s.buffered += t.buffer.size; err != nil {
			return fmt.Errorf("table %q, %s at position %d: %w", e.Table, e.Op, e.Position, err)
		}
		if e.Op == event.DDL && e.DDL.Has(event.TableDropped) {
			s.park(t)
		}
		if s.buffered >= s.bufferBytes {
			if err := s.makeRoom(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// tableFor finds the table that e is about, and follows its name.
func (s *session) tableFor(e *event.Event) (*table, error) {
	o := originOf(e)
	if t := s.recent; t != nil && t.origin == o && e.Op != event.DDL {
		return t, nil
	}
	t := s.live[o.identity()]
	former, renamed := e.DDL.FormerName()
	if was := (origin{Source: e.Source, Table: former}); renamed && s.live[was] != nil {
		if t != nil { // it knows tables only by name, and this one has taken another's
			s.park(t)
		}
		t = s.live[was]
	} else if t == nil {
		t = s.live[origin{Source: e.Source, Table: e.Table}] // from before its source had IDs
	}
	if t == nil {
		if t = s.enlist(&entry{origin: o}); renamed {
			t.loss = "was renamed from a table that the catalog does not have"
		}
	}
	if t.Displaced {
		if t.origin == o && e.Op != event.DDL {
			return nil, halt("several tables of source %q are called %q, and cannot share an Iceberg table; give each a name of its own", e.Source, e.Table)
		}
		t.Dropped, t.Displaced, t.placed = false, false, false
	}
	if t.origin != o {
		delete(s.live, t.identity())
		t.origin, t.placed, s.live[o.identity()] = o, false, t
	}
	if !t.placed {
		if t.Want, t.placed, t.Bare = s.place(e.Source, e.Table, e.Schema), true, ""; e.Schema != nil {
			t.Bare = e.Schema.Name
		}
	}
	s.recent = t
	return t, nil
}

func (s *session) applyTo(ctx context.Context, t *table, e *event.Event) error {
	dropped := e.Op == event.DDL && e.DDL.Has(event.TableDropped)
	if t.isHeld(e) || dropped {
		return nil
	}
	if t.ice == nil && (t.loss == "" || e.Op == event.Truncate) {
		if e.Schema == nil && len(e.After) == 0 {
			t.loss, t.UUID = "", ""
			return nil // nothing to remove, and too little to make a table of
		}
		if err := s.provide(ctx, t, e); err != nil {
			return err
		}
	}
	return t.apply(ctx, e)
}

// makeRoom spills the largest buffers.
func (s *session) makeRoom(ctx context.Context) error {
	for s.buffered > s.bufferBytes/2 {
		t := slices.MaxFunc(s.tables, func(a, b *table) int { return cmp.Compare(a.buffer.size, b.buffer.size) })
		s.buffered -= t.buffer.size
		if err := t.holdFor(t.spill(ctx), s.last); err != nil {
			return err
		}
		if s.writing = append(slices.DeleteFunc(s.writing, func(other *table) bool { return other == t }), t); len(s.writing) > maxWriting {
			t, s.writing = s.writing[0], s.writing[1:]
			if err := t.finishFile(ctx); err != nil {
				return err
			}
			t.buffer.ops = append([]op(nil), t.buffer.ops...) // without the room that it had kept
		}
	}
	return nil
}

func (s *session) flush(ctx context.Context) error {
	if s.last == (mark{}) {
		return nil
	}
	changed := slices.DeleteFunc(slices.Clone(s.tables), func(t *table) bool { return !t.changed })
	if err := each(ctx, changed, func(t *table, ctx context.Context) error { return t.holdFor(t.commit(ctx), s.last) }); err != nil {
		return err
	}
	s.displace()
	s.forgetGone()
	for _, t := range s.tables {
		if t.Hold != nil && t.Hold.over {
			t.Hold = nil
		} else if t.Hold != nil && t.Hold.unasked && !t.Dropped {
			if err := t.askRefill(ctx); errors.Is(err, errors.ErrUnsupported) {
				return halt("%s %s, and no snapshot of %s can be asked for; to go on with only the rows still in the log, drop it and %s",
					t.Want, t.Hold.Cause, t.origin, s.inventoryName())
			} else if err != nil {
				return err
			}
		}
	}
	s.inventory.Cursor = s.last.History.At(s.last.Position)
	if err := s.save(ctx); err != nil {
		return err
	}
	s.last, s.buffered, s.writing = mark{}, 0, nil
	if err := s.settleNames(ctx); err != nil {
		return err
	}
	s.report(ctx)
	return nil
}

func (s *session) save(ctx context.Context) error {
	s.inventory.Tables = make([]*entry, len(s.tables))
	for i, t := range s.tables {
		s.inventory.Tables[i] = t.entry
	}
	return s.inventory.save(ctx, s.lake, s.inventoryName())
}

// report tells the deliverer what is committed of the tables.
func (s *session) report(ctx context.Context) {
	var r contract.TableReport
	for _, t := range s.tables {
		note := func(list *[]contract.TableNote, format string, args ...any) {
			*list = append(*list, contract.TableNote{Table: cmp.Or(t.Name, t.Want).String(), Text: fmt.Sprintf(format, args...)})
		}
		switch {
		case t.Dropped:
			note(&r.Parked, "its source has dropped it; drop it when you no longer need it")
		case t.Hold != nil:
			note(&r.Reloading, "it %s, so it waits for a refill", t.Hold.Cause)
		case t.loss != "":
			note(&r.Held, "it %s, and no snapshot of %s can be asked for; if it is no longer wanted, drop %s", t.loss, t.origin, s.inventoryName())
		case t.state.Stage != nil:
			note(&r.Reloading, "")
		}
		if t.misnamed != "" {
			note(&r.Held, "it should be called %s, but %s", t.Want, t.misnamed)
		}
		if cause, ok := s.upkeep.failed[t.UUID]; ok {
			note(&r.Untended, "%s", cause)
		}
	}
	if ice := s.inventory.ice; ice != nil && s.upkeep.failed[ice.ID()] != "" {
		r.Untended = append(r.Untended, contract.TableNote{Table: ice.Name.String(), Text: s.upkeep.failed[ice.ID()]})
	}
	if deliverer := contract.DelivererOf(ctx); deliverer != nil {
		deliverer.Report(r)
	}
}
