package dbz

import (
	"fmt"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
)

// A row maps a list of columns, and holds the values that it last read.
type row struct {
	columns []column
	labels  [][]byte // "name":
	index   map[string]int
	values  [][]byte // nil for a column that the object lacked
	spelled []int    // the columns whose value is the database's own text
}

func (c *Config) mapRow(system string, columns []event.Column) *row {
	r := &row{index: map[string]int{}, values: make([][]byte, len(columns))}
	for i, from := range columns {
		r.columns = append(r.columns, c.mapColumn(system, from))
		r.labels = append(r.labels, append(jsonx.AppendString(comma(nil, i), from.Name), ':'))
		r.index[from.Name] = i
	}
	return r
}

func (r *row) schema(name string) connectSchema {
	s := structure(name, 0)
	for _, c := range r.columns {
		s.fields = append(s.fields, c.schema)
	}
	return s
}

// read takes each value from the last of the objects that has it.
func (r *row) read(objects ...[]byte) error {
	clear(r.values)
	r.spelled = r.spelled[:0]
	for _, object := range objects {
		if len(object) == 0 {
			continue
		}
		next := 0 // fields nearly always come in the columns' order
		if err := jsonx.Fields(object, func(name, value []byte) error {
			i, ok := next, next < len(r.columns) && r.columns[next].schema.field == string(name)
			if !ok {
				i, ok = r.index[string(name)]
			}
			if ok {
				r.values[i], next = value, i+1
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// respell takes documents as the database wrote them, which tells a JSON null
// from NULL and keeps the spacing of PostgreSQL's json.
func (r *row) respell(values []event.Verbatim, image event.Image) {
	for _, v := range values {
		if i, ok := r.index[v.Column]; ok && v.Image == image && r.columns[i].document {
			r.values[i], r.spelled = v.Text, append(r.spelled, i)
		}
	}
}

// appendObject appends every column. For one that has no value, notSent may
// say that the database has a value and did not send it.
func (r *row) appendObject(dst []byte, notSent func(name string) bool) (_ []byte, err error) {
	dst = append(dst, '{')
	for i := range r.columns {
		c := &r.columns[i]
		dst = append(dst, r.labels[i]...)
		if r.values[i] == nil && c.unavailable != nil && notSent != nil && notSent(c.schema.field) {
			dst = append(dst, c.unavailable...)
		} else if c.document && slices.Contains(r.spelled, i) {
			dst = jsonx.AppendString(dst, r.values[i])
		} else if dst, err = c.appendValue(dst, r.values[i]); err != nil {
			return dst, fmt.Errorf("column %q: %w", c.schema.field, err)
		}
	}
	return append(dst, '}'), nil
}

// complete reports whether every column has a value.
func (r *row) complete() bool {
	for _, v := range r.values {
		if v == nil {
			return false
		}
	}
	return true
}
