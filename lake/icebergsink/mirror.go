package icebergsink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/sources"
)

// Mirror returns a scanner that reads the copies of a source's tables back as readers
// see them, under the source's names and with documents whole. It lists only those that
// Walrill has made, and changes nothing. It uses the sink's catalog, which Close ends.
func (s *Sink) Mirror(source string, tables []sources.Table, _ sqlsink.Opener) (sources.Scanner, error) {
	return &mirror{sink: s, source: source, tables: tables, copies: map[string]*state{}}, explain(context.Background(), s.invalid)
}

type mirror struct {
	sink   *Sink
	source string
	tables []sources.Table
	copies map[string]*state // of those that Tables has found
}

// load returns no state if there is no copy.
func (m *mirror) load(ctx context.Context, t sources.Table) (*icetable.Table, *state, error) {
	if err := m.sink.connect(ctx); err != nil {
		return nil, nil, err
	}
	ice, err := m.sink.lake.Load(ctx, m.sink.settings.place(m.source, t.Name, t.Schema))
	if errors.Is(err, catalog.ErrNoTable) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	var st state
	if _, err := readProperty(ice, stateProperty, &st); err != nil || st.Shape == nil {
		return nil, nil, err
	}
	if !st.Shape.matches(ice.Metadata.CurrentSchema()) {
		return nil, nil, fmt.Errorf("the columns of %s were changed, and not by Walrill", ice.Name)
	}
	return ice, &st, nil
}

func (m *mirror) Tables(ctx context.Context) (found []sources.Table, err error) {
	for _, t := range m.tables {
		_, st, err := m.load(ctx, t)
		if err != nil {
			return nil, explain(ctx, err)
		} else if st == nil {
			continue
		}
		m.copies[t.Name] = st
		if sh := st.Shape; t.Schema != nil && !sh.Document {
			t.Schema = t.Schema.Clone()
			t.Schema.Columns = slices.DeleteFunc(t.Schema.Columns, func(source event.Column) bool {
				return !slices.ContainsFunc(sh.Columns, func(c column) bool { return c.Name == source.Name })
			})
		}
		found = append(found, t)
	}
	return found, nil
}

func (m *mirror) Scan(ctx context.Context, table string, row func(*event.Change) error) error {
	i := slices.IndexFunc(m.tables, func(t sources.Table) bool { return t.Name == table })
	if i < 0 {
		return fmt.Errorf("table %q is not one of the source's", table)
	}
	ice, st, err := m.load(ctx, m.tables[i])
	if err != nil || st == nil {
		return explain(ctx, err)
	}
	content, err := ice.Read(ctx, icetable.Main)
	if err != nil {
		return explain(ctx, err)
	}
	l := newLayout(st.Shape)
	key := l.keyColumns()
	var after []byte
	return l.scan(ctx, ice, content.Files, func() (err error) {
		c := event.Change{Op: event.Read, Table: table}
		if after, c.Verbatim, err = l.whole.codec.Encode(after[:0], l.whole.row); err != nil {
			return err
		}
		if c.After, c.Key = after, (image{}).filled(key, image{json: after}).json; l.Document {
			c.After, c.Verbatim = rowkey.Field(after, []byte(sqlsink.DocumentColumn)), nil
		}
		return row(&c)
	})
}
