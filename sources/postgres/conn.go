package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill/internal/codec/pgtypes"
	"github.com/walrill/walrill/internal/conn/pgurl"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
	"github.com/walrill/walrill/sources"
)

// A conn is a session whose output does not depend on the server's defaults,
// and which fails when the server falls silent.
type conn struct {
	*pgconn.PgConn
	pacer *pacer
	// pid is the backend to ask about before a silence counts as a stall, or 0.
	pid atomic.Uint32
	// server tells the server's process from any other.
	server   string
	database string // its OID
	// partitionsApart has catalog scans take each partition for a table.
	partitionsApart bool
}

// tableID returns the ID that events give the table with that OID.
func (c *conn) tableID(oid uint32) string { return fmt.Sprint(c.database, ".", oid) }

type connKind uint8

const (
	plainConn connKind = iota
	replicationConn
)

// sessionSetup lifts the limits that would cut a long copy short, and makes row
// security an error instead of a filter. Compiling a catalog scan would take longer
// than running it. Keys are compared by operators, which for a type such as
// citext must be on the path to agree with ORDER BY.
const sessionSetup = pgtypes.Settings + `; SET row_security = off; SET jit = off;
	SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('statement_timeout', 'lock_timeout',
		'idle_in_transaction_session_timeout', 'idle_session_timeout', 'transaction_timeout');
	SELECT set_config('search_path', concat_ws(',', nullif(current_setting('search_path'), ''),
		(SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ',') FROM pg_opclass
			WHERE opcnamespace <> 'pg_catalog'::regnamespace)), false)`

func (s *settings) connect(ctx context.Context, kind connKind) (*conn, error) {
	c := &conn{partitionsApart: s.PartitionsApart}
	cfg := s.driverConfig(kind)
	var established atomic.Bool
	dial := cfg.DialFunc
	cfg.DialFunc = func(dialCtx context.Context, network, addr string) (net.Conn, error) {
		if established.Load() {
			return dialToCancel(dialCtx, dial, network, addr)
		}
		raw, err := dial(dialCtx, network, addr)
		if err != nil {
			return nil, err
		}
		raw, c.pacer = pace(watch(raw, s.StallTimeout, func() bool { return s.atWork(ctx, c.pid.Load()) }))
		return raw, nil
	}
	var err error
	if c.PgConn, err = pgconn.ConnectConfig(ctx, cfg); err != nil {
		return nil, pgurl.Explain(err)
	}
	established.Store(true)
	if kind == plainConn {
		if err := pgurl.CheckSession(ctx, c.PgConn, s.driverConfig(kind)); err != nil {
			c.close()
			return nil, err
		}
	}
	setup := sessionSetup
	if c.ParameterStatus("server_encoding") == "SQL_ASCII" {
		// The server would refuse to send bytes that are not UTF-8.
		setup += "; SET client_encoding = SQL_ASCII"
	}
	if kind == replicationConn {
		// So that the server frees the slot when we are the one who is gone.
		setup += fmt.Sprintf("; SET wal_sender_timeout = %d", min(max(s.StallTimeout, time.Second), time.Hour).Milliseconds())
	}
	results, err := c.Exec(ctx, setup+"; SELECT pg_postmaster_start_time(), oid FROM pg_database WHERE datname = current_database()").ReadAll()
	if err != nil {
		c.close()
		return nil, fmt.Errorf("set up the session: %w", err)
	}
	row := results[len(results)-1].Rows[0]
	c.server, c.database = string(row[0]), string(row[1])
	c.pid.Store(c.PID())
	return c, nil
}

// connect opens another connection to the server that the session has checked.
// Its address may have come to mean another.
func (s *session) connect(ctx context.Context, kind connKind) (*conn, error) {
	c, err := s.settings.connect(ctx, kind)
	if err != nil {
		return nil, err
	}
	if c.server != s.ctl.server {
		err = errors.New("a new connection reached another server, or one that has restarted")
	} else {
		err = s.markEpoch(ctx, c)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (s *settings) driverConfig(kind connKind) *pgconn.Config {
	cfg := s.driver.Copy()
	cfg.ConnectTimeout = s.ConnectTimeout
	if kind == replicationConn {
		cfg.RuntimeParams["replication"] = "database"
	}
	return cfg
}

const closeTimeout = time.Second

// dialToCancel opens the connection on which the driver cancels an abandoned
// query. Closing waits for it, so it is kept short.
func dialToCancel(ctx context.Context, dial pgconn.DialFunc, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	raw, err := dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return watch(raw, closeTimeout, func() bool { return false }), nil
}

// atWork reports whether a backend is running a query and is not waiting for us.
func (s *settings) atWork(ctx context.Context, pid uint32) bool {
	if pid == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, min(s.ConnectTimeout, max(s.StallTimeout, time.Second)))
	defer cancel()
	c, err := s.connect(ctx, plainConn)
	if err != nil {
		return false
	}
	defer c.close()
	c.pid.Store(0)
	busy, err := c.exists(ctx, fmt.Sprintf(`SELECT FROM pg_stat_activity
		WHERE pid = %d AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'`, pid))
	return err == nil && busy
}

func (c *conn) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = c.Close(ctx) // nothing is pending that an error could lose
	<-c.CleanupDone()
}

