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
	conn  *verticadb.Conn
	owner string // marks the cursor's row as this session's
	null  string // stands for NULL in a COPY; random, so that no value equals it

	layouts map[origin][]*layout // the most recent first
	origins map[relation]origin  // by folded name
	stages  int                  // made so far

	steps    []*step // waiting, in order
	last     map[relation]*step
	buffered int64
	cursor   event.Cursor    // of the last event taken; empty if all is committed
	written  bool            // the open transaction has changed a table
	staged   map[string]bool // the staging tables that it has filled
	undone   bool            // DDL has rolled it back
}

func (s *settings) connect(ctx context.Context) (*session, error) {
	conn, err := s.endpoint.Connect(ctx)
	if err != nil {
		return nil, err
	}
	n := &session{
		settings: s, conn: conn, owner: rand.Text(), null: "~" + rand.Text()[:13],
		layouts: map[origin][]*layout{}, origins: map[relation]origin{}, last: map[relation]*step{}, staged: map[string]bool{},
	}
	if err = n.exec(ctx, "SET SESSION AUTOCOMMIT TO OFF"); err == nil {
		err = n.createCursors(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return n, nil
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
	r, err := s.claimRelation(e)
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

// claimRelation returns e's target, unless another table already goes there.
func (s *session) claimRelation(e *event.Event) (relation, error) {
	r, err := s.target(e)
	if err != nil {
		return r, err
	}
	o := origin{e.Source, e.Table}
	if other, taken := s.origins[r.folded()]; taken && other != o {
		return r, refuse("table %s of source %q also goes to %s; part them with target_tables.%s:%s=NAME", other.table, other.source, r, o.source, o.table)
	}
	s.origins[r.folded()] = o
	return r, nil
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

var errStartOver = errors.New("a transaction larger than buffer_bytes needed DDL, which commits; it is rolled back and starts over")

// define runs DDL, which must not commit half of a source's transaction.
func (s *session) define(ctx context.Context, sql string) error {
	if s.written {
		if err := s.exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
		s.written, s.undone = false, true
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
