// Package health reads [walrill.Stats] as an operator would: what is stuck or
// behind, why, and what to do. The status command, the status page and the
// readiness check share it, and so never disagree.
package health

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/sources"
)

// StuckAfter is how long a consumer may stand still by default.
const StuckAfter = time.Minute

// behindAfter is the lag, in seconds, that is worth a word.
const behindAfter = 5

// A Report is stats with their reading.
type Report struct {
	walrill.Stats
	Ready       bool           `json:"ready"` // nothing is stuck
	Findings    []Finding      `json:"findings"`
	DeadLetters map[string]int `json:"dead_letters,omitempty"` // by consumer
}

// A Finding is something that needs an operator, or may come to.
type Finding struct {
	Role   string `json:"role"` // "log", "archive", "config", "source" or "consumer"
	Name   string `json:"name,omitempty"`
	Stuck  bool   `json:"stuck"`
	Text   string `json:"text"`
	Remedy string `json:"remedy,omitempty"`
}

func (f Finding) String() string {
	label := "Note"
	if f.Stuck {
		label = "STUCK"
	}
	line := fmt.Sprintf("%s: %s: %s", label, strings.TrimSpace(f.Role+" "+f.Name), f.Text)
	if f.Remedy != "" {
		// On a line of its own, since the text may end in a command to paste.
		return printable.Line(line) + "\n  " + f.Remedy
	}
	return printable.Line(line)
}

// Diagnose reads s. What is stuck comes first among the findings.
func Diagnose(s walrill.Stats, stuckAfter time.Duration, deadLetters map[string]int) Report {
	r := Report{Stats: scrub(s), Findings: []Finding{}, DeadLetters: deadLetters}
	add := func(role, name string, f Finding) {
		if f.Text != "" {
			f.Role, f.Name = role, name
			r.Findings = append(r.Findings, f)
		}
	}
	add("log", "", diagnoseLog(r.Stats))
	add("archive", "", diagnoseArchive(r.Stats, stuckAfter.Seconds()))
	for _, c := range r.Configs {
		add("config", "", diagnoseConfig(c))
	}
	for _, src := range r.Sources {
		if s.HostAlive { // otherwise the log's finding says it for all
			add("source", src.Name, diagnoseSource(src, stuckAfter.Seconds()))
		}
		add("source", src.Name, diagnoseBacklog(src.Backlog))
		for _, held := range src.HeldBack {
			add("source", src.Name, Finding{Stuck: true, Text: held.String()})
		}
	}
	for _, c := range r.Consumers {
		add("consumer", c.Name, diagnoseConsumer(c, stuckAfter.Seconds()))
		for _, f := range diagnoseTables(c, r.Stats) {
			add("consumer", c.Name, f)
		}
		if n := deadLetters[c.Name]; n > 0 {
			add("consumer", c.Name, Finding{Text: fmt.Sprintf("dead letters held: %d, so its destination is not equal to the source", n), Remedy: "See walrill dead-letters list."})
		}
	}
	stuck := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !f.Stuck })
	notes := slices.DeleteFunc(r.Findings, func(f Finding) bool { return f.Stuck })
	r.Findings, r.Ready = append(stuck, notes...), len(stuck) == 0
	return r
}

func diagnoseLog(s walrill.Stats) Finding {
	switch {
	case s.Error != "":
		return Finding{Stuck: true, Text: s.Error}
	case !s.HostAlive:
		return Finding{Stuck: true, Text: "no host is running, so nothing is captured"}
	case s.MaxDiskBytes > 0 && len(s.Consumers) > 0:
		// What all have read gives way to the cap, so only the backlog counts.
		slowest := slices.MaxFunc(s.Consumers, func(a, b walrill.ConsumerStats) int { return cmp.Compare(a.LagBytes, b.LagBytes) })
		if share := float64(slowest.LagBytes) / float64(s.MaxDiskBytes); share >= 0.8 {
			return Finding{
				Text:   fmt.Sprintf("the backlog of consumer %s fills %.0f%% of the disk cap", slowest.Name, 100*share),
				Remedy: "At the cap, appends fail and sources pause.",
			}
		}
	}
	return Finding{}
}

