package pgsink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/pgloop"
)

// A description is a table as the target's catalog and the state schema have it.
type description struct {
	relation
	exists      bool
	partitioned bool
	columns     []attribute
	primaryKey  []string
	keys        [][]string // the indexes that ON CONFLICT can use
	constraints int        // all unique and exclusion indexes, those in keys too
	watched     bool       // a trigger or a foreign key acts on our writes
	guarded     bool       // by row security

	owner *origin // nil if nobody has claimed it
	log   string  // the one that the owner's events came from
	// fed maps each field that the owner has sent to the type that it last
	// asked for, or to "" if it has since dropped the field. Columns that are
	// not here are the user's.
	fed map[string]string
}

type attribute struct {
	name      string
	sql       string // the type as declared
	base      string // without domain and modifiers: a cast to it never cuts a value
	generated bool
}

func (d *description) column(field string) *attribute {
	name := columnName(field)
	if i := slices.IndexFunc(d.columns, func(a attribute) bool { return a.name == name }); i >= 0 {
		return &d.columns[i]
	}
	return nil
}

func (s *settings) describe(ctx context.Context, conn *pgx.Conn, r relation) (*description, error) {
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	d := &description{relation: r}
	var owner origin
	err := conn.QueryRow(ctx, "SELECT log, source, source_table, columns FROM "+s.owners()+" WHERE schema = $1 AND name = $2",
		r.schema, r.name).Scan(&d.log, &owner.source, &owner.table, &d.fed)
	if err == nil {
		d.owner = &owner
	} else if !errors.Is(err, pgx.ErrNoRows) {
		return nil, err
	}

	var oid uint32
	var kind string
	err = conn.QueryRow(ctx, `
		SELECT c.oid, c.relkind::text, row_security_active(c.oid), EXISTS (
			SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled::text IN
				('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END))
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2`,
		r.schema, r.name).Scan(&oid, &kind, &d.guarded, &d.watched)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return d, nil
	case err != nil:
		return nil, err
	case kind != "r" && kind != "p":
		return nil, halt("%s exists and is no table; drop it, or give the table another name with the parameter target_tables", r.sql())
	}
	d.exists, d.partitioned = true, kind == "p"
	if err := d.readColumns(ctx, conn, oid); err != nil {
		return nil, err
	}
	return d, d.readIndexes(ctx, conn, oid)
}

