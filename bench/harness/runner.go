package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strings"
)

// Options say what to run, and how.
type Options struct {
	// Suites, Cases and Contenders are names or * patterns. Empty picks all.
	Suites, Cases, Contenders []string

	Quick     bool
	Cold      bool   // see Run.WarmMemory
	Repeat    int    // the median of so many measurements is reported
	InProcess bool   // ignore Case.Isolated, so that a profile sees the work
	Dir       string // where to make data directories; empty for the system's
	Charts    string // where to write charts; empty for none

	Out      io.Writer // takes the tables
	Progress io.Writer // takes a line for each measurement
}

// A result is one contender's figure, or why it has none.
type result struct {
	Name    string
	Figure  float64
	Notes   []string
	Problem string
	Skipped bool
}

func problem(name string, err error) result {
	text := strings.TrimPrefix(err.Error(), ErrSkipped.Error()+": ")
	return result{Name: name, Problem: text, Skipped: errors.Is(err, ErrSkipped)}
}

type caseResult struct {
	Case
	results []result
}

func (c caseResult) measured(name string) *result {
	for i, r := range c.results {
		if r.Name == name && r.Problem == "" {
			return &c.results[i]
		}
	}
	return nil
}

// Run runs what o picks. A missed target is no error; a failed measurement is.
func (o Options) Run(ctx context.Context, suites []Suite) error {
	suites = o.pick(suites)
	if len(suites) == 0 {
		return errors.New("nothing matches --suite, --case and --contender; --list shows the names")
	}
	writeHeading(o.Out, o)
	var errs []error
	for _, s := range suites {
		if err := o.runSuite(ctx, s); err != nil {
			errs = append(errs, fmt.Errorf("suite %s: %w", s.Name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// List prints the names that o picks.
func (o Options) List(suites []Suite) {
	for _, s := range o.pick(suites) {
		fmt.Fprintln(o.Out, s.Name)
		for _, c := range s.Cases {
			var names []string
			for _, who := range o.contenders(c) {
				names = append(names, who.Name)
			}
			fmt.Fprintf(o.Out, "  %-24s %s\n", c.Name, strings.Join(names, ", "))
		}
	}
}

// Lacks reports whether something that o picks would be skipped for its Needs.
func (o Options) Lacks(suites []Suite) bool {
	var needs []string
	for _, s := range o.pick(suites) {
		needs = append(needs, s.Needs...)
		for _, c := range s.Cases {
			needs = append(needs, c.Needs...)
		}
	}
	return slices.ContainsFunc(needs, func(name string) bool { return os.Getenv(name) == "" })
}

func (o Options) pick(suites []Suite) (picked []Suite) {
	for _, s := range suites {
		s.Cases = slices.DeleteFunc(slices.Clone(s.Cases), func(c Case) bool {
			return !matches(o.Cases, c.Name) || len(o.contenders(c)) == 0
		})
		if matches(o.Suites, s.Name) && len(s.Cases) > 0 {
			picked = append(picked, s)
		}
	}
	return picked
}

func (o Options) contenders(c Case) []Contender {
	return slices.DeleteFunc(slices.Clone(c.contenders()), func(who Contender) bool { return !matches(o.Contenders, who.Name) })
}

func matches(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool {
		ok, _ := path.Match(p, name)
		return ok || p == name
	})
}

func (o Options) runSuite(ctx context.Context, s Suite) error {
	var cases []caseResult
	err := o.prepared(ctx, s.Name, s.Needs, s.Setup, func() {
		for _, c := range s.Cases {
			if ctx.Err() == nil {
				cases = append(cases, o.runCase(ctx, s.Name, c))
			}
		}
	})
	if errors.Is(err, ErrSkipped) {
		fmt.Fprintf(o.Out, "\n## %s\n\nThis suite was %v.\n", s.Name, err)
		return nil
	}
	errs := []error{err, ctx.Err()}
	if len(cases) > 0 {
		writeSuite(o.Out, s, cases)
	}
	for _, c := range cases {
		for _, r := range c.results {
			if r.Problem != "" && !r.Skipped {
				errs = append(errs, fmt.Errorf("%s, %s: %s", c.Name, r.Name, r.Problem))
			}
		}
		if c.Headline && o.Charts != "" {
			errs = append(errs, writeChart(o.Charts, s.Name, c))
		}
	}
	return errors.Join(errs...)
}

// prepared calls body between setup and its cleanups.
func (o Options) prepared(ctx context.Context, suite string, needs []string, setup func(*Run) error, body func()) error {
	for _, name := range needs {
		if os.Getenv(name) == "" {
			return fmt.Errorf("%w: %s is not set", ErrSkipped, name)
		}
	}
	return o.with(ctx, suite, func(r *Run) error {
		if setup != nil {
			if err := setup(r); err != nil {
				return err
			}
		}
		body()
		return nil
	})
}

func (o Options) runCase(ctx context.Context, suite string, c Case) caseResult {
	contenders := o.contenders(c)
	samples := make([][]result, len(contenders))
	err := o.prepared(ctx, suite, c.Needs, c.Setup, func() {
		// Contenders take turns, so that a slow spell of the machine hits all.
		for range max(o.Repeat, 1) {
			for i, who := range contenders {
				if name := who.Name; c.Isolated && !o.InProcess {
					who.Measure = func(r *Run) (float64, error) { return r.isolate(c.Name, name) }
				}
				res := o.measure(ctx, suite, who)
				fmt.Fprintf(o.Progress, "%s %s, %s: %s\n", suite, c.Name, who.Name, res.text(c.Unit))
				samples[i] = append(samples[i], res)
			}
		}
	})
	out := caseResult{Case: c}
	for i, who := range contenders {
		if err != nil {
			out.results = append(out.results, problem(who.Name, err))
		} else {
			out.results = append(out.results, median(samples[i], c.Unit))
		}
	}
	return out
}

func (o Options) measure(ctx context.Context, suite string, who Contender) result {
	res := result{Name: who.Name}
	err := o.with(ctx, suite, func(r *Run) (err error) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		debug.FreeOSMemory() // nobody pays for another's garbage
		res.Figure, err = who.Measure(r)
		res.Notes = r.notes
		return err
	})
	if err != nil {
		return problem(who.Name, err)
	}
	return res
}

// median returns the middle sample, or the first that has a problem.
func median(samples []result, u Unit) result {
	if i := slices.IndexFunc(samples, func(r result) bool { return r.Problem != "" }); i >= 0 {
		return samples[i]
	}
	slices.SortFunc(samples, func(a, b result) int { return cmp.Compare(a.Figure, b.Figure) })
	last := len(samples) - 1
	mid := samples[last/2]
	mid.Figure = (mid.Figure + samples[len(samples)/2].Figure) / 2
	if last > 0 {
		mid.Notes = append(mid.Notes, "from "+u.Format(samples[0].Figure)+" to "+u.Format(samples[last].Figure))
	}
	return mid
}
