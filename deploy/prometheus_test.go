package deploy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/monitor"
	"github.com/walrill/walrill/sources"
)

// promtool is given what the real handler serves, so a rule or a panel that names a
// metric or a label wrongly, or joins two that do not match, comes up empty.

// minutes is how long each story lasts: past the longest "for".
const minutes = 65

// A moment is one host's state at a scrape.
type moment struct {
	walrill.Stats
	minute      int
	source      *walrill.SourceStats
	consumer    *walrill.ConsumerStats
	deadLetters int
	down        bool
	standby     bool // the command then serves no metric of the log
}

// healthy is a busy host with nothing wrong.
func healthy(minute int) *moment {
	n := uint64(minute)
	m := &moment{minute: minute, Stats: walrill.Stats{
		HostAlive: true, DiskBytes: 1 << 30, FreeDiskBytes: 50 << 30, AppendedBytes: 6000 * n,
		Syncs: walrill.Latency{Count: n, Buckets: [25]uint64{10: n}},
		Sources: []walrill.SourceStats{{
			Name: "shop", Progress: sources.Progress{Phase: sources.PhaseStreaming}, Changes: 600 * n,
			Backlog: &sources.Backlog{Size: 1 << 20, Limit: 20 << 30, Unit: sources.BacklogBytes},
			Tables:  []sources.TableStats{{Name: "orders", State: sources.TableStreaming, Inserts: 600 * n, LastChange: time.Unix(60*int64(minute)+1, 0)}},
		}},
		Consumers: []walrill.ConsumerStats{{Name: "replica", Mode: walrill.ModeOnline, Events: 600 * n, EndToEnd: walrill.Lag{Count: n, Buckets: [25]uint64{3: n}}}},
		Archive:   &walrill.ArchiveStats{Epoch: 1, UploadedBytes: 6000 * n},
		Configs:   []walrill.ConfigStats{{Process: "host"}},
	}}
	m.source, m.consumer = &m.Sources[0], &m.Consumers[0]
	return m
}

func (m *moment) seconds() float64 { return 60 * float64(m.minute) }

// stall has the consumer stand still from the start.
func (m *moment) stall() {
	m.consumer.LagBytes, m.consumer.LagSeconds, m.consumer.EndToEndSeconds = 1<<20, m.seconds(), m.seconds()
}

