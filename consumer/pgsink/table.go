package pgsink

import (
	"context"
	"errors"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
)

// A table is what a session remembers of one origin.
type table struct {
	origin
	schema *event.Schema // of the last event
	layout *layout       // nil before the first
}

// A layout says how a table's rows are written. A change of columns makes a
// new one, so a batch in flight can go on using the old.
type layout struct {
	relation
	only string // the table for UPDATE and DELETE, without any that inherit from it

	columns []column
	byField map[string]int // -1 for a generated column, whose value is not written
	all     []int          // every index of columns
	key     []int
	spare   []string // the names of the columns that are the user's

	inferred, document bool
	merging            bool // a document's fields are laid over those that it had
	// ordered says that the target can tell a net effect from the changes that
	// make it up, so each is written by itself and in its turn.
	ordered bool
	guarded bool // by row security, under which there is no COPY

	// copyPause counts the groups still to be upserted after a COPY met a row
	// that was there. Only the writer touches it.
	copyPause int
}

type column struct {
	attribute
	field   string
	fed     string // as in description.fed
	form    form
	dropped bool // at the source: it is written as NULL, and identifies no row
}

// layoutFor returns a layout that fits e, or nil if e asks for nothing.
func (s *session) layoutFor(ctx context.Context, e *event.Event) (*layout, error) {
	o := origin{e.Source, e.Table}
	t := s.recent
	if t == nil || t.origin != o {
		if t = s.tables[o]; t == nil {
			t = &table{origin: o}
			s.tables[o] = t
		}
		s.recent = t
	}
	if err := checkImages(e); err != nil {
		return nil, err
	}
	if t.layout == nil || !sameSchema(t.schema, e.Schema) || t.layout.inferred && !t.layout.fits(&e.Change) {
		l, err := s.bind(ctx, t, e.History.Log(), &e.Change)
		if err != nil {
			return nil, err
		}
		t.layout = l
	}
	t.schema = e.Schema
	return t.layout, nil
}

// checkImages vouches for the JSON of a host, which nothing has parsed yet.
func checkImages(e *event.Event) error {
	switch {
	case !e.Op.Valid():
		return refuse("the operation is unknown")
	case len(e.After) == 0 && e.Op != event.Delete && e.Op != event.Truncate:
		return refuse("the change has no row in After")
	case e.Source != "" && e.Schema != nil:
		return nil
	case len(e.After) > 0 && !isObject(e.After), len(e.Before) > 0 && !isObject(e.Before),
		len(e.Key) > 0 && e.Schema != nil && !isObject(e.Key):
		return refuse("a row is no JSON object, and only those can become a table's rows; keep the table from this consumer")
	}
	return nil
}

var errMisfit = errors.New("the row does not fit the layout")

// fits reports whether each of an inferred row's values has a column that holds it.
func (l *layout) fits(c *event.Change) bool {
	see := func(name, value []byte) error {
		i, known := l.byField[string(name)]
		switch seen := inferType(value); {
		case !known && (seen != "" || slices.Contains(l.spare, string(name))):
			return errMisfit
		case known && i >= 0 && !l.columns[i].form.declared && join(l.columns[i].fed, seen) != l.columns[i].fed:
			return errMisfit
		}
		return nil
	}
	if hasRawKey(c) {
		if len(l.key) != 1 || l.columns[l.key[0]].field != rawKeyColumn {
			return false
		}
	} else if len(c.Key) > 0 {
		n := 0
		err := jsonx.Fields(c.Key, func(name, value []byte) error {
			if i, ok := l.byField[string(name)]; c.Schema == nil && (!ok || !slices.Contains(l.key, i)) {
				return errMisfit
			}
			n++
			return see(name, value)
		})
		if err != nil || c.Schema == nil && n > 0 && n != len(l.key) {
			return false
		}
	}
	return l.document || len(c.After) == 0 || jsonx.Fields(c.After, see) == nil
}

