// Package pattern matches the names of tables and columns against what users
// type. A * stands for any text, and every other character for itself.
package pattern

import "strings"

// Table reports whether pattern selects table. One with no dot also matches
// the unqualified name.
func Table(pattern, table string) bool {
	_, bare, qualified := strings.Cut(table, ".")
	return glob(pattern, table) || qualified && !strings.Contains(pattern, ".") && glob(pattern, bare)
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
