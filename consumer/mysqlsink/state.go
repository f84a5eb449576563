package mysqlsink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// stateTables keeps the database's name out of the records, so that a dump of it
// may be restored under any other.
func (s *settings) stateTables() *sqlsink.StateTables {
	return &sqlsink.StateTables{
		Cursors: s.quote(myconn.CursorTable), Owners: s.quote(myconn.RecordTable), Literal: myconn.Text,
		Key: func(r sqlsink.Relation) sqlsink.Relation { return sqlsink.Relation{Name: s.Fold(r.Name)} },
	}
}

// The last three columns of a record are this dialect's: see witness.go and index.go.
const (
	cursorColumns = `consumer varchar(255) PRIMARY KEY, session varchar(64) NOT NULL, resume_after varchar(255) NOT NULL, replaced_log varchar(255) NOT NULL`
	recordColumns = `target_schema varchar(64), target_table varchar(64), source text NOT NULL, source_table text NOT NULL, log varchar(255) NOT NULL,
		consumer varchar(255) NOT NULL, source_id text NOT NULL, upstream mediumtext NOT NULL, fields mediumtext NOT NULL, course mediumtext NOT NULL,
		table_id bigint NOT NULL, cleared bigint unsigned NOT NULL, applied bigint unsigned NOT NULL,
		had_rows bool NOT NULL, shared bool NOT NULL, reloading bool NOT NULL, altered bool NOT NULL,
		created varchar(32), witness mediumtext, indexes mediumtext, PRIMARY KEY (target_table, target_schema)`
)

func (s *settings) Connect(ctx context.Context) (sqlsink.Conn, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	for name, columns := range map[string]string{myconn.CursorTable: cursorColumns, myconn.RecordTable: recordColumns} {
		t, err := c.look(ctx, sqlsink.Relation{Name: name})
		if err == nil && !t.info.Exists() {
			err = c.define(ctx, "CREATE TABLE IF NOT EXISTS "+s.quote(name)+" ("+columns+") "+c.tableOptions())
		}
		if err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (s *settings) Inventory(ctx context.Context) ([]sqlsink.Record, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.inventory(ctx)
}

func (c *conn) inventory(ctx context.Context) ([]sqlsink.Record, error) {
	records, err := c.Inventory(ctx)
	if myconn.Is(err, gomysql.ER_NO_SUCH_TABLE) {
		return nil, nil
	}
	return c.placed(records), err
}

func (c *conn) Records(ctx context.Context, column, value string) ([]sqlsink.Record, error) {
	records, err := c.State.Records(ctx, column, value)
	return c.placed(records), err
}

func (c *conn) placed(records []sqlsink.Record) []sqlsink.Record {
	for i := range records {
		records[i].Schema = c.settings.database
	}
	return records
}

// recordOf ends a statement about the record of a table.
func (c *conn) recordOf(table string) string {
	return " WHERE target_table = " + myconn.Text(c.settings.Fold(table))
}

// note changes a table's record.
func (c *conn) note(ctx context.Context, table, assignments string) error {
	return c.exec(ctx, "UPDATE "+c.settings.Owners+" SET "+assignments+c.recordOf(table))
}

// lock returns the name of one that the sinks of this database share, in SQL.
func (c *conn) lock(purpose, name string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{c.settings.Fold(c.settings.database), purpose, name}))
	return fmt.Sprintf("'walrill_%x'", sum[:16])
}

// acquire waits for a lock, which lasts until it is released or the session ends.
func (c *conn) acquire(ctx context.Context, lock string) error {
	got, err := c.value(ctx, fmt.Sprintf("SELECT GET_LOCK(%s, %.0f)", lock, c.settings.RequestTimeout.Seconds()/2))
	if err == nil && got != "1" {
		err = fmt.Errorf("another connection still holds the lock %s", lock)
	}
	return err
}

