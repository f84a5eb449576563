// Package columns takes columns out of changes, or replaces their values,
// everywhere that a change can hold them. Its callers use it to keep secrets,
// so what it cannot read is an error.
package columns

import (
	"errors"
	"fmt"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
)

// A Selector picks columns.
type Selector interface {
	// Touches reports whether any column of table might be picked.
	Touches(table string) bool
	Match(table, column string) bool
}

// A Rule says what becomes of the columns that it selects.
type Rule struct {
	Selector
	// Patterns are the Selector's, as the user typed them.
	Patterns []string
	// Replace appends the JSON string that stands in for a value, which is not
	// null. Without it the column is removed.
	Replace func(dst, value []byte) []byte
	// Distinct says that Replace keeps values apart, and so may change a key.
	Distinct bool
}

// ErrKey reports a rule that would leave rows without their identity.
var ErrKey = errors.New("it is part of the key, without which rows cannot be told apart")

// An Editor applies a Rule. It is for one goroutine at a time.
type Editor struct {
	rule  Rule
	plans Cache[plan]
	bytes []byte
}

// A plan is what a rule means for one table.
type plan struct {
	touched bool
	schema  *event.Schema
	picked  map[string]bool // for the columns that the schema lists
}

// NewEditor returns an Editor of r.
func NewEditor(r Rule) *Editor { return &Editor{rule: r} }

// Reset lets the bytes of the changes edited so far be overwritten.
func (e *Editor) Reset() { e.bytes = Recycle(e.bytes) }

// Edit points c at edited copies of its parts, and writes to none of the originals.
func (e *Editor) Edit(c *event.Change) error {
	p, err := e.plans.Get(c, e.plan)
	if err != nil || !p.touched {
		return err
	}
	picked := func(name []byte) bool {
		yes, listed := p.picked[string(name)]
		return yes || !listed && e.rule.Match(c.Table, string(name))
	}
	// A host's key may be any bytes, which have no columns.
	if jsonx.Fields(c.Key, func(_, _ []byte) error { return nil }) == nil {
		if c.Key, err = e.object(c.Key, picked, true); err != nil {
			return fmt.Errorf("table %q: %w", c.Table, err)
		}
	}
	for _, image := range []*[]byte{&c.Before, &c.After} {
		if *image, err = e.object(*image, picked, false); err != nil {
			return fmt.Errorf("table %q: its row is not a JSON object, so its columns cannot be found: %w", c.Table, err)
		}
	}
	c.Schema = p.schema
	c.Verbatim = without(c.Verbatim, func(v event.Verbatim) bool { return picked([]byte(v.Column)) })
	if e.rule.Replace == nil {
		c.Unchanged = without(c.Unchanged, func(name string) bool { return picked([]byte(name)) })
	}
	return nil
}

func without[T any](list []T, unwanted func(T) bool) []T {
	if !slices.ContainsFunc(list, unwanted) {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), unwanted)
}

func (e *Editor) plan(table string, s *event.Schema) (plan, error) {
	p := plan{touched: e.rule.Touches(table), schema: s}
	if !p.touched || s == nil {
		return p, nil
	}
	if err := e.rule.vet(table, s); err != nil {
		return p, err
	}
	for _, name := range s.Key {
		if e.rule.Match(table, name) && !e.rule.Distinct {
			return p, fmt.Errorf("table %q: column %q: %w", table, name, ErrKey)
		}
	}
	p.schema, p.picked = s.Clone(), map[string]bool{}
	p.schema.Columns = p.schema.Columns[:0]
	for _, c := range s.Columns {
		p.picked[c.Name] = e.rule.Match(table, c.Name)
		if !p.picked[c.Name] {
			p.schema.Columns = append(p.schema.Columns, c)
		} else if e.rule.Replace != nil {
			p.schema.Columns = append(p.schema.Columns, event.Column{Name: c.Name, Type: event.Text, Nullable: c.Nullable})
		}
	}
	return p, nil
}

func (e *Editor) object(object []byte, picked func([]byte) bool, isKey bool) ([]byte, error) {
	if len(object) == 0 {
		return object, nil
	}
	start := len(e.bytes)
	b := append(e.bytes, '{')
	err := jsonx.Fields(object, func(name, value []byte) error {
		pick := picked(name)
		if pick && isKey && !e.rule.Distinct {
			return fmt.Errorf("column %q: %w", name, ErrKey)
		}
		if pick && e.rule.Replace == nil {
			return nil
		}
		if len(b) > start+1 {
			b = append(b, ',')
		}
		b = append(jsonx.AppendString(b, name), ':')
		if pick && !jsonx.IsNull(value) {
			b = e.rule.Replace(b, value)
		} else {
			b = append(b, value...)
		}
		return nil
	})
	e.bytes = append(b, '}')
	return slices.Clip(e.bytes[start:]), err
}
