package event

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// A Row is a row's values by column name. A value's Go type follows from its
// column's [Type]:
//
//	NULL                          nil
//	Bool                          bool
//	Int                           int64, or uint64 if Unsigned
//	Decimal                       json.Number, which may be NaN or an infinity
//	Float                         float64
//	Bytes                         []byte
//	Date, Timestamp, TimestampTZ  time.Time in UTC, or the server's text (infinity)
//	JSON                          json.RawMessage
//	Array                         []any
//	Struct                        Row
//	any other                     string
//
// A field with no column, or in a document with a value of another type, is
// as encoding/json decodes it, with numbers as json.Number.
type Row map[string]any

// Row decodes the change's row: After, or for a Delete, Before or else Key.
// The result shares no bytes with c. It is nil if there is no row.
func (c *Change) Row() (Row, error) {
	for _, image := range [...][]byte{c.After, c.Before, c.Key} {
		if len(image) > 0 {
			return c.Schema.Row(image)
		}
	}
	return nil, nil
}

// Row decodes one of a change's images. The schema may be nil.
func (s *Schema) Row(image []byte) (Row, error) {
	if s == nil {
		return decodeRow(image, nil, true)
	}
	return decodeRow(image, s.Columns, s.Open)
}

func decodeRow(image []byte, columns []Column, open bool) (Row, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(image, &fields); err != nil {
		return nil, fmt.Errorf("the row is not a JSON object: %w", err)
	}
	row := make(Row, len(fields))
	for i := range columns {
		c := &columns[i]
		raw, ok := fields[c.Name]
		if !ok {
			continue
		}
		if value, err := c.value(raw, open); err == nil {
			row[c.Name] = value
			delete(fields, c.Name)
		} else if !open {
			return nil, fmt.Errorf("column %q does not hold a %s", c.Name, c.Type)
		}
	}
	for name, raw := range fields {
		row[name] = untyped(raw)
	}
	return row, nil
}

func (c *Column) value(raw json.RawMessage, open bool) (any, error) {
	if string(raw) == "null" {
		return nil, nil
	}
	switch c.Type {
	case Bool:
		return unmarshal[bool](raw)
	case Int:
		if c.Unsigned {
			return unmarshal[uint64](raw)
		}
		return unmarshal[int64](raw)
	case Decimal:
		return number(raw)
	case Float:
		n, err := number(raw)
		if err != nil {
			return nil, err
		}
		return n.Float64()
	case Bytes:
		return unmarshal[[]byte](raw)
	case Date:
		return instant(raw, time.DateOnly)
	case Timestamp:
		return instant(raw, "2006-01-02T15:04:05")
	case TimestampTZ:
		return instant(raw, time.RFC3339)
	case JSON:
		return raw, nil
	case Array:
		return c.array(raw, open)
	case Struct:
		return decodeRow(raw, c.Fields, open)
	default:
		return unmarshal[string](raw)
	}
}

func (c *Column) array(raw json.RawMessage, open bool) (any, error) {
	if c.Elem == nil {
		return untyped(raw), nil
	}
	items, err := unmarshal[[]json.RawMessage](raw)
	values := make([]any, len(items))
	for i := 0; i < len(items) && err == nil; i++ {
		column := c.Elem
		if items[i][0] == '[' && column.Type != JSON && column.Type != Array {
			column = c // a further dimension
		}
		values[i], err = column.value(items[i], open)
	}
	return values, err
}

func number(raw json.RawMessage) (json.Number, error) {
	switch string(raw) {
	case `"NaN"`, `"Infinity"`, `"-Infinity"`:
		return json.Number(raw[1 : len(raw)-1]), nil
	}
	if raw[0] != '-' && (raw[0] < '0' || raw[0] > '9') {
		return "", strconv.ErrSyntax
	}
	return json.Number(raw), nil
}

func instant(raw json.RawMessage, layout string) (any, error) {
	s, err := unmarshal[string](raw)
	if t, notISO := time.Parse(layout, s); notISO == nil {
		return t.UTC(), nil
	}
	return s, err
}

// untyped decodes JSON that is known to be valid.
func untyped(raw json.RawMessage) (value any) {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	_ = d.Decode(&value)
	return value
}

func unmarshal[T any](raw json.RawMessage) (value T, err error) {
	err = json.Unmarshal(raw, &value)
	return value, err
}
