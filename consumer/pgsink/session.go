package pgsink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walrill/walrill/event"
)

// batchBytes is where a batch is sent on. A session has two batches.
const batchBytes = 1 << 20

// A session is one connection and all that is known through it.
type session struct {
	*settings
	conn   *pgx.Conn
	tables map[origin]*table
	recent *table // the table of the event before, which is often that of the next
	rows   encoder

	stored event.Cursor // in the cursor's row, as committed
	last   event.Cursor // of the last event since; empty if there was none
	// applied is the cursor that the session found, until Resume has reported
	// it. A caller that never asks may deliver those events again.
	applied event.Cursor
	// announced is the log whose lock is held, until the first cursor is committed.
	announced string

	filling, sent *batch
	// written is not nil while a goroutine writes sent, and owns conn.
	written chan error
	life    context.Context // that goroutine outlives the call that started it
	end     context.CancelFunc
}

func openSession(ctx context.Context, settings *settings) (*session, error) {
	conn, err := settings.connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{
		settings: settings, conn: conn, tables: map[origin]*table{}, filling: new(batch), sent: new(batch),
		rows: encoder{replace: settings.OnUnfit == UnfitReplace, anyBytes: takesAnyBytes(conn)},
	}
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.takeOver(ctx); err != nil {
		s.close()
		return nil, err
	}
	s.applied = s.stored
	return s, nil
}

func (s *session) close() {
	s.end()
	if s.written != nil {
		<-s.written
	}
	disconnect(s.conn)
}

func (s *session) apply(ctx context.Context, events []event.Event) error {
	if history, position, err := s.applied.Split(); err == nil {
		for len(events) > 0 && events[0].History.Log() == history.Log() && events[0].Position <= position {
			events = events[1:]
		}
	}
	if len(events) == 0 {
		return nil
	}
	for i := range events {
		if err := s.add(ctx, &events[i]); err != nil {
			return err
		}
		if s.filling.size() >= batchBytes {
			if err := s.send(ctx); err != nil {
				return err
			}
		}
	}
	s.last = events[len(events)-1].Cursor()
	return nil
}

func (s *session) add(ctx context.Context, e *event.Event) error {
	l, err := s.layoutFor(ctx, e)
	if err == nil && l != nil {
		err = s.filling.add(l, &s.rows, &e.Change)
	}
	if err != nil && !isWriteError(err) {
		return fmt.Errorf("table %q, %s at position %d: %w", e.Table, e.Op, e.Position, err)
	}
	return err
}

// send starts writing the batch that is filling, once the one before is written.
func (s *session) send(ctx context.Context) error {
	if err := s.wait(ctx); err != nil || len(s.filling.groups) == 0 {
		return err
	}
	s.filling, s.sent = s.sent, s.filling
	s.filling.reset()
	b, written := s.sent, make(chan error, 1)
	s.written = written
	go func() {
		w := writer{settings: s.settings, conn: s.conn.PgConn()}
		written <- w.write(s.life, b)
	}()
	return nil
}

// wait returns when the connection is free.
func (s *session) wait(ctx context.Context) error {
	if s.written == nil {
		return nil
	}
	select {
	case err := <-s.written:
		s.written = nil
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drain writes all that was added.
func (s *session) drain(ctx context.Context) error {
	if err := s.send(ctx); err != nil {
		return err
	}
	return s.wait(ctx)
}

func (s *session) commit(ctx context.Context) error {
	if s.last == "" {
		return nil
	}
	if err := s.drain(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	if err := s.moveCursor(ctx); err != nil {
		return err
	}
	if inTransaction(s.conn.PgConn()) {
		if _, err := s.conn.Exec(ctx, "COMMIT"); err != nil {
			return fmt.Errorf("committing: %w", err)
		}
	}
	s.stored, s.last = s.last, ""
	return s.withdraw(ctx)
}
