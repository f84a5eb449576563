package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/sources"
)

// recentRecords is how many mode changes the table shows. JSON has all that are kept.
const recentRecords = 8

// firstTables is how many tables it shows unless it is asked for some.
const firstTables = 10

// A statusView is how the status is to be printed.
type statusView struct {
	asJSON, watch bool
	tables        []string // patterns
}

func newStatus(a *console.App) *cobra.Command {
	p := pipeline.New(a)
	var view statusView
	cmd := &cobra.Command{
		Use:     "status",
		GroupID: groupInspect,
		Short:   "Show the log, its sources and its consumers",
		Long: `Status shows each consumer's mode, position, lag and last error, each source's
state and first tables, the disk in use, and what needs attention. It works
whether the host is alive or not. With --listen it serves the status page for the
directory.`,
		Example: `  walrill status --dir data
  walrill status --config walrill.yaml --watch
  walrill status --dir data --tables 'public.order*'
  walrill status --dir data --json | jq '.consumers[] | {name, lag_bytes}'`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			serving := p.Listen != "" // the file's address is the host's
			dir, err := p.OpenDir()
			if err != nil {
				return err
			}
			if serving {
				return (&runner.Runner{Pipeline: p}).ServeStatus(cmd.Context())
			}
			for {
				err := printStatus(p, dir, view)
				if err != nil || !view.watch || retry.Sleep(cmd.Context(), time.Second) != nil {
					return err
				}
			}
		},
	}
	p.Offer(cmd, "dir", "listen", "stuck-after")
	cmd.Flags().BoolVar(&view.asJSON, "json", false, "print JSON, on one line")
	cmd.Flags().StringSliceVar(&view.tables, "tables", nil, "show the tables that match these `patterns`, where * is any text, and no others")
	cmd.Flags().BoolVarP(&view.watch, "watch", "w", false, "print it again every second")
	cmd.MarkFlagsMutuallyExclusive("listen", "json")
	cmd.MarkFlagsMutuallyExclusive("listen", "watch")
	cmd.MarkFlagsMutuallyExclusive("listen", "tables")
	return cmd
}

// newList returns the command "ROLE list", which prints one part of the status.
func newList[T any](a *console.App, role, summary string, table func(walrill.Stats) [][]string, part func(walrill.Stats) []T) *cobra.Command {
	p := pipeline.New(a)
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   summary,
		Example: "  walrill " + role + " list --dir data",
		RunE: func(*cobra.Command, []string) error {
			_, stats, err := p.ReadDir()
			if err != nil {
				return err
			}
			stats = health.Diagnose(stats, p.StuckAfter, nil).Stats // without secrets
			if asJSON {
				return json.NewEncoder(printable.Writer(a.Stdout)).Encode(part(stats))
			}
			return console.WriteTable(a.Stdout, table(stats))
		},
	}
	p.Offer(cmd, "dir")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the "+role+"s of status --json")
	return cmd
}

func printStatus(p *pipeline.Pipeline, dir *walrill.Dir, view statusView) error {
	stats, err := dir.Stats()
	if err != nil {
		return err
	}
	report := health.Diagnose(stats, p.StuckAfter, p.HeldLetters())
	for i := range report.Sources {
		src := &report.Sources[i]
		src.Tables = slices.DeleteFunc(src.Tables, func(t sources.TableStats) bool { return !sources.Tables(view.tables).Match(t.Name) })
	}
	if view.asJSON {
		return json.NewEncoder(printable.Writer(p.Stdout)).Encode(report)
	}
	// One write, so that the screen is never seen half drawn.
	var screen bytes.Buffer
	if view.watch && console.IsTerminal(p.Stdout) {
		screen.WriteString("\x1b[H\x1b[2J")
	}
	writeStatus(&screen, p.Dir, report, len(view.tables) > 0)
	if view.watch {
		screen.WriteByte('\n')
	}
	_, err = screen.WriteTo(p.Stdout)
	return err
}