func diagnoseConfig(c walrill.ConfigStats) Finding {
	if c.Error == "" {
		return Finding{}
	}
	return Finding{
		Text:   fmt.Sprintf("the %s (pid %d) has refused a reload, and runs as before: %s", c.Process, c.PID, c.Error),
		Remedy: "Fix the file, and send SIGHUP again. A restart would read the file as it is.",
	}
}

func diagnoseSource(s walrill.SourceStats, stuckAfter float64) Finding {
	switch {
	case s.Phase == sources.PhaseFailed:
		return Finding{Stuck: true, Text: "it has stopped: " + s.Error, Remedy: "Fix the cause, then reload the config or restart the host."}
	case s.Phase == sources.PhasePaused:
		return Finding{Stuck: true, Text: "it is paused because the log is full", Remedy: "It goes on when the slowest consumer does."}
	case s.Error != "" && s.Phase == sources.PhaseStopped:
		return Finding{Stuck: true, Text: "it was stopped while failing: " + s.Error, Remedy: "Fix the cause, then reload the config or restart the host."}
	case s.Error != "":
		return Finding{Stuck: true, Text: "it is failing: " + s.Error, Remedy: "It is retried, and goes on once the cause is fixed."}
	case s.Phase == sources.PhaseStopped:
		return Finding{Text: "the host does not run it", Remedy: "Its database may be keeping changes for it. Run it, or see walrill source remove."}
	case s.Phase == sources.PhaseStreaming && s.LagSeconds >= stuckAfter:
		return Finding{Text: fmt.Sprintf("it is %s behind its database", Seconds(s.LagSeconds))}
	}
	return Finding{}
}

func diagnoseBacklog(b *sources.Backlog) Finding {
	if b == nil || b.Limit == 0 || float64(b.Size) < 0.8*float64(b.Limit) {
		return Finding{}
	}
	return Finding{
		Text:   fmt.Sprintf("its database keeps %s for it, near the limit of %s", Backlog(b.Size, b.Unit), Backlog(b.Limit, b.Unit)),
		Remedy: "Past that, the database may let go of changes that are still needed. Raise its limit.",
	}
}

// Backlog writes the size of one.
func Backlog(size int64, unit sources.BacklogUnit) string {
	if unit == sources.BacklogBytes {
		return humanize.IBytes(uint64(max(size, 0)))
	}
	return humanize.Comma(size) + " " + english.PluralWord(int(size), "row", "")
}

func diagnoseConsumer(c walrill.ConsumerStats, stuckAfter float64) Finding {
	waiting := fmt.Sprintf("%s have waited for up to %s", humanize.IBytes(uint64(c.LagBytes)), Seconds(c.LagSeconds))
	overdue := c.LagBytes > 0 && c.LagSeconds >= stuckAfter
	switch {
	case c.Paused && c.Mode == walrill.ModeStopped && c.LagBytes == 0:
		return Finding{Text: "an operator has paused it", Remedy: "Run walrill consumer resume."}
	case c.Paused && c.Mode == walrill.ModeStopped:
		return Finding{Stuck: overdue, Text: "an operator has paused it; " + waiting, Remedy: "Run walrill consumer resume."}
	case c.Error != "" && c.Mode == walrill.ModeStopped:
		return Finding{Stuck: true, Text: "it has stopped: " + c.Error, Remedy: "Fix the cause, then run walrill consumer restart. Its events wait in the log."}
	case c.Error != "":
		return Finding{Stuck: true, Text: "it is failing: " + c.Error, Remedy: "It is retried, and goes on once the cause is fixed."}
	case c.BusySeconds >= min(behindAfter, stuckAfter) && c.BusySeconds > 0:
		return Finding{
			Stuck: c.BusySeconds >= stuckAfter, Text: fmt.Sprintf("its destination has not answered for %s", Seconds(c.BusySeconds)),
			Remedy: "Look there for a lock, an overload or a dead connection.",
		}
	case c.Mode == walrill.ModeStopped && c.OnlineStopped:
		return Finding{
			Stuck: overdue, Text: "an operator stopped online delivery, and no backup process runs; " + waiting,
			Remedy: "Run walrill online start, or walrill backup.",
		}
	case c.Mode == walrill.ModeStopped && c.LagBytes > 0:
		return Finding{
			Stuck: overdue, Text: "nobody runs it, and it holds the log back; " + waiting,
			Remedy: "Start it, or forget it with walrill consumer remove.",
		}
	case c.LagBytes > 0 && c.LagSeconds >= c.GatherSeconds+behindAfter:
		return Finding{Text: "it is working through a backlog; " + waiting, Remedy: "If the lag keeps growing, its destination is slower than the sources."}
	case c.Mode == walrill.ModeBackup:
		return Finding{Text: "a backup process delivers it"}
	}
	return Finding{}
}

