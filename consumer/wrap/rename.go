package wrap

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/columns"
)

// RenameTables gives tables other names, in the event and in its schema.
//
//	"public.orders": "sales.orders"  one table
//	"orders":        "purchases"     in any schema, which it keeps
//	"public.*":      "archive.*"     the text that * stands for is carried over
//
// A name without * wins over a pattern, and a longer one over a shorter.
func RenameTables(c consumer.Consumer, names map[string]string) (consumer.Consumer, error) {
	for from, to := range names {
		if stars := strings.Count(from, "*"); from == "" || to == "" || stars > 1 || strings.Count(to, "*") > stars {
			return nil, fmt.Errorf("rename %q to %q: write two names, or two patterns with one * each", from, to)
		}
	}
	r := renamer{names: maps.Clone(names), order: slices.SortedFunc(maps.Keys(names), func(a, b string) int {
		return cmp.Or(strings.Count(a, "*")-strings.Count(b, "*"), len(b)-len(a), strings.Compare(a, b))
	})}
	var known columns.Cache[renamed]
	plan := r.plan
	return &editor{next: c, name: "rename tables", edit: func(e *event.Event) error {
		to, err := known.Get(&e.Change, plan)
		e.Table, e.Schema = to.table, to.schema
		return err
	}}, nil
}

type renamer struct {
	names map[string]string
	order []string
}

type renamed struct {
	table  string
	schema *event.Schema
}

func (r renamer) plan(table string, s *event.Schema) (renamed, error) {
	to := r.name(table)
	if to == table || s == nil {
		return renamed{to, s}, nil
	}
	s = s.Clone()
	qualifier, name, qualified := strings.Cut(to, ".")
	switch {
	case !qualified:
		s.Namespace, s.Name = "", to
	case s.Namespace == "" && table == s.Database+"."+s.Name: // MySQL has no schemas
		s.Database, s.Name = qualifier, name
	default:
		s.Namespace, s.Name = qualifier, name
	}
	return renamed{to, s}, nil
}

func (r renamer) name(table string) string {
	qualifier, bare, qualified := strings.Cut(table, ".")
	for _, from := range r.order {
		to, unqualified := r.names[from], qualified && !strings.Contains(from, ".")
		subject := table
		if unqualified {
			subject = bare
		}
		if star, ok := capture(from, subject); ok {
			if unqualified && !strings.Contains(to, ".") {
				return qualifier + "." + strings.Replace(to, "*", star, 1)
			}
			return strings.Replace(to, "*", star, 1)
		}
	}
	return table
}

// capture reports whether pattern matches name, and what its * stands for.
func capture(pattern, name string) (string, bool) {
	prefix, suffix, wild := strings.Cut(pattern, "*")
	if !wild {
		return "", pattern == name
	}
	rest, starts := strings.CutPrefix(name, prefix)
	star, ends := strings.CutSuffix(rest, suffix)
	return star, starts && ends
}
