package icebergsink

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/lakerow"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// A shape is a table's columns. It does not change once a table has it.
type shape struct {
	Columns []column `json:"columns"`
	Key     []int    `json:"key,omitempty"` // field ids
	Unfit   int      `json:"unfit"`         // the id of the field lakerow.Unfit, which comes last
	// Document says that the last column has each row whole.
	Document bool `json:"document,omitempty"`
}

// A column is a field, and what is known of the source's column that it copies.
type column struct {
	ID    int          `json:"id"`
	Name  string       `json:"name"`
	Type  lakerow.Type `json:"type"`
	Label string       `json:"label,omitempty"` // see lakerow.Field

	SourceID        int        `json:"source_id,omitempty"`
	SourceType      event.Type `json:"source_type"`
	SourcePrecision int        `json:"source_precision,omitempty"`
}

// A description is what an event asks of its table.
type description struct {
	columns  []event.Column
	key      []string
	document bool
}

// describe gives rows with no fixed columns one for each part of their key, and one for all of them.
func describe(e *event.Event) description {
	if e.Schema != nil && !e.Schema.Open {
		return description{columns: e.Schema.Columns, key: e.Schema.Key}
	}
	d := description{document: true}
	if e.Schema != nil {
		d.key = e.Schema.Key
	} else if len(e.Key) > 0 {
		d.key = []string{sqlsink.RawKeyColumn}
	}
	for _, name := range d.key {
		d.columns = append(d.columns, *cmp.Or(e.Schema.Column(name), &event.Column{Name: name}))
	}
	d.columns = append(d.columns, event.Column{Name: sqlsink.DocumentColumn, Type: event.JSON})
	return d
}

// follow returns the shape that d asks for, with the field ids of sh wherever a column
// stays. It returns a lossError if the rows that were written under sh would be wrong.
func (sh *shape) follow(d description, e *event.Event, lastID *int, hasRows bool) (*shape, error) {
	next := &shape{Unfit: sh.Unfit, Document: d.document}
	names, added := map[string]bool{lakerow.Unfit: true}, ""
	for i := range d.columns {
		source := &d.columns[i]
		if names[source.Name] || source.Name == "" {
			return nil, halt("Iceberg cannot have a column %q here; leave it out or rename it", source.Name)
		}
		names[source.Name] = true
		c := column{Name: source.Name, Type: lakerow.TypeOf(source), SourceID: source.ID, SourceType: source.Type, SourcePrecision: source.Precision}
		if was := sh.predecessor(source, e.DDL); was != nil && c.continues(was) {
			c.ID, c.Label = was.ID, was.Label
		} else if was != nil && hasRows {
			return nil, lossError(fmt.Sprintf("has a column %q whose values may have changed with its type", c.Name))
		} else {
			*lastID++
			if c.ID, c.Label, added = *lastID, source.Name, source.Name; sh.Unfit != 0 {
				c.Label = fmt.Sprint(source.Name, "#", c.ID) // older rows may have another's value under its name
			}
		}
		next.Columns = append(next.Columns, c)
	}
	for _, name := range d.key {
		i := slices.IndexFunc(next.Columns, func(c column) bool { return c.Name == name })
		if i < 0 {
			return nil, halt("the key has a column %q that the schema lacks", name)
		}
		next.Key = append(next.Key, next.Columns[i].ID)
	}
	if sh.Unfit == 0 {
		*lastID++
		next.Unfit = *lastID
	}
	if sh.Unfit == 0 || !hasRows {
		return next, nil
	}
	if !slices.Equal(slices.Sorted(slices.Values(sh.Key)), slices.Sorted(slices.Values(next.Key))) || sh.Document != next.Document {
		return nil, lossError("has another key than its source now")
	}
	for _, was := range sh.Columns {
		switch {
		case next.index(was.ID) >= 0, was.SourceID != 0, e.DDL != nil:
		case added != "":
			return nil, lossError(fmt.Sprintf("has a column %q that its source may have renamed to %q", was.Name, added))
		case e.Source == "": // a host's next row may have it again
			next.Columns = append(next.Columns, was)
		}
	}
	return next, nil
}

