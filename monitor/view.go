package monitor

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/sources"
)

// recent is how many changes of mode, and how many errors, the page lists.
const recent = 10

// A view is what the page draws each second. It is a report whose long lists are
// searched, sorted and cut here, so that its size does not grow with the tables.
type view struct {
	health.Report
	Sources   []sourceView         `json:"sources"`
	Consumers []consumerView       `json:"consumers"`
	Findings  part[health.Finding] `json:"findings"`
	Tables    part[health.Table]   `json:"tables"`
	Records   []health.Record      `json:"records"`
	Errors    []lastError          `json:"errors"`

	Stuck int `json:"stuck"` // of all findings
	// Troubles says "stuck" or "note" of each role and name that has a finding.
	Troubles map[string]string          `json:"troubles"`
	States   map[sources.TableState]int `json:"states"` // of all tables
}

// A part is the first rows of a list that a search has matched.
type part[T any] struct {
	Total   int `json:"total"`
	Matched int `json:"matched"`
	Rows    []T `json:"rows"`
}

type sourceView struct {
	walrill.SourceStats
	Tables   int `json:"tables"`
	HeldBack int `json:"held_back,omitempty"`
}

type consumerView struct {
	walrill.ConsumerStats
	Mode      string `json:"mode"`
	Held      int    `json:"held,omitempty"`
	Reloading int    `json:"reloading,omitempty"`
	Parked    int    `json:"parked,omitempty"`
}

type lastError struct {
	Time time.Time `json:"time"`
	Of   string    `json:"of"`
	Text string    `json:"text"`
}

// A query is the state of the page's controls.
type query struct{ url.Values }

// matches reports whether any of the texts holds the search, in any letter case.
func (q query) matches(texts ...string) bool {
	search := strings.ToLower(q.Get("search"))
	return search == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), search) })
}

func (q query) limit(list string) int {
	n, _ := strconv.Atoi(q.Get(list))
	return max(n, 0)
}

func (q query) order() func(a, b health.Table) int {
	switch q.Get("sort") {
	case "name":
		return health.ByName
	case "changes":
		return func(a, b health.Table) int { return cmp.Or(cmp.Compare(b.Changes(), a.Changes()), health.ByName(a, b)) }
	case "recent":
		return func(a, b health.Table) int { return cmp.Or(b.LastChange.Compare(a.LastChange), health.ByName(a, b)) }
	}
	return health.ByTrouble
}

// cut reorders all. With no order it keeps theirs.
func cut[T any](all []T, matches func(T) bool, order func(a, b T) int, limit int) part[T] {
	total := len(all)
	matched := slices.DeleteFunc(all, func(row T) bool { return !matches(row) })
	if order != nil {
		slices.SortFunc(matched, order)
	}
	return part[T]{total, len(matched), append([]T{}, matched[:min(limit, len(matched))]...)}
}

func tone(f health.Finding) string {
	if f.Stuck {
		return "stuck"
	}
	return "note"
}

func newView(r health.Report, q query) view {
	v := view{Report: r, Sources: []sourceView{}, Consumers: []consumerView{}, Troubles: map[string]string{}, States: map[sources.TableState]int{}}
	for _, f := range slices.Backward(r.Findings) { // the stuck come first, and so prevail
		if v.Troubles[f.Role+" "+f.Name] = tone(f); f.Stuck {
			v.Stuck++
		}
	}
	v.Findings = cut(r.Findings, func(f health.Finding) bool { return q.matches(f.Name, f.Text, tone(f)) }, nil, q.limit("findings"))

	tables := health.Tables(r.Stats)
	for _, t := range tables {
		v.States[t.State]++
	}
	v.Tables = cut(tables, func(t health.Table) bool {
		// The page writes both HELD_BACK and "held back".
		return q.matches(t.Name, t.Source, string(t.State), strings.ReplaceAll(string(t.State), "_", " "))
	}, q.order(), q.limit("tables"))

	records := health.Records(r.Stats)
	slices.Reverse(records)
	v.Records = cut(records, func(r health.Record) bool { return q.matches(r.Consumer) }, nil, recent).Rows

	var errs []lastError
	for _, s := range r.Sources {
		errs = append(errs, lastError{s.LastErrorTime, s.Name, s.LastError})
		s.Error, s.LastError = "", ""
		v.Sources = append(v.Sources, sourceView{s, len(s.Tables), len(s.HeldBack)})
	}
	for _, c := range r.Consumers {
		errs = append(errs, lastError{c.LastErrorTime, c.Name, c.LastError})
		c.Error, c.LastError, c.Records = "", "", nil
		v.Consumers = append(v.Consumers, consumerView{c, health.ShownMode(c), len(c.Held), len(c.Reloading), len(c.Parked)})
	}
	v.Errors = cut(errs, func(e lastError) bool { return e.Text != "" && q.matches(e.Of, e.Text) },
		func(a, b lastError) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.Of, b.Of)) }, recent).Rows
	return v
}
