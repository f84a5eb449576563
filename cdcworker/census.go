package cdcworker

import (
	"context"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/internal/codec/wrapping"
)

// census is a columns.Census of the sources' tables, and then of those in the log.
func (t *turn) census(ctx context.Context, wanted func(string, *event.Schema) bool) (found bool, unsure error) {
	// What hides a column may come after a wrapper that renames its table.
	var renames []func(string) string
	if record := t.status(0).Wrappers; record != nil {
		for _, s := range record.Steps {
			if s.Kind == wrapping.Rename {
				renames = append(renames, pattern.NewRenames(s.Names).Name)
			}
		}
	}
	underAnyName := func(table string, s *event.Schema) bool {
		found := wanted(table, s)
		for _, rename := range renames {
			table = rename(table)
			found = found || wanted(table, s)
		}
		return found
	}
	if t.cfg.Census != nil {
		if found, unsure = t.cfg.Census(ctx, underAnyName); found {
			return true, nil
		}
	}
	var last event.Event
	for e, err := range Read(ctx, t.log, event.Oldest, Reading{SchemaChanges: true, consumer: everybody, passGaps: true}) {
		if err != nil {
			return false, err
		}
		if (e.Table != last.Table || e.Schema != last.Schema) && underAnyName(e.Table, e.Schema) {
			return true, nil
		}
		last = e
	}
	return false, unsure
}
