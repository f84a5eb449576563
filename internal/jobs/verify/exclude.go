package verify

import (
	"bytes"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/sources"
)

// An exclusion takes out of a target's rows what the source is read without. A mask
// leaves a field behind there, and in a document or a JSON value every field counts.
type exclusion struct {
	of     sources.Table // the source's, by whose names the patterns go
	editor *columns.Editor
	row    []byte
}

// newExclusion returns nil if the patterns can select nothing that is compared.
func newExclusion(patterns pattern.Columns, of sources.Table) *exclusion {
	if !patterns.In(of.Name, of.Schema).Reach(of.Schema) {
		return nil
	}
	return &exclusion{of: of, editor: columns.NewEditor(columns.Rule{Patterns: patterns})}
}

// apply returns a copy of one of s's rows, which is valid until the next call.
func (x *exclusion) apply(s *side, c *event.Change) (*event.Change, error) {
	x.row = append(x.row[:0], '{')
	err := jsonx.Fields(c.After, func(name, value []byte) error {
		// A side unpacks JSON from a string too, and a JSON string must not be unpacked twice.
		if i, known := s.index[string(name)]; known && s.columns[i].rule.inText {
			if inside := embedded(value); inside[0] == '{' || inside[0] == '[' {
				value = inside
			}
		}
		x.row = append(jsonx.AppendString(x.row, name), ':')
		x.row = append(append(x.row, value...), ',')
		return nil
	})
	if err != nil {
		return nil, err
	}
	x.row = append(bytes.TrimSuffix(x.row, []byte(",")), '}')
	edited := event.Change{Op: event.Read, Table: x.of.Name, Schema: x.of.Schema, After: x.row}
	x.editor.Reset()
	err = x.editor.Edit(&edited)
	return &event.Change{After: edited.After, Verbatim: c.Verbatim}, err
}
