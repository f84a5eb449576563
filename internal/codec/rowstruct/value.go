package rowstruct

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

// A value is one column of a row, or an element of that.
type value struct {
	raw      []byte        // its JSON
	column   *event.Column // nil if its type is not known
	verbatim []byte        // a JSON or text column's own bytes, if they say more
	mysql    bool
}

func (v value) is(t event.Type) bool { return v.column != nil && v.column.Type == t }

// null reports SQL's NULL, as opposed to a document that is JSON's.
func (v value) null() bool { return jsonx.IsNull(v.raw) && v.verbatim == nil }

// element returns one of an array's.
func (v value) element(raw []byte) value {
	elem := v.column.Elem
	if elem != nil && raw[0] == '[' && elem.Type != event.JSON && elem.Type != event.Array {
		elem = v.column // a further dimension
	}
	return value{raw: raw, column: elem, mysql: v.mysql}
}

// scanner is sql.Scanner.
type scanner interface{ Scan(src any) error }

// A shape is a type, with what reflection would else find out for each value.
type shape struct {
	reflect.Type
	scans      bool   // it is a scanner
	unmarshals bool   // encoding/json leaves it to a method
	elem       *shape // of a pointer or a slice
	bound      *shape // of a range
}

// shapeOf takes the shapes that are being made, since a type may hold itself.
func shapeOf(t reflect.Type, making map[reflect.Type]*shape) *shape {
	if s := making[t]; s != nil {
		return s
	}
	p := reflect.PointerTo(t)
	s := &shape{
		Type: t, scans: p.Implements(reflect.TypeFor[scanner]()),
		unmarshals: p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()),
	}
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		if making == nil {
			making = map[reflect.Type]*shape{}
		}
		making[t] = s
		s.elem = shapeOf(t.Elem(), making)
	} else if bound, isRange := boundOf(t); isRange {
		s.bound = shapeOf(bound, making)
	}
	return s
}

func (s *shape) holdsBytes() bool { return s.Kind() == reflect.Slice && s.elem.Kind() == reflect.Uint8 }

// set puts v into to, and reports whether it fits.
func (s *shape) set(to reflect.Value, v value, t tags) bool {
	switch {
	case s.Kind() == reflect.Pointer:
		if jsonx.IsNull(v.raw) {
			return true
		}
		to.Set(reflect.New(s.Elem()))
		return s.elem.set(to.Elem(), v, t)
	case v.column == nil:
		return s.fromJSON(to, v, t) || s.fromDriver(to, v)
	case s.scans:
		// Unless it was made for JSON too, its refusal stands.
		return s.fromDriver(to, v) || (t.json || s.unmarshals) && s.fromJSON(to, v, t)
	case v.is(event.Array) && s.Kind() == reflect.Slice && !s.unmarshals && !v.null():
		return s.setElements(to, v, t)
	case s.holdsBytes() && !s.unmarshals && t.json && v.is(event.Text):
		// Base64 or an error: falling back would garble just those texts that look like it.
		return s.fromJSON(to, v, t)
	case s.prefersText(v, t):
		return s.fromDriver(to, v) || s.fromJSON(to, v, t)
	}
	return s.fromJSON(to, v, t) || s.fromDriver(to, v)
}

// prefersText reports whether to take a value's text where encoding/json would take
// something else: the base64 of bytes, a document's string, or a text as if it were base64.
func (s *shape) prefersText(v value, t tags) bool {
	switch {
	case s.Type == rawMessageType:
		return t.db
	case s.unmarshals:
		return false
	case s.holdsBytes():
		return true
	}
	return s.Kind() == reflect.String && t.db && (v.is(event.Bytes) || v.is(event.JSON) || v.verbatim != nil)
}

func (s *shape) setElements(to reflect.Value, v value, t tags) bool {
	to.Set(reflect.MakeSlice(s.Type, 0, 0))
	t.quoted = false
	return jsonx.Elements(v.raw, func(raw []byte) error {
		n := to.Len()
		to.Grow(1)
		to.SetLen(n + 1)
		if !s.elem.set(to.Index(n), v.element(raw), t) {
			return errForm
		}
		return nil
	}) == nil
}

// fromJSON does what encoding/json does. After a failure, to is zero.
func (s *shape) fromJSON(to reflect.Value, v value, t tags) bool {
	raw := v.raw
	if t.quoted && raw[0] == '"' && (s.Kind() == reflect.String || s.Kind() <= reflect.Float64) {
		if raw, _ = jsonx.Unquote(nil, raw); len(raw) == 0 {
			return false
		}
	}
	if !s.unmarshals && (jsonx.IsNull(raw) || s.setPlain(to, raw)) || unmarshal(raw, to.Addr().Interface()) {
		return true
	}
	to.SetZero()
	return false
}

// setPlain is a short cut for the values that most rows are made of.
func (s *shape) setPlain(to reflect.Value, raw []byte) bool {
	switch s.Kind() {
	case reflect.String:
		text, err := jsonx.Unquote(nil, raw)
		if err != nil || s.Type == numberType || !utf8.Valid(text) {
			return false
		}
		to.SetString(string(text))
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		n, err := strconv.ParseInt(string(raw), 10, s.Bits())
		if err != nil {
			return false
		}
		to.SetInt(n)
	case reflect.Float32, reflect.Float64:
		f, err := strconv.ParseFloat(string(raw), s.Bits())
		if err != nil {
			return false
		}
		to.SetFloat(f)
	case reflect.Bool:
		to.SetBool(string(raw) == "true")
		return to.Bool() || string(raw) == "false"
	default:
		return false
	}
	return true
}