func writeStatus(w *bytes.Buffer, dir string, r health.Report, allTables bool) {
	host, disk := "not running", console.ByteCount(r.DiskBytes)
	if r.HostAlive {
		host = "running"
	}
	if r.MaxDiskBytes > 0 {
		disk += " of " + console.ByteCount(r.MaxDiskBytes)
	}
	disk += " in " + console.Count(int64(r.Segments), "segment")
	if r.FreeDiskBytes >= 0 {
		disk += ", " + console.ByteCount(r.FreeDiskBytes) + " free"
	}
	fmt.Fprintf(w, "Directory  %s\nHost       %s\nPositions  %d to %d, durable to %d\nDisk       %s\n", dir, host, r.Oldest, r.End, r.Durable, disk)
	if a := r.Archive; a != nil {
		fmt.Fprintf(w, "Archive    %s, epoch %d: positions %d to %d, %s behind\n", a.URL, a.Epoch, a.Oldest, a.Position, console.ByteCount(a.LagBytes))
	}

	write := func(table [][]string) {
		if len(table) > 1 {
			w.WriteByte('\n')
			_ = console.WriteTable(w, table) // a buffer takes everything
		}
	}
	write(sourceTable(r.Stats))
	tables := health.Tables(r.Stats)
	slices.SortFunc(tables, health.ByTrouble)
	switch {
	case allTables && len(tables) == 0:
		w.WriteString("\nNo table matches --tables.\n")
	case allTables || len(tables) <= firstTables:
		write(tableFigures(tables, r.Time))
	default:
		write(tableFigures(tables[:firstTables], r.Time))
		fmt.Fprintf(w, "and %s more, which --tables '*' shows\n", humanize.Comma(int64(len(tables)-firstTables)))
	}
	write(consumerTable(r.Stats))
	write(recordTable(r.Stats))
	// The heading has said that no host runs, which after --once is no cause for alarm.
	findings := slices.DeleteFunc(r.Findings, func(f health.Finding) bool { return f.Role == "log" && r.Error == "" && !r.HostAlive })
	if len(findings) > 0 {
		w.WriteByte('\n')
	}
	for _, f := range findings {
		fmt.Fprintln(w, f)
	}
}

func sourceTable(s walrill.Stats) [][]string {
	table := [][]string{{"SOURCE", "PHASE", "CHANGES", "BEHIND", "DATABASE KEEPS", "AT", "LAST ERROR"}}
	for _, src := range s.Sources {
		at, behind, backlog := src.Place, health.Seconds(src.LagSeconds), ""
		if src.Phase == sources.PhaseSnapshot {
			at = snapshotRows(src.RowsDone, src.RowsTotal)
		}
		if src.LagUnknown {
			behind = "unknown"
		}
		if b := src.Backlog; b != nil {
			backlog = health.Backlog(b.Size, b.Unit)
		}
		table = append(table, []string{
			src.Name, string(src.Phase), humanize.Comma(int64(src.Changes)), behind, backlog,
			console.Shorten(at, 30), lastError(src.LastError, src.LastErrorTime, s.Time),
		})
	}
	return table
}

// snapshotRows leaves out an estimate that has proved too low.
func snapshotRows(done, total int64) string {
	if total > 0 && total >= done {
		return console.Count(done, "row") + " of " + humanize.Comma(total)
	}
	return console.Count(done, "row")
}

func tableFigures(tables []health.Table, now time.Time) [][]string {
	table := [][]string{{"TABLE", "SOURCE", "STATE", "INSERTS", "UPDATES", "DELETES", "TRUNCATES", "READS", "LAST CHANGE", "SNAPSHOT"}}
	for _, t := range tables {
		row := []string{t.Name, t.Source, string(t.State)}
		for _, n := range [...]uint64{t.Inserts, t.Updates, t.Deletes, t.Truncates, t.Reads} {
			row = append(row, humanize.Comma(int64(n)))
		}
		var changed, snapshot string
		if !t.LastChange.IsZero() {
			changed = health.Seconds(now.Sub(t.LastChange).Seconds()) + " ago"
		}
		if t.RowsDone > 0 || t.RowsTotal > 0 {
			snapshot = snapshotRows(t.RowsDone, t.RowsTotal)
		}
		table = append(table, append(row, changed, snapshot))
	}
	return table
}

func consumerTable(s walrill.Stats) [][]string {
	table := [][]string{{"CONSUMER", "MODE", "POSITION", "LAG", "BEHIND", "END TO END", "LAST ERROR"}}
	for _, c := range s.Consumers {
		endToEnd := health.Seconds(c.EndToEndSeconds)
		if c.EndToEndUnknown {
			endToEnd = "unknown"
		}
		table = append(table, []string{
			c.Name, health.ShownMode(c), fmt.Sprint(c.Position), console.ByteCount(c.LagBytes), health.Seconds(c.LagSeconds), endToEnd,
			lastError(c.LastError, c.LastErrorTime, s.Time),
		})
	}
	return table
}

func recordTable(s walrill.Stats) [][]string {
	all := health.Records(s)
	table := [][]string{{"TIME", "CONSUMER", "RECORD", "MODE", "POSITION", "BY", "REASON"}}
	for _, r := range all[max(len(all)-recentRecords, 0):] {
		table = append(table, []string{
			r.Time.Local().Format(time.DateTime), r.Consumer, r.Kind, string(r.Mode), fmt.Sprint(r.Position), r.Who, r.Reason,
		})
	}
	return table
}

func lastError(text string, at, now time.Time) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%s ago: %s", health.Seconds(now.Sub(at).Seconds()), console.Shorten(text, 120))
}
