package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/conn/pgloop"
	"github.com/walrill/walrill/sources"
)

func newCheck(a *console.App) *cobra.Command {
	p, from, to := pipeline.New(a), pipeline.NewSource(), pipeline.NewConsumer()
	timeout := time.Minute
	cmd := &cobra.Command{
		Use:     "check",
		GroupID: groupStart,
		Short:   "Test sources and destinations, changing nothing",
		Long: `Check logs in to each source and destination and tests its set-up. It says how to
fix what is wrong, and lists the tables and columns that a source would
capture. It changes nothing, and exits 1 if a run would fail. In an archive it
makes a few objects and deletes them, to test the store's conditional writes.

` + a.Destinations.Help(),
		Example: `  walrill check --from postgres://app@db/shop --tables 'public.*'
  walrill check --config walrill.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case p.ConfigPath != "":
				err = p.Describe(from, to)
			case !cmd.Flags().Changed("from") && !cmd.Flags().Changed("to") && !p.HasArchive():
				err = console.Usagef("name what to check, with --from, --to, --archive or --config")
			case option.FirstChanged(to.Naming, to.Options) == "":
				err = p.TakeSource(from)
			default:
				p.Consumers = append(p.Consumers, to)
				err = errors.Join(p.TakeSource(from), to.ExpandURL())
			}
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, p.Close()) }()
			if err := errors.Join(p.Open(), p.OpenArchive()); err != nil {
				return err
			}
			return runChecks(p.WithKnownExclusions(cmd.Context()), a.Stdout, checksOf(p), timeout)
		},
	}
	to.Naming.Lookup("to").DefValue = ""
	to.Naming.StringVar(&to.Name, "name", "", "the consumer's `name`, as run is given it (default made from --to)")
	p.Offer(cmd, "dir", "archive")
	cmd.Flags().AddFlagSet(from.Naming)
	cmd.Flags().AddFlagSet(to.Naming)
	cmd.Flags().AddFlagSet(from.Options)
	cmd.Flags().AddFlagSet(to.Options)
	cmd.Flags().Var(option.Duration(&timeout), "timeout", "how long to wait for each server (default 1m)")
	option.Naming.Put(cmd.Flags(), "name")
	return groupFlags(cmd, "from", "to", "tables", "config")
}

// A check is one thing to test, under a heading.
type check struct {
	heading string
	run     func(context.Context) (sources.Report, error)
	// patterns, a consumer's, are held against the tables of the checks before.
	patterns *pipeline.PatternCheck
	tables   func(context.Context, []sources.Table) []sources.Finding
}

func checksOf(p *pipeline.Pipeline) []check {
	var all []check
	var known walrill.Stats
	if p.Dir != "" {
		known = pipeline.DirStats(p.Dir)()
		all = append(all, check{heading: "directory " + p.Dir, run: func(context.Context) (sources.Report, error) { return checkDir(p.Dir) }})
	}
	if store := p.Options.Archive.Bucket; store != nil {
		all = append(all, check{heading: "archive " + store.String(), run: func(ctx context.Context) (sources.Report, error) { return checkArchive(ctx, p) }})
	}
	add := func(s pipeline.Spec, subject any) {
		c := check{heading: s.Role + " " + endpoint.Redact(s.URL)}
		if s.Section != nil {
			c.heading = fmt.Sprintf("%s %s: %s", s.Role, s.Name, endpoint.Redact(s.URL))
		}
		c.run = func(context.Context) (sources.Report, error) { return reportOK("there is nothing to test"), nil }
		if checker, ok := subject.(sources.Checker); ok {
			c.run = checker.Check
		}
		all = append(all, c)
	}
	for _, s := range p.Sources {
		if _, ok := s.Source.(sources.Checker); ok {
			add(s.Spec, s.Source)
		} else {
			add(s.Spec, s.Bare)
		}
		// Or its own slot would pass for an abandoned one, while it is not running.
		if last, _ := pipeline.FindSourceStats(known, s.Name); last.Slot != "" {
			c := &all[len(all)-1]
			run := c.run
			c.run = func(ctx context.Context) (sources.Report, error) { return run(pgloop.WithOwnSlot(ctx, last.Slot)) }
		}
	}
	for _, c := range p.Consumers {
		add(c.Spec, c.Opened[0])
		all[len(all)-1].patterns, all[len(all)-1].tables = new(p.NewPatternCheck(c)), c.CheckTables
	}
	return all
}

// runChecks runs all at once, so that servers which do not answer cost one timeout.
func runChecks(ctx context.Context, w io.Writer, checks []check, timeout time.Duration) error {
	if timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	reports := make([]chan sources.Report, len(checks))
	for i, c := range checks {
		reports[i] = make(chan sources.Report, 1)
		go func() {
			report, err := c.run(ctx)
			if err != nil {
				report.Findings = append(report.Findings, sources.Finding{Severity: sources.Problem, Text: err.Error()})
			}
			reports[i] <- report
		}()
	}
	var problems []error
	var captured []sources.Table
	for i, c := range checks {
		report := <-reports[i]
		if c.patterns == nil {
			captured = append(captured, report.Tables...)
		} else if len(captured) > 0 {
			report.Findings = append(report.Findings, c.patterns.Findings(ctx, captured)...)
			if report.Err() == nil {
				report.Findings = append(report.Findings, c.tables(ctx, captured)...)
			}
		}
		printReport(w, c.heading, report)
		if err := report.Err(); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", c.heading, err))
		}
	}
	if len(problems) > 0 {
		return fmt.Errorf("%d of %s failed:\n%w", len(problems), console.Count(int64(len(checks)), "check"), errors.Join(problems...))
	}
	return nil
}

func printReport(w io.Writer, heading string, r sources.Report) {
	fmt.Fprintln(w, heading)
	line := func(label, text string) {
		for part := range strings.SplitSeq(text, "\n") {
			fmt.Fprintf(w, "  %-8s %s\n", label, printable.Line(part))
			label = ""
		}
	}
	for _, f := range r.Findings {
		line([...]string{sources.OK: "ok", sources.Caution: "caution", sources.Problem: "PROBLEM"}[f.Severity], f.Text)
		if f.Remedy != "" {
			line("", "to fix it: "+f.Remedy)
		}
	}
	for _, t := range r.Tables {
		line("table", t.Name)
		if t.Schema == nil {
			continue
		}
		width := 0
		for _, c := range t.Schema.Columns {
			width = max(width, len(c.Name))
		}
		for _, c := range t.Schema.Columns {
			line("", fmt.Sprintf("  %-*s  %s", min(width, 40), c.Name, describeColumn(t.Schema, c)))
		}
	}
	fmt.Fprintln(w)
}

func describeColumn(schema *event.Schema, c event.Column) string {
	text := c.Type.String()
	if c.Native != "" && c.Native != text {
		text += " (" + c.Native + ")"
	}
	if slices.Contains(schema.Key, c.Name) {
		text += ", key"
	}
	if c.Nullable {
		text += ", nullable"
	}
	return text
}

func reportOK(text string) sources.Report {
	return sources.Report{Findings: []sources.Finding{{Text: text}}}
}

func checkDir(path string) (sources.Report, error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return sources.Report{}, err
	}
	nearest := endpoint.Absolute(path)
	for _, err := os.Stat(nearest); err != nil && nearest != "/"; _, err = os.Stat(nearest) {
		nearest = filepath.Dir(nearest)
	}
	if err := unix.Access(nearest, unix.W_OK); err != nil {
		return sources.Report{}, fmt.Errorf("%s cannot be written: %w", nearest, err)
	}
	// A volume of its own is empty but for lost+found.
	if len(entries) == 0 || len(entries) == 1 && entries[0].Name() == "lost+found" {
		return reportOK("the first run makes a new log here"), nil
	}
	dir, err := walrill.OpenDir(path)
	if err != nil {
		return sources.Report{}, err
	}
	stats, err := dir.Stats()
	if err != nil {
		return sources.Report{}, err
	}
	report := reportOK("it holds a log of " + console.ByteCount(stats.DiskBytes))
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		report.Findings = append(report.Findings, sources.Finding{
			Severity: sources.Caution, Text: "other users may look inside", Remedy: "chmod 700 " + path,
		})
	}
	return report, nil
}
