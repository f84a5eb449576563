package postgres

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/walrill/walrill/sources"

	"github.com/walrill/walrill/event"
)

// A catalog is what one scan of the server's catalog found. A scan locks no table.
type catalog struct {
	version     int    // as server_version_num
	user        string // quoted where needed
	publication publication
	blocked     bool     // the source could not bring its publication up to date
	published   bool     // the publication lists what it should
	tables      []*table // all but partitions, by name
	rows        string   // stands for the rows that it was read from; empty if a definition is missing
}

// A table is a row of pg_class.
type table struct {
	OID          uint32
	Schema, Bare string
	SQL          string // its name, quoted where needed
	Partitioned  bool
	Unlogged     bool
	Foreign      bool   // of a partition
	Version      uint32 // the transaction that last altered or truncated it
	Placed       string // changes whenever it moves to another schema
	Toast        uint32 // its table of large values, or 0; VACUUM FULL and TRUNCATE keep it
	Parent       uint32 // of a partition
	Link         string // changes whenever a partition is attached
	File         uint32 // changes when the table is rewritten or truncated
	Rows         float64
	Identity     string   // pg_class.relreplident
	Key          []string // the replica identity's index, or else the primary key
	KeyID        uint32   // the OID of its constraint or index
	Indexed      bool     // Key is the replica identity
	Columns      []attribute
	Highest      int16             // of the numbers that columns have had
	Names        map[int16]string  // of the columns, by number; a partition has only these
	Ancestors    map[uint32]string // the tables that it INHERITS from, at every level
	Backfilled   []string          // the columns whose default stands in for the value of older rows
	Extension    bool              // it is a member of one
	Owned        bool
	Readable     bool
	RowSecurity  bool

	// Listed is the OID of what puts the table in the publication, or 0.
	Listed uint32
	Filter string  // the publication's row filter
	Only   []int16 // the publication's column list

	name   string   // as events carry it
	parent *table   // of a partition
	parts  []*table // a partitioned table's partitions, at every level
	leaves []*table // those of them that hold rows
	stamp  string   // changes if the table leaves the publication and returns; empty while it is out

	definition *event.Definition // nil if it could not be read, or is not selected
	print      string            // changes with anything that events say of it; empty without a definition
}

// An attribute is a row of pg_attribute.
type attribute struct {
	Num       int16
	Name      string
	Type      uint32
	Mod       int32
	NotNull   bool
	Collation string
	Generated string // "s" for stored, "v" for virtual
	Version   string // changes whenever the column is altered
	Default   bool   // it has a default or is an identity
	typeParts
}

// indexOf returns the place of the named column, or -1.
func indexOf(columns []attribute, name string) int {
	return slices.IndexFunc(columns, func(a attribute) bool { return a.Name == name })
}

// A deferrable key is no replica identity, and may be doubled within a transaction.
const tablesQuery = `SELECT c.oid::int8, n.nspname AS schema, c.relname AS bare,
	format('%I.%I', n.nspname, c.relname) AS sql, c.relkind = 'p' AS partitioned, c.relpersistence = 'u' AS unlogged,
	c.relkind = 'f' AS foreign, c.xmin::text::int8 AS version, c.reltoastrelid::int8 AS toast,
	(SELECT xmin::text FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND objsubid = 0
		AND refclassid = 'pg_namespace'::regclass LIMIT 1) AS placed,
	(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition) AS parent,
	(SELECT xmin::text FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition) AS link,
	(WITH RECURSIVE up (oid) AS (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND NOT c.relispartition
		UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid)
		SELECT json_object_agg(up.oid::int8, s.nspname || '.' || a.relname) FROM up JOIN pg_class a ON a.oid = up.oid
		JOIN pg_namespace s ON s.oid = a.relnamespace) AS ancestors,
	c.relfilenode::int8 AS file, c.reltuples AS rows, c.relreplident AS identity, k.key, k.keyid, c.relnatts AS highest,
	c.relreplident = 'd' AND k.key IS NOT NULL OR c.relreplident = 'i' AND k.indisreplident AS indexed,
	EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') AS extension,
	pg_has_role(c.relowner, 'USAGE') AS owned, row_security_active(c.oid) AS rowsecurity,
	has_schema_privilege(n.oid, 'USAGE') AND (has_table_privilege(c.oid, 'SELECT')
		OR to_jsonb(p) ->> 'prattrs' IS NOT NULL AND has_any_column_privilege(c.oid, 'SELECT')) AS readable,
	p.oid::int8 AS listed, to_jsonb(p) -> 'prattrs' AS only, FILTER AS filter,
	(SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atthasmissing) AS backfilled,
	(SELECT json_object_agg(attnum, attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS names,
	(SELECT json_agg(a ORDER BY num) FROM (SELECT attnum AS num, attname AS name, atttypid::int8 AS type,
		atttypmod AS mod, attnotnull AS notnull, nullif(attcollation, 0)::regcollation::text AS collation,
		attgenerated AS generated, xmin::text AS version, atthasdef OR attidentity <> '' AS default
		FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND NOT c.relispartition) a) AS columns
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pg_publication_rel p ON p.prrelid = c.oid AND p.prpubid = $1::oid
	LEFT JOIN LATERAL (SELECT indisreplident, (SELECT json_agg(attname ORDER BY i)
		FROM unnest(indkey) WITH ORDINALITY u (num, i) JOIN pg_attribute ON attrelid = c.oid AND attnum = num
		WHERE i <= indnkeyatts) AS key,
		coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u')), indexrelid)::int8 AS keyid
		FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (indisprimary OR indisreplident)
		ORDER BY indisreplident DESC LIMIT 1) k ON true
	WHERE (c.relkind IN ('r', 'p') OR c.relkind = 'f' AND c.relispartition) AND c.relpersistence <> 't'
		AND n.nspname NOT IN ('pg_catalog', 'information_schema') AND `

