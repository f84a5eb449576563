package pattern

import (
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
)

// Columns selects columns by patterns of the form TABLE.COLUMN, where TABLE is
// as in [Table], or COLUMN alone for every table. Both may hold a *. Letter
// case is ignored, so that a slip in it exposes nothing. An empty Columns
// selects none.
type Columns []string

// Match reports whether c selects a column of table.
func (c Columns) Match(table, column string) bool {
	column = strings.ToLower(column)
	return c.any(table, func(pattern string) bool { return glob(pattern, column) })
}

// Touches reports whether c could select any column of table.
func (c Columns) Touches(table string) bool {
	return c.any(table, func(string) bool { return true })
}

// any tries each column pattern that applies to table. Names may hold dots, so
// every dot of a pattern is tried as the table's end.
func (c Columns) any(table string, try func(pattern string) bool) bool {
	table = strings.ToLower(table)
	for _, p := range c {
		if p = strings.ToLower(p); !strings.Contains(p, ".") && try(p) {
			return true
		}
		for i := range len(p) {
			if p[i] == '.' && Table(p[:i], table) && try(p[i+1:]) {
				return true
			}
		}
	}
	return false
}

// Unmatched returns the patterns that select no column of table. Those left
// after every table are likely typos.
func (c Columns) Unmatched(table string, schema *event.Schema) Columns {
	return slices.DeleteFunc(slices.Clone(c), func(pattern string) bool {
		one := Columns{pattern}
		if schema == nil || schema.Open {
			return one.Touches(table)
		}
		return slices.ContainsFunc(schema.Columns, func(col event.Column) bool { return one.Match(table, col.Name) })
	})
}