// predecessor returns the column that source was before ddl, which may be nil.
func (sh *shape) predecessor(source *event.Column, ddl *event.SchemaChange) *column {
	name := source.Name
	if ddl != nil {
		for _, step := range ddl.Steps {
			if step.Kind == event.ColumnRenamed && step.Column == source.Name {
				name = step.Was
			} else if step.Kind == event.ColumnAdded && step.Column == source.Name && source.ID == 0 {
				return nil
			}
		}
	}
	for i, c := range sh.Columns {
		if identified := c.SourceID != 0 && source.ID != 0; identified && c.SourceID == source.ID || !identified && c.Name == name {
			return &sh.Columns[i]
		}
	}
	return nil
}

// continues reports whether the values of was can be read as c's. A source that has IDs
// reloads a table whose values have changed. Of another that is not known.
func (c *column) continues(was *column) bool {
	narrower := c.SourcePrecision < was.SourcePrecision && c.SourceType != event.Text && c.SourceType != event.Bytes
	if c.SourceID == 0 && (c.SourceType != was.SourceType || narrower) {
		return false
	}
	return c.Type == was.Type && (c.SourceType == event.Decimal) == (was.SourceType == event.Decimal) || promotes(was.Type, c.Type)
}

func promotes(from, to lakerow.Type) bool {
	return from.Kind == lakerow.Int && to.Kind == lakerow.Long || from.Kind == lakerow.Float && to.Kind == lakerow.Double ||
		from.Kind == lakerow.Decimal && to.Kind == lakerow.Decimal && from.Scale == to.Scale && from.Precision < to.Precision
}

func (sh *shape) index(id int) int {
	return slices.IndexFunc(sh.Columns, func(c column) bool { return c.ID == id })
}

func (sh *shape) equal(other *shape) bool {
	return slices.Equal(sh.Columns, other.Columns) && slices.Equal(sh.Key, other.Key) && sh.Unfit == other.Unfit && sh.Document == other.Document
}

func (sh *shape) fields() []lakerow.Field {
	var fields []lakerow.Field
	for _, c := range sh.Columns {
		source := &event.Column{Name: c.Name, Type: c.SourceType, Precision: c.SourcePrecision}
		fields = append(fields, lakerow.Field{ID: c.ID, Name: c.Name, Type: c.Type, Label: c.Label, Column: source})
	}
	return append(fields, lakerow.Field{ID: sh.Unfit, Name: lakerow.Unfit, Type: lakerow.Type{Kind: lakerow.JSON}})
}

func (sh *shape) icebergFields() (fields []iceberg.NestedField) {
	for _, f := range sh.fields() {
		fields = append(fields, iceberg.NestedField{ID: f.ID, Name: f.Name, Type: icebergType(f.Type)})
	}
	return fields
}

// matches allows for comments, and another order.
func (sh *shape) matches(schema *iceberg.Schema) bool {
	fields := sh.icebergFields()
	return schema.NumFields() == len(fields) && !slices.ContainsFunc(fields, func(want iceberg.NestedField) bool {
		f, ok := schema.FindFieldByID(want.ID)
		return !ok || f.Name != want.Name || f.Required || !f.Type.Equals(want.Type)
	})
}

func icebergType(t lakerow.Type) iceberg.Type {
	if t.Kind == lakerow.Decimal {
		return iceberg.DecimalTypeOf(t.Precision, t.Scale)
	}
	p := iceberg.PrimitiveTypes
	return [...]iceberg.Type{
		lakerow.String: p.String, lakerow.JSON: p.String, lakerow.Boolean: p.Bool, lakerow.Int: p.Int32, lakerow.Long: p.Int64,
		lakerow.Float: p.Float32, lakerow.Double: p.Float64, lakerow.Date: p.Date, lakerow.Time: p.Time,
		lakerow.Timestamp: p.Timestamp, lakerow.TimestampTZ: p.TimestampTz, lakerow.UUID: p.UUID, lakerow.Binary: p.Binary,
	}[t.Kind]
}