// listedAbove finds the listing of a partition, or of a table that it is a part of.
const listedAbove = `p.prrelid = coalesce((SELECT relid::oid FROM pg_partition_ancestors(c.oid)
	JOIN pg_publication_rel ON prrelid = relid AND prpubid = $1::oid LIMIT 1), c.oid)`

// The versions that brought row filters and schemas, and generated columns, to publications.
const (
	version15 = 15_00_00
	version17 = 17_00_00
	version18 = 18_00_00
)

// scanCatalog reads the named publication and the tables: all, or only that one.
func scanCatalog(ctx context.Context, c *conn, publication, only string) (*catalog, error) {
	return scanWhere(ctx, c, publication, "$2::text IN ('', n.nspname || '.' || c.relname)", only)
}

// scanTables is scanCatalog for the tables with these OIDs, and their partitions.
func scanTables(ctx context.Context, c *conn, publication string, oids ...uint32) (*catalog, error) {
	return scanWhere(ctx, c, publication, `c.oid = ANY (ARRAY(WITH RECURSIVE down (oid) AS (SELECT unnest($2::oid[])
		UNION SELECT inhrelid FROM pg_inherits JOIN down ON inhparent = down.oid JOIN pg_class x ON x.oid = inhrelid AND x.relispartition)
		TABLE down))`, oidArray(oids))
}

func scanWhere(ctx context.Context, c *conn, publication, condition, argument string) (*catalog, error) {
	server, err := selectOne[struct {
		Version int
		UserSQL string
	}](ctx, c, "SELECT current_setting('server_version_num')::int AS version, quote_ident(current_user) AS usersql")
	if err != nil {
		return nil, err
	}
	cat := &catalog{version: server.Version, user: server.UserSQL}
	if cat.publication, err = readPublication(ctx, c, publication, cat.version); err != nil {
		return nil, fmt.Errorf("read publication %s: %w", publication, err)
	}
	if c.partitionsApart && cat.publication.ViaRoot {
		return nil, sources.Permanent(fmt.Errorf("publication %s has publish_via_partition_root, so it does not say which partition a row is in; leave out partitions_apart", publication))
	}
	filter := "NULL"
	if cat.version >= version15 {
		filter = "pg_get_expr(p.prqual, p.prrelid)"
	}
	query := strings.Replace(tablesQuery, "FILTER", filter, 1) + condition
	if c.partitionsApart {
		query = strings.NewReplacer("c.relispartition", "false", "p.prrelid = c.oid", listedAbove).Replace(query) + " AND c.relkind <> 'p'"
	}
	all, err := selectAll[*table](ctx, c, query, fmt.Sprint(cat.publication.OID), argument)
	if err == nil {
		err = readTypeParts(ctx, c, all)
	}
	if err != nil {
		return nil, fmt.Errorf("list the tables: %w", err)
	}
	cat.arrange(all)
	return cat, nil
}

