package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/tlsconfig"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/myconn"
)

// Config says what to capture. Only URL is required. A field that is left
// zero is read from the URL parameter named in its comment.
type Config struct {
	// URL is mysql://user:password@host:3306/database, or mariadb:// alike.
	// Without a database, all but the server's own are captured.
	URL string
	// Nodes (nodes) are more servers of the same replication set, as host:port,
	// tried in order when the URL's cannot be reached. They need GTIDs.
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
	// ChunkRows (chunk_rows) is the rows in a split, 8,192 by default. Splits of
	// wide rows get fewer, to stay within 8 MiB.
	ChunkRows int
	// SplitKey (split_key.TABLE) names NOT NULL columns to split by ahead of the
	// primary key, by table name or pattern. They need an index.
	SplitKey map[string][]string
	// Where (where.TABLE) holds SQL conditions that limit the rows copied, by
	// table name or pattern. Changes are not filtered.
	Where map[string]string
	// SignalTable (signal_table) names a Debezium signal table, whose inserted
	// rows are taken as snapshot requests. It is not itself captured.
	SignalTable string
	// OnLostHistory (on_lost_history) is reload by default.
	OnLostHistory sources.LossPolicy

	// ServerID (server_id) must differ from that of every other replica. By
	// default it is derived from the log's identity and the source's name.
	ServerID uint32
	// Heartbeat (heartbeat) is the time between Heartbeat notices. The default
	// is to send none.
	Heartbeat time.Duration

	// TLS, if set, is required and used as it is. Otherwise the parameters tls,
	// tls_ca, tls_cert, tls_key and tls_password count.
	TLS *tls.Config

	ConnectTimeout time.Duration // connect_timeout: 10 s
	RequestTimeout time.Duration // request_timeout: how long a query may be silent, 5 min
	StallTimeout   time.Duration // stall_timeout: how long the binlog may be, 30 s; at least 1 s
}

// Validate reports what is wrong with c, without connecting.
func (c Config) Validate() error {
	_, err := c.settle()
	return err
}

// settings is a Config with its URL read and its defaults filled in.
type settings struct {
	Config
	database string
	addrs    []string
	user     string
	password string
	tlsMode  tlsMode
	tlsFiles tlsconfig.Files
}

type tlsMode string

const (
	tlsOff       tlsMode = "off"
	tlsPreferred tlsMode = "preferred" // if the server has it; unverified
	tlsRequired  tlsMode = "required"  // unverified
	tlsVerifyCA  tlsMode = "verify_ca" // MySQL's own certificates name no host
	tlsVerify    tlsMode = "verify"
)

const maxReaders = 64

func (c Config) settle() (*settings, error) {
	u, err := params.ParseURL(c.URL, "mysql", "mariadb")
	if err != nil {
		return nil, sources.Permanent(fmt.Errorf("mysql: %w", err))
	}
	s := &settings{database: strings.TrimPrefix(u.Path, "/"), user: u.User.Username()}
	s.password, _ = u.User.Password()
	q := params.NewQuery(u)
	s.read(q)
	s.override(c)
	for _, node := range append([]string{u.Host}, s.Nodes...) {
		if _, _, err := net.SplitHostPort(node); err != nil {
			node = net.JoinHostPort(strings.Trim(node, "[]"), "3306")
		}
		s.addrs = append(s.addrs, node)
	}
	if err := errors.Join(q.Err(), s.check()); err != nil {
		return nil, sources.Permanent(fmt.Errorf("mysql: %w", err))
	}
	return s, nil
}

func (s *settings) read(q *params.Query) {
	q.List("nodes", &s.Nodes)
	q.List("tables", (*[]string)(&s.Tables))
	q.String("snapshot", (*string)(&s.Snapshot))
	q.Int("snapshot_readers", &s.SnapshotReaders)
	q.Int("chunk_rows", &s.ChunkRows)
	q.Map("where", &s.Where)
	q.String("signal_table", &s.SignalTable)
	params.Choice(q, "on_lost_history", &s.OnLostHistory, sources.LossReload, sources.LossFail)
	q.Duration("heartbeat", &s.Heartbeat)
	q.Duration("connect_timeout", &s.ConnectTimeout)
	q.Duration("request_timeout", &s.RequestTimeout)
	q.Duration("stall_timeout", &s.StallTimeout)
	params.Choice(q, "tls", &s.tlsMode, tlsOff, tlsPreferred, tlsRequired, tlsVerifyCA, tlsVerify)
	s.tlsFiles.Read(q)
	q.Func("server_id", func(v string) error {
		id, err := strconv.ParseUint(v, 10, 32)
		if s.ServerID = uint32(id); err != nil || id == 0 {
			return fmt.Errorf("%q is not a number from 1 to 4294967295", v)
		}
		return nil
	})
	var keys map[string]string
	q.Map("split_key", &keys)
	s.SplitKey = map[string][]string{}
	for table, columns := range keys {
		s.SplitKey[table] = sources.ParseTables(columns)
	}
}

