package pgsink

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
)

// A form says how a column's JSON becomes the text that its type reads.
type form struct {
	kind      formKind
	array     bool // of kind
	delimiter byte // between an array's elements
	jsonb     bool // which, unlike json, cannot hold \u0000
	verbatim  bool // the source's own text means the same here
	declared  bool // by a schema, and not inferred
}

type formKind uint8

const (
	plainForm formKind = iota // a string's text, or any other JSON as it is
	jsonForm                  // the JSON as it is
	bytesForm                 // base64 to hex
	dateForm                  // plain, from a database that allows 0000-00-00
)

// formOf returns the form for a target type and the source's column, if known.
func formOf(base string, source *event.Column, system string) form {
	f := form{delimiter: ',', declared: source != nil}
	base, f.array = strings.CutSuffix(base, "[]")
	if source != nil {
		f.verbatim = source.Type == event.JSON || source.Type == event.Text ||
			system == "postgres" && base != "json" && base != "jsonb" || system == "postgres" && f.array
		if f.array && source.Elem != nil {
			source = source.Elem
		}
	}
	is := func(t event.Type) bool { return source != nil && source.Type == t }
	f.jsonb = base == "jsonb"
	switch {
	case is(event.JSON), (f.jsonb || base == "json") && !is(event.Text):
		f.kind = jsonForm
	case base == "bytea" && (source == nil || is(event.Bytes)):
		f.kind = bytesForm
	case system == "mysql" && (base == "date" || strings.HasPrefix(base, "timestamp")):
		f.kind = dateForm
	case base == "box":
		f.delimiter = ';'
	}
	return f
}

func (enc *encoder) appendCell(dst []byte, f *form, v value) (_ []byte, err error) {
	text, ok := v.verbatim, true
	switch {
	case v.kept:
		return append(dst, keptCell...), nil
	case text != nil && f.verbatim:
	case v.json == nil || jsonx.IsNull(v.json):
		return append(dst, nullCell...), nil
	case f.array && v.json[0] == '[':
		enc.text, err = enc.appendArray(enc.text[:0], f, v.json)
		text = enc.text
	case f.kind == plainForm && f.declared && v.json[0] != '{' && v.json[0] != '[' && bytes.IndexByte(v.json, '\\') < 0:
		// The common case: nothing to unescape, and so nothing to escape.
		if v.json[0] == '"' && len(v.json) > 1 {
			return append(dst, v.json[1:len(v.json)-1]...), nil
		}
		return append(dst, v.json...), nil
	default:
		enc.text, ok, err = enc.appendScalar(enc.text[:0], f, v.json)
		text = enc.text
	}
	if err == nil && ok {
		text, err = enc.fitText(text, f)
	}
	if !ok {
		return append(dst, nullCell...), err
	}
	return appendEscaped(dst, text), err
}

// appendScalar appends a value's text, or reports false for NULL.
func (enc *encoder) appendScalar(dst []byte, f *form, json []byte) (_ []byte, ok bool, err error) {
	if f.kind == jsonForm || json[0] != '"' {
		return append(dst, json...), true, nil
	}
	text, err := jsonx.Unquote(nil, json)
	if err != nil {
		return dst, false, refuse("%w", err)
	}
	switch f.kind {
	case bytesForm:
		if text, err = base64.StdEncoding.AppendDecode(nil, text); err != nil {
			return dst, false, refuse("the value for a bytea is not base64")
		}
		return hex.AppendEncode(append(dst, `\x`...), text), true, nil
	case dateForm:
		if day, err := time.Parse(time.DateOnly, string(text[:min(len(text), len(time.DateOnly))])); err != nil || day.Year() == 0 {
			return dst, false, enc.unfit("the date "+string(text), "NULL")
		}
	}
	return append(dst, text...), true, nil
}

func (enc *encoder) appendArray(dst []byte, f *form, json []byte) ([]byte, error) {
	dst = append(dst, '{')
	start := len(dst)
	var text []byte
	err := jsonx.Elements(json, func(elem []byte) (err error) {
		if len(dst) > start {
			dst = append(dst, f.delimiter)
		}
		if elem[0] == '[' {
			dst, err = enc.appendArray(dst, f, elem)
			return err
		}
		ok := !jsonx.IsNull(elem)
		if ok {
			text, ok, err = enc.appendScalar(text[:0], f, elem)
		}
		if ok {
			text, err = enc.fitText(text, &form{jsonb: f.jsonb})
		}
		if !ok || err != nil {
			dst = append(dst, "NULL"...)
			return err
		}
		dst = append(dst, '"')
		for _, c := range text {
			if c == '"' || c == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, c)
		}
		dst = append(dst, '"')
		return nil
	})
	if err != nil {
		return dst, refuse("%w", err)
	}
	return append(dst, '}'), nil
}

const replacement = string(utf8.RuneError)

// fitText deals with the characters that PostgreSQL cannot store.
func (enc *encoder) fitText(text []byte, f *form) (_ []byte, err error) {
	if bytes.IndexByte(text, 0) >= 0 {
		text, err = bytes.ReplaceAll(text, []byte{0}, []byte(replacement)), enc.unfit("a NUL character", "U+FFFD")
	}
	if !enc.anyBytes && !utf8.Valid(text) {
		text, err = bytes.ToValidUTF8(text, []byte(replacement)), enc.unfit("text that is not UTF-8", "U+FFFD")
	}
	if f.jsonb && !f.array && bytes.Contains(text, []byte(`\u0000`)) {
		// The first pair keeps an escaped backslash from starting a match.
		fit := strings.NewReplacer(`\\`, `\\`, `\u0000`, `\ufffd`).Replace(string(text))
		if fit != string(text) {
			text, err = []byte(fit), enc.unfit("a NUL character", "U+FFFD")
		}
	}
	return text, err
}

func (enc *encoder) unfit(what, substitute string) error {
	if enc.replace {
		return nil
	}
	return refuse("PostgreSQL cannot store %s; set on_unfit=replace to store %s in its place", what, substitute)
}
