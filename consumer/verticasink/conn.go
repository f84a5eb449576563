package verticasink

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/verticadb"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// A conn is a session with the server.
type conn struct {
	sqlsink.Writes
	*settings
	db   *verticadb.Conn
	id   string // marks the cursor's row as this session's
	null string // stands for NULL in a COPY; random, so that no value equals it

	stages map[string]string              // the names of the staging tables, by what they are for
	staged map[string]bool                // those that the open transaction has filled
	rows   map[sqlsink.Relation]*rowState // of the tables that it has written to
}

// A rowState says whether a table has rows.
type rowState struct {
	had    bool // when the transaction first came to it
	filled bool // surely, since the last write added some
}

func (s *settings) Connect(ctx context.Context) (sqlsink.Conn, error) {
	db, err := s.endpoint.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{
		settings: s, db: db, id: rand.Text(), null: "~" + rand.Text()[:13],
		stages: map[string]string{}, staged: map[string]bool{}, rows: map[sqlsink.Relation]*rowState{},
	}
	c.End = c.end
	if err = c.exec(ctx, "SET SESSION AUTOCOMMIT TO OFF"); err == nil {
		err = c.createState(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *conn) Close() { c.db.Close() }

func (c *conn) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.db.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// end ends the transaction, with COMMIT or ROLLBACK.
func (c *conn) end(ctx context.Context, how string) error {
	c.Written = false
	clear(c.staged)
	clear(c.rows)
	return c.exec(ctx, how)
}

// define runs DDL, which commits.
func (c *conn) define(ctx context.Context, sql string) error {
	if err := c.UndoWrites(ctx); err != nil {
		return err
	}
	if err := c.exec(ctx, sql); err != nil {
		return fmt.Errorf("%.200s: %w", sql, err)
	}
	return nil
}

func (c *conn) Apart(ctx context.Context, f func(context.Context, sqlsink.Conn) error) error {
	err := c.UndoWrites(ctx)
	if err == nil { // an UPDATE locks the whole table even if it finds no row
		err = c.exec(ctx, c.updateSQL(`"consumer" = "consumer"`, c.owners()))
	}
	if err == nil {
		err = f(ctx, c)
	}
	if err != nil {
		return err
	}
	return c.exec(ctx, "COMMIT")
}

// updateCursor changes the consumer's row if it meets a condition, and reports whether it did.
func (c *conn) updateCursor(ctx context.Context, column, value, condition string) (bool, error) {
	n, err := c.db.Exec(ctx, fmt.Sprintf(`UPDATE %s SET %s = %s WHERE "consumer" = %s AND %s`,
		qualified(c.cursors()), verticadb.Name(column), verticadb.Literal(value), verticadb.Literal(c.Name), condition))
	return n == 1, err
}

// TakeOver's UPDATE waits for any commit in flight, whose reply its sender may have lost.
func (c *conn) TakeOver(ctx context.Context) (event.Cursor, error) {
	found, err := c.updateCursor(ctx, "session", c.id, "TRUE")
	if err == nil && !found {
		err = c.exec(ctx, fmt.Sprintf(`INSERT INTO %s ("consumer", "session") VALUES (%s, %s)`, qualified(c.cursors()), verticadb.Literal(c.Name), verticadb.Literal(c.id)))
	}
	var cursors map[string]event.Cursor
	if err == nil {
		cursors, err = c.Cursors(ctx)
	}
	if err == nil {
		err = c.exec(ctx, "COMMIT")
	}
	if err != nil {
		return "", fmt.Errorf("reading the cursor in %s: %w", c.cursors(), err)
	}
	return cursors[c.Name], nil
}

func (c *conn) Cursors(ctx context.Context) (map[string]event.Cursor, error) {
	all := map[string]event.Cursor{}
	return all, c.db.Query(ctx, `SELECT "consumer", "resume_after" FROM `+qualified(c.cursors()), func(r verticadb.Row) error {
		all[r.String(0)] = event.Cursor(r.String(1))
		return nil
	})
}

func (c *conn) Supersede(ctx context.Context, old, log string) (bool, error) {
	ok, err := c.updateCursor(ctx, "replaced_log", old, `NVL("replaced_log", '') <> `+verticadb.Literal(log))
	if err != nil {
		return false, err
	}
	return ok, c.exec(ctx, "COMMIT")
}

func (c *conn) Commit(ctx context.Context, written []sqlsink.Written, _, to event.Cursor) error {
	if ok, err := c.updateCursor(ctx, "resume_after", string(to), `"session" = `+verticadb.Literal(c.id)); err != nil {
		return err
	} else if !ok {
		return fmt.Errorf("another process has taken over the cursor of %q in %s", c.Name, c.cursors())
	}
	for _, t := range written {
		if err := c.updateRecord(ctx, layoutOf(t.Layout)); err != nil {
			return err
		}
	}
	return c.end(ctx, "COMMIT")
}
