package columns

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/suggest"
)

// ErrMisspelt reports a pattern that would let through the column it was meant for.
var ErrMisspelt = errors.New("the table has no such column")

// vet refuses a pattern that names table and a column that it lacks, if that
// looks like a slip for one that the rule lets through. A column that is merely
// absent is no error: it may have been dropped, or be added later in the log.
func (r Rule) vet(table string, s *event.Schema) error {
	if s.Open {
		return nil
	}
	_, bare, _ := strings.Cut(table, ".")
	for _, pattern := range r.Patterns {
		dot := strings.LastIndexByte(pattern, '.')
		if dot <= 0 || strings.Contains(pattern, "*") {
			continue
		}
		of, name := pattern[:dot], pattern[dot+1:]
		if !strings.EqualFold(of, table) && !strings.EqualFold(of, bare) ||
			slices.ContainsFunc(s.Columns, func(c event.Column) bool { return strings.EqualFold(c.Name, name) }) {
			continue
		}
		for _, c := range s.Columns {
			if suggest.Slip(name, c.Name) && !r.Match(table, c.Name) {
				return fmt.Errorf("%q: %w; did you mean %q? If it is right, write it as %q", pattern, ErrMisspelt, of+"."+c.Name, pattern+"*")
			}
		}
	}
	return nil
}
