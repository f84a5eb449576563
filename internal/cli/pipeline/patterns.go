package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
)

// The options that hold patterns. A typo in those that hide exposes something,
// and in the others it leaves a table out, or under the wrong name.
var (
	columnOptions = []string{"drop-columns", "hash-columns", "mask-columns"}
	hidingOptions = append([]string{"skip-tables"}, columnOptions...)
	otherOptions  = []string{"only-tables", "rename-tables"}
)

// patternsOf returns what a consumer's options of those names hold.
func patternsOf(options *pflag.FlagSet, names ...string) (patterns []string) {
	for _, name := range names {
		flag := options.Lookup(name)
		if flag == nil { // not every command has them all
			continue
		}
		list, _ := flag.Value.(option.ListValue)
		for _, item := range *list.To {
			if name == "rename-tables" {
				item, _, _ = strings.Cut(item, "=")
			}
			patterns = append(patterns, strings.TrimSpace(item))
		}
	}
	return patterns
}

// A PatternCheck holds a consumer's new patterns against the sources' catalogs
// and the log. One that has matched before is not asked again: its table may
// have another name by now, which only the log's events tell.
type PatternCheck struct {
	*Pipeline
	options *pflag.FlagSet
	names   []string // of the options to check
	known   *columns.Known
}

// NewPatternCheck starts from what the data directory, if any, knows of c.
func (p *Pipeline) NewPatternCheck(c *Consumer) PatternCheck {
	check := PatternCheck{p, c.Options, hidingOptions, new(columns.Known)}
	check.known.Add(c.matched...)
	saved, err := metastore.At(p.Dir).Consumer(c.Name)
	if p.Dir != "" && saved.Wrappers != nil {
		check.known.Add(saved.Wrappers.Known...)
	}
	switch {
	case err == nil && saved.Wrappers == nil && saved.Position > 0:
		// It has run with them before they were recorded. Only a catalog's word
		// that something may be exposed stops it now.
		if check.known.Add(patternsOf(c.Options, otherOptions...)...); len(p.Sources) == 0 {
			check.known.Add(patternsOf(c.Options, hidingOptions...)...)
		}
	case len(p.Sources) > 0: // the log alone lacks the tables that have no rows
		check.names = slices.Concat(hidingOptions, otherOptions)
	}
	return check
}

// WithKnownExclusions tells the sources' checks which patterns have matched before.
func (p *Pipeline) WithKnownExclusions(ctx context.Context) context.Context {
	known := new(columns.Known)
	if p.Dir != "" {
		for _, s := range DirStats(p.Dir)().Sources {
			saved, _, _ := datadir.At(vfs.OS{}, p.Dir).Exclusions(s.Name) // a run reports damage
			known.Add(saved.Known...)
		}
	}
	return columns.WithKnown(ctx, known)
}

// checkOnlySources refuses a name that none of the host's sources has, or has had.
func (p *Pipeline) checkOnlySources(c *Consumer) error {
	wanted := patternsOf(c.Options, "only-sources")
	if len(wanted) == 0 || len(p.Sources) == 0 {
		return nil
	}
	names := append(SourceNames(DirStats(p.Dir)().Sources), "-")
	if saved, _ := metastore.At(p.Dir).Consumer(c.Name); saved.Wrappers != nil { // it may be new
		was, _ := saved.Wrappers.Steps.Find(wrapping.Select)
		names = append(names, was.Filter.Sources...)
	} else if saved.Position > 0 {
		return nil
	}
	for _, s := range p.Sources {
		names = append(names, s.Name)
	}
	if i := slices.IndexFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
		return fmt.Errorf("only-sources: %w", NoSuch("source", wanted[i], names))
	}
	return nil
}

// CheckPatterns refuses a new pattern of c that matches nothing, and otherwise
// returns the context to deliver under. It waits for the sources until stop ends.
func (p *Pipeline) CheckPatterns(ctx, stop context.Context, c *Consumer) (context.Context, error) {
	if p.awaitsFiles() {
		return ctx, nil
	}
	if err := p.checkOnlySources(c); err != nil {
		return nil, err
	}
	check := p.NewPatternCheck(c)
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	began, patience, pauses := time.Now(), p.Patience(c.RetryFor), retry.NewBackoff(retry.First, retry.Longest)
	for {
		problems, err := check.run(asking)
		switch {
		case err == nil:
			return columns.WithKnown(ctx, check.known), errors.Join(problems...)
		case asking.Err() != nil:
			return nil, walrill.ErrClosed
		case retry.IsPermanent(err), patience > 0 && time.Since(began) > patience:
			return nil, fmt.Errorf("its patterns cannot be checked: %w", err)
		}
		p.Logger().Warn("waiting for a source, to check new patterns", "consumer", c.Name, "error", err)
		_ = retry.Sleep(asking, pauses.Next(err)) // the next round sees that it has ended
	}
}