// stories gives the alerts that fire at the end of each.
var stories = map[string]struct {
	tell   func(*moment)
	alerts string
}{
	"all is well":             {func(*moment) {}, ""},
	"it is unreachable":       {func(m *moment) { m.down = true }, "Down"},
	"the host is dead":        {func(m *moment) { m.HostAlive, m.source.Phase = false, sources.PhaseStopped }, "Down"},
	"the log has failed":      {func(m *moment) { m.Error = "sync failed" }, "LogFailing"},
	"the cap is near":         {func(m *moment) { m.MaxDiskBytes, m.consumer.LagBytes = 100, 90 }, "LogFilling"},
	"the disk fills":          {func(m *moment) { m.FreeDiskBytes -= int64(m.minute) << 29 }, "DiskFilling"},
	"the cap will come first": {func(m *moment) { m.FreeDiskBytes, m.MaxDiskBytes = m.FreeDiskBytes-int64(m.minute)<<29, 2<<30 }, ""},
	"the room is unknown":     {func(m *moment) { m.FreeDiskBytes = -1 }, ""},
	"syncs are slow":          {func(m *moment) { m.Syncs.Buckets = [25]uint64{22: m.Syncs.Count} }, "SlowDisk"},
	"a source fails": {func(m *moment) {
		m.source.Phase, m.source.Error, m.source.LagSeconds, m.consumer.EndToEndSeconds = sources.PhaseRetrying, "refused", m.seconds(), m.seconds()
	}, "SourceFailing DestinationStale"},
	"a source is slow": {func(m *moment) { m.source.LagSeconds, m.consumer.EndToEndSeconds = 400, 400 }, "SourceBehind"},
	"a snapshot is long": {func(m *moment) {
		m.source.Phase, m.source.LagSeconds, m.consumer.EndToEndSeconds = sources.PhaseSnapshot, m.seconds(), m.seconds()
	}, ""},
	"a source is forgotten, and a consumer stuck": {func(m *moment) {
		m.stall()
		m.source.Phase, m.source.LagUnknown, m.source.Backlog, m.consumer.EndToEndUnknown = sources.PhaseStopped, true, nil, true
	}, "SourceNotRun ConsumerBehind"},
	"WAL piles up":      {func(m *moment) { m.source.Backlog.Size, m.source.Backlog.Limit = 30<<30, 0 }, "BacklogLarge"},
	"an outbox grows":   {func(m *moment) { m.source.Backlog = &sources.Backlog{Size: 2e6, Unit: sources.BacklogRows} }, "BacklogLarge"},
	"a slot is at risk": {func(m *moment) { m.source.Backlog.Size, m.source.Backlog.Limit = 9<<20, 10<<20 }, "BacklogNearLimit"},
	"tables are held": {func(m *moment) {
		m.source.HeldBack, m.consumer.Held = make([]sources.HeldTable, 1), make([]walrill.TableNote, 1)
	}, "TableHeldBack TableHeld"},
	"a consumer fails":     {func(m *moment) { m.consumer.Error, m.deadLetters = "503", 1 }, "ConsumerFailing DeadLetters"},
	"a consumer hangs":     {(*moment).stall, "ConsumerBehind DestinationStale"},
	"a lake gathers":       {func(m *moment) { m.stall(); m.consumer.GatherSeconds = 3600 }, ""},
	"a consumer is paused": {func(m *moment) { m.stall(); m.consumer.Paused = true }, "ConsumerPaused"},
	"a consumer flaps":     {func(m *moment) { m.consumer.ModeChanges = uint64(m.minute) }, "ConsumerFlapping"},
	"the store is down":    {func(m *moment) { m.Archive.Error, m.Archive.LagSeconds = "503", m.seconds() }, "ArchiveFailing"},
	"the store is slow":    {func(m *moment) { m.Archive.LagSeconds = 90 }, "ArchiveBehind"},
	"it stands by":         {func(m *moment) { m.standby = true }, ""},
	"a reload is refused":  {func(m *moment) { m.Configs[0].Error = "line 3" }, "ConfigRefused"},
}

// These are promtool's format for tests, which it reads as JSON too.
type (
	promTest struct {
		Name        string      `json:"name"`
		Interval    string      `json:"interval"`
		Series      []series    `json:"input_series"`
		Expressions []promQuery `json:"promql_expr_test"`
	}
	series struct {
		Name   string `json:"series"`
		Values string `json:"values"`
	}
	promQuery struct {
		Expression string   `json:"expr"`
		At         string   `json:"eval_time"`
		Samples    []sample `json:"exp_samples"`
	}
	sample struct {
		Labels string  `json:"labels"`
		Value  float64 `json:"value"`
	}
)

// scrape returns the series of a story, with the labels that Prometheus would add.
func scrape(instance string, tell func(*moment)) (all []series) {
	values := map[string][]string{}
	for minute := range minutes + 1 {
		m := healthy(minute)
		tell(m)
		var text bytes.Buffer
		switch {
		case m.down:
			text.WriteString("up 0\n")
		case m.standby:
			text.WriteString("up 1\nwalrill_standby 1\n")
		default:
			text.WriteString("up 1\nwalrill_standby 0\n")
			handler := monitor.NewHandler(func() walrill.Stats { return m.Stats }, monitor.Options{
				DeadLetters: func() map[string]int { return map[string]int{"replica": m.deadLetters} },
			})
			handler.ServeHTTP(&httptest.ResponseRecorder{Body: &text}, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		}
		for line := range strings.Lines(text.String()) {
			if fields := strings.Fields(line); fields[0] != "#" {
				values[fields[0]] = append(values[fields[0]], fields[1])
			}
		}
	}
	for key, samples := range values {
		name, labels, _ := strings.Cut(strings.TrimSuffix(key, "}"), "{")
		all = append(all, series{fmt.Sprintf(`%s{job="walrill",instance=%q,%s}`, name, instance, labels), strings.Join(samples, " ")})
	}
	return all
}

func atTheEnd(expression string, samples ...sample) promQuery {
	return promQuery{expression, fmt.Sprint(minutes, "m"), samples}
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), testenv.Require(t, "WALRILL_TEST_PROMTOOL"), args...).CombinedOutput(); err != nil {
		t.Fatalf("promtool %s: %v\n%s", args[0], err, out)
	}
}

