package pgsink

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walrill/walrill/internal/retry"
)

// The tables of the state schema.
const (
	cursorsTable = "cursors"
	ownersTable  = "tables"
)

func (s *settings) cursors() string { return relation{s.StateSchema, cursorsTable}.sql() }
func (s *settings) owners() string  { return relation{s.StateSchema, ownersTable}.sql() }

// lockKey names an advisory lock. Other releases must arrive at the same one.
func lockKey(name string) int64 {
	h := fnv.New64a()
	h.Write([]byte("walrill\x00" + name))
	return int64(h.Sum64() >> 1)
}

// takeOver makes this session the only one under its name, and reads the cursor.
func (s *session) takeOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	if err := s.lockName(ctx); err != nil {
		// Not classified: the holder may be a role that we cannot end, and leave.
		return fmt.Errorf("taking consumer %q over from its last connection: %s", s.Name, err.Error())
	}
	if err := s.createState(ctx); err != nil {
		return fmt.Errorf("creating schema %q for the cursor: %w", s.StateSchema, err)
	}
	_, err := s.conn.Exec(ctx, "INSERT INTO "+s.cursors()+" (name) VALUES ($1) ON CONFLICT DO NOTHING", s.Name)
	if err != nil {
		return fmt.Errorf("storing the cursor: %w", err)
	}
	return s.loadCursor(ctx)
}

// lockName ends the lock's holder instead of waiting for it: a server may take
// hours to notice a client that vanished, and keeps its rows locked till then.
func (s *session) lockName(ctx context.Context) error {
	key := lockKey(s.StateSchema + "\x00" + s.Name)
	for pauses := retry.NewBackoff(2*time.Millisecond, time.Second); ; {
		var locked bool
		if err := s.conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", key).Scan(&locked); err != nil || locked {
			return err
		}
		_, err := s.conn.Exec(ctx, `
			SELECT pg_terminate_backend(pid) FROM pg_locks
			WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND classid::int8 = $1 AND objid::int8 = $2
			  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
			key>>32, key&0xffffffff)
		if err != nil {
			return err
		}
		if err := retry.Sleep(ctx, pauses.Next(nil)); err != nil {
			return err
		}
	}
}

func (s *session) createState(ctx context.Context) error {
	if ok, err := s.hasState(ctx, s.conn); err != nil || ok {
		return err
	}
	return creating(ctx, s.conn, func() error {
		if err := createSchema(ctx, s.conn, s.StateSchema); err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, `
			CREATE TABLE IF NOT EXISTS `+s.cursors()+` (
				name       text PRIMARY KEY,
				cursor     text NOT NULL DEFAULT '',
				updated_at timestamptz NOT NULL DEFAULT now());
			CREATE TABLE IF NOT EXISTS `+s.owners()+` (
				schema       text,
				name         text,
				log          text NOT NULL,
				source       text NOT NULL,
				source_table text NOT NULL,
				columns      jsonb NOT NULL,
				PRIMARY KEY (schema, name))`)
		return err
	})
}

func (s *settings) hasState(ctx context.Context, conn *pgx.Conn) (ok bool, err error) {
	err = conn.QueryRow(ctx, "SELECT count(*) = 2 FROM pg_tables WHERE schemaname = $1 AND tablename IN ($2, $3)",
		s.StateSchema, cursorsTable, ownersTable).Scan(&ok)
	return ok, err
}

func (s *session) loadCursor(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.ConnectTimeout)
	defer cancel()
	if err := s.conn.QueryRow(ctx, "SELECT cursor FROM "+s.cursors()+" WHERE name = $1", s.Name).Scan(&s.stored); err != nil {
		return fmt.Errorf("reading the cursor: %w", err)
	}
	return nil
}

func (s *settings) logLock(log string) int64 { return lockKey(s.StateSchema + "\x00\x00" + log) }

// announce shows other sinks that log is in use, until a cursor does. They would
// take its tables for abandoned.
func (s *session) announce(ctx context.Context, log string) error {
	if s.stored != "" || s.announced != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	s.announced = log
	_, err := s.conn.Exec(ctx, "SELECT pg_advisory_lock_shared($1)", s.logLock(log))
	return err
}

// withdraw ends an announcement, once the cursor is committed.
func (s *session) withdraw(ctx context.Context) error {
	if s.announced == "" {
		return nil
	}
	_, err := s.conn.Exec(ctx, "SELECT pg_advisory_unlock_shared($1)", s.logLock(s.announced))
	s.announced = ""
	return err
}

var errCursorMoved = errors.New("somebody else moved the cursor; these changes are dropped, and delivery goes on from where it now stands")

func (s *session) moveCursor(ctx context.Context) error {
	tag, err := s.conn.Exec(ctx, "UPDATE "+s.cursors()+" SET cursor = $3, updated_at = now() WHERE name = $1 AND cursor = $2",
		s.Name, string(s.stored), string(s.last))
	if err == nil && tag.RowsAffected() != 1 {
		err = errCursorMoved
	}
	if err != nil {
		return fmt.Errorf("storing the cursor of %q: %w", s.Name, err)
	}
	return nil
}
