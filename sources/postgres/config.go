package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/pgurl"
	"github.com/walrill/walrill/sources"
)

// Config says what to capture. Only URL is needed. Every field but
// CustomSnapshot is also a URL parameter, in snake case; a set field wins.
type Config struct {
	// URL is postgres://user:password@host:port/database. It takes libpq's
	// parameters too, such as sslmode.
	URL string
	// Tables selects tables as schema.table. Empty means all.
	Tables sources.Tables

	// Slot names the replication slot, which is made if it is missing. The
	// default is [SlotName].
	Slot string
	// Publication names the publication; the default is the slot's name. If it
	// is missing, the source makes it and keeps its tables up to date. One that
	// somebody else made is never changed.
	Publication string
	// Temporary uses a slot that ends with its connection, and takes no
	// snapshot. Each connection starts with a Truncate for each table.
	Temporary bool

	// Snapshot says when existing rows are copied. The default is initial.
	Snapshot sources.SnapshotMode
	// CustomSnapshot, if set, takes the place of Snapshot. It is asked about
	// each table when a Capture starts, and about each table that appears later.
	CustomSnapshot func(context.Context, sources.SnapshotQuestion) (sources.SnapshotAnswer, error)
	// SnapshotReaders is the number of connections that copy. The default is 4.
	SnapshotReaders int
	// ChunkRows is the most rows in one commit of a snapshot. The default is 10,000.
	ChunkRows int
	// Where limits the rows that snapshots read, by table name or pattern. A
	// condition is SQL. The stream is not filtered.
	Where map[string]string
	// SignalTable names a Debezium signal table. Its rows steer snapshots and
	// are not captured.
	SignalTable string

	// OnLostHistory says what to do when changes were missed. The default is to reload.
	OnLostHistory sources.LossPolicy
	// DiscoverInterval is the time between looks for new and altered tables. The
	// default is 10 seconds.
	DiscoverInterval time.Duration
	// Heartbeat is the time between Heartbeat notices. The default is none.
	Heartbeat time.Duration
	// ConnectTimeout bounds making a connection. The default is 10 seconds.
	ConnectTimeout time.Duration
	// StallTimeout is how long the server may be silent, unless it is at work
	// on a query, before the source reconnects. The default is one minute.
	StallTimeout time.Duration
}

// Validate reports what is wrong with c, without I/O.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// settings is a Config with its URL read and its defaults filled in.
type settings struct {
	Config
	driver *pgconn.Config
}

func (c Config) resolve() (*settings, error) {
	u, err := params.ParseURL(c.URL, "postgres", "postgresql")
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	q := params.NewQuery(u)
	server, fromURL := pgurl.Read(u, q), readParams(q)
	fromURL.ConnectTimeout = server.ConnectTimeout
	s := &settings{Config: c.over(fromURL)}
	if err := errors.Join(q.Err(), s.validate()); err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	driver, err := server.Config()
	if err != nil {
		return nil, fmt.Errorf("postgres: %w", err)
	}
	s.driver = &driver.Config
	return s, nil
}

func readParams(q *params.Query) (c Config) {
	q.List("tables", (*[]string)(&c.Tables))
	q.String("slot", &c.Slot)
	q.String("publication", &c.Publication)
	q.Bool("temporary", &c.Temporary)
	params.Choice(q, "snapshot", &c.Snapshot, snapshotModes()...)
	q.Int("snapshot_readers", &c.SnapshotReaders)
	q.Int("chunk_rows", &c.ChunkRows)
	q.Map("where", &c.Where)
	q.String("signal_table", &c.SignalTable)
	params.Choice(q, "on_lost_history", &c.OnLostHistory, sources.LossReload, sources.LossFail)
	q.Duration("discover_interval", &c.DiscoverInterval)
	q.Duration("heartbeat", &c.Heartbeat)
	q.Duration("stall_timeout", &c.StallTimeout)
	return c
}

func snapshotModes() []sources.SnapshotMode {
	return []sources.SnapshotMode{sources.SnapshotInitial, sources.SnapshotAlways, sources.SnapshotInitialOnly, sources.SnapshotNever}
}

