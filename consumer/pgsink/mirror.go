package pgsink

import (
	"context"
	"fmt"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

// Mirror returns a scanner that reads the target's copies of a source's tables
// back as the source has them: under its names, and with documents whole. It
// lists only the tables that exist, and changes nothing.
func (s *Sink) Mirror(source string, tables []sources.Table) (sources.Scanner, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	m := &mirror{
		target: postgres.New(postgres.Config{URL: s.settings.server.URL(), ConnectTimeout: s.settings.ConnectTimeout}),
		copies: map[string]copyOf{},
	}
	for _, t := range tables {
		r, err := s.settings.target(origin{source, t.Name}, t.Schema)
		if err != nil {
			return nil, fmt.Errorf("table %q: %w", t.Name, err)
		}
		c := copyOf{Table: t, name: r.String(), document: s.settings.asDocument(t.Schema), fields: map[string]string{}}
		if t.Schema != nil {
			for _, col := range t.Schema.Columns {
				if name := columnName(col.Name); name != col.Name {
					c.fields[name] = col.Name
				}
			}
		}
		m.copies[t.Name] = c
	}
	return m, nil
}

type mirror struct {
	target sources.Scanner
	copies map[string]copyOf // by the source's name
}

type copyOf struct {
	sources.Table
	name     string
	document bool
	fields   map[string]string // by column, where the two are not the same
}

func (c copyOf) field(column string) string {
	if field, ok := c.fields[column]; ok {
		return field
	}
	return column
}

func (m *mirror) Tables(ctx context.Context) (found []sources.Table, err error) {
	tables, err := m.target.Tables(ctx)
	if err != nil {
		return nil, err
	}
	schemas := map[string]*event.Schema{}
	for _, t := range tables {
		schemas[t.Name] = t.Schema
	}
	for _, c := range m.copies {
		if schemas[c.name] == nil {
			continue
		}
		t := c.Table
		if !c.document {
			t.Schema = schemas[c.name].Clone()
			for i, col := range t.Schema.Columns {
				t.Schema.Columns[i].Name = c.field(col.Name)
			}
		}
		found = append(found, t)
	}
	return found, nil
}

func (m *mirror) Scan(ctx context.Context, table string, row func(*event.Change) error) error {
	c, ok := m.copies[table]
	if !ok {
		return halt("table %q is not one of the source's", table)
	}
	if !c.document && len(c.fields) == 0 {
		return m.target.Scan(ctx, c.name, row)
	}
	var after []byte
	return m.target.Scan(ctx, c.name, func(held *event.Change) (err error) {
		if after, err = c.appendRow(after[:0], held.After); err != nil {
			return err
		}
		change := event.Change{Op: event.Read, Table: table, Key: held.Key, After: after, Verbatim: slices.Clone(held.Verbatim)}
		for i, v := range change.Verbatim {
			change.Verbatim[i].Column = c.field(v.Column)
		}
		return row(&change)
	})
}

func (c copyOf) appendRow(dst, row []byte) ([]byte, error) {
	var document []byte
	dst = append(dst, '{')
	err := jsonx.Fields(row, func(name, value []byte) error {
		if c.document && string(name) == documentColumn && value[0] == '{' {
			document = value
		}
		if len(dst) > 1 {
			dst = append(dst, ',')
		}
		dst = append(append(jsonx.AppendString(dst, c.field(string(name))), ':'), value...)
		return nil
	})
	if document != nil {
		return append(dst[:0], document...), err
	}
	return append(dst, '}'), err
}
