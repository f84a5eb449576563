package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/walrill/walrill/internal/codec/pgtypes"
	"github.com/walrill/walrill/internal/conn/pgloop"
	"github.com/walrill/walrill/sources"
)

// server is what a check needs to know of the server and the user.
type server struct {
	Version               int
	Release, Encoding     string
	Database, DatabaseSQL string
	UserSQL               string
	DatabaseOID           uint32
	Started               string
	StatsReset            string
	WalLevel              string
	Standby               bool
	Replicates, Creates   bool // the user's privileges
	MaxSlots, MaxSenders  int
	Senders               int
	Service               service
	Unbounded             bool
	slots                 []slotInfo
	standbys              standbys
}

func readServer(ctx context.Context, c *conn) (*server, error) {
	srv, err := selectOne[*server](ctx, c, `SELECT current_setting('server_version_num')::int AS version,
		current_setting('server_version') AS release, current_setting('server_encoding') AS encoding,
		current_database() AS database, quote_ident(current_database()) AS databasesql, quote_ident(current_user) AS usersql,
		(SELECT oid::int8 FROM pg_database WHERE datname = current_database()) AS databaseoid,
		(SELECT stats_reset FROM pg_stat_archiver) AS statsreset,
		current_setting('wal_level') AS wallevel, pg_postmaster_start_time() AS started, pg_is_in_recovery() AS standby,
		rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')) AS replicates,
		has_database_privilege(current_database(), 'CREATE') AS creates,
		current_setting('max_replication_slots')::int AS maxslots, current_setting('max_wal_senders')::int AS maxsenders,
		(SELECT count(*) FROM pg_stat_replication) AS senders,
		current_setting('max_slot_wal_keep_size', true) = '-1' AS unbounded, (`+serviceQuery+`) AS service
		FROM pg_roles WHERE rolname = current_user`)
	if err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	if srv.Version < oldestVersion {
		return srv, nil
	}
	if srv.standbys, err = readStandbys(ctx, c); err == nil && !srv.Standby {
		srv.slots, err = readSlots(ctx, c, "")
	}
	return srv, err
}

const oldestVersion = 14_00_00

type findings []sources.Finding

