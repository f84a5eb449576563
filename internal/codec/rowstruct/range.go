package rowstruct

import (
	"reflect"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

// The values of a pgtype.BoundType.
const (
	inclusive = 'i'
	exclusive = 'e'
	unbounded = 'U'
	empty     = 'E'
)

// boundOf returns the T of a pgtype.Range[T]. That has no Scan, and is known by its name
// so that no driver is linked.
func boundOf(t reflect.Type) (_ reflect.Type, isRange bool) {
	if t.PkgPath() != "github.com/jackc/pgx/v5/pgtype" || !strings.HasPrefix(t.Name(), "Range[") {
		return nil, false
	}
	lower, isRange := t.FieldByName("Lower")
	return lower.Type, isRange
}

// setRange reads the range that text starts with, as PostgreSQL writes it.
func (s *shape) setRange(to reflect.Value, text string) (rest string, ok bool) {
	to.FieldByName("Valid").SetBool(true)
	if rest, isEmpty := strings.CutPrefix(text, "empty"); isEmpty {
		to.FieldByName("LowerType").SetUint(empty)
		to.FieldByName("UpperType").SetUint(empty)
		return rest, true
	}
	if text == "" || text[0] != '[' && text[0] != '(' {
		return "", false
	}
	lower, rest := cutBound(text[1:])
	if !strings.HasPrefix(rest, ",") {
		return "", false
	}
	upper, rest := cutBound(rest[1:])
	if rest == "" || rest[0] == ',' {
		return "", false
	}
	return rest[1:], s.setBound(to, "Lower", lower, text[0] == '[') && s.setBound(to, "Upper", upper, rest[0] == ']')
}

// cutBound returns the bound that text starts with, or nil if there is none.
func cutBound(text string) (bound []byte, rest string) {
	quoted := false
	for i := 0; i < len(text); i++ {
		c := text[i]
		if !quoted && (c == ',' || c == ']' || c == ')') {
			return bound, text[i:]
		}
		if bound == nil {
			bound = []byte{}
		}
		switch doubled := quoted && i+1 < len(text) && text[i+1] == c; {
		case doubled && (c == '"' || c == '\\'):
			bound = append(bound, c)
			i++
		case c == '"':
			quoted = !quoted
		default:
			bound = append(bound, c)
		}
	}
	return nil, ""
}

var boundColumn = &event.Column{Type: event.Text}

func (s *shape) setBound(to reflect.Value, side string, bound []byte, included bool) bool {
	switch kind := to.FieldByName(side + "Type"); {
	case bound == nil:
		kind.SetUint(unbounded)
		return true
	case included:
		kind.SetUint(inclusive)
	default:
		kind.SetUint(exclusive)
	}
	return s.bound.set(to.FieldByName(side), value{raw: jsonx.AppendString(nil, bound), column: boundColumn}, tags{db: true})
}

// setRanges reads a multirange.
func (s *shape) setRanges(to reflect.Value, text string) bool {
	to.Set(reflect.MakeSlice(s.Type, 0, 0))
	rest, ok := strings.CutPrefix(text, "{")
	for ok && rest != "}" {
		one := reflect.New(s.Elem()).Elem()
		rest, ok = s.elem.setRange(one, strings.TrimPrefix(rest, ","))
		to.Set(reflect.Append(to, one))
	}
	return ok
}
