package verticasink

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/verticadb"
)

// Two tables that shared a target would overwrite each other, and one's truncate
// would delete the other's rows. So each target has an owner, under its folded name.
const ownerColumns = `("target_schema" VARCHAR(128) NOT NULL, "target_table" VARCHAR(128) NOT NULL, ` +
	`"source" VARCHAR(128), "source_table" VARCHAR(1024), "consumer" VARCHAR(128), "log" VARCHAR(128), ` +
	`PRIMARY KEY ("target_schema", "target_table") ENABLED)`

func (s *settings) owners() relation { return relation{s.StateSchema, verticadb.OwnerTable} }

// An owner is whose a table is. The zero value is nobody.
type owner struct {
	origin
	consumer string
	log      string // empty for a host's table, which hosts may share
}

// claimRelation returns e's target, unless that is another's.
func (s *session) claimRelation(ctx context.Context, e *event.Event) (relation, error) {
	r, err := s.target(e)
	if err != nil {
		return r, err
	}
	want := owner{origin: origin{e.Source, e.Table}, consumer: s.Name}
	if e.Source != "" {
		want.log = e.History.Log()
	}
	has, err := s.readOwner(ctx, r)
	// The owner's own consumer may go on with a new log.
	if err == nil && has != want && (has == owner{} || has.origin == want.origin && has.consumer == want.consumer) {
		has, err = s.putOwner(ctx, r, want)
	}
	if err != nil {
		return r, fmt.Errorf("finding the owner of %s in %s: %w", r, s.owners(), err)
	}
	if has.origin == want.origin && has.log == want.log {
		return r, nil
	}
	holder := has.String()
	if has.origin == want.origin {
		holder += " from another data directory"
	}
	return r, halt("%s already holds %s, for consumer %q; send this one elsewhere with the parameter schema or "+
		"target_tables.%s:%s=NAME, or hand the table over by deleting its row from %s", r, holder, has.consumer, e.Source, e.Table, s.owners())
}

func isTarget(r relation) string {
	r = r.folded()
	return fmt.Sprintf(`"target_schema" = %s AND "target_table" = %s`, verticadb.Literal(r.schema), verticadb.Literal(r.name))
}

func (s *session) readOwner(ctx context.Context, r relation) (o owner, err error) {
	err = s.conn.Query(ctx, fmt.Sprintf(`SELECT "source", "source_table", "consumer", "log" FROM %s WHERE %s`, s.owners().sql(), isTarget(r)),
		func(row verticadb.Row) error {
			o = owner{origin{row.String(0), row.String(1)}, row.String(2), row.String(3)}
			return nil
		})
	return o, err
}

// putOwner records o unless another has got there first, and returns the owner.
// It commits at once, before any DDL is done for o. Its UPDATE locks the whole
// table even if it finds no row, so claims take turns.
func (s *session) putOwner(ctx context.Context, r relation, o owner) (owner, error) {
	if err := s.undoWrites(ctx); err != nil {
		return owner{}, err
	}
	table, quote := s.owners().sql(), verticadb.Literal
	err := s.exec(ctx, fmt.Sprintf(`UPDATE %s SET "log" = %s WHERE %s AND "source" = %s AND "source_table" = %s AND "consumer" = %s`,
		table, quote(o.log), isTarget(r), quote(o.source), quote(o.table), quote(o.consumer)))
	if err != nil {
		return owner{}, err
	}
	has, err := s.readOwner(ctx, r)
	if err == nil && has == (owner{}) {
		has, r = o, r.folded()
		err = s.exec(ctx, fmt.Sprintf(`INSERT INTO %s ("target_schema", "target_table", "source", "source_table", "consumer", "log") VALUES (%s, %s, %s, %s, %s, %s)`,
			table, quote(r.schema), quote(r.name), quote(o.source), quote(o.table), quote(o.consumer), quote(o.log)))
	}
	if err != nil {
		return owner{}, err
	}
	return has, s.exec(ctx, "COMMIT")
}
