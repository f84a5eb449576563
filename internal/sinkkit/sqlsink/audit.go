package sqlsink

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// An Auditor is a mirror that can tell what else its target holds, and whose that is.
type Auditor interface {
	// Audit comes after Tables, and changes nothing. whole may give a table's schema
	// with columns that the mirror was not told of; those are then no surplus.
	Audit(ctx context.Context, whole map[string]*event.Schema) (Audit, error)
}

// A Standing says why a target has a table or column that its source has not.
type Standing uint8

// The standings.
const (
	Stale   Standing = iota // it was written for the source, and nothing says that it was dropped
	Parked                  // or kept in place
	Foreign                 // Walrill did not write it
)

// An Audit is what a target's state says of one source's copies. They go by the
// names that the mirror lists.
type Audit struct {
	// Consumer and Log wrote the copies. Each is empty if there were several, or none.
	Consumer, Log string
	// Follows says that the source announces its tables, so empty ones have copies too.
	Follows bool
	// Gathers is how long the target keeps a change from its readers on purpose.
	Gathers time.Duration
	Shared  []string                         // the copies that also hold rows of others
	Columns map[string]map[Standing][]string // the surplus of each copy
	Tables  []SurplusTable                   // by name
}

// A SurplusTable is one that is the copy of none of the source's.
type SurplusTable struct {
	Name     string
	Source   string // the table that it was the copy of, if any
	Standing Standing
}

// Audit needs the state only if there is a surplus, so a user who may read no more than
// the copies can still find them equal.
func (m *mirror) Audit(ctx context.Context, whole map[string]*event.Schema) (Audit, error) {
	all, unreadable := m.Dialect.Inventory(ctx)
	records := map[string]Record{}
	for _, r := range all {
		records[m.Dialect.Fold(r.String())] = r
	}
	a := Audit{Columns: map[string]map[Standing][]string{}}
	owners, consumers, logs := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, c := range m.copies {
		r, recorded := records[m.Dialect.Fold(c.place.String())]
		if recorded {
			owners[r.Owner.Source], consumers[r.Consumer], logs[r.Owner.Log] = true, true, true
			a.Follows = a.Follows || r.SourceID != ""
		}
		if r.Shared {
			a.Shared = append(a.Shared, c.table.Name)
		}
		if surplus := m.surplusColumns(c, cmp.Or(whole[c.table.Name], c.table.Schema), r); len(surplus) > 0 {
			a.Columns[c.table.Name] = surplus
		}
	}
	a.Consumer, a.Log = soleKey(consumers), soleKey(logs)
	// The copies say which source is meant, since two data directories may use one name.
	ours, err := m.leftBehind(ctx, slices.DeleteFunc(all, func(r Record) bool { return !owners[r.Owner.Source] || !logs[r.Owner.Log] }))
	a.Tables = append(ours, m.foreignTables(records)...)
	slices.SortFunc(a.Tables, func(a, b SurplusTable) int { return strings.Compare(a.Name, b.Name) })
	if unreadable != nil && len(a.Columns)+len(a.Tables) > 0 {
		return a, fmt.Errorf("the target has more tables or columns than the source, and only the tables in its schema %q can tell whether they are stale; let this user read those: %w",
			m.StateSchema, m.explain(ctx, unreadable))
	}
	return a, cmp.Or(err, ctx.Err())
}

func soleKey(set map[string]bool) (sole string) {
	for key := range set {
		if len(set) == 1 {
			sole = key
		}
	}
	return sole
}

// surplusColumns finds none where rows are documents, whose every column is compared.
func (m *mirror) surplusColumns(c *copyOf, schema *event.Schema, r Record) map[Standing][]string {
	held, exists := m.heldAt(c.place)
	if !exists || schema == nil || schema.Open {
		return nil
	}
	fold := func(column string) string { return m.Dialect.Fold(m.Dialect.ColumnName(column)) }
	copied, standings := map[string]bool{}, map[string]Standing{}
	for _, col := range schema.Columns {
		copied[fold(m.columnName(c.table, col.Name))] = true
	}
	for field, fed := range r.Fed {
		name := fold(field)
		if standings[name] = Stale; fed == "" {
			standings[name] = Parked
		}
	}
	for field := range r.Parked {
		standings[fold(field)] = Parked
	}
	surplus := map[Standing][]string{}
	for _, col := range held.Schema.Columns {
		standing, ours := standings[fold(col.Name)]
		if IsOwn(col.Name) { // perhaps by a target on the way here
			standing = Parked
		} else if !ours {
			standing = Foreign
		}
		// A source that reads a table with no key may give it one, as SQLite's rowid.
		if !copied[fold(col.Name)] && (ours || len(schema.Key) > 0 || !slices.Contains(held.Schema.Key, col.Name)) {
			surplus[standing] = append(surplus[standing], col.Name)
		}
	}
	return surplus
}

// leftBehind returns those of the source's recorded tables that exist, and are no copy.
func (m *mirror) leftBehind(ctx context.Context, records []Record) (tables []SurplusTable, _ error) {
	records = slices.DeleteFunc(records, func(r Record) bool {
		return m.places[m.Dialect.Fold(r.String())] || r.Aside == nil && !m.wouldWrite(r)
	})
	var unlisted sources.Tables
	for _, r := range records {
		if _, listed := m.heldAt(r.Relation); !listed {
			unlisted = append(unlisted, r.String())
		}
	}
	if len(unlisted) > 0 {
		scanner, err := m.open(unlisted)
		if err == nil {
			err = m.list(ctx, scanner)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, r := range records {
		t := SurplusTable{r.String(), r.Owner.Table, Stale}
		if r.Aside != nil {
			t.Standing = Parked
		}
		if _, exists := m.heldAt(r.Relation); exists {
			tables = append(tables, t)
		}
	}
	return tables, nil
}

// foreignTables returns those that the scanner lists beside the copies, and that have no record.
func (m *mirror) foreignTables(records map[string]Record) (tables []SurplusTable) {
	fold := m.Dialect.Fold
	schemas := map[string]bool{}
	for _, c := range m.copies {
		schemas[fold(c.place.Schema)] = true
	}
	for name, t := range m.held {
		schema := fold(Split(t.Name, t.Schema).Schema)
		if _, recorded := records[name]; !recorded && !m.places[name] && schemas[schema] && schema != fold(m.StateSchema) {
			tables = append(tables, SurplusTable{Name: t.Name, Standing: Foreign})
		}
	}
	return tables
}