// TakeOver ends the name's last connection instead of waiting for it: a server may take
// hours to notice a client that vanished, and goes on with its DDL or keeps its rows locked.
func (c *conn) TakeOver(ctx context.Context) (event.Cursor, error) {
	if lock := c.lock("consumer", c.settings.Name); !c.named {
		holder, err := c.value(ctx, "SELECT IS_USED_LOCK("+lock+")")
		if holder != "" {
			err = c.exec(ctx, fmt.Sprint("KILL ", myconn.Number(holder)))
		}
		if err == nil || myconn.Is(err, gomysql.ER_NO_SUCH_THREAD) {
			err = c.acquire(ctx, lock)
		}
		if c.named = err == nil; err != nil {
			return "", fmt.Errorf("taking consumer %q over from its last connection: %w", c.settings.Name, err)
		}
	}
	return c.State.TakeOver(ctx)
}

var _ sqlsink.Presence = (*conn)(nil)

// Announce need not get the lock: whoever has it shows the same.
func (c *conn) Announce(ctx context.Context, log string) error {
	if c.announced != "" {
		return nil
	}
	c.announced = log
	return c.exec(ctx, "DO GET_LOCK("+c.lock("log", log)+", 0)")
}

func (c *conn) Connected(ctx context.Context, log string, names []string) (bool, error) {
	sql := "SELECT IS_USED_LOCK(" + c.lock("log", log) + ") <> CONNECTION_ID()"
	for _, name := range names {
		sql += " OR IS_USED_LOCK(" + c.lock("consumer", name) + ") <> CONNECTION_ID()"
	}
	connected, err := c.value(ctx, sql)
	return connected == "1", err
}

func (c *conn) Apart(ctx context.Context, f func(context.Context, sqlsink.Conn) error) error {
	lock := c.lock("claims", "")
	if err := c.UndoWrites(ctx); err != nil {
		return err
	}
	if err := c.acquire(ctx, lock); err != nil {
		return err
	}
	how, err := "COMMIT", f(ctx, c)
	if err != nil {
		how = "ROLLBACK"
	}
	return cmp.Or(err, c.finish(ctx, how), c.exec(ctx, "DO RELEASE_LOCK("+lock+")"))
}

func (c *conn) Commit(ctx context.Context, written []sqlsink.Written, from, to event.Cursor) error {
	if err := c.begin(ctx); err != nil {
		return err
	}
	// This locks the records, in one order. So sinks that delete take turns to settle,
	// or each would count on a row that the other is deleting.
	slices.SortFunc(written, func(a, b sqlsink.Written) int { return strings.Compare(a.Layout.Name, b.Layout.Name) })
	for _, w := range written {
		l := layoutOf(w.Layout)
		set := "created = " + myconn.Text(c.checked[l.Name]) + ", witness = " + l.witness()
		if w.Stale {
			set += fmt.Sprint(", altered = ", l.Altered)
		}
		if w.Stale && len(l.ColumnIDs) == 0 { // else they were stored with those
			fed, _ := json.Marshal(l.Fed) // strings always can be
			set += ", fields = " + myconn.Text(string(fed))
		}
		if err := c.note(ctx, l.Name, set); err != nil {
			return err
		}
	}
	if err := c.NoteRows(ctx, written); err != nil {
		return err
	}
	if err := c.MoveCursor(ctx, from, to); err != nil {
		return err
	}
	if err := c.finish(ctx, "COMMIT"); err != nil || c.announced == "" {
		return err
	}
	lock := c.lock("log", c.announced)
	c.announced = ""
	return c.exec(ctx, "DO RELEASE_LOCK("+lock+")")
}

func (t *table) Claim(ctx context.Context, r sqlsink.Record) error {
	if err := t.conn.begin(ctx); err != nil {
		return err
	}
	return t.conn.Claim(ctx, r)
}

func (t *table) Amend(ctx context.Context, r sqlsink.Record) error {
	if err := t.conn.begin(ctx); err != nil {
		return err
	}
	return t.conn.Amend(ctx, t.info.Relation, r)
}
