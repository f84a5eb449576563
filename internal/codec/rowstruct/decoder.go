package rowstruct

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
)

// A Row is one of a change's images, with what the change says of it.
type Row struct {
	JSON     []byte
	Image    event.Image
	Schema   *event.Schema // or nil
	Verbatim []event.Verbatim
}

// Of returns an image of c.
func Of(c *event.Change, image event.Image) Row {
	images := [...][]byte{event.ImageAfter: c.After, event.ImageBefore: c.Before, event.ImageKey: c.Key}
	return Row{images[image], image, c.Schema, c.Verbatim}
}

// OldKey returns the key that a row had before c moved it.
func OldKey(c *event.Change) Row {
	return Row{rowkey.Old(c), event.ImageBefore, c.Schema, c.Verbatim}
}

// value returns what the row has for a column, which is nil if its type is not known.
func (r *Row) value(column *event.Column, raw []byte) value {
	v := value{raw: raw, column: column}
	if column == nil {
		return v
	}
	if v.mysql = r.Schema.System == "mysql"; column.Type == event.JSON || column.Type == event.Text {
		for i := range r.Verbatim {
			if exact := &r.Verbatim[i]; exact.Image == r.Image && exact.Column == column.Name {
				v.verbatim = exact.Text
			}
		}
	}
	return v
}

// A Decoder fills values of type T. It is safe for concurrent use.
//
// A T that is no struct or pointer to one, or that decodes itself, is left to encoding/json.
type Decoder[T any] struct {
	shape    *shape
	byFields bool
	fields   []field

	mu       sync.Mutex
	bindings map[*event.Schema]binding
}

// A binding has the columns of one table by name.
type binding map[string]bound

type bound struct {
	column *event.Column
	field  *field // or nil
}

// maxBindings bounds the schemas that a Decoder remembers.
const maxBindings = 256

// New returns a Decoder.
func New[T any]() *Decoder[T] {
	t := reflect.TypeFor[T]()
	d := &Decoder[T]{shape: shapeOf(t, nil), bindings: map[*event.Schema]binding{}}
	if t = pointee(t); t.Kind() == reflect.Struct && !shapeOf(t, nil).unmarshals {
		d.byFields, d.fields = true, fieldsOf(t)
	}
	return d
}

// bind returns nil unless s says what each row holds.
func (d *Decoder[T]) bind(s *event.Schema) binding {
	if s == nil || s.Open {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.bindings[s]
	if b == nil {
		if len(d.bindings) == maxBindings {
			clear(d.bindings)
		}
		b = make(binding, len(s.Columns))
		for i := range s.Columns {
			b[s.Columns[i].Name] = bound{&s.Columns[i], fieldFor(d.fields, s.Columns[i].Name, s)}
		}
		d.bindings[s] = b
	}
	return b
}

var errForm = errors.New("it is not JSON of that form")

// Decode fills to, which must be zero. The result shares no bytes with row.
func (d *Decoder[T]) Decode(to *T, row Row) error {
	if !d.byFields {
		return decodeWhole(to, row.JSON)
	}
	b := d.bind(row.Schema)
	if b == nil && !json.Valid(row.JSON) {
		return errForm
	}
	root := reflect.ValueOf(to).Elem()
	if root.Kind() == reflect.Pointer {
		root.Set(reflect.New(root.Type().Elem()))
	}
	err := jsonx.Fields(row.JSON, func(name, raw []byte) error {
		c, listed := b[string(name)]
		if !listed {
			c.field = fieldFor(d.fields, string(name), row.Schema)
		}
		if f := c.field; f != nil && !f.shape.set(f.in(root), row.value(c.column, raw), f.tags) {
			return misfit(string(name), c.column, fmt.Sprintf("field %s, of type %s,", f.name, f.shape.Type))
		}
		return nil
	})
	if errors.Is(err, jsonx.ErrSyntax) {
		return errForm
	}
	return err
}

func misfit(name string, column *event.Column, place string) error {
	if column != nil && column.Native != "" {
		return fmt.Errorf("its %s cannot take the value of column %q, of type %s", place, name, column.Native)
	}
	return fmt.Errorf("its %s cannot take the value of column %q", place, name)
}

func decodeWhole[T any](to *T, row []byte) error {
	if unmarshal(row, to) {
		return nil
	}
	problem := errForm
	_ = jsonx.Fields(row, func(name, raw []byte) error { // what is no object has no column to blame
		if !unmarshal(WithField([]byte("{}"), name, raw), new(T)) {
			problem = misfit(string(name), nil, "field")
			return problem
		}
		return nil
	})
	return problem
}

// DecodeOver is Decode for a row that lacks some columns, whose values are those in held.
func (d *Decoder[T]) DecodeOver(to *T, row Row, held *T, columns []string) error {
	if !d.byFields {
		text, err := json.Marshal(held)
		if err != nil {
			return errors.New("the row that is held cannot be written as JSON")
		}
		_ = jsonx.Fields(text, func(name, raw []byte) error { // what is no object has no columns
			if slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, string(name)) }) {
				row.JSON = WithField(row.JSON, name, raw)
			}
			return nil
		})
		return decodeWhole(to, row.JSON)
	}
	if err := d.Decode(to, row); err != nil {
		return err
	}
	from := reflect.Indirect(reflect.ValueOf(held).Elem())
	for _, column := range columns {
		if f := fieldFor(d.fields, column, row.Schema); f != nil && from.IsValid() {
			if v, err := from.FieldByIndexErr(f.index); err == nil { // else it is in a nil struct
				f.in(reflect.ValueOf(to).Elem()).Set(v)
			}
		}
	}
	return nil
}