func runInPromtool(t *testing.T, tests []promTest) {
	t.Helper()
	rules, err := filepath.Abs("alerts.yml")
	must(t, err)
	text, err := json.Marshal(struct {
		Rules []string   `json:"rule_files"`
		Tests []promTest `json:"tests"`
	}{[]string{rules}, tests})
	must(t, err)
	path := filepath.Join(t.TempDir(), "tests.json")
	must(t, os.WriteFile(path, text, 0o600))
	promtool(t, "test", "rules", path)
}

// The stories run side by side, as instances, so no rule may mix two hosts up either.
func TestAlerts(t *testing.T) {
	promtool(t, "check", "rules", "--lint-fatal", "alerts.yml")
	test, told := promTest{Name: "alerts", Interval: "1m"}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(stories)) {
		var firing []sample
		for alert := range strings.FieldsSeq(stories[name].alerts) {
			firing, told[alert] = append(firing, sample{fmt.Sprintf(`{alertname="Walrill%s"}`, alert), 1}), true
		}
		test.Series = append(test.Series, scrape(name, stories[name].tell)...)
		test.Expressions = append(test.Expressions, atTheEnd(fmt.Sprintf(`count by (alertname) (ALERTS{alertstate="firing",instance=%q})`, name), firing...))
	}
	const noWriter = `count by (alertname) (ALERTS{alertstate="firing",instance=""})`
	standBy := func(m *moment) { m.standby = true }
	test.Expressions, told["NoWriter"] = append(test.Expressions, atTheEnd(noWriter)), true
	runInPromtool(t, []promTest{test, {
		Name: "two standbys", Interval: "1m", Series: append(scrape("a", standBy), scrape("b", standBy)...),
		Expressions: []promQuery{atTheEnd(noWriter, sample{`{alertname="WalrillNoWriter"}`, 1})},
	}})
	for _, m := range regexp.MustCompile(`alert: Walrill(\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		if !told[m[1]] {
			t.Errorf("no story has %s fire", m[1])
		}
	}
}

func TestEveryPanelHasData(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	test := promTest{Name: "dashboard", Interval: "1m", Series: scrape("a", func(m *moment) {
		m.MaxDiskBytes, m.deadLetters, m.consumer.Retries, m.consumer.EndToEndSeconds = 10<<30, 1, uint64(m.minute), 7
		m.source.RowsDone, m.source.RowsTotal, m.source.Tables[0].RowsDone, m.source.Tables[0].RowsTotal = 1, 4, 1, 2
		m.Sources = append(m.Sources, walrill.SourceStats{Name: "app", Error: "locked", Backlog: &sources.Backlog{Unit: sources.BacklogRows}})
	})}
	variables := strings.NewReplacer("$instance", "a", "$source", ".*", "$consumer", "replica", "$__rate_interval", "5m")
	// The query must have a series with those labels, and a number in it.
	expect := func(query string, labels ...string) {
		query = fmt.Sprintf("(%s) > -Inf", variables.Replace(query))
		for _, label := range labels {
			query = fmt.Sprintf("(%s) unless on (%s) vector(0)", query, label)
		}
		test.Expressions = append(test.Expressions, atTheEnd("group("+query+")", sample{"{}", 1}))
	}
	for _, v := range dashboard.Templating.List {
		if m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(v.Query); m != nil {
			expect("count by ("+m[2]+") ("+m[1]+")", m[2])
		}
	}
	// What the first panels add up, and a rate.
	values := map[string]float64{"Writers": 1, "Failing": 1, "Tables not kept up": 0, "End-to-end lag": 7, "Busiest tables": 10}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			var labels []string
			for _, m := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				labels = append(labels, m[1])
			}
			expect(target.Expr, labels...)
			if want, ok := values[panel.Title]; ok {
				test.Expressions = append(test.Expressions, atTheEnd("round(sum("+variables.Replace(target.Expr)+"))", sample{"{}", want}))
				delete(values, panel.Title)
			}
		}
	}
	if len(values) > 0 {
		t.Errorf("the dashboard lacks the panels %v", values)
	}
	runInPromtool(t, []promTest{test})
}
