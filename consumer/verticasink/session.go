package verticasink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/verticadb"
)

// A session is a connection, and all that is only true while it lasts.
type session struct {
	*settings
	conn *verticadb.Conn
	id   string // marks the cursor's row as this session's
	null string // stands for NULL in a COPY; random, so that no value equals it

	layouts map[origin][]*layout // the most recent first
	stages  int                  // made so far

	steps    []*step // waiting, in order
	last     map[relation]*step
	buffered int64
	cursor   event.Cursor    // of the last event taken; empty if all is committed
	written  bool            // the open transaction has changed a table
	staged   map[string]bool // the staging tables that it has filled
	undone   bool            // it was rolled back, for DDL or a claim
}

func (s *settings) connect(ctx context.Context) (*session, error) {
	conn, err := s.endpoint.Connect(ctx)
	if err != nil {
		return nil, err
	}
	n := &session{
		settings: s, conn: conn, id: rand.Text(), null: "~" + rand.Text()[:13],
		layouts: map[origin][]*layout{}, last: map[relation]*step{}, staged: map[string]bool{},
	}
	if err = n.exec(ctx, "SET SESSION AUTOCOMMIT TO OFF"); err == nil {
		err = n.createState(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return n, nil
}

// A stateTable is one that the sink keeps for itself.
type stateTable struct {
	relation
	definition string
}

func (s *session) missingState(ctx context.Context) (missing []stateTable, _ error) {
	for _, t := range []stateTable{{s.cursors(), cursorColumns}, {s.owners(), ownerColumns}} {
		columns, err := s.readColumns(ctx, t.relation)
		if err != nil {
			return nil, err
		}
		if len(columns) == 0 {
			missing = append(missing, t)
		}
	}
	return missing, nil
}

func (s *session) createState(ctx context.Context) error {
	missing, err := s.missingState(ctx)
	for _, t := range missing {
		if err := s.createTable(ctx, t.relation, t.definition); err != nil {
			return err
		}
	}
	return err
}

func (s *session) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := s.conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// add takes events into the open transaction.
func (s *session) add(ctx context.Context, events []event.Event) error {
	for i := range events {
		e := &events[i]
		err := s.addOne(ctx, e)
		if err == nil && s.undone {
			s.dropSteps()
			s.cursor, s.undone, err = "", false, errStartOver
		}
		if err != nil {
			return fmt.Errorf("table %s, %s at position %d: %w", e.Table, e.Op, e.Position, err)
		}
		if s.buffered > s.BufferBytes {
			if err := s.applySteps(ctx); err != nil {
				return err
			}
		}
	}
	if len(events) > 0 {
		s.cursor = events[len(events)-1].Cursor()
	}
	return nil
}

func (s *session) addOne(ctx context.Context, e *event.Event) error {
	if e.Op == event.Truncate {
		return s.addTruncate(ctx, e)
	}
	for {
		l, err := s.layoutFor(ctx, e)
		if err != nil {
			return err
		}
		st := s.last[l.folded()]
		if st == nil || st.layout != l {
			st = &step{layout: l, rows: map[string]*netRow{}}
			s.steps, s.last[l.folded()] = append(s.steps, st), st
		}
		size, err := st.add(&e.Change)
		s.buffered += size
		long, ok := errors.AsType[*tooLong](err)
		if !ok {
			return err
		}
		if err := s.widen(ctx, l, long); err != nil {
			return err
		}
		delete(s.layouts, origin{e.Source, e.Table})
	}
}

func (s *session) addTruncate(ctx context.Context, e *event.Event) error {
	r, err := s.claimRelation(ctx, e)
	if err != nil {
		return err
	}
	if columns, err := s.readColumns(ctx, r); err != nil || len(columns) == 0 {
		return err
	}
	s.steps = slices.DeleteFunc(s.steps, func(st *step) bool { return st.folded() == r.folded() })
	s.steps = append(s.steps, &step{layout: &layout{relation: r}})
	delete(s.last, r.folded())
	return nil
}

func (s *session) commit(ctx context.Context) error {
	if err := s.applySteps(ctx); err != nil {
		return err
	}
	if err := s.storeCursor(ctx); err != nil {
		return err
	}
	s.cursor, s.written = "", false
	return s.exec(ctx, "COMMIT")
}

var errStartOver = errors.New("a transaction larger than buffer_bytes met a new or changed table, which takes a commit; it is rolled back and starts over")

// undoWrites comes before any commit that would split a source's transaction.
func (s *session) undoWrites(ctx context.Context) error {
	if !s.written {
		return nil
	}
	s.written, s.undone = false, true
	return s.exec(ctx, "ROLLBACK")
}

// define runs DDL, which commits.
func (s *session) define(ctx context.Context, sql string) error {
	if err := s.undoWrites(ctx); err != nil {
		return err
	}
	if err := s.exec(ctx, sql); err != nil {
		return fmt.Errorf("%.200s: %w", sql, err)
	}
	return nil
}

func (s *session) dropSteps() {
	s.steps, s.buffered = nil, 0
	clear(s.last)
}