// DecodeKey is Decode for a key, and also takes a T that is the value of its one column.
func (d *Decoder[T]) DecodeKey(to *T, key Row) error {
	if d.isRow() {
		return d.Decode(to, key)
	}
	b := d.bind(key.Schema)
	return jsonx.Fields(key.JSON, func(name, raw []byte) error {
		if column := b[string(name)].column; !d.shape.set(reflect.ValueOf(to).Elem(), key.value(column, raw), tags{db: true}) {
			return misfit(string(name), column, "type")
		}
		return nil
	})
}

// isRow reports whether T, as a key, has a field for each column.
func (d *Decoder[T]) isRow() bool { return d.byFields && !d.shape.scans }

// FitsKey returns why DecodeKey would not tell the rows of a table apart, or nil.
func (d *Decoder[T]) FitsKey(s *event.Schema) error {
	switch {
	case s == nil || len(s.Key) == 0:
		return errors.New("the table has no key")
	case !d.isRow() && len(s.Key) > 1:
		return fmt.Errorf("the key has the columns %q, and so takes a struct with a field for each", s.Key)
	case !d.isRow():
		return nil
	}
	for _, column := range s.Key {
		if !d.Takes(s, column) {
			return fmt.Errorf("it has no field for the key's column %q", column)
		}
	}
	if blank := d.blank(s, s.Key); blank != nil {
		return fmt.Errorf("its fields %s are for none of the key's columns, %q", blank, s.Key)
	}
	return nil
}

// Fits returns which fields no column of a table would fill, or nil.
func (d *Decoder[T]) Fits(s *event.Schema) error {
	if s == nil || s.Open {
		return nil
	}
	var columns []string
	for i := range s.Columns {
		columns = append(columns, s.Columns[i].Name)
	}
	if blank := d.blank(s, columns); blank != nil {
		return fmt.Errorf(`its fields %s are for none of the columns %q; tag each db:"NAME", or db:"-" if it is to stay blank`, blank, columns)
	}
	return nil
}

func (d *Decoder[T]) blank(s *event.Schema, columns []string) (names []string) {
	filled := map[string]bool{} // by name, since a field may hide an embedded one
	for _, column := range columns {
		if f := fieldFor(d.fields, column, s); f != nil {
			filled[f.name] = true
		}
	}
	for i := range d.fields {
		if f := &d.fields[i]; !filled[f.name] && !f.optional {
			names = append(names, f.name)
		}
	}
	return names
}

// Takes reports whether a T has a use for a column. The schema may be nil.
func (d *Decoder[T]) Takes(s *event.Schema, column string) bool {
	return !d.byFields || fieldFor(d.fields, column, s) != nil
}

// unmarshal is json.Unmarshal, with every digit of a number that lands in an interface.
func unmarshal(text []byte, to any) bool {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return d.Decode(to) == nil && len(bytes.TrimSpace(text[d.InputOffset():])) == 0
}

// WithField returns a copy of a JSON object with one more field.
func WithField(object, name, value []byte) []byte {
	open := bytes.TrimSpace(bytes.TrimSuffix(bytes.TrimSpace(object), []byte("}")))
	b := slices.Clip(open)
	if len(open) > 1 {
		b = append(b, ',')
	}
	return append(append(append(jsonx.AppendString(b, name), ':'), value...), '}')
}
