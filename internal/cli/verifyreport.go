package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/progress"
	"github.com/walrill/walrill/internal/jobs/verify"
)

// options has the comparison show its progress.
func (v *verification) options() verify.Options {
	var reading string
	var rows int64
	var shown time.Time
	show := func(name string, done int64) {
		if time.Since(shown) > 200*time.Millisecond {
			v.Display().Show(v.Logger(), progress.Task{Name: name, Done: done})
			shown = time.Now()
		}
	}
	wait := v.wait
	if wait > 0 {
		wait += v.audit.Gathers
	}
	return verify.Options{
		Examples: v.examples, Wait: wait, Excluded: v.from.Excluded(),
		OnRow: func(table string) {
			if table != reading {
				reading, rows = table, 0
			}
			if rows++; rows%256 == 0 {
				show("verify "+table, rows)
			}
		},
		OnWait: func(suspects int) { show("waiting for rows that differ", int64(suspects)) },
	}
}

// report keeps a result and prints it.
func (v *verification) report(r verify.Result) (err error) {
	if v.results = append(v.results, r); v.asJSON {
		err = json.NewEncoder(v.Stdout).Encode(r)
	} else {
		_, err = io.WriteString(v.Stdout, describeResult(r))
	}
	if endpoint.IsClosedPipe(err, v.Stdout) {
		return endpoint.ErrReaderLeft // a failure here: success would say that all is equal
	}
	return err
}

// standings say what a table or a column is that only the target has.
var standings = map[verify.Verdict]string{
	verify.Stale:   "Walrill wrote it, and the source has none of that name",
	verify.Parked:  "dropped at the source, and kept",
	verify.Foreign: "not Walrill's, and not compared",
}

func describeResult(r verify.Result) string {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(printable.Line(fmt.Sprintf(format, args...)) + "\n") }
	verdict, name := string(r.Verdict), r.Table
	if r.Verdict.Fails() {
		verdict = strings.ToUpper(verdict)
	}
	if r.Target == "" {
		name += " (not in the target)"
	} else if r.Target != r.Table {
		name += " and " + r.Target
	}
	switch rows := console.Count(r.Rows, "row"); r.Verdict {
	case verify.Equal:
		line("%-8s %s: %s", verdict, name, rows)
	case verify.Differs:
		line("%-8s %s: %s, %d missing, %d extra, %d changed", verdict, name, rows, r.Missing, r.Extra, r.Changed)
	case verify.Unsure:
		line("%-8s %s: %s, of which some kept changing and were never seen alike", verdict, name, rows)
	default:
		line("%-8s %s: %s", verdict, r.Target, standings[r.Verdict])
	}
	for _, column := range r.MissingColumns {
		line("  %-8s column %s", verify.Missing, column)
	}
	listColumns := func(standing verify.Verdict, columns []string) {
		for _, column := range columns {
			line("  %-8s column %s: %s", standing, column, standings[standing])
		}
	}
	listColumns(verify.Stale, r.StaleColumns)
	listColumns(verify.Parked, r.ParkedColumns)
	listColumns(verify.Foreign, r.ForeignColumns)
	for _, d := range r.Examples {
		line("  %-8s %s", d.Kind, d.Key)
	}
	if more := r.Missing + r.Extra + r.Changed + r.Changing - int64(len(r.Examples)); more > 0 {
		line("  and %d more; --max-keys names them", more)
	}
	return b.String()
}

// sumUp fails unless all results are equal.
func (v *verification) sumUp() error {
	var rows, compared int64
	verdicts := map[verify.Verdict]int64{}
	for _, r := range v.results {
		if verdicts[r.Verdict]++; r.Table != "" {
			rows, compared = rows+r.Rows, compared+1
		}
	}
	var faults []string
	tables := console.Count(compared, "table")
	if n := verdicts[verify.Differs]; n > 0 {
		faults = append(faults, fmt.Sprintf("there are differences in %d of %s", n, tables))
	}
	if n := verdicts[verify.Stale]; n > 0 {
		faults = append(faults, fmt.Sprintf("the target has %s; drop what is not wanted there, or choose what to compare with --tables", console.Count(n, "stale table")))
	}
	if n := verdicts[verify.Unsure]; n > 0 {
		faults = append(faults, fmt.Sprintf("%d of %s could not be shown equal; give a --wait that is longer than the consumer's lag", n, tables))
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "\n"))
	}
	if v.asJSON {
		return nil
	}
	_, err := fmt.Fprintf(v.Stdout, "No differences in %s of %s.\n", console.Count(rows, "row"), tables)
	return err
}