// override lets c's fields win over the parameters, and defaults fill the rest.
func (s *settings) override(c Config) {
	if len(c.Nodes) > 0 {
		s.Nodes = c.Nodes
	}
	if len(c.Tables) > 0 {
		s.Tables = c.Tables
	}
	if len(c.SplitKey) > 0 {
		s.SplitKey = c.SplitKey
	}
	if len(c.Where) > 0 {
		s.Where = c.Where
	}
	s.Snapshot = cmp.Or(c.Snapshot, sources.SnapshotMode(strings.ToLower(string(s.Snapshot))), sources.SnapshotInitial)
	s.SnapshotReaders = cmp.Or(c.SnapshotReaders, s.SnapshotReaders, 4)
	s.ChunkRows = cmp.Or(c.ChunkRows, s.ChunkRows, 8192)
	s.SignalTable = cmp.Or(c.SignalTable, s.SignalTable)
	s.OnLostHistory = cmp.Or(c.OnLostHistory, s.OnLostHistory, sources.LossReload)
	s.ServerID = cmp.Or(c.ServerID, s.ServerID)
	s.Heartbeat = cmp.Or(c.Heartbeat, s.Heartbeat)
	s.ConnectTimeout = cmp.Or(c.ConnectTimeout, s.ConnectTimeout, 10*time.Second)
	s.RequestTimeout = cmp.Or(c.RequestTimeout, s.RequestTimeout, 5*time.Minute)
	s.StallTimeout = cmp.Or(c.StallTimeout, s.StallTimeout, 30*time.Second)
	s.TLS, s.CustomSnapshot = c.TLS, c.CustomSnapshot
	switch {
	case s.tlsMode != "":
	case s.tlsFiles != tlsconfig.Files{}:
		s.tlsMode = tlsVerify
	default:
		s.tlsMode = tlsPreferred
	}
}

func (s *settings) check() error {
	var errs []error
	unless := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	modes := []sources.SnapshotMode{sources.SnapshotInitial, sources.SnapshotAlways, sources.SnapshotInitialOnly, sources.SnapshotNever}
	unless(s.user != "" && !strings.HasPrefix(s.addrs[0], ":"), "the URL needs a user and a host, as in mysql://user:password@host:3306/database")
	unless(slices.Contains(modes, s.Snapshot), "snapshot %q is not one of %q", s.Snapshot, modes)
	unless(s.CustomSnapshot == nil || s.Snapshot == sources.SnapshotInitial, "set either Snapshot or CustomSnapshot")
	unless(s.OnLostHistory == sources.LossReload || s.OnLostHistory == sources.LossFail, "on_lost_history %q is neither reload nor fail", s.OnLostHistory)
	unless(s.SnapshotReaders > 0 && s.SnapshotReaders <= maxReaders, "snapshot_readers is %d; it must be from 1 to %d", s.SnapshotReaders, maxReaders)
	unless(s.ChunkRows > 0, "chunk_rows is %d; it must be 1 or more", s.ChunkRows)
	unless(min(s.Heartbeat, s.ConnectTimeout, s.RequestTimeout) >= 0, "heartbeat and the timeouts cannot be negative")
	unless(s.StallTimeout >= time.Second, "stall_timeout is %v; it must be at least 1s", s.StallTimeout)
	unless(s.tlsFiles.CA == "" || s.tlsMode == tlsVerify || s.tlsMode == tlsVerifyCA, "tls=%s does not use tls_ca; set tls=verify or tls=verify_ca", s.tlsMode)
	unless(s.SignalTable == "" || s.database != "" || strings.Contains(s.SignalTable, "."), "signal_table needs a database, as in shop.signals")
	for _, table := range sortedKeys(s.Where) {
		unless(strings.TrimSpace(s.Where[table]) != "", "where.%s is empty; give an SQL condition", table)
	}
	for _, table := range sortedKeys(s.SplitKey) {
		unless(len(s.SplitKey[table]) > 0, "split_key.%s is empty; name its columns", table)
	}
	return errors.Join(errs...)
}

// dialer reads the TLS files anew, so renewed ones need no restart.
func (s *settings) dialer(addr string) (myconn.Dialer, error) {
	d := myconn.Dialer{Addr: addr, User: s.user, Password: s.password, ConnectTimeout: s.ConnectTimeout, SilenceTimeout: s.RequestTimeout}
	switch {
	case s.TLS != nil:
		d.TLS = s.TLS.Clone()
	case s.tlsMode == tlsOff:
		return d, nil
	default:
		var err error
		if d.TLS, err = s.tlsFiles.Load(); err != nil {
			return d, sources.Permanent(err)
		}
		d.TLSOptional, d.TLS.InsecureSkipVerify = s.tlsMode == tlsPreferred, s.tlsMode != tlsVerify
		if s.tlsMode == tlsVerifyCA {
			d.TLS.VerifyConnection = verifyChain(d.TLS.RootCAs)
		}
	}
	if d.TLS.ServerName == "" {
		d.TLS.ServerName, _, _ = net.SplitHostPort(addr)
	}
	return d, nil
}

// verifyChain checks who signed the server's certificate, but not its name.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(cert)
		}
		if _, err := state.PeerCertificates[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}

// selects reports whether t is captured.
func (s *settings) selects(t myconn.Table) bool {
	if s.signals(t) {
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

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// matching returns the values whose patterns select t, sorted by pattern.
func matching[V any](byPattern map[string]V, t myconn.Table) (values []V) {
	for _, pattern := range sortedKeys(byPattern) {
		if (sources.Tables{pattern}).Match(t.String()) {
			values = append(values, byPattern[pattern])
		}
	}
	return values
}

// condition joins the conditions for t.
func condition(where map[string]string, t myconn.Table) string { return allOf(matching(where, t)...) }

// allOf joins users' conditions. Each ends its line, in case it ends in a comment.
func allOf(conditions ...string) string {
	conditions = slices.DeleteFunc(conditions, func(c string) bool { return strings.TrimSpace(c) == "" })
	if len(conditions) == 0 {
		return ""
	}
	return "(" + strings.Join(conditions, "\n) AND (") + "\n)"
}

func (s *settings) splitKey(t myconn.Table) []string {
	return slices.Concat(matching(s.SplitKey, t)...)
}

// whereSQL returns a WHERE clause of the conditions that are not empty.
func whereSQL(conditions ...string) string {
	conditions = slices.DeleteFunc(conditions, func(c string) bool { return c == "" })
	if len(conditions) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(conditions, " AND ")
}