func (d *description) readColumns(ctx context.Context, conn *pgx.Conn, oid uint32) error {
	rows, _ := conn.Query(ctx, `
		SELECT attname::text, format_type(atttypid, atttypmod), attgenerated <> '', (
			WITH RECURSIVE chain(oid, base) AS (
				SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
				UNION ALL SELECT t.oid, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.base)
			SELECT format_type(oid, -1) FROM chain WHERE base = 0)
		FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, oid)
	var a attribute
	_, err := pgx.ForEachRow(rows, []any{&a.name, &a.sql, &a.generated, &a.base}, func() error {
		d.columns = append(d.columns, a)
		return nil
	})
	return err
}

func (d *description) readIndexes(ctx context.Context, conn *pgx.Conn, oid uint32) error {
	rows, _ := conn.Query(ctx, `
		SELECT indisprimary, indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL,
			ARRAY(SELECT attname::text FROM pg_attribute
			      WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts-1]))
		FROM pg_index WHERE indrelid = $1 AND (indisunique OR indisexclusion)`, oid)
	var primary, usable bool
	var names []string
	_, err := pgx.ForEachRow(rows, []any{&primary, &usable, &names}, func() error {
		d.constraints++
		if usable {
			d.keys = append(d.keys, slices.Clone(names))
		}
		if primary {
			d.primaryKey = slices.Clone(names)
		}
		return nil
	})
	return err
}

// creating runs f in a short transaction that excludes those of other sinks.
// IF NOT EXISTS alone fails when two sessions create one thing at once.
func creating(ctx context.Context, conn *pgx.Conn, f func() error) error {
	return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error {
		if _, err := conn.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", lockKey("")); err != nil {
			return err
		}
		return f()
	})
}

// createSchema looks first, because IF NOT EXISTS needs the right to create.
func createSchema(ctx context.Context, conn *pgx.Conn, name string) error {
	var exists bool
	err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", name).Scan(&exists)
	if err == nil && !exists {
		_, err = conn.Exec(ctx, "CREATE SCHEMA "+quote(name))
	}
	return err
}

// claim makes r the table of o, and creates it if need be. That is committed at
// once, so that no other sink waits for our flush to use the same schema.
func (s *session) claim(ctx context.Context, r relation, log string, o origin, sh *shape) (err error) {
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	conn := s.conn
	if inTransaction(conn.PgConn()) {
		if conn, err = s.connect(ctx); err != nil {
			return err
		}
		defer disconnect(conn)
	}
	return creating(ctx, conn, func() error {
		d, err := s.describe(ctx, conn, r)
		if err != nil || d.exists && d.owner != nil {
			return err
		}
		if d.owner != nil {
			s.Logger.Warn("a target table was dropped and is created again; it lacks its old rows until a snapshot brings them", "table", r.String())
		}
		fed := map[string]string{}
		if !d.exists {
			if err := createTable(ctx, conn, r, sh); err != nil {
				return fmt.Errorf("creating %s: %w", r.sql(), err)
			}
		}
		for _, f := range sh.fields {
			// Of a table that was there, evolve records the columns.
			if !d.exists && f.sql != "" {
				fed[f.name] = f.sql
			}
		}
		_, err = conn.Exec(ctx, "INSERT INTO "+s.owners()+` VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (schema, name)
			DO UPDATE SET log = excluded.log, source = excluded.source, source_table = excluded.source_table, columns = excluded.columns`,
			r.schema, r.name, log, o.source, o.table, fed)
		return err
	})
}

// checkLoop stops a table from being copied onto itself.
func (s *session) checkLoop(ctx context.Context, d *description, log string, o origin, schema *event.Schema) error {
	if !d.exists || schema == nil || schema.System != "postgres" || d.String() != o.table {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	var loop bool
	if err := s.conn.QueryRow(ctx, pgloop.Detect, pgloop.Name(o.source, log), d.sql()).Scan(&loop); err != nil || !loop {
		return err
	}
	return halt("the source reads %s of this same database, so it would be copied onto itself; name another database, or set schema and keep that schema out of the source's tables", d.sql())
}

// checkOwner stops a second source from writing to a table. One of the same
// name in another log is a second too, as long as that log has a cursor here
// or is on the way to its first. Hosts may share a table: each instance of a
// service has a log of its own.
func (s *session) checkOwner(ctx context.Context, d *description, log string, o origin) error {
	remedy := fmt.Sprintf("send this one elsewhere with the parameter schema or target_tables.%s:%s=SCHEMA.NAME", o.source, o.table)
	if *d.owner != o {
		return halt("%s already holds %s; %s, or free the name by deleting its row from %s", d.sql(), d.owner, remedy, s.owners())
	}
	if d.log == log || o.source == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.RequestTimeout)
	defer cancel()
	var free bool
	if err := s.conn.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock($1)", s.logLock(d.log)).Scan(&free); err != nil {
		return err
	}
	var rival string
	err := s.conn.QueryRow(ctx, "SELECT name FROM "+s.cursors()+" WHERE name <> $1 AND starts_with(cursor, $2 || '.') LIMIT 1", s.Name, d.log).Scan(&rival)
	if err == nil {
		return halt("%s already holds %s from another data directory; %s, or if that directory is gone, empty its tables and delete from %s every cursor that starts with %s, such as that of %q",
			d.sql(), d.owner, remedy, s.cursors(), d.log, rival)
	}
	if !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	tag, err := s.conn.Exec(ctx, "UPDATE "+s.owners()+" SET log = $4 WHERE schema = $1 AND name = $2 AND log = $3 AND $5",
		d.schema, d.name, d.log, log, free)
	if err == nil && tag.RowsAffected() == 0 {
		return fmt.Errorf("another data directory has just begun to write %s to %s; if this lasts, %s", d.owner, d.sql(), remedy)
	}
	return err
}

// createTable leaves out NOT NULL, since a source may drop that without a word.
func createTable(ctx context.Context, conn *pgx.Conn, r relation, sh *shape) error {
	if err := createSchema(ctx, conn, r.schema); err != nil {
		return err
	}
	var parts []string
	for _, f := range sh.fields {
		if f.sql != "" {
			parts = append(parts, quote(columnName(f.name))+" "+f.sql)
		}
	}
	if len(sh.key) > 0 {
		parts = append(parts, "PRIMARY KEY ("+columnList(sh.key)+")")
	}
	ddl := "CREATE TABLE " + r.sql() + " (" + strings.Join(parts, ", ") + ")"
	if len(sh.key) == 0 {
		// Or else our deletes would fail once anybody published it.
		ddl += "; ALTER TABLE " + r.sql() + " REPLICA IDENTITY FULL"
	}
	_, err := conn.Exec(ctx, ddl)
	return err
}

func columnList(fields []string) string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = quote(columnName(f))
	}
	return strings.Join(names, ", ")
}
