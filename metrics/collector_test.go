package metrics_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/metrics"
	"github.com/walrill/walrill/sources"
)

func scrape(t *testing.T) string {
	t.Helper()
	stats := walrill.Stats{
		HostAlive: true, End: 900, Durable: 800, DiskBytes: 4096, AppendedBytes: 77,
		Syncs: walrill.Latency{Count: 6, Sum: 40 * time.Second, Buckets: [25]uint64{0: 2, 2: 3}},
		Sources: []walrill.SourceStats{{
			Name: "shop", Progress: sources.Progress{Phase: sources.PhaseSnapshot, RowsDone: 5, RowsTotal: 9}, LagSeconds: 1.5, Changes: 5,
			Backlog: &sources.Backlog{Size: 300, Limit: 400, Unit: sources.BacklogBytes},
			Tables: []sources.TableStats{
				{Name: "a\"\n", State: sources.TableCopying, Reads: 5, RowsDone: 5, RowsTotal: 9},
				{Name: "b\xfe", State: sources.TableStreaming, Inserts: 1, Updates: 2, Deletes: 3, Truncates: 4, LastChange: time.UnixMilli(1500)},
				{Name: "b\xff", State: sources.TableStreaming},
			},
		}, {Name: "app", Backlog: &sources.Backlog{Size: 7, Unit: sources.BacklogRows}}},
		Archive: &walrill.ArchiveStats{Epoch: 2, LagBytes: 100},
		Configs: []walrill.ConfigStats{{Process: "backup", Reloads: 2, Refusals: 1, Error: "no"}, {Process: "backup", Reloads: 3}},
		Consumers: []walrill.ConsumerStats{
			{Name: "lake", Mode: walrill.ModeStopped, Paused: true},
			{Name: "audit", Mode: walrill.ModeOnline, LagBytes: 100, Events: 3, ModeChanges: 2},
			{Name: "copy", EndToEndSeconds: 2.5, EndToEnd: walrill.Lag{Count: 1, Buckets: [25]uint64{16: 1}}},
			{Name: "orphan", EndToEndUnknown: true},
			{Name: "hook", Mode: walrill.ModeBackground, LagBytes: 700, LagSeconds: 12, Error: "503", Retries: 4},
		},
	}
	// The pedantic registry also checks that Describe covers all that is collected.
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.NewCollector(func() walrill.Stats { return stats }, metrics.Options{
		DeadLetters: func() map[string]int { return map[string]int{"hook": 8} },
	}))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, f := range families {
		if _, err := expfmt.MetricFamilyToText(&text, f); err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}

func TestCollector(t *testing.T) {
	text := scrape(t)
	for want := range strings.Lines(`walrill_host_alive 1
walrill_log_appended_bytes_total 77
walrill_log_unsynced_bytes 100
walrill_log_sync_seconds_bucket{le="1e-06"} 2
walrill_log_sync_seconds_bucket{le="2e-06"} 2
walrill_log_sync_seconds_bucket{le="4e-06"} 5
walrill_log_sync_seconds_bucket{le="16.777216"} 5
walrill_log_sync_seconds_bucket{le="+Inf"} 6
walrill_log_sync_seconds_sum 40
walrill_source_phase{phase="SNAPSHOT",source="shop"} 1
walrill_source_phase{phase="STREAMING",source="shop"} 0
walrill_source_lag_seconds{source="shop"} 1.5
walrill_source_snapshot_rows_expected{source="shop"} 9
walrill_consumer_mode{consumer="audit",mode="ONLINE"} 1
walrill_consumer_mode{consumer="hook",mode="ONLINE"} 0
walrill_consumer_buffer_bytes{consumer="audit"} 100
walrill_consumer_buffer_bytes{consumer="hook"} 0
walrill_consumer_lag_bytes{consumer="hook"} 700
walrill_consumer_failing{consumer="hook"} 1
walrill_consumer_retries_total{consumer="hook"} 4
walrill_consumer_dead_letters{consumer="hook"} 8
walrill_consumer_end_to_end_lag_seconds{consumer="copy"} 2.5
walrill_consumer_end_to_end_lag_seconds{consumer="orphan"} NaN
walrill_consumer_end_to_end_seconds_bucket{consumer="copy",le="32.768"} 0
walrill_consumer_end_to_end_seconds_bucket{consumer="copy",le="65.536"} 1
walrill_source_backlog_bytes{source="shop"} 300
walrill_source_backlog_limit_bytes{source="shop"} 400
walrill_source_backlog_rows{source="app"} 7
walrill_source_tables{source="shop",state="STREAMING"} 2
walrill_table_state{source="shop",state="SNAPSHOT",table="a\"\n"} 1
walrill_table_snapshot_rows_expected{source="shop",table="a\"\n"} 9
walrill_table_changes_total{op="read",source="shop",table="a\"\n"} 5
walrill_table_changes_total{op="insert",source="shop",table="\"b\\xfe\""} 1
walrill_table_changes_total{op="update",source="shop",table="\"b\\xfe\""} 2
walrill_table_changes_total{op="delete",source="shop",table="\"b\\xfe\""} 3
walrill_table_changes_total{op="truncate",source="shop",table="\"b\\xfe\""} 4
walrill_table_last_change_timestamp_seconds{source="shop",table="\"b\\xfe\""} 1.5
walrill_consumer_paused{consumer="lake"} 1
walrill_config_reloads_total{outcome="applied",process="backup"} 5
walrill_config_reload_failing{process="backup"} 1
`) {
		if !strings.Contains(text, "\n"+want) {
			t.Errorf("missing: %s", want)
		}
	}
}

func TestDocsAlertsAndDashboardNameTheMetricsThatExist(t *testing.T) {
	text := scrape(t)
	read := func(path string) string {
		contents, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(contents)
	}
	manual, shipped := read("../docs/guides/monitoring.md"), read("../deploy/alerts.yml")+read("../deploy/dashboard.json")
	for _, name := range regexp.MustCompile(`walrill_\w+`).FindAllString(manual+shipped, -1) {
		if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(text + "walrill_standby 1") { // the command's own
			t.Errorf("the docs, alerts or dashboard name %s, which does not exist", name)
		}
	}
	for _, m := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(manual, "`"+m[1]+"`") {
			t.Errorf("docs/guides/monitoring.md leaves out %s", m[1])
		}
	}
}