// over fills c's unset fields from the URL's, and then from the defaults.
func (c Config) over(url Config) Config {
	if len(c.Tables) == 0 {
		c.Tables = url.Tables
	}
	if url.Where != nil {
		maps.Copy(url.Where, c.Where)
		c.Where = url.Where
	}
	mode := sources.SnapshotInitial
	if c.Temporary = c.Temporary || url.Temporary; c.Temporary {
		mode = sources.SnapshotNever
	}
	c.Snapshot = cmp.Or(c.Snapshot, url.Snapshot, mode)
	c.Slot = cmp.Or(c.Slot, url.Slot)
	c.Publication = cmp.Or(c.Publication, url.Publication)
	c.SnapshotReaders = cmp.Or(c.SnapshotReaders, url.SnapshotReaders, 4)
	c.ChunkRows = cmp.Or(c.ChunkRows, url.ChunkRows, 10_000)
	c.SignalTable = cmp.Or(c.SignalTable, url.SignalTable)
	if c.SignalTable != "" && !strings.Contains(c.SignalTable, ".") {
		c.SignalTable = "public." + c.SignalTable
	}
	c.OnLostHistory = cmp.Or(c.OnLostHistory, url.OnLostHistory, sources.LossReload)
	c.DiscoverInterval = cmp.Or(c.DiscoverInterval, url.DiscoverInterval, 10*time.Second)
	c.Heartbeat = cmp.Or(c.Heartbeat, url.Heartbeat)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, url.ConnectTimeout, 10*time.Second)
	c.StallTimeout = cmp.Or(c.StallTimeout, url.StallTimeout, time.Minute)
	return c
}

// maxName is the length at which the server silently cuts a name.
const maxName = 63

func (s *settings) validate() error {
	switch {
	case len(s.Slot) > maxName || notInSlotName.MatchString(s.Slot):
		return fmt.Errorf("slot %q must be at most %d of a-z, 0-9 and _", s.Slot, maxName)
	case len(s.Publication) > maxName || strings.ContainsRune(s.Publication, 0):
		return fmt.Errorf("publication %q must be at most %d bytes of text", s.Publication, maxName)
	case !slices.Contains(snapshotModes(), s.Snapshot):
		return fmt.Errorf("snapshot mode %q is not one of %q", s.Snapshot, snapshotModes())
	case s.OnLostHistory != sources.LossReload && s.OnLostHistory != sources.LossFail:
		return fmt.Errorf("on_lost_history %q is neither reload nor fail", s.OnLostHistory)
	case s.SnapshotReaders < 0 || s.ChunkRows < 0 || min(s.DiscoverInterval, s.Heartbeat, s.ConnectTimeout, s.StallTimeout) < 0:
		return errors.New("no count and no length of time may be negative")
	case s.Temporary && (s.Snapshot != sources.SnapshotNever || s.CustomSnapshot != nil || s.SignalTable != "" || s.Slot != ""):
		return errors.New("temporary mode takes no snapshot and names its own slot; leave out snapshot, signal_table and slot")
	case s.CustomSnapshot != nil && s.Snapshot != sources.SnapshotInitial:
		return errors.New("set either Snapshot or CustomSnapshot")
	}
	return nil
}

// selects reports whether the user wants the table's rows as events.
func (s *settings) selects(table string) bool {
	// A database that is also a target has that one's cursors, which mean
	// nothing anywhere else.
	if len(s.Tables) == 0 && (table == "walrill.cursors" || table == "walrill.tables") {
		return false
	}
	return table != s.SignalTable && s.Tables.Match(table)
}

// wants reports whether the source needs the table in its stream.
func (s *settings) wants(table string) bool {
	return table == s.SignalTable || s.selects(table)
}

var notInSlotName = regexp.MustCompile(`[^a-z0-9_]`)

// SlotName returns the default name of the slot and the publication for the
// source of that name in the log with that identity (Stats.ID).
func SlotName(logID, source string) string {
	return objectName(source, logID)
}

// objectName shows which source an object is for, and is unique to it and owner.
func objectName(source, owner string) string {
	sum := sha256.Sum256([]byte(owner + "\x00" + source))
	return fmt.Sprintf("%s%.30s_%x", namePrefix, notInSlotName.ReplaceAllString(strings.ToLower(source), "_"), sum[:6])
}

const namePrefix = "walrill_"