// run returns what is wrong with the patterns, or else why it could not look.
func (c PatternCheck) run(ctx context.Context) (problems []error, err error) {
	if len(c.known.Unknown(patternsOf(c.options, c.names...))) == 0 {
		return nil, nil
	}
	catalog, complete, err := c.catalog(ctx)
	if err != nil || !complete {
		return nil, err
	}
	for _, name := range c.names {
		if !slices.Contains(columnOptions, name) {
			problems = append(problems, catalog.Tables(name, patternsOf(c.options, name), c.known)...)
			continue
		}
		unmatched, err := catalog.Columns(name, patternsOf(c.options, name), c.known)
		if err != nil {
			return nil, err
		}
		problems = append(problems, unmatched...)
	}
	filter := wrapping.Filter{Tables: patternsOf(c.options, "only-tables"), Skip: patternsOf(c.options, "skip-tables")}
	if err := catalog.CheckRenames(wrapping.Steps{{Filter: filter, Columns: patternsOf(c.options, columnOptions...)}}); err != nil {
		problems = append(problems, err)
	}
	return problems, nil
}

// catalog reports false if there is nothing to hold patterns against.
func (c PatternCheck) catalog(ctx context.Context) (catalog *wrapping.Catalog, complete bool, err error) {
	scanners := map[*wrapping.Shape]sources.Scanner{}
	catalog = &wrapping.Catalog{Scan: func(t *wrapping.Shape, row func(*event.Change) error) error {
		return scanners[t].Scan(ctx, t.Table, row)
	}}
	for _, s := range c.Sources {
		scanner, ok := s.Bare.(sources.Scanner)
		if !ok {
			return nil, false, nil
		}
		tables, err := scanner.Tables(ctx)
		if err != nil {
			return nil, false, s.Blame(err)
		}
		for _, t := range tables {
			shape := &wrapping.Shape{Source: s.Name, Table: t.Name, Schema: t.Schema}
			catalog.Present, scanners[shape] = append(catalog.Present, shape), scanner
		}
	}
	if c.FromArchive {
		for e, err := range c.Options.Archive.Replay(ctx, walrill.Oldest) {
			if err != nil {
				return nil, false, err
			}
			catalog.Logged.Add(&e)
		}
		return catalog, len(catalog.Logged.All) > 0, nil
	}
	// Whoever delivers reports a log that is missing or cannot be read.
	if dir, err := walrill.OpenDir(c.Dir); err == nil {
		for e, err := range dir.Replay(ctx, walrill.Oldest) {
			if err != nil {
				return catalog, len(c.Sources) > 0, ctx.Err()
			}
			catalog.Logged.Add(&e)
		}
	}
	return catalog, len(c.Sources)+len(catalog.Logged.All) > 0, nil
}

// Findings is run for the command check. If a run would start, it cautions of
// the patterns that do nothing for now.
func (c PatternCheck) Findings(ctx context.Context, tables []sources.Table) (findings []sources.Finding) {
	problems, err := c.run(ctx)
	if err != nil {
		problems = append(problems, err)
	}
	for _, err := range problems {
		findings = append(findings, sources.Finding{Severity: sources.Problem, Text: err.Error()})
	}
	if len(findings) > 0 {
		return findings
	}
	return IdlePatterns(c.options, tables)
}

// IdlePatterns cautions of each pattern in a consumer's options that selects none of tables.
func IdlePatterns(options *pflag.FlagSet, tables []sources.Table) (findings []sources.Finding) {
	for _, name := range slices.Concat(hidingOptions, otherOptions) {
		for _, p := range patternsOf(options, name) {
			selects := func(t sources.Table) bool { return pattern.Table(p, t.Name) }
			if slices.Contains(columnOptions, name) {
				selects = func(t sources.Table) bool { return pattern.Columns{p}.In(t.Name, t.Schema).Reach(t.Schema) }
			}
			if !slices.ContainsFunc(tables, selects) {
				findings = append(findings, sources.Finding{
					Severity: sources.Caution, Text: fmt.Sprintf("%s: nothing that is captured matches %q", name, p), Remedy: "check its spelling",
				})
			}
		}
	}
	return findings
}
