package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/jobs/verify"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
	"github.com/walrill/walrill/sources"
)

// A mirror is a destination that can read its copy of a source's tables back,
// under the source's names. Any other is read as a source of its kind.
type mirror interface {
	io.Closer
	Mirror(source string, tables []sources.Table, open func(string, sources.Tables) (sources.Scanner, error)) (sources.Scanner, error)
}

type verification struct {
	*console.App
	from     *pipeline.Source
	to       pipeline.Spec
	renaming *pflag.FlagSet
	rename   pipeline.WrapFunc
	examples int
	wait     time.Duration
	asJSON   bool

	mirror  mirror          // while it is open
	audit   sqlsink.Audit   // of the last run, if the target is SQL or Iceberg
	results []verify.Result // of the last run
}

func newVerification(a *console.App) *verification {
	v := &verification{App: a, from: pipeline.NewSource(), to: pipeline.NewSpec("target"), renaming: option.NewSet(), examples: 20, wait: 10 * time.Second}
	v.rename = pipeline.RenameTables(v.renaming)
	return v
}

// addFlags adds those that say what is compared with what.
func (v *verification) addFlags(f *pflag.FlagSet) {
	f.AddFlagSet(v.from.Naming)
	f.Lookup("tables").Usage = "the tables to compare: names or * patterns, with commas (default all)"
	f.StringVar(&v.to.URL, "to", "", "the destination's `URL`")
	f.StringVar(&v.from.Name, "source", "", "the source's `name`, if the target renames tables by it (default the database's)")
	f.AddFlagSet(v.from.Options)
	f.AddFlagSet(v.renaming)
}

func newVerify(a *console.App) *cobra.Command {
	v := newVerification(a)
	fix := &repair{verification: v, place: pipeline.New(a)}
	cmd := &cobra.Command{
		Use:     "verify",
		GroupID: groupInspect,
		Short:   "Compare a target with its source, and repair it",
		Long: `Verify reads every row of both databases, which may be of different kinds, and
compares them by content. It names the keys, columns and tables that differ, and
exits 1 unless it has shown that all is equal.

The source may be taking writes: a row that differs is read again until its
change has arrived. Give it the URLs that run was given, and the same
--exclude-columns and --rename-tables.

It needs no data directory and changes nothing, unless --repair has the running
consumer fill the tables that differ again.`,
		Example: `  walrill verify --from postgres://app@db/shop --to postgres://app@replica/shop
  walrill verify --from mysql://app@db/shop --to postgres://app@replica/shop --tables orders --json
  walrill verify --from postgres://app@db/shop --to postgres://app@replica/shop --repair --dir data`,
		RunE: func(cmd *cobra.Command, _ []string) error { return fix.run(cmd.Context()) },
	}
	f := cmd.Flags()
	v.addFlags(f)
	f.Var(option.Parsed("count", option.ParseCount, func(n int) { v.examples = n }), "max-keys", "the most keys to name for each table (default 20)")
	f.Var(option.Duration(&v.wait), "wait", "how long to go on reading rows that differ while none comes right; 0 if nothing is writing (default 10s)")
	fix.addFlags(cmd)
	f.BoolVar(&v.asJSON, "json", false, "write one JSON object for each table")
	option.Own.Put(f, "dir", "config")
	return groupFlags(cmd, "from", "to", "tables", "json")
}

// run prints a line for each table, and fails unless all is equal.
func (v *verification) run(ctx context.Context) error {
	if err := v.expand(); err != nil {
		return err
	}
	if err := v.compare(ctx, nil); err != nil {
		return err
	}
	return v.sumUp()
}

func (v *verification) expand() error {
	if v.from.URL == "" || v.to.URL == "" {
		return console.Usagef("name both sides, with --from and --to")
	}
	return cmp.Or(v.from.ExpandURL(), v.to.ExpandURL())
}

// compare adds the results of the tables with those names or, with none, of all
// that either side has.
func (v *verification) compare(ctx context.Context, only []string) error {
	if err := v.from.Open(); err != nil {
		return console.Usage(err)
	}
	source, ok := v.from.Source.(sources.Scanner)
	if !ok {
		return console.Usagef("--from: %s cannot be read as tables", params.Redact(v.from.URL))
	}
	openTarget, err := v.target()
	if err != nil {
		return console.Usagef("--to: %w", err)
	}
	if v.mirror != nil {
		defer v.mirror.Close()
	}
	from := verify.Open(source)
	defer from.Close()
	tables, err := from.Tables(ctx)
	if err != nil {
		return err
	}
	if err := v.checkSelection(tables); err != nil {
		return err
	}
	copies, renames, err := v.renamed(ctx, tables)
	if err != nil {
		return console.Usage(err)
	}
	target, err := openTarget(copies)
	if err != nil {
		return err
	}
	to := verify.Open(target)
	defer to.Close()
	if copies, err = to.Tables(ctx); err != nil {
		return err
	}
	pairs, err := verify.Pairs(tables, copies, renames)
	if err != nil {
		return err
	}
	others, err := v.auditTarget(ctx, target, pairs)
	if err != nil {
		return err
	}
	if only != nil {
		pairs, others = slices.DeleteFunc(pairs, func(p verify.Pair) bool { return !slices.Contains(only, p.From.Name) }), nil
	}
	defer v.Display().Show(v.Logger())
	err = verify.Compare(ctx, from, to, pairs, v.options(), v.report)
	for i := 0; err == nil && i < len(others); i++ {
		err = v.report(others[i])
	}
	return err
}

