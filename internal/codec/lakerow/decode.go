package lakerow

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

// A Codec converts the rows of one schema. It is for one goroutine at a time.
type Codec struct {
	fields []Field
	unfit  int
	nulls  parquet.Row

	// These have an entry for each field with a Column.
	sourced []int    // its index in fields
	labels  []string // what comes before its value in an image
	raw     [][]byte // its JSON in the image at hand, or nil
	byName  map[string]int

	arena []byte // the bytes of values that are not in their image
	rest  []byte // the members of Unfit for the image at hand, each after a comma
}

// NewCodec returns a Codec for rows of fields, of which fields[unfit] is [Unfit].
// It is fastest if they are in the order of the source's columns.
func NewCodec(fields []Field, unfit int) *Codec {
	c := &Codec{fields: fields, unfit: unfit, byName: map[string]int{}}
	for i, f := range fields {
		if c.nulls = append(c.nulls, f.At(i, parquet.Value{})); f.Column != nil {
			c.byName[f.Column.Name] = len(c.sourced)
			c.labels = append(c.labels, jsonx.Label(len(c.sourced), f.Column.Name))
			c.sourced = append(c.sourced, i)
		}
	}
	c.raw = make([][]byte, len(c.sourced))
	return c
}

// Reset ends the life of all the values that Decode has returned.
func (c *Codec) Reset() {
	const keep = 1 << 20
	clear(c.raw)
	if c.arena = c.arena[:0]; cap(c.arena) > keep || cap(c.rest) > keep {
		c.arena, c.rest = nil, nil
	}
}

// Decode fills row, which has a place for each field, from one of a change's images.
// What the image lacks is NULL, and so are the destination's own fields. The values
// point into image and verbatim, or are valid until [Codec.Reset].
func (c *Codec) Decode(row parquet.Row, image []byte, which event.Image, verbatim []event.Verbatim) error {
	c.rest = c.rest[:0]
	if !jsonx.Values(c.raw, image, c.labels) {
		if err := c.split(image); err != nil {
			return err
		}
	}
	copy(row, c.nulls)
	for n, i := range c.sourced {
		f, v, raw := &c.fields[i], &row[i], c.raw[n]
		if raw == nil {
			continue
		}
		switch text, isVerbatim := findVerbatim(verbatim, which, f.Column.Name); {
		case isVerbatim:
			c.setVerbatim(v, f, raw, text)
			*v = f.At(i, *v)
		case jsonx.IsNull(raw):
		case c.set(v, f, raw):
			*v = f.At(i, *v)
		default:
			c.rest, *v = append(c.member(f), raw...), f.At(i, *v)
		}
	}
	if len(c.rest) > 0 {
		c.rest[0] = '{'
		row[c.unfit] = c.fields[c.unfit].At(c.unfit, parquet.ByteArrayValue(c.keep(append(append(c.arena, c.rest...), '}'))))
	}
	return nil
}

// At returns v as a value of f, the ith field of its row.
func (f *Field) At(i int, v parquet.Value) parquet.Value {
	if f.Required || v.IsNull() {
		return v.Level(0, 0, i)
	}
	return v.Level(0, 1, i)
}

