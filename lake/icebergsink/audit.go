package icebergsink

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
	"github.com/walrill/walrill/lake/internal/catalog"
)

// Audit tells verify who wrote the copies, and what else they wrote for that source.
func (m *mirror) Audit(ctx context.Context, whole map[string]*event.Schema) (sqlsink.Audit, error) {
	settings := m.sink.settings
	a := sqlsink.Audit{Gathers: settings.CommitInterval, Columns: map[string]map[sqlsink.Standing][]string{}}
	places := map[catalog.Name]bool{}
	var first *state
	sole := true
	for _, t := range m.tables {
		st := m.copies[t.Name]
		if places[settings.place(m.source, t.Name, t.Schema)] = true; st == nil {
			continue
		}
		a.Follows = a.Follows || st.Origin.ID != ""
		if surplus := st.Shape.surplus(cmp.Or(whole[t.Name], t.Schema)); len(surplus) > 0 {
			a.Columns[t.Name] = surplus
		}
		first = cmp.Or(first, st)
		sole = sole && st.Consumer == first.Consumer && st.Log == first.Log && st.Origin.Source == first.Origin.Source
	}
	if first == nil || !sole {
		return a, nil
	}
	a.Consumer, a.Log = first.Consumer, first.Log
	v, err := loadInventory(ctx, m.sink.lake, settings.inventoryOf(a.Consumer))
	if err != nil {
		return a, explain(ctx, err)
	}
	for _, e := range v.Tables {
		if e.Source != first.Origin.Source || places[e.Name] {
			continue
		}
		t := &table{entry: e, settings: settings, lake: m.sink.lake}
		if err := t.locate(ctx, a.Log); err != nil {
			return a, explain(ctx, err)
		} else if t.ice == nil {
			continue
		}
		surplus := sqlsink.SurplusTable{Name: t.Name.String(), Source: t.Table, Standing: sqlsink.Stale}
		if t.Dropped {
			surplus.Standing = sqlsink.Parked
		}
		a.Tables = append(a.Tables, surplus)
	}
	slices.SortFunc(a.Tables, func(a, b sqlsink.SurplusTable) int { return strings.Compare(a.Name, b.Name) })
	return a, nil
}

// surplus returns the columns that a source's table lacks. Where the source's have IDs,
// one with none is a wrapper's.
func (sh *shape) surplus(source *event.Schema) map[sqlsink.Standing][]string {
	if source == nil || sh.Document {
		return nil
	}
	identified := slices.ContainsFunc(sh.Columns, func(c column) bool { return c.SourceID != 0 })
	surplus := map[sqlsink.Standing][]string{}
	for _, c := range sh.Columns {
		standing := sqlsink.Stale
		if identified && c.SourceID == 0 {
			standing = sqlsink.Foreign
		}
		if source.Column(c.Name) == nil {
			surplus[standing] = append(surplus[standing], c.Name)
		}
	}
	return surplus
}