// target finds any mistake in the URL before the source is asked for its tables.
func (v *verification) target() (open func([]sources.Table) (sources.Scanner, error), err error) {
	if kind, err := v.Destinations.Find(v.to.URL); errors.Is(err, endpoint.ErrNoIceberg) {
		return nil, err
	} else if err == nil {
		c, err := kind.Open(endpoint.Target{URL: v.to.URL, Name: "verify", Stdout: io.Discard, Logger: v.Logger()})
		if m, ok := c.(mirror); ok {
			v.mirror = m
			if err == nil && v.from.Name == "" {
				v.from.Name, err = pipeline.DefaultSourceName(v.from.URL, nil)
			}
			return func(tables []sources.Table) (sources.Scanner, error) {
				return m.Mirror(v.from.Name, tables, endpoint.OpenCopies)
			}, err
		}
	}
	kind, err := endpoint.FindSource(v.to.URL)
	if err != nil {
		return nil, fmt.Errorf("only a database can be verified: %w", err)
	}
	source, err := kind.Open(v.to.URL)
	scanner, ok := source.(sources.Scanner)
	if err == nil && !ok {
		err = fmt.Errorf("%s cannot be read as tables", params.Redact(v.to.URL))
	}
	return func([]sources.Table) (sources.Scanner, error) { return scanner, nil }, err
}

// checkSelection keeps a typo from passing for a success.
func (v *verification) checkSelection(tables []sources.Table) error {
	var names []string
	for _, t := range tables {
		names = append(names, t.Name)
	}
	if idle := sources.ParseTables(strings.Join(v.from.Params["tables"], ",")).Unmatched(names); len(idle) > 0 {
		return fmt.Errorf("--tables: the source has no table %q that this user can see", idle[0])
	}
	if idle := pipeline.IdlePatterns(v.renaming, tables); len(idle) > 0 {
		return errors.New("--" + idle[0].Text)
	}
	if len(tables) == 0 {
		return errors.New("the source has no table to compare")
	}
	return nil
}

// renamed returns the tables as --rename-tables has a destination see them, and
// their new names by the old. It asks the wrapper that run uses.
func (v *verification) renamed(ctx context.Context, tables []sources.Table) ([]sources.Table, map[string]string, error) {
	var seen []sources.Table
	names := map[string]string{}
	renamer, err := v.rename(consumer.Func(func(_ context.Context, events []event.Event) error {
		for _, e := range events {
			t := tables[len(seen)]
			names[t.Name] = e.Table
			t.Name, t.Schema = e.Table, e.Schema
			seen = append(seen, t)
		}
		return nil
	}), endpoint.Target{})
	for i := 0; err == nil && i < len(tables); i++ {
		err = renamer.OnEvents(ctx, []event.Event{{Change: event.Change{Op: event.Truncate, Table: tables[i].Name, Schema: tables[i].Schema}}})
	}
	return seen, names, err
}

// auditTarget adds to the pairs what a target's state says of them, and returns
// the tables that only the target has.
func (v *verification) auditTarget(ctx context.Context, target sources.Scanner, pairs []verify.Pair) (others []verify.Result, err error) {
	auditor, ok := target.(sqlsink.Auditor)
	if !ok {
		return nil, nil
	}
	whole, err := v.wholeSchemas(ctx, pairs)
	if err == nil {
		v.audit, err = auditor.Audit(ctx, whole)
	}
	if err != nil {
		return nil, err
	}
	for i := range pairs {
		p := &pairs[i]
		columns := v.audit.Columns[p.To.Name]
		p.Required = v.audit.Follows && p.From.Schema != nil && !p.From.Schema.Open
		p.Surplus = verify.Surplus{StaleColumns: columns[sqlsink.Stale], ParkedColumns: columns[sqlsink.Parked], ForeignColumns: columns[sqlsink.Foreign]}
	}
	selection := v.selection()
	for _, t := range v.audit.Tables {
		if len(selection) == 0 || t.Source != "" && selection.Match(t.Source) {
			others = append(others, verify.Result{Target: t.Name, Verdict: verdicts[t.Standing]})
		}
	}
	return others, nil
}

var verdicts = map[sqlsink.Standing]verify.Verdict{sqlsink.Stale: verify.Stale, sqlsink.Parked: verify.Parked, sqlsink.Foreign: verify.Foreign}

// wholeSchemas has, by each copy's name, the columns that --exclude-columns takes out.
// That is also how a masked column is kept from being compared, and it is not stale.
func (v *verification) wholeSchemas(ctx context.Context, pairs []verify.Pair) (map[string]*event.Schema, error) {
	bare, ok := v.from.Bare.(sources.Scanner)
	if !ok || v.from.Bare == v.from.Source {
		return nil, nil
	}
	copies, schemas := map[string]string{}, map[string]*event.Schema{}
	for _, p := range pairs {
		copies[p.From.Name] = p.To.Name
	}
	tables, err := bare.Tables(ctx)
	for _, t := range tables {
		schemas[copies[t.Name]] = t.Schema
	}
	return schemas, err
}

// selection returns the tables that the flag and the source's URL name.
func (v *verification) selection() sources.Tables {
	var lists []string
	if u, err := endpoint.Parse(v.from.FullURL()); err == nil {
		lists = u.Query()["tables"]
	}
	return sources.ParseTables(strings.Join(lists, ","))
}