// split finds the values of an image that does not have just the expected ones.
func (c *Codec) split(image []byte) error {
	if clear(c.raw); len(image) == 0 {
		return nil
	}
	err := jsonx.Fields(image, func(name, value []byte) error {
		if n, ok := c.byName[string(name)]; ok {
			c.raw[n] = value
		} else {
			c.rest = append(append(jsonx.AppendString(append(c.rest, ','), name), ':'), value...)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("the row is not a JSON object: %w", err)
	}
	return nil
}

func findVerbatim(all []event.Verbatim, image event.Image, column string) (text []byte, ok bool) {
	for i := range all {
		if all[i].Image == image && all[i].Column == column {
			return all[i].Text, true
		}
	}
	return nil, false
}

// The keys of a verbatim value in Unfit.
const verbatimText, verbatimBase64 = `{"verbatim":`, `{"verbatim_base64":`

func (c *Codec) setVerbatim(v *parquet.Value, f *Field, raw, text []byte) {
	switch {
	case !utf8.Valid(text):
		c.rest = append(jsonx.AppendBytes(append(c.member(f), verbatimBase64...), text), '}')
	case f.Column.Type == event.JSON && spells(text, raw):
		*v = parquet.ByteArrayValue(text)
		return
	default:
		c.rest = append(jsonx.AppendString(append(c.member(f), verbatimText...), text), '}')
	}
	c.set(v, f, raw)
}

// spells reports whether text is the JSON raw, but for spacing.
func spells(text, raw []byte) bool {
	compact, ok := jsonx.AppendCompact(nil, text)
	return ok && bytes.Equal(compact, raw)
}

// member starts f's member of Unfit.
func (c *Codec) member(f *Field) []byte {
	return append(jsonx.AppendString(append(c.rest, ','), cmp.Or(f.Label, f.Name)), ':')
}

// keep takes the arena with a value appended, and returns that value.
func (c *Codec) keep(grown []byte) []byte {
	value := grown[len(c.arena):]
	c.arena = grown
	return value
}

// set converts JSON that is not null. If that is not exact, v gets the nearest value
// or stays NULL. It sets v in place because a Value is slow to pass around.
func (c *Codec) set(v *parquet.Value, f *Field, raw []byte) (exact bool) {
	switch f.Type.Kind {
	case JSON:
		*v, exact = parquet.ByteArrayValue(raw), true
	case Boolean:
		if exact = string(raw) == "true" || string(raw) == "false"; exact {
			*v = parquet.BooleanValue(raw[0] == 't')
		}
	case Int:
		if n, ok := parseInteger(raw); ok && n == int64(int32(n)) {
			*v, exact = parquet.Int32Value(int32(n)), true
		}
	case Long:
		if n, ok := parseInteger(raw); ok {
			*v, exact = parquet.Int64Value(n), true
		}
	case Float, Double:
		return setFloat(v, f, raw)
	case Decimal:
		return c.setDecimal(v, f.Type, raw)
	default:
		if len(raw) < len(`""`) || raw[0] != '"' {
			// A decimal with no limit is a String.
			if exact = f.Column.Type == event.Decimal && (raw[0] == '-' || raw[0]-'0' <= 9); exact {
				*v = parquet.ByteArrayValue(raw)
			}
		} else if text := raw[1 : len(raw)-1]; bytes.IndexByte(text, '\\') < 0 {
			return c.setText(v, f, text)
		} else if grown, err := jsonx.AppendUnquoted(c.arena, raw); err == nil {
			return c.setText(v, f, c.keep(grown))
		}
	}
	return exact
}

func isNonNumber(text []byte) bool {
	return string(text) == "NaN" || string(text) == "Infinity" || string(text) == "-Infinity"
}

func setFloat(v *parquet.Value, f *Field, raw []byte) (exact bool) {
	if text := bytes.Trim(raw, `"`); isNonNumber(text) {
		raw = text
	}
	x, err := strconv.ParseFloat(string(raw), floatBits(f))
	switch {
	case err != nil:
		return false
	case f.Type.Kind == Float:
		*v = parquet.FloatValue(float32(x))
	default:
		*v = parquet.DoubleValue(x)
	}
	return true
}

func floatBits(f *Field) int {
	if f.Type.Kind == Float || f.Column.Precision == 32 {
		return 32
	}
	return 64
}

func (c *Codec) setDecimal(v *parquet.Value, t Type, raw []byte) (exact bool) {
	switch n, ok := parseDecimal(raw, t); {
	case !ok:
		return false
	case t.Precision <= int32Digits:
		*v = parquet.Int32Value(int32(n.lo))
	case t.Precision <= int64Digits:
		*v = parquet.Int64Value(int64(n.lo))
	default:
		*v = parquet.FixedLenByteArrayValue(c.keep(n.appendLow(c.arena, decimalBytes(t.Precision))))
	}
	return true
}

// setText converts the text of a JSON string.
func (c *Codec) setText(v *parquet.Value, f *Field, text []byte) (exact bool) {
	switch f.Type.Kind {
	case Binary:
		if grown, err := base64.StdEncoding.AppendDecode(c.arena, text); err == nil {
			*v, exact = parquet.ByteArrayValue(c.keep(grown)), true
		}
	case UUID:
		if id, err := uuid.ParseBytes(text); err == nil {
			*v, exact = parquet.FixedLenByteArrayValue(c.keep(append(c.arena, id[:]...))), true
		}
	case Time:
		if micros, ok := parseClock(text); ok {
			*v, exact = parquet.Int64Value(micros), true
		}
	case Date:
		if days, ok := parseDate(text); ok {
			*v, exact = parquet.Int32Value(int32(days)), true
		} else if micros, ok := beyond(text); ok {
			*v = parquet.Int32Value(int32(micros / microsPerDay))
		}
	case Timestamp, TimestampTZ:
		if micros, ok := parseTimestamp(text, f.Type.Kind == TimestampTZ); ok {
			*v, exact = parquet.Int64Value(micros), true
		} else if micros, ok := beyond(text); ok {
			*v = parquet.Int64Value(micros)
		}
	default:
		if exact = f.Column.Type != event.Decimal || isNonNumber(text); exact {
			*v = parquet.ByteArrayValue(text)
		}
	}
	return exact
}
