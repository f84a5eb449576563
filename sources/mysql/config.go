package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/mystmt"
)

// Config says what to capture. Only URL is required. A field that is left
// zero is read from the URL parameter named in its comment.
type Config struct {
	// URL is mysql://user:password@host:3306/database, or mariadb:// alike.
	// Without a database, all but the server's own are captured.
	URL string
	// Nodes (nodes) are more servers of the same replication set, as host or
	// host:port, tried in order when the URL's cannot be reached. They need GTIDs.
	Nodes []string
	// Tables (tables) selects by name or pattern. One without a dot means a
	// table of the URL's database. The default is all of those.
	Tables sources.Tables

	// Snapshot (snapshot) says when tables are copied. The default is initial.
	Snapshot sources.SnapshotMode
	// CustomSnapshot, if set, takes the place of Snapshot. It is asked about each
	// table when a Capture starts, unless its copy is under way, and about each
	// that appears with its rows later. Lost history copies whatever it says.
	CustomSnapshot func(context.Context, sources.SnapshotQuestion) (sources.SnapshotAnswer, error)
	// SnapshotReaders (snapshot_readers) is how many splits are read at once,
	// each on its own connection: 4 by default, and at most 64.
	SnapshotReaders int
	// ChunkRows (chunk_rows) is the rows in a split, 4,096 by default. Splits of
	// wide rows get fewer, to stay within 8 MiB.
	ChunkRows int
	// SplitKey (split_key.TABLE) names NOT NULL columns to split by ahead of the
	// primary key, by table name or pattern. They need an index.
	SplitKey map[string][]string
	// Where (where.TABLE) holds SQL conditions, by table name or pattern, on the
	// rows that are captured. Each must depend on the row alone.
	Where map[string]string
	// SignalTable (signal_table) names a Debezium signal table, whose inserted
	// rows are taken as snapshot requests. It is not itself captured.
	SignalTable string
	// OnLostHistory (on_lost_history) by default reloads from the same server,
	// and stops at one that was replaced or restored.
	OnLostHistory sources.LossPolicy

	// TinyintAsBool (tinyint_as_bool) delivers TINYINT(1), which is what BOOLEAN
	// stands for, as false and true. Any value but 0 and 1 holds its table back.
	TinyintAsBool bool

	// TakeOver (take_over) has the first run go on where another reader has stopped,
	// with no snapshot: after a set of GTIDs, or from the transaction at FILE:OFFSET.
	TakeOver string

	// ServerID (server_id) must differ from that of every other replica. By
	// default it is derived from the log's identity and the source's name.
	ServerID uint32
	// Heartbeat (heartbeat) is the time between Heartbeat notices. The default
	// is to send none.
	Heartbeat time.Duration

	// TLS, if set, is required and used as it is. Otherwise the parameters tls,
	// tls_ca, tls_cert, tls_key and tls_password count.
	TLS *tls.Config
	// CleartextPassword (cleartext_password) lets the password go to a server
	// that is neither verified nor on loopback, in a form that it can read.
	CleartextPassword bool

	ConnectTimeout time.Duration // connect_timeout: 10 s
	RequestTimeout time.Duration // request_timeout: how long a query may be silent, 5 min
	StallTimeout   time.Duration // stall_timeout: how long the binlog may be, 30 s; at least 1 s
}

// Validate reports what is wrong with c, without connecting.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// settings is a Config with its URL read and its defaults filled in.
type settings struct {
	Config
	database string
	addrs    []string
	account  myconn.Account

	// Tests set these.
	dialContext     func(ctx context.Context, network, addr string) (net.Conn, error)
	maxRowBytes     int
	maxTally        int // rows of some 30 bytes each
	backlogInterval time.Duration
}

const maxReaders = 64

func (c Config) resolve() (*settings, error) {
	u, err := myconn.ParseURL(c.URL)
	if err != nil {
		return nil, sources.Permanent(labelled(err))
	}
	s := &settings{Config: c, database: strings.TrimPrefix(u.Path, "/"), maxRowBytes: event.MaxAppend, maxTally: 1 << 21}
	q := params.NewQuery(u)
	unfit := s.fill(q)
	account, unsafe := myconn.ReadAccount(u, q, c.TLS, c.CleartextPassword)
	s.account = account
	s.addrs, err = params.Nodes(u, s.Nodes, "3306")
	if err := errors.Join(q.Err(), unfit, unsafe, err, s.check()); err != nil {
		return nil, sources.Permanent(labelled(err))
	}
	return s, nil
}