// exec runs statements that hold no text of the user's but quoted names.
func (c *conn) exec(ctx context.Context, sql string) error {
	return c.Exec(ctx, sql).Close()
}

// query runs exactly one statement and returns its rows as text.
func (c *conn) query(ctx context.Context, sql string, args ...string) ([][][]byte, error) {
	values := collect(args, func(arg string) []byte { return append([]byte{}, arg...) }) // nil would be NULL
	result := c.ExecParams(ctx, sql, values, nil, nil, nil).Read()
	return result.Rows, withoutValues(result.Err)
}

func (c *conn) exists(ctx context.Context, sql string, args ...string) (bool, error) {
	rows, err := c.query(ctx, sql+" LIMIT 1", args...)
	return len(rows) > 0, err
}

const beginRead = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

// briefRead runs read under one snapshot. It waits for no lock longer than patience, unless that is 0.
func (c *conn) briefRead(ctx context.Context, patience time.Duration, read func() error) error {
	if err := c.exec(ctx, fmt.Sprintf("%s; SET LOCAL lock_timeout = %d", beginRead, patience.Milliseconds())); err != nil {
		return err
	}
	err := read()
	return cmp.Or(c.exec(ctx, "ROLLBACK"), err)
}

// selectAll reads a query's rows into structs, by column name.
func selectAll[T any](ctx context.Context, c *conn, sql string, args ...string) ([]T, error) {
	rows, err := c.query(ctx, "SELECT to_json(r) FROM ("+sql+") r", args...)
	if err != nil {
		return nil, err
	}
	all := make([]T, len(rows))
	for i, row := range rows {
		if err := json.Unmarshal(row[0], &all[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// selectOne returns the first row, or the zero T if there is none.
func selectOne[T any](ctx context.Context, c *conn, sql string, args ...string) (one T, err error) {
	all, err := selectAll[T](ctx, c, sql, args...)
	if len(all) > 0 {
		one = all[0]
	}
	return one, err
}

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// quoteText relies on standard_conforming_strings, which every session sets.
func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// A watchedConn ends a read that has waited too long without an excuse. It
// uses no deadline, since the driver sets those.
type watchedConn struct {
	net.Conn
	limit   time.Duration
	timer   *time.Timer
	reads   atomic.Uint64 // odd while a read waits
	stalled atomic.Bool
}

func watch(raw net.Conn, limit time.Duration, excused func() bool) *watchedConn {
	w := &watchedConn{Conn: raw, limit: limit}
	w.timer = time.AfterFunc(time.Hour, func() {
		read := w.reads.Load()
		switch waits := read%2 == 1; {
		case waits && excused():
			w.timer.Reset(limit)
		case waits && w.reads.Load() == read:
			w.stalled.Store(true)
			_ = raw.Close() // the read reports it
		}
	})
	w.timer.Stop()
	return w
}

func (w *watchedConn) Read(p []byte) (int, error) {
	w.reads.Add(1)
	w.timer.Reset(w.limit)
	n, err := w.Conn.Read(p)
	w.timer.Stop()
	w.reads.Add(1)
	if err != nil && w.stalled.Load() {
		err = fmt.Errorf("the server has been silent for %v (stall_timeout)", w.limit)
	}
	return n, err
}

// SQLSTATE codes, and classes of them.
const (
	classUnsupported  = "0A"
	classCardinality  = "21"
	classData         = "22"
	classAuth         = "28"
	classStatement    = "42" // syntax, names and privileges
	classLimit        = "54"
	classRaised       = "P0"
	codeProtocol      = "08P01"
	codeReadOnly      = "25006"
	codeNoDatabase    = "3D000"
	codeNoSchema      = "3F000"
	codeDeadlock      = "40P01"
	codeDuplicate     = "42710"
	codeNoColumn      = "42703"
	codeInternal      = "XX000"
	codeNoPrivilege   = "42501"
	codeNoTable       = "42P01"
	codeTooMany       = "53300" // connections
	codeTooLarge      = "54000" // for a value or a row, over 1 GB
	codeLockTimeout   = "55P03"
	codeWrongState    = "55000"
	codeUndefinedName = "42704"
)

// hasCode reports whether err is the server's, with a code or class of these.
func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(pgErr.Code, code) })
}

// withoutValues strips a server's error of what may quote a row. The message
// stays for the classes that are about the connection, the statement or the server.
func withoutValues(err error) error {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	bare := &pgconn.PgError{Severity: pgErr.Severity, Code: pgErr.Code, Message: pgErr.Message}
	if strings.HasPrefix(bare.Message, "invalid memory alloc request size") { // never translated
		bare.Code = codeTooLarge
	}
	const divisionByZero = "22012"
	raised := pgErr.Routine == "exec_stmt_raise" // by a function, with any code
	if raised || !hasCode(bare, "08", classUnsupported, classCardinality, divisionByZero, "25", classAuth, "3D", "40", classStatement, "53", classLimit, "55", "57", "58") {
		bare.Message = "the server's log has the message, which may quote a row"
	}
	return bare
}

// classify marks the errors that only an operator can cure.
func classify(err error) error {
	if hasCode(err, classAuth, codeNoDatabase, codeNoPrivilege) || errors.Is(err, tlsconfig.ErrCleartext) {
		return sources.Permanent(err)
	}
	return err
}
