package capture

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources"
)

// ErrExclusionsChanged reports excluded columns that are not those with which the
// log was written.
var ErrExclusionsChanged = errors.New("its excluded columns have changed")

// An excluder is what sources.ExcludeColumns returns.
type excluder interface {
	Excluded() (patterns []string, from sources.Source)
}

// History is what the log holds, of all sources.
type History struct {
	Rows    func(context.Context) iter.Seq2[event.Event, error]
	Trimmed func() bool
}

// guardExclusions returns s with a check, at the start of each Run, of the columns
// that it excludes: against its catalog, and against those it excluded before. New
// ones are saved through onAdmission.
func guardExclusions(s sources.Source, dir datadir.Dir, history History, onAdmission func(func() error) error) sources.Source {
	g := &exclusionGuard{source: s, bare: s, dir: dir, history: history, onAdmission: onAdmission}
	for x, ok := s.(excluder); ok; x, ok = g.bare.(excluder) {
		patterns, from := x.Excluded()
		g.patterns, g.bare = append(g.patterns, patterns...), from
	}
	return g
}

type exclusionGuard struct {
	source, bare sources.Source
	patterns     []string
	dir          datadir.Dir
	history      History
	onAdmission  func(func() error) error
}

func (g *exclusionGuard) Run(ctx context.Context, log sources.Log) error {
	was, saved, err := g.dir.Exclusions(log.Name())
	if err != nil {
		return err
	}
	if !saved && len(g.patterns) == 0 {
		return g.source.Run(ctx, log)
	}
	if len(log.State()) == 0 { // it is new, whatever had its name before
		was, saved = datadir.Exclusions{Accepted: was.Accepted}, false
	}
	known := new(columns.Known)
	known.Add(was.Known...)
	if was.Accepted || !slices.Equal(was.Patterns, g.patterns) {
		if err := g.check(ctx, log.Name(), was, saved, known); err != nil {
			return err
		}
		now := datadir.Exclusions{Patterns: g.patterns, Known: known.List()}
		if err := g.onAdmission(func() error { return g.dir.SaveExclusions(log.Name(), now) }); err != nil {
			return err
		}
	}
	return g.source.Run(columns.WithKnown(ctx, known), log)
}

func (g *exclusionGuard) check(ctx context.Context, name string, was datadir.Exclusions, saved bool, known *columns.Known) error {
	added, removed := wrapping.Besides(g.patterns, was.Patterns), wrapping.Besides(was.Patterns, g.patterns)
	var catalog wrapping.Catalog
	held, editor := wrapping.Tables{}, columns.NewEditor(columns.Rule{Patterns: added})
	for e, err := range g.history.Rows(ctx) {
		if err != nil {
			return err
		}
		if e.Source != name {
			continue
		}
		if catalog.Logged.Add(&e); !held[name][e.Table] && editor.Finds(e.Change) {
			held.Add(name, e.Table)
		}
	}
	if err := g.checkCatalog(ctx, name, &catalog, known); err != nil || was.Accepted {
		return err
	}
	const agree = "have the rows sent again, and agree to the change"
	all := wrapping.Tables{name: nil}
	stop := func(tables wrapping.Tables, text string, args ...any) error {
		dir := g.dir.Path()
		return sources.Permanent(fmt.Errorf("%w: %s:\n%s%s", ErrExclusionsChanged, fmt.Sprintf(text, args...),
			tables.Reload(dir), suggest.Command("source", "accept", "--dir", dir, "--source", name)))
	}
	switch {
	case len(removed) > 0:
		return stop(all, "the rows captured so far lack %q. Keep that excluded: a pattern follows a rename by itself. Or "+agree, removed)
	case len(held) > 0:
		return stop(held, "the log already holds values of %q in %s, and so may the destinations. Only a new data directory is free of them at once. "+
			"To leave them in the log until retention deletes them, and clear them from the tables at the destinations, "+agree, added, held)
	case len(added) > 0 && saved && g.history.Trimmed():
		return stop(all, "the destinations may hold values of %q. To clear them, "+agree, added)
	}
	return nil
}

func (g *exclusionGuard) checkCatalog(ctx context.Context, name string, catalog *wrapping.Catalog, known *columns.Known) error {
	scanner, ok := g.bare.(sources.Scanner)
	if !ok || len(known.Unknown(g.patterns)) == 0 {
		return nil
	}
	tables, err := scanner.Tables(ctx)
	if err != nil {
		return err
	}
	for _, t := range tables {
		catalog.Present = append(catalog.Present, &wrapping.Shape{Source: name, Table: t.Name, Schema: t.Schema})
	}
	catalog.Scan = func(t *wrapping.Shape, row func(*event.Change) error) error { return scanner.Scan(ctx, t.Table, row) }
	unmatched, err := catalog.Columns("exclude-columns", g.patterns, known)
	if err != nil {
		return err
	}
	return sources.Permanent(errors.Join(append(unmatched, catalog.CheckRenames(wrapping.Steps{{Columns: g.patterns}}))...))
}