// fill sets the unset fields from the URL's parameters, and then to the defaults.
func (s *settings) fill(q *params.Query) error {
	var url Config
	q.List("nodes", &url.Nodes)
	params.Fill(q.String, "take_over", &s.TakeOver)
	q.String("signal_table", &url.SignalTable)
	q.Duration("connect_timeout", &url.ConnectTimeout)
	q.Duration("request_timeout", &url.RequestTimeout)
	q.Duration("stall_timeout", &url.StallTimeout)
	q.Func("server_id", func(v string) error {
		id, err := strconv.ParseUint(v, 10, 32)
		if url.ServerID = uint32(id); err != nil || id == 0 {
			return fmt.Errorf("%q is not a number from 1 to 4294967295", v)
		}
		return nil
	})
	var keys map[string]string
	q.Map("split_key", &keys)
	url.SplitKey = map[string][]string{}
	for table, columns := range keys {
		url.SplitKey[table] = sources.ParseTables(columns)
	}
	q.Bool("tinyint_as_bool", &url.TinyintAsBool)

	if len(s.Nodes) == 0 {
		s.Nodes = url.Nodes
	}
	s.SplitKey = sourcekit.Merge(url.SplitKey, s.SplitKey)
	s.SignalTable = cmp.Or(s.SignalTable, url.SignalTable)
	s.TinyintAsBool = s.TinyintAsBool || url.TinyintAsBool
	s.ServerID = cmp.Or(s.ServerID, url.ServerID)
	s.ConnectTimeout = cmp.Or(s.ConnectTimeout, url.ConnectTimeout, 10*time.Second)
	s.RequestTimeout = cmp.Or(s.RequestTimeout, url.RequestTimeout, 5*time.Minute)
	s.StallTimeout = cmp.Or(s.StallTimeout, url.StallTimeout, 30*time.Second)
	return sourcekit.Settings{
		Tables: &s.Tables, Where: &s.Where, Snapshot: &s.Snapshot, SnapshotReaders: &s.SnapshotReaders,
		ChunkRows: &s.ChunkRows, OnLostHistory: &s.OnLostHistory, Heartbeat: &s.Heartbeat, CustomSnapshot: s.CustomSnapshot,
	}.Fill(q, sourcekit.Defaults{SnapshotReaders: 4, ChunkRows: 4096})
}

func (s *settings) check() error {
	var errs []error
	unless := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	unless(s.SnapshotReaders <= maxReaders, "snapshot_readers is %d; it must be from 1 to %d", s.SnapshotReaders, maxReaders)
	unless(s.TakeOver == "" || s.Snapshot != sources.SnapshotAlways && s.Snapshot != sources.SnapshotInitialOnly, "take_over does not go with snapshot=%s", s.Snapshot)
	unless(min(s.ConnectTimeout, s.RequestTimeout) >= 0, "the timeouts cannot be negative")
	unless(s.StallTimeout >= time.Second, "stall_timeout is %v; it must be at least 1s", s.StallTimeout)
	unless(s.SignalTable == "" || s.database != "" || strings.Contains(s.SignalTable, "."), "signal_table needs a database, as in shop.signals")
	for _, table := range sourcekit.Patterns(s.SplitKey) {
		unless(len(s.SplitKey[table]) > 0, "split_key.%s is empty; name its columns", table)
	}
	for _, table := range sourcekit.Patterns(s.Where) {
		part := mystmt.Beyond(s.Where[table])
		unless(part == "" || s.Snapshot == sources.SnapshotInitialOnly,
			"where.%s uses %s, so rows could leave or enter it with no change in the binlog; use only the row's columns, constants and built-in functions of them", table, part)
	}
	return errors.Join(errs...)
}

// selects reports whether t is captured. A target's own tables are only if they are spelt out.
func (s *settings) selects(t myconn.Table) bool {
	if s.signals(t) || myconn.IsOwn(t.Name) && !slices.Contains(s.Tables, t.Name) && !slices.Contains(s.Tables, t.String()) {
		return false
	}
	own := slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema"}, t.Database)
	if t.Database == s.database || s.database == "" && !own {
		return s.Tables.Match(t.String())
	}
	return !own && slices.ContainsFunc(s.Tables, func(pattern string) bool {
		return strings.Contains(pattern, ".") && sources.Tables{pattern}.Match(t.String())
	})
}

// signals reports whether t is the signal table.
func (s *settings) signals(t myconn.Table) bool {
	return s.SignalTable != "" && (t.String() == s.SignalTable || t.Database == s.database && t.Name == s.SignalTable)
}

func (s *settings) splitKey(t myconn.Table) []string {
	return slices.Concat(sourcekit.Matching(s.SplitKey, t.String())...)
}

func (s *settings) dialer(addr string) (myconn.Dialer, error) {
	d, err := s.account.Dialer(addr)
	d.DialContext, d.ConnectTimeout, d.SilenceTimeout = s.dialContext, s.ConnectTimeout, s.RequestTimeout
	return d, err
}