// maxNotes is how many tables in one state get a line each.
const maxNotes = 20

func diagnoseTables(c walrill.ConsumerStats, s walrill.Stats) (findings []Finding) {
	for _, n := range c.Held {
		findings = append(findings, Finding{Stuck: true, Text: DescribeTable(n, "held")})
	}
	for _, src := range s.Sources {
		if slices.Contains(c.Awaits, src.Name) {
			f := Finding{Text: "it waits for a refill from source " + src.Name}
			if f.Stuck = s.HostAlive && src.Phase.Ended(); f.Stuck {
				f.Remedy = "Run that source."
			}
			findings = append(findings, f)
		}
	}
	note := func(state string, notes []walrill.TableNote) {
		for _, n := range notes[:min(len(notes), maxNotes)] {
			findings = append(findings, Finding{Text: DescribeTable(n, state)})
		}
		if more := len(notes) - maxNotes; more > 0 {
			findings = append(findings, Finding{Text: fmt.Sprintf("%d more are %s", more, state), Remedy: "See walrill status --json."})
		}
	}
	note("reloading", c.Reloading)
	note("parked", c.Parked)
	note("untended", c.Untended)
	return findings
}

// DescribeTable says that a destination's table is in a state, and why.
func DescribeTable(n walrill.TableNote, state string) string {
	if n.Table == "*" {
		return n.Text
	}
	return strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", n.Table, state, n.Text), ": ")
}

// Seconds writes a length of time with no more digits than people read.
func Seconds(s float64) string {
	d := time.Duration(max(s, 0) * float64(time.Second))
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	}
	return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
}

var (
	urlCredentials = regexp.MustCompile(`://\S+@`)
	secretSetting  = regexp.MustCompile(`(?i)(password|passwd|secret|token|api_?key)=[^\s&"]+`)
)

// scrub removes credentials from error texts. Walrill's own errors hold none,
// but a host's callback may return anything. It leaves no slice nil, for JSON.
func scrub(s walrill.Stats) walrill.Stats {
	clean := func(texts ...*string) {
		for _, t := range texts {
			*t = secretSetting.ReplaceAllString(urlCredentials.ReplaceAllString(*t, "://***@"), "$1=***")
		}
	}
	if s.Archive != nil {
		s.Archive = new(*s.Archive)
		clean(&s.Archive.Error)
	}
	s.Configs = slices.Clone(s.Configs)
	for i := range s.Configs {
		clean(&s.Configs[i].Error)
	}
	s.Sources = append([]walrill.SourceStats{}, s.Sources...)
	for i := range s.Sources {
		clean(&s.Sources[i].Error, &s.Sources[i].LastError)
	}
	s.Consumers = append([]walrill.ConsumerStats{}, s.Consumers...)
	for i := range s.Consumers {
		c := &s.Consumers[i]
		clean(&c.Error, &c.LastError)
		c.Records, c.Held, c.Untended = slices.Clone(c.Records), slices.Clone(c.Held), slices.Clone(c.Untended)
		for j := range c.Held {
			clean(&c.Held[j].Text)
		}
		for j := range c.Untended {
			clean(&c.Untended[j].Text)
		}
		for j := range c.Records {
			clean(&c.Records[j].Reason)
		}
	}
	return s
}