// bind finds, creates or changes the target table of c.
func (s *session) bind(ctx context.Context, t *table, log string, c *event.Change) (*layout, error) {
	r, err := s.target(t.origin, c.Schema)
	if err != nil {
		return nil, err
	}
	sh, err := s.shapeOf(c)
	if err != nil {
		return nil, err
	}
	// Rows in the old layout go first.
	if t.layout != nil {
		err = s.drain(ctx)
	} else {
		err = s.wait(ctx)
	}
	if err == nil {
		err = s.announce(ctx, log)
	}
	if err != nil {
		return nil, err
	}
	d, err := s.describe(ctx, s.conn, r)
	if err != nil {
		return nil, err
	}
	if !d.exists && c.Schema == nil && (c.Op == event.Truncate || c.Op == event.Delete) {
		return nil, nil // nothing to remove, and too little to make a table of
	}
	if err := s.checkLoop(ctx, d, log, t.origin, c.Schema); err != nil {
		return nil, err
	}
	if !d.exists || d.owner == nil {
		if err := s.claim(ctx, r, log, t.origin, sh); err != nil {
			return nil, err
		}
		if d, err = s.describe(ctx, s.conn, r); err != nil {
			return nil, err
		}
	}
	if d.owner == nil || !d.exists {
		return nil, errors.New("the table was dropped while it was being set up")
	}
	if err := s.checkOwner(ctx, d, log, t.origin); err != nil {
		return nil, err
	}
	if c.Schema == nil && len(sh.key) == 0 {
		sh.key = d.primaryKey // a host need not repeat in Key what is in the row
	}
	if err := checkKey(d, sh); err != nil {
		return nil, err
	}
	if d, err = s.evolve(ctx, d, sh); err != nil {
		return nil, err
	}
	return newLayout(d, sh, c.Schema)
}

func checkKey(d *description, sh *shape) error {
	isKey := func(columns []string) bool {
		return len(columns) == len(sh.key) &&
			!slices.ContainsFunc(sh.key, func(f string) bool { return !slices.Contains(columns, columnName(f)) })
	}
	if len(sh.key) == 0 || slices.ContainsFunc(d.keys, isKey) {
		return nil
	}
	stop := halt
	if sh.inferred {
		stop = refuse // the next row may have the right key
	}
	return stop("its key is (%s), but %s has no such primary key or unique index that is not deferrable; make those columns its primary key, or drop it and take a snapshot",
		columnList(sh.key), d.sql())
}

func newLayout(d *description, sh *shape, schema *event.Schema) (*layout, error) {
	l := &layout{
		relation: d.relation, only: "ONLY " + d.sql(), byField: map[string]int{},
		inferred: sh.inferred, document: sh.document, guarded: d.guarded,
		ordered: d.watched || d.constraints > min(len(sh.key), 1),
	}
	if sh.document && schema != nil && schema.Sparse {
		l.merging, l.ordered = true, true
	}
	if d.partitioned {
		l.only = d.sql()
	}
	fields := map[string]string{} // by column name
	for field := range d.fed {
		fields[columnName(field)] = field
	}
	for _, field := range sh.key {
		fields[columnName(field)] = field
	}
	for _, a := range d.columns {
		field, ours := fields[a.name]
		i := sh.index(field)
		switch {
		case !ours:
			l.spare = append(l.spare, a.name)
		case a.generated:
			l.byField[field] = -1
		default:
			col := column{attribute: a, field: field, fed: d.fed[field], form: formOf(a.base, nil, ""), dropped: i < 0 && !sh.inferred}
			if i >= 0 && sh.fields[i].source != nil {
				col.form = formOf(a.base, sh.fields[i].source, schema.System)
			}
			l.byField[field] = len(l.columns)
			l.all, l.columns = append(l.all, len(l.columns)), append(l.columns, col)
		}
	}
	for _, field := range sh.key {
		i, ok := l.byField[field]
		if !ok || i < 0 {
			return nil, halt("key column %q is generated in %s; make it a plain column", field, d.sql())
		}
		l.key = append(l.key, i)
		// Changes are merged by their keys' text. A source spells a key one
		// way; a host may spell a uuid or a number in several.
		if col := &l.columns[i]; !col.form.declared && (!isPlainEqual(col.base) || col.base == "uuid" || col.base == "date") {
			l.ordered = true
		}
	}
	return l, nil
}
