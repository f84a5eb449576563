package jsonx

import (
	"bytes"
	"encoding/json"
	"errors"
)

// ErrSyntax reports bytes that are not the JSON that was asked for.
var ErrSyntax = errors.New("malformed JSON")

// Fields calls visit with the unquoted name and the raw value of each field
// of object, in order. It checks only the structure that it walks; run
// json.Valid first on bytes that no source wrote.
func Fields(object []byte, visit func(name, value []byte) error) error {
	return walk(object, '{', '}', func(b []byte) ([]byte, error) {
		quoted, b := cutValue(b)
		name, err := Unquote(nil, quoted)
		if err != nil || len(b) == 0 || b[0] != ':' {
			return nil, ErrSyntax
		}
		value, b := cutValue(skipSpace(b[1:]))
		if len(value) == 0 {
			return nil, ErrSyntax
		}
		return b, visit(name, value)
	})
}

// Elements calls visit with the raw value of each element of array.
func Elements(array []byte, visit func(value []byte) error) error {
	return walk(array, '[', ']', func(b []byte) ([]byte, error) {
		value, b := cutValue(b)
		if len(value) == 0 {
			return nil, ErrSyntax
		}
		return b, visit(value)
	})
}

// Unquote returns the text of a JSON string. That is a part of quoted if it
// has no escapes, and otherwise overwrites scratch.
func Unquote(scratch, quoted []byte) ([]byte, error) {
	if len(quoted) < 2 || quoted[0] != '"' || quoted[len(quoted)-1] != '"' {
		return nil, ErrSyntax
	}
	if text := quoted[1 : len(quoted)-1]; bytes.IndexByte(text, '\\') < 0 {
		return text, nil
	}
	var text string
	if json.Unmarshal(quoted, &text) != nil {
		return nil, ErrSyntax
	}
	return append(scratch[:0], text...), nil
}

// IsNull reports whether a raw value is null.
func IsNull(value []byte) bool { return string(value) == "null" }

// walk calls member at the start of each member; it returns what follows.
func walk(b []byte, opener, closer byte, member func([]byte) ([]byte, error)) (err error) {
	if b = skipSpace(b); len(b) == 0 || b[0] != opener {
		return ErrSyntax
	}
	b = skipSpace(b[1:])
	for more := len(b) > 0 && b[0] != closer; more; {
		if b, err = member(b); err != nil {
			return err
		}
		if more = len(b) > 0 && b[0] == ','; more {
			b = skipSpace(b[1:])
		}
	}
	if len(b) == 0 || b[0] != closer || len(skipSpace(b[1:])) > 0 {
		return ErrSyntax
	}
	return nil
}

// cutValue splits b after its first value, which is empty if it never ends.
func cutValue(b []byte) (value, rest []byte) {
	depth := 0
	for i := 0; i < len(b); i++ {
		switch b[i] {
		case '"':
			for i++; i < len(b) && b[i] != '"'; i++ {
				if b[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return b[:i], b[i:]
			}
		case ',', ':', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return b[:i], skipSpace(b[i:])
			}
		}
	}
	return nil, nil
}

func skipSpace(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\n' || b[0] == '\t' || b[0] == '\r') {
		b = b[1:]
	}
	return b
}
