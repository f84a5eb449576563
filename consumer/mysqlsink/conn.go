package mysqlsink

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unsafe"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// A conn is a session with the server.
type conn struct {
	sqlsink.Writes
	*sqlsink.State
	settings  *settings
	db        *myconn.Conn
	end       context.CancelFunc // closes db
	variables map[string]string
	collation string // that takes no two texts for one
	maxPacket int

	named     bool   // it holds the lock on the consumer's name
	announced string // the log whose lock it may hold

	// definitions has each table's CREATE TABLE as it was last described, and checked
	// the time of creation of those that the open transaction has found unchanged.
	definitions, checked map[string]string
	statement            []byte // for its memory
}

// session leaves the server no choice that bears on a value. A zero or an impossible
// date is stored as it comes, and no foreign key checks or cascades. DDL soon gives up
// waiting for a reader, since all other readers wait behind it.
const session = `SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
	character_set_results = utf8mb4, foreign_key_checks = 0, unique_checks = 1, sql_notes = 1, sql_safe_updates = 0,
	sql_auto_is_null = 0, sql_quote_show_create = 1, completion_type = NO_CHAIN, lock_wait_timeout = 10`

func (s *settings) connect(ctx context.Context) (*conn, error) {
	d, err := s.account.Dialer(s.addr)
	if err != nil {
		return nil, consumer.Fatal(err)
	}
	d.DialContext, d.ConnectTimeout, d.SilenceTimeout, d.FoundRows = s.dialContext, s.ConnectTimeout, s.RequestTimeout, true
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	c := &conn{settings: s, end: end, definitions: map[string]string{}, checked: map[string]string{}}
	c.State, c.End = s.Open(c, s.Name), c.finish
	if c.db, err = d.Dial(life); err == nil {
		err = c.setUp(ctx)
	} else if retry.IsPermanent(err) {
		err = consumer.Fatal(err) // no event is to blame
	}
	if err != nil {
		end()
		return nil, err
	}
	return c, nil
}

func (c *conn) setUp(ctx context.Context) (err error) {
	c.variables, err = c.db.Pairs("SHOW VARIABLES WHERE variable_name IN ('version', 'max_allowed_packet', 'log_bin', 'binlog_format', " + myconn.IdentityVariables + ")")
	if err != nil {
		return err
	}
	v, oldest := c.variables, "8.0.21"
	if c.collation = "utf8mb4_0900_bin"; c.db.MariaDB() {
		c.collation, oldest = "utf8mb4_nopad_bin", "10.5.2"
	}
	version, _, _ := strings.Cut(v["version"], "-")
	if order, err := gomysql.CompareServerVersions(version, oldest); err == nil && order < 0 {
		return sqlsink.Halt("the server's version is %s; use %s or later", version, oldest)
	}
	if v["log_bin"] == "ON" && v["binlog_format"] == "STATEMENT" {
		return sqlsink.Halt("the server's binlog_format is STATEMENT, in which its replicas would not get the same rows; run SET GLOBAL binlog_format = 'ROW'")
	}
	c.maxPacket = myconn.Number(v["max_allowed_packet"])
	c.settings.foldsNames.Store(v["lower_case_table_names"] != "0")
	database := myconn.Identifier(c.settings.database)
	err = c.exec(ctx, session, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE", "USE "+database)
	if myconn.Is(err, gomysql.ER_BAD_DB_ERROR) {
		return sqlsink.Halt("%w; run CREATE DATABASE %s", err, database)
	}
	return err
}

func (c *conn) Close() {
	if !c.db.IsInTransaction() {
		c.db.Quit()
	}
	c.end()
}

// run sends one statement. If ctx ends first, so does the session.
func (c *conn) run(ctx context.Context, sql string) (*gomysql.Result, error) {
	defer context.AfterFunc(ctx, c.end)()
	result, err := c.db.Execute(sql)
	return result, withoutValues(err)
}

// send is run for a statement with rows in it. The bytes must stay as they are until it returns.
func (c *conn) send(ctx context.Context, sql []byte) (*gomysql.Result, error) {
	const header = 16
	if len(sql)+header > c.maxPacket { // the server would hang up
		return nil, sqlsink.Refuse("a row takes %d bytes to send, and the server's max_allowed_packet is %d; raise that with SET GLOBAL, or leave the large column out", len(sql)+header, c.maxPacket)
	}
	return c.run(ctx, unsafe.String(unsafe.SliceData(sql), len(sql)))
}

func (c *conn) Exec(ctx context.Context, sql string) (int64, error) {
	result, err := c.run(ctx, sql)
	if err != nil {
		return 0, err
	}
	defer result.Close()
	return int64(result.AffectedRows), nil
}

func (c *conn) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := c.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// rows returns a small result as text, with NULL as "".
func (c *conn) rows(ctx context.Context, sql string) ([][]string, error) {
	defer context.AfterFunc(ctx, c.end)()
	rows, err := c.db.Query(sql)
	return rows, withoutValues(err)
}

// value returns the first column of the first row, or "" if there is none.
func (c *conn) value(ctx context.Context, sql string) (string, error) {
	rows, err := c.rows(ctx, sql)
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}

func (c *conn) Query(ctx context.Context, sql string, visit func([]string) error) error {
	rows, err := c.rows(ctx, sql)
	for i := 0; err == nil && i < len(rows); i++ {
		err = visit(rows[i])
	}
	return err
}

// patiently lifts request_timeout, for statements that work on a whole table. It
// returns what restores that.
func (c *conn) patiently() (restore func()) {
	c.db.SetSilenceTimeout(7 * 24 * time.Hour)
	return func() { c.db.SetSilenceTimeout(c.settings.RequestTimeout) }
}

// begin opens a transaction, unless one is open.
func (c *conn) begin(ctx context.Context) error {
	if c.db.IsInTransaction() {
		return nil
	}
	return c.exec(ctx, "BEGIN")
}

// finish ends the transaction, with COMMIT or ROLLBACK.
func (c *conn) finish(ctx context.Context, how string) error {
	c.Written = false
	clear(c.checked)
	return c.exec(ctx, how)
}

// define runs DDL, which commits.
func (c *conn) define(ctx context.Context, sql string) error {
	if err := c.UndoWrites(ctx); err != nil {
		return err
	}
	defer c.patiently()()
	_, err := c.Exec(ctx, sql)
	if answerOf(err) != nil && !isPassing(err) && !myconn.Denied(err) {
		return sqlsink.Halt("%.300s: %w", sql, err)
	} else if err != nil {
		return fmt.Errorf("%.300s: %w", sql, err)
	}
	return nil
}
