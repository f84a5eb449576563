package parquetsink

import (
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/lakerow"
)

// The columns that every file starts with.
const (
	opField = iota
	positionField
	timeField
	// With a schema come these, and then the table's own.
	unchangedField
	beforeField
	unfitField
)

// With no schema the rest are the change's bytes.
const (
	rawKeyField = timeField + 1 + iota
	rawBeforeField
	rawAfterField
)

// firstOwnID is the field id of opField, far above that of any source's column.
const firstOwnID = 1 << 30

// fieldsOf returns the columns of a file for rows of s, which may be nil.
func fieldsOf(s *event.Schema) []lakerow.Field {
	own := func(name string, kind lakerow.Kind, required bool) lakerow.Field {
		return lakerow.Field{Name: name, Type: lakerow.Type{Kind: kind}, Required: required}
	}
	fields := []lakerow.Field{own("_op", lakerow.String, true), own("_position", lakerow.Long, true), own("_time", lakerow.TimestampTZ, true)}
	if s == nil {
		return append(fields, own("key", lakerow.Binary, false), own("before", lakerow.Binary, false), own("after", lakerow.Binary, false))
	}
	fields = append(fields, own("_unchanged", lakerow.JSON, false), own("_before", lakerow.JSON, false), own(lakerow.Unfit, lakerow.JSON, false))
	identified := !slices.ContainsFunc(s.Columns, func(c event.Column) bool { return c.ID == 0 })

	// Most readers take two names that differ in letter case for one.
	taken, wanted := map[string]bool{dayColumn: true, "": true}, map[string]bool{}
	for i := range fields {
		if taken[fields[i].Name] = true; identified {
			fields[i].ID = firstOwnID + i
		}
	}
	for i := range s.Columns {
		wanted[strings.ToLower(s.Columns[i].Name)] = true
	}
	for i := range s.Columns {
		c := &s.Columns[i]
		f := lakerow.Field{Name: c.Name, Type: lakerow.TypeOf(c), Column: c, Label: c.Name}
		for taken[strings.ToLower(f.Name)] || f.Name != c.Name && wanted[strings.ToLower(f.Name)] {
			f.Name += "_"
		}
		if taken[strings.ToLower(f.Name)] = true; identified {
			f.ID = c.ID
		}
		fields = append(fields, f)
	}
	return fields
}

// sameShape reports whether rows of a and b can be in one file.
func sameShape(a, b *event.Schema) bool {
	return a == b || a != nil && b != nil && slices.EqualFunc(a.Columns, b.Columns, func(x, y event.Column) bool {
		return x.Name == y.Name && x.ID == y.ID && x.Type == y.Type && lakerow.TypeOf(&x) == lakerow.TypeOf(&y)
	})
}

// A filler turns rows into the values of fields.
type filler struct {
	fields []lakerow.Field
	codec  *lakerow.Codec // nil with no schema
	ops    [event.Truncate + 1]parquet.Value
}

func newFiller(s *event.Schema, fields []lakerow.Field) *filler {
	f := &filler{fields: fields}
	if s != nil {
		f.codec = lakerow.NewCodec(fields, unfitField)
	}
	for op := event.Insert; op.Valid(); op++ {
		f.ops[op] = fields[opField].At(opField, parquet.ByteArrayValue([]byte(op.String())))
	}
	return f
}

// fill sets all of values. They are valid until reset, and while r's bytes are.
func (f *filler) fill(values parquet.Row, r *row) {
	setBytes := func(i int, b []byte) {
		var v parquet.Value
		if len(b) > 0 {
			v = parquet.ByteArrayValue(b)
		}
		values[i] = f.fields[i].At(i, v)
	}
	if f.codec == nil {
		setBytes(rawKeyField, r.extra)
		setBytes(rawBeforeField, r.before)
		setBytes(rawAfterField, r.image)
	} else {
		if f.codec.Decode(values, r.image, r.which, r.verbatim) != nil {
			// Only a host can send such a row. It is kept, and holds up no other.
			_ = f.codec.Decode(values, nil, r.which, nil) // no image, no error
			setBytes(unfitField, append(jsonx.AppendBytes([]byte(`{"":{"verbatim_base64":`), r.image), "}}"...))
		}
		if len(r.extra) > 0 {
			setBytes(unchangedField, r.extra)
		}
		if len(r.before) > 0 {
			setBytes(beforeField, r.before)
		}
	}
	values[opField] = f.ops[r.op]
	// A required column's writer looks at no levels.
	values[positionField], values[timeField] = parquet.Int64Value(int64(r.position)), parquet.Int64Value(r.micros)
}

func (f *filler) reset() {
	if f.codec != nil {
		f.codec.Reset()
	}
}