func (f *findings) add(severity sources.Severity, remedy, format string, args ...any) {
	*f = append(*f, sources.Finding{Severity: severity, Text: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (f findings) err() error { return sources.Report{Findings: f}.Err() }

// checkServer looks at what does not depend on the tables. The slot's name is
// empty when there is no log to derive it from.
func (s *settings) checkServer(srv *server, slot string) (f findings) {
	switch {
	case srv.Version < oldestVersion:
		f.add(sources.Problem, "upgrade it to 14 or later", "the server is PostgreSQL %s", srv.Release)
		return f
	case srv.Standby:
		f.add(sources.Problem, "connect to the primary", "the server is a standby")
		return append(f, s.checkStandby(srv, slot)...)
	}
	f.add(sources.OK, "", "PostgreSQL %s, database %s", srv.Release, srv.Database)
	if srv.WalLevel == "logical" {
		f.add(sources.OK, "", "wal_level is logical")
	} else {
		f.add(sources.Problem, srv.Service.logicalWAL(), "wal_level is %q", srv.WalLevel)
	}
	if srv.Replicates {
		f.add(sources.OK, "", "user %s may replicate", srv.UserSQL)
	} else {
		f.add(sources.Problem, srv.Service.allowReplication(srv.UserSQL), "user %s may not replicate", srv.UserSQL)
	}
	if srv.Encoding == "SQL_ASCII" {
		f.add(sources.Caution, "dump it into one made by CREATE DATABASE ... ENCODING 'UTF8'",
			"the database's encoding is SQL_ASCII, so bytes that are not UTF-8 read as U+FFFD in JSON")
	} else {
		f.add(sources.OK, "", "the encoding is %s", srv.Encoding)
	}
	if srv.Senders >= srv.MaxSenders {
		severity := sources.Caution // one of them may be our own, about to end
		if srv.MaxSenders == 0 {
			severity = sources.Problem
		}
		f.add(severity, srv.Service.raise("max_wal_senders", srv.MaxSenders), "all %d WAL senders are in use", srv.MaxSenders)
	}
	return slices.Concat(f, s.checkSlots(srv, slot), s.checkFailover(srv, slot))
}

func (s *settings) checkSlots(srv *server, name string) (f findings) {
	var mine, perhapsMine bool
	for _, slot := range srv.slots {
		here := slot.Database == srv.Database
		perhapsMine = perhapsMine || name == "" && here && strings.HasPrefix(slot.Name, pgloop.Prefix)
		if slot.Name != name {
			if !slot.Active && slot.Retained > 0 && (here || slot.Retained > 1<<30) {
				drop := "SELECT pg_drop_replication_slot(" + quoteText(slot.Name) + ")"
				if here && strings.HasPrefix(slot.Name, pgloop.Prefix) {
					drop = "walrill source remove --slot " + slot.Name + " --from URL" // its publication goes too
				}
				f.add(sources.Caution, "if nothing will read it again, run "+drop,
					"slot %s has no reader and holds back %s of WAL", slot.Name, humanize.IBytes(uint64(slot.Retained)))
			}
			continue
		}
		switch mine = true; {
		case !here || slot.Plugin != "pgoutput":
			f.add(sources.Problem, "name another slot", "slot %s is not a pgoutput slot of this database", name)
		case slot.Lost:
			f.add(sources.Caution, "", "the server has invalidated slot %s, so on_lost_history applies", name)
		default:
			f.add(sources.OK, "", "slot %s holds back %s of WAL", name, humanize.IBytes(uint64(max(slot.Retained, 0))))
		}
	}
	free, more := srv.MaxSlots-len(srv.slots), srv.Service.raise("max_replication_slots", srv.MaxSlots)
	lasting := !slices.ContainsFunc(srv.slots, func(slot slotInfo) bool { return slot.Temporary })
	switch {
	case free == 0 && !mine && !perhapsMine && lasting:
		f.add(sources.Problem, more, "all %d replication slots are taken", srv.MaxSlots)
	case free == 0 && (!mine || s.Slot != ""):
		f.add(sources.Caution, more, "there is no spare replication slot, which a first snapshot needs while it runs")
	}
	if srv.Unbounded && !s.Temporary {
		f.add(sources.Caution, srv.Service.limitWAL(),
			"a slot that nobody reads keeps WAL without limit, and can fill the server's disk")
	}
	return f
}

// checkSelection looks for typos, and at what snapshots need.
func (s *settings) checkSelection(ctx context.Context, c *conn, cat *catalog, fit []*table) (f findings, err error) {
	names := cat.names()
	for _, pattern := range s.Tables.Unmatched(names) {
		severity := sources.Problem
		if strings.Contains(pattern, "*") {
			severity = sources.Caution
		}
		f.add(severity, "write it as schema.table, and name a partitioned table by its root", "no table matches %q", pattern)
	}
	f = append(f, s.checkWhereNames(names)...)
	for _, t := range cat.tables {
		if s.selects(t.name) && s.leavesOut(t) {
			f.add(sources.OK, "", "table %s belongs to an extension, and is left out unless tables names it", t.name)
		}
	}
	if s.SignalTable != "" && !slices.Contains(names, s.SignalTable) {
		f.add(sources.Problem, "run CREATE TABLE "+s.SignalTable+" (id varchar(42) PRIMARY KEY, type varchar(32) NOT NULL, data varchar(2048))",
			"signal table %s does not exist", s.SignalTable)
	}
	var types pgtypes.Catalog
	for _, t := range fit {
		if !s.selects(t.name) {
			continue
		}
		obstacle, err := s.checkConditions(ctx, c, &types, cat, t)
		if err != nil {
			return nil, err
		} else if obstacle != nil {
			f = append(f, *obstacle)
		}
		if s.Temporary {
			continue
		}
		if obstacle := readObstacle(cat, t); obstacle != nil {
			if s.Snapshot == sources.SnapshotNever || s.CustomSnapshot != nil {
				obstacle.Severity = sources.Caution
			}
			f = append(f, *obstacle)
		}
		if len(cat.sent(t)) < len(t.Columns) && t.Only == nil {
			f.add(sources.Caution, "", "the server does not publish the generated columns of table %s, so they are left out", t.name)
		}
	}
	return f, nil
}

// checkConditions says what is wrong with the user's conditions on t, or returns nil.
func (s *settings) checkConditions(ctx context.Context, c *conn, types *pgtypes.Catalog, cat *catalog, t *table) (*sources.Finding, error) {
	if s.where(t.name) == nil {
		return nil, nil
	}
	if s.Snapshot == sources.SnapshotInitialOnly { // there is no stream to hold to them
		err := validateConditions(ctx, c, t.from(), s.where(t.name))
		if conditionFault(err) {
			return wrongCondition(t, err), nil
		}
		return nil, err
	}
	l, err := s.layoutOf(ctx, c, types, cat, t)
	if err != nil {
		return nil, err
	}
	return s.filterObstacle(ctx, c, cat, t, l)
}

func wrongCondition(t *table, cause error) *sources.Finding {
	return problem("correct it", "the condition on table %s is wrong: %v", t.name, cause)
}

// checkSetup is all that a first run checks besides the server.
func (s *settings) checkSetup(ctx context.Context, c *conn, srv *server, cat *catalog, owner string) ([]*table, findings, error) {
	var f findings
	fit, others := s.sortTables(cat, cat.publication.managedFor(owner))
	for _, u := range others {
		f = append(f, u.Finding)
	}
	if cat.publication.OID == 0 && !srv.Creates {
		f.add(sources.Problem, "run GRANT CREATE ON DATABASE "+srv.DatabaseSQL+" TO "+srv.UserSQL+", or name an existing one with publication=NAME",
			"user %s may not create a publication", srv.UserSQL)
	}
	more, err := s.checkSelection(ctx, c, cat, fit)
	return fit, append(f, more...), err
}

// Check tests the server's settings, the user's privileges, the slots and each
// table's replica identity. It changes nothing.
func (src *Source) Check(ctx context.Context) (report sources.Report, err error) {
	err = src.withConn(ctx, func(s *settings, c *conn) error {
		srv, err := readServer(ctx, c)
		if err != nil {
			return err
		}
		if report.Findings = s.checkServer(srv, cmp.Or(s.Slot, pgloop.OwnSlot(ctx))); srv.Version < oldestVersion {
			return nil
		}
		cat, err := scanCatalog(ctx, c, cmp.Or(s.Publication, s.Slot), "")
		if err != nil {
			return err
		}
		owner := s.Slot
		if owner == "" {
			// With no log at hand, any source's publication may be this one's.
			owner = strings.TrimPrefix(cat.publication.Comment, ownerComment(""))
		}
		fit, f, err := s.checkSetup(ctx, c, srv, cat, owner)
		if err != nil {
			return err
		}
		report.Findings = append(report.Findings, f...)
		report.Tables, err = s.describe(ctx, c, cat, fit)
		return err
	})
	return report, err
}

func problem(remedy, format string, args ...any) *sources.Finding {
	return &sources.Finding{Severity: sources.Problem, Text: fmt.Sprintf(format, args...), Remedy: remedy}
}

// An unfit is a wanted table that cannot be captured.
type unfit struct {
	*table
	sources.Finding
}

// sortTables divides the wanted tables by whether they can be captured. With a
// publication of the user's and no selection, the publication is the selection.
func (s *settings) sortTables(cat *catalog, managed bool) (fit []*table, others []unfit) {
	for i, t := range cat.tables {
		partly := slices.ContainsFunc(t.leaves, func(leaf *table) bool { return leaf.Listed != 0 })
		published := t.stamp != "" || partly || cat.publication.AllTables || cat.publication.Schemas[t.Schema] != 0
		if !s.wants(t.name) || s.leavesOut(t) || !managed && len(s.Tables) == 0 && !published && t.name != s.SignalTable {
			continue
		}
		obstacle := s.obstacle(cat, t, managed)
		if i > 0 && cat.tables[i-1].name == t.name {
			obstacle = problem("rename one", "tables %s and %s would both be called %s", cat.tables[i-1].SQL, t.SQL, t.name)
		}
		if obstacle != nil {
			others = append(others, unfit{t, *obstacle})
		} else {
			fit = append(fit, t)
		}
	}
	return fit, others
}

// leavesOut reports whether t is an extension's own table that nobody has asked
// for. One that is published already is captured, if it can be.
func (s *settings) leavesOut(t *table) bool {
	named := func(pattern string) bool {
		return !strings.Contains(pattern, "*") && sources.Tables{pattern}.Match(t.name)
	}
	return t.Extension && !slices.ContainsFunc(s.Tables, named) && (t.stamp == "" || !t.Readable || t.RowSecurity || identityObstacle(t) != nil)
}

// obstacle says why a wanted table cannot be captured, or returns nil.
func (s *settings) obstacle(cat *catalog, t *table, managed bool) *sources.Finding {
	if f := storageObstacle(t); f != nil {
		if t.Unlogged && len(s.Tables) == 0 {
			// Nobody asked for it, and its owner has opted out of replication.
			f.Severity, f.Text, f.Remedy = sources.Caution, f.Text+", and is left out", "run ALTER TABLE "+t.SQL+" SET LOGGED"
		}
		return f
	}
	sent, publication := cat.sent(t), quoteName(cat.publication.Name)
	unsent := func(name string) bool { return indexOf(sent, name) < 0 }
	add := "run ALTER PUBLICATION " + publication + " ADD TABLE " + t.SQL
	switch identity := identityObstacle(t); {
	case identity != nil:
		if cat.barsFullIdentity(t) {
			identity.Remedy = "give it a primary key as its identity, or leave it out of tables"
		}
		return identity
	case slices.ContainsFunc(t.Key, unsent):
		return problem("give it another key, or leave it out of tables", "the key of table %s has a column that the server does not publish", t.name)
	case managed && t.fullIdentity() && cat.barsFullIdentity(t):
		return problem("give it a primary key and run ALTER TABLE "+t.SQL+" REPLICA IDENTITY DEFAULT",
			"table %s has a virtual column and REPLICA IDENTITY FULL, and publishing it would make its UPDATEs and DELETEs fail", t.name)
	case cat.publication.OID != 0 && !cat.publication.Complete:
		return problem("run ALTER PUBLICATION "+publication+" SET (publish = 'insert, update, delete, truncate')",
			"publication %s leaves out some kinds of change to table %s", cat.publication.Name, t.name)
	case t.stamp != "":
		return nil
	case !managed:
		return problem(add, "table %s is not in publication %s", t.name, cat.publication.Name)
	case !t.Owned && cat.publication.OID != 0:
		return problem("leave it out of tables, or as a superuser "+add, "only its owner can publish table %s", t.name)
	case !t.Owned:
		return problem("have its owner run CREATE PUBLICATION walrill FOR TABLE "+t.SQL+" (with the other tables) and set publication=walrill",
			"only its owner can publish table %s", t.name)
	}
	return nil
}

// storageObstacle says why some of t's rows are written without WAL.
func storageObstacle(t *table) *sources.Finding {
	for _, part := range append([]*table{t}, t.leaves...) {
		switch {
		case part.Unlogged:
			return problem("leave it out of tables, or run ALTER TABLE "+part.SQL+" SET LOGGED", "table %s is unlogged", part.name)
		case part.Foreign:
			return problem("leave it out of tables, or run ALTER TABLE "+part.parent.SQL+" DETACH PARTITION "+part.SQL,
				"partition %s of table %s is a foreign table", part.name, t.name)
		}
	}
	return nil
}

// identityObstacle says why publishing t would make its UPDATEs and DELETEs
// fail, or leave them without the key.
func identityObstacle(t *table) *sources.Finding {
	var lacking, remedies []string
	for _, part := range t.storage() {
		holdsKey := part.Indexed && len(t.Key) > 0 && holdsAll(part.Key, t.Key)
		if part.Identity != "f" && !holdsKey {
			lacking = append(lacking, part.name)
			remedies = append(remedies, "ALTER TABLE "+part.SQL+" REPLICA IDENTITY FULL")
		}
	}
	if lacking == nil {
		return nil
	}
	return problem("give it a primary key as its identity, leave it out of tables, or run "+strings.Join(remedies, "; "),
		"table %s has no replica identity, and publishing it would make its UPDATEs and DELETEs fail", strings.Join(lacking, ", "))
}

// barsFullIdentity reports whether the server would refuse UPDATEs of t under
// REPLICA IDENTITY FULL, as it does unless all columns are published.
func (cat *catalog) barsFullIdentity(t *table) bool {
	return t.Only != nil || cat.version >= version18 && len(cat.sent(t)) < len(t.Columns)
}

// readObstacle says why a snapshot cannot read all of t, or returns nil.
func readObstacle(cat *catalog, t *table) *sources.Finding {
	switch {
	case !t.Readable:
		return problem("run GRANT USAGE ON SCHEMA "+quoteName(t.Schema)+" TO "+cat.user+"; GRANT SELECT ON "+t.SQL+" TO "+cat.user,
			"user %s may not read table %s", cat.user, t.name)
	case t.RowSecurity:
		return problem("run ALTER ROLE "+cat.user+" BYPASSRLS", "row security would hide rows of table %s from a snapshot", t.name)
	}
	return nil
}
