package columns

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/internal/codec/topic"
)

// A Census reports whether wanted accepts any table that a deliverer knows of. The
// schema may be nil.
type Census func(ctx context.Context, wanted func(table string, s *event.Schema) bool) (bool, error)

type censusKey struct{}

// WithCensus hands c to the wrappers that a call under ctx reaches.
func WithCensus(ctx context.Context, c Census) context.Context {
	return context.WithValue(ctx, censusKey{}, c)
}

// Strays finds a pattern that names no table at all, such as customers.ssn for users.ssn,
// at the first row that has such a column. No table by itself can tell that from a
// pattern for another table, so it takes a Census. It is for one goroutine at a time.
type Strays struct {
	patterns pattern.Columns
	known    *Known
	doubted  []string // those of patterns that have not been seen to name a table
	suspects Cache[[]suspect]
	finder   *Editor
}

// A suspect is what a pattern would select of a table, if it named that.
type suspect struct {
	pattern string
	row     *level
}

// NewStrays returns a Strays for patterns, of which those in known are right.
func NewStrays(patterns pattern.Columns, known *Known) *Strays {
	doubted := slices.DeleteFunc(known.Unknown(patterns), func(p string) bool { return !strings.Contains(p, ".") })
	return &Strays{patterns: patterns, known: known, doubted: doubted, finder: NewEditor(Rule{Replace: Mask})}
}

// Trust has x go by what k knows of its patterns.
func (x *Strays) Trust(k *Known) { x.known = k }

// Check returns ErrUnmatched if c would show what a stray pattern may be meant for. Any
// other error is that of the Census, without which it passes all.
func (x *Strays) Check(ctx context.Context, c *event.Change) error {
	if len(x.doubted) == 0 {
		return nil
	}
	suspects, _ := x.suspects.Get(c, x.suspect) // which never fails
	for _, s := range suspects {
		if !slices.Contains(x.doubted, s.pattern) || !x.finds(c, s.row) {
			continue
		}
		census, _ := ctx.Value(censusKey{}).(Census)
		if census == nil {
			return nil
		}
		named, err := census(ctx, func(table string, schema *event.Schema) bool {
			if schema != nil { // for a backup process, which cannot ask the sources
				x.known.Learn([]string{s.pattern}, table, schema)
			}
			// A broker's topic has a table's name without its unusual characters.
			return names(s.pattern, table, schema) || names(topic.Clean(s.pattern), table, schema)
		})
		switch {
		case named:
			x.clear(s.pattern)
		case err != nil:
			return fmt.Errorf("looking for the table of %q: %w", s.pattern, err)
		default:
			return fmt.Errorf("%q %w: it names no table, and table %q has such a column, which would show. Correct it or, if its table is gone or yet to come, write it as %q",
				s.pattern, ErrUnmatched, c.Table, s.pattern+"*")
		}
	}
	return nil
}

func names(p, table string, s *event.Schema) bool { return len(pattern.Columns{p}.In(table, s)) > 0 }

func (x *Strays) clear(p string) {
	x.doubted = slices.DeleteFunc(slices.Clone(x.doubted), func(other string) bool { return other == p })
}

func (x *Strays) suspect(table string, s *event.Schema) (suspects []suspect, _ error) {
	for _, p := range x.doubted {
		if x.known.Has(p) || names(p, table, s) {
			x.clear(p)
			continue
		}
		var paths pattern.Paths
		for path, more := strings.ToLower(p), true; more; _, path, more = strings.Cut(path, ".") {
			if (pattern.Paths{path}).Reach(s) && !x.patterns.Match(table, s, path) {
				paths = append(paths, path)
			}
		}
		if paths != nil {
			suspects = append(suspects, suspect{p, &level{paths: paths, fields: map[string]selection{}}})
		}
	}
	return suspects, nil
}

func (x *Strays) finds(c *event.Change, row *level) bool {
	x.finder.Reset()
	hits := x.finder.hits
	for _, image := range [...][]byte{c.Key, c.Before, c.After} {
		_, _ = x.finder.image(image, row, false) // a host's bytes that are no JSON object have no columns
	}
	return x.finder.hits > hits
}
