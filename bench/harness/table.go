package harness

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
)

func writeHeading(w io.Writer, o Options) {
	fmt.Fprintf(w, "%s on %s/%s, %d cores%s.", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), processor())
	if o.Repeat > 1 {
		fmt.Fprintf(w, " Medians of %d runs.", o.Repeat)
	}
	if o.Quick {
		fmt.Fprint(w, " Quick sizes: the targets are set for the full ones.")
	}
	fmt.Fprintln(w)
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			return " of " + strings.TrimSpace(value)
		}
	}
	return ""
}

// writeSuite prints a row for each target, and then one for each measurement.
func writeSuite(w io.Writer, s Suite, cases []caseResult) {
	fmt.Fprintf(w, "\n## %s\n", s.Name)
	if s.About != "" {
		fmt.Fprintf(w, "\n%s\n", s.About)
	}
	writeHeader(w, "Case", "Walrill", "Peer", "Ratio", "Target", "Result")
	for _, c := range cases {
		targets := c.Targets
		if len(targets) == 0 {
			targets = []Target{{}}
		}
		for _, t := range targets {
			var ours, peer, ratio string
			if len(c.results) > 0 && c.results[0].Name == Ours {
				ours = c.results[0].text(c.Unit)
			}
			if rival, _ := t.rival(c); rival != nil {
				peer = rival.text(c.Unit) + " (" + rival.Name + ")"
				if r := c.measured(Ours); r != nil && rival.Figure != 0 {
					ratio = digits(r.Figure/rival.Figure) + "×"
				}
			}
			writeRow(w, c.title(), ours, peer, ratio, t.text(c.Unit), t.verdict(c))
		}
	}
	writeHeader(w, "Case", "Contender", "Figure", "Notes")
	for _, c := range cases {
		title := c.title()
		for _, r := range c.results {
			writeRow(w, title, r.Name, r.text(c.Unit), cmp.Or(r.Problem, strings.Join(r.Notes, "; ")))
			title = ""
		}
	}
}

func (c Case) title() string { return cmp.Or(c.Title, c.Name) }

func (r result) text(u Unit) string {
	switch {
	case r.Skipped:
		return "skipped"
	case r.Problem != "":
		return "failed"
	}
	return u.Format(r.Figure)
}

func writeHeader(w io.Writer, names ...string) {
	fmt.Fprintln(w)
	writeRow(w, names...)
	fmt.Fprintln(w, strings.Repeat("|---", len(names))+"|")
}

func writeRow(w io.Writer, cells ...string) {
	escape := strings.NewReplacer("|", `\|`, "\n", " ")
	for _, cell := range cells {
		fmt.Fprintf(w, "| %s ", escape.Replace(cell))
	}
	fmt.Fprintln(w, "|")
}
