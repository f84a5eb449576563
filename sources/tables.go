package sources

import (
	"slices"
	"strings"
)

// Tables selects tables by name. In a pattern, * stands for any text and
// every other character for itself. An empty Tables selects all.
type Tables []string

// ParseTables splits a comma-separated list, ignoring space around each name.
func ParseTables(list string) Tables {
	var t Tables
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.TrimSpace(name); name != "" {
			t = append(t, name)
		}
	}
	return t
}

// Match reports whether t selects table. A pattern with no dot also matches
// the unqualified name, so "orders" selects "public.orders".
func (t Tables) Match(table string) bool {
	if len(t) == 0 {
		return true
	}
	_, bare, qualified := strings.Cut(table, ".")
	for _, pattern := range t {
		if glob(pattern, table) || qualified && !strings.Contains(pattern, ".") && glob(pattern, bare) {
			return true
		}
	}
	return false
}

// Unmatched returns the patterns that select none of tables: likely typos.
func (t Tables) Unmatched(tables []string) Tables {
	var idle Tables
	for i := range t {
		if !slices.ContainsFunc(tables, t[i:i+1].Match) {
			idle = append(idle, t[i])
		}
	}
	return idle
}

// glob is not path.Match, which gives a meaning to ?, [, \ and /: all of them
// occur in table names.
func glob(pattern, name string) bool {
	literal, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, literal)
	if !ok || !wild {
		return ok && name == ""
	}
	for {
		if literal, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(name, literal)
		}
		if _, name, ok = strings.Cut(name, literal); !ok {
			return false
		}
	}
}