// arrange files partitions under their roots, and works out what is published.
func (cat *catalog) arrange(all []*table) {
	slices.SortFunc(all, func(a, b *table) int { return cmp.Compare(a.OID, b.OID) })
	byOID := make(map[uint32]*table, len(all))
	for _, t := range all {
		byOID[t.OID] = t
	}
	for _, t := range all {
		t.name, t.parent = t.Schema+"."+t.Bare, byOID[t.Parent]
		root := t
		for root != nil && root.Parent != 0 {
			root = byOID[root.Parent]
		}
		if root == t {
			cat.tables = append(cat.tables, t)
		} else if root != nil {
			if root.parts = append(root.parts, t); !t.Partitioned {
				root.leaves = append(root.leaves, t)
			}
		}
	}
	slices.SortStableFunc(cat.tables, func(a, b *table) int { return cmp.Compare(a.name, b.name) })
	for _, t := range cat.tables {
		t.stamp = cat.publication.stamp(t)
	}
}

// storage returns the tables that hold t's rows.
func (t *table) storage() []*table {
	if t.Partitioned {
		return t.leaves
	}
	return []*table{t}
}

// family returns t and its partitions at every level.
func (t *table) family() []*table { return append([]*table{t}, t.parts...) }

func (t *table) ancestors() []string { return slices.Sorted(maps.Values(t.Ancestors)) }

// fullIdentity reports whether the server logs whole old rows for any part of t.
func (t *table) fullIdentity() bool {
	return slices.ContainsFunc(t.storage(), func(part *table) bool { return part.Identity == "f" })
}

func holdsAll[T comparable](set, items []T) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !slices.Contains(set, item) })
}

// collect returns f of each item, and nil for none.
func collect[T, U any](items []T, f func(T) U) (all []U) {
	for _, item := range items {
		all = append(all, f(item))
	}
	return all
}

// estimate is the planner's idea of t's rows, or 0.
func (t *table) estimate() (rows int64) {
	for _, part := range t.storage() {
		rows += int64(max(part.Rows, 0))
	}
	return rows
}

// from names t in a query. A child by inheritance is a table of its own.
func (t *table) from() string {
	if t.Partitioned {
		return t.SQL
	}
	return "ONLY " + t.SQL
}

// sent returns the columns of t that the stream carries.
func (cat *catalog) sent(t *table) []attribute {
	generated := cat.version >= version18 && (cat.publication.OID == 0 || cat.publication.Generated)
	return slices.DeleteFunc(slices.Clone(t.Columns), func(a attribute) bool {
		if t.Only != nil {
			return !slices.Contains(t.Only, a.Num)
		}
		return a.Generated == "v" || a.Generated == "s" && !generated
	})
}

func (cat *catalog) byOID() map[uint32]*table {
	tables := make(map[uint32]*table, len(cat.tables))
	for _, t := range cat.tables {
		tables[t.OID] = t
	}
	return tables
}

func (cat *catalog) names() []string {
	return collect(cat.tables, func(t *table) string { return t.name })
}

// A publication is a row of pg_publication. OID is 0 if there is none.
type publication struct {
	OID       uint32
	Name      string
	Version   string // changes whenever its options do
	AllTables bool
	Schemas   map[string]uint32 // those published whole, with the OID of the listing
	Complete  bool              // it publishes all four operations
	ViaRoot   bool
	Generated bool // it publishes stored generated columns
	Comment   string
}

func readPublication(ctx context.Context, c *conn, name string, version int) (publication, error) {
	schemas := "NULL"
	if version >= version15 {
		schemas = `(SELECT json_object_agg(nspname, s.oid::int8) FROM pg_publication_namespace s
			JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid)`
	}
	p, err := selectOne[publication](ctx, c, `SELECT oid::int8, xmin::text AS version, puballtables AS alltables, pubviaroot AS viaroot,
		pubinsert AND pubupdate AND pubdelete AND pubtruncate AS complete, to_jsonb(p) ->> 'pubgencols' = 's' AS generated,
		obj_description(oid, 'pg_publication') AS comment, `+schemas+` AS schemas
		FROM pg_publication p WHERE pubname = $1`, name)
	p.Name = name
	return p, err
}

// ownerComment marks a publication that the source of that slot may change and drop.
func ownerComment(slot string) string { return "Managed by Walrill for " + slot }

// managedFor reports whether the source of that slot has made p or is yet to.
func (p publication) managedFor(slot string) bool {
	return p.OID == 0 || p.Comment == ownerComment(slot)
}

// byPartitions is the stamp of a table whose partitions are listed one by one.
const byPartitions = "partitions"

func (p publication) stamp(t *table) string {
	listed := func(t *table) bool { return t.Listed != 0 && t.Filter == "" && t.Only == nil }
	switch {
	case t.Unlogged:
		return ""
	case p.AllTables:
		return "all"
	case p.Schemas[t.Schema] != 0:
		t.Filter = "" // the server then ignores it
		return fmt.Sprint(p.Schemas[t.Schema])
	case t.Listed != 0:
		return fmt.Sprint(t.Listed)
	case len(t.leaves) > 0 && !slices.ContainsFunc(t.leaves, func(leaf *table) bool { return !listed(leaf) }):
		return byPartitions
	case t.Partitioned && len(t.leaves) == 0 && t.Key == nil && strings.HasPrefix(p.Comment, ownerComment("")): // see publishing
		return byPartitions
	}
	return ""
}

// publishAndScan brings the source's own publication up to date and looks at the catalog.
func (s *session) publishAndScan(ctx context.Context, c *conn, last *catalog) (*catalog, error) {
	// DDL may get between a look and the statements that it leads to.
	const tries = 3
	for try, blocked := 0, false; ; try++ {
		cat, err := s.look(ctx, c, last)
		if err != nil || cat.published || !cat.publication.managedFor(s.owner) {
			return cat, err
		}
		statements := s.publishing(cat)
		cat.blocked = blocked
		if cat.published = len(statements) == 0 && !blocked; cat.published || blocked || try == tries {
			return cat, nil
		}
		for _, statement := range statements {
			// It gives up rather than queue behind a long lock.
			err := c.exec(ctx, "SET LOCAL lock_timeout = '5s'; SET LOCAL synchronous_commit = local; "+statement)
			switch {
			case hasCode(err, codeLockTimeout) && cat.publication.OID != 0:
				blocked = true
				s.log.Logger().Warn("the publication could not be brought up to date; trying again later", "error", err)
			case err != nil && !hasCode(err, codeDeadlock, codeNoTable, codeNoSchema, codeUndefinedName, codeDuplicate):
				return nil, fmt.Errorf("set up publication %s: %w", s.publication, err)
			}
		}
		last = cat
	}
}

// publishing returns the transactions that make the publication list exactly the
// wanted tables that are safe to publish.
//
// Partitions are published under their own names, since only then does the
// server say that one was truncated.
func (s *session) publishing(cat *catalog) (statements []string) {
	name := quoteName(s.publication)
	if cat.publication.OID == 0 {
		create := "CREATE PUBLICATION " + name
		if cat.version >= version18 {
			create += " WITH (publish_generated_columns = stored)"
		}
		statements = append(statements, create+"; COMMENT ON PUBLICATION "+name+" IS "+quoteText(ownerComment(s.owner)))
	}
	var add, drop []string
	for _, t := range cat.tables {
		if s.sharesPublication(t) {
			continue
		}
		fit := s.wants(t.name) && !s.leavesOut(t) && s.obstacle(cat, t, true) == nil
		// Listing a root publishes its future partitions too, which without a
		// key would have no replica identity.
		oneByOne := t.Partitioned && t.Key == nil
		for _, part := range append([]*table{t}, t.leaves...) {
			switch list := fit && oneByOne == (part != t); {
			case list && part.Listed == 0:
				add = append(add, part.from())
			case !list && part.Listed != 0:
				drop = append(drop, part.from())
			}
		}
	}
	const most = 500 // each takes a place in the server's table of locks
	for tables := range slices.Chunk(drop, most) {
		statements = append(statements, "ALTER PUBLICATION "+name+" DROP TABLE "+strings.Join(tables, ", "))
	}
	for tables := range slices.Chunk(add, most) {
		statements = append(statements, "ALTER PUBLICATION "+name+" ADD TABLE "+strings.Join(tables, ", "))
	}
	return statements
}

// sharesPublication reports whether t may be published for another temporary
// source, which has been given the same publication and other tables.
func (s *session) sharesPublication(t *table) bool {
	return s.Temporary && !s.wants(t.name) && identityObstacle(t) == nil
}
