package monitor_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/monitor"
	"github.com/walrill/walrill/sources"
)

// render returns the page's DOM after it has polled for some seconds of the
// browser's virtual time.
func render(t *testing.T, url string) string {
	t.Helper()
	chromium := testenv.Require(t, "WALRILL_TEST_CHROMIUM")
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	// Not t.TempDir, which fails the test if a dying child of the browser still writes.
	profile, err := os.MkdirTemp("", "walrill-chromium-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(profile)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile, "--virtual-time-budget=6000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	cmd := exec.CommandContext(ctx, chromium, append(args, url)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var stderr strings.Builder
	cmd.Stderr = &stderr
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return string(dom)
}

func words(dom string) string {
	return strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(dom, " ")), " ")
}

// pipelineAt is a pipeline in trouble, some seconds after its start.
func pipelineAt(seconds int64) walrill.Stats {
	const failure = `503 <img src="x" id="injected">`
	now := time.Date(2026, 1, 2, 3, 4, int(seconds), 0, time.UTC)
	return walrill.Stats{
		ID: "0123456789abcdef", Time: now, HostAlive: true, DiskBytes: 64 << 20, MaxDiskBytes: 1 << 30,
		Sources: []walrill.SourceStats{{
			Name: "shop", Changes: uint64(1500 * seconds), Progress: sources.Progress{Phase: sources.PhaseSnapshot, RowsDone: 5000, RowsTotal: 20_000},
			Backlog: &sources.Backlog{Size: 5 << 20, Limit: 1 << 30, Unit: sources.BacklogBytes},
			Tables: []sources.TableStats{
				{Name: "<img src=x>\u202e", State: sources.TableCopying, RowsDone: 5000, RowsTotal: 8000},
				{Name: "orders", State: sources.TableStreaming, Inserts: uint64(700 * seconds), Deletes: 4, LastChange: now.Add(-time.Minute)},
			},
		}},
		Consumers: []walrill.ConsumerStats{
			{Name: "lake", Mode: walrill.ModeStopped, Paused: true},
			{Name: "audit", Mode: walrill.ModeOnline, Events: uint64(1234 * seconds)},
			{
				Name: "hook", Mode: walrill.ModeBackground, LagBytes: 3 << 20, LagSeconds: 90, EndToEndSeconds: 95, Error: failure, LastError: failure, LastErrorTime: now,
				Records: []walrill.ModeRecord{{Kind: "stop", Mode: walrill.ModeBackground, Time: now, Reason: "overflowed its buffer"}},
			},
		},
	}
}

func TestPageInABrowser(t *testing.T) {
	var polls atomic.Int64
	handler := monitor.NewHandler(func() walrill.Stats { return pipelineAt(polls.Load()) }, monitor.Options{
		DeadLetters: func() map[string]int { return map[string]int{"audit": 7} },
	})
	// It is mounted under a path, answers three times and then dies.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasPrefix(r.URL.Path, "/ops/"):
			t.Errorf("the page left its path, for %s", r.URL)
		case r.URL.Path == "/ops/page.json" && polls.Add(1) > 3:
			w.WriteHeader(http.StatusBadGateway)
		default:
			http.StripPrefix("/ops", handler).ServeHTTP(w, r)
		}
	}))
	defer server.Close()

	dom := render(t, server.URL+"/ops/")
	text := words(dom)
	for _, want := range []string{
		`Stuck: consumer hook — it is failing: 503 &lt;img src="x" id="injected"&gt;`,
		"shop SNAPSHOT Snapshot: 5,000 of 20,000 rows, about 10 s left Rate 1,500/s",
		"audit ONLINE Rate 1,234/s", "Dead letters 7",
		"End to end 1 min 35 s", "Database keeps 5.0 MiB of 1.0 GiB", "Lag 3.0 MiB", "Disk: 64 MiB of 1.0 GiB",
		`&lt;img src=x&gt;\u202e 5,000 of 8,000 rows SNAPSHOT`, "700/s 2,100 0 4 0 0 1 min 0 s ago", "lake PAUSED",
		"hook BACKGROUND overflowed its buffer",
		"No answer HTTP 502; this is how it stood at",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if !strings.Contains(dom, "<polyline") || strings.Contains(dom, "NaN") || strings.Contains(dom, "undefined") {
		t.Error("the charts are missing or wrong")
	}
	if strings.Contains(dom, "<img") || strings.Contains(dom, "://") {
		t.Error("the page holds foreign markup or an outside address")
	}
	if t.Failed() {
		t.Log(text)
	}
}

func TestACrowdedPageShowsTroubleFirstAndFindsTheRest(t *testing.T) {
	server := httptest.NewServer(handlerOf(crowd()))
	defer server.Close()
	for address, c := range map[string]struct{ wanted, unwanted []string }{
		"/": {
			[]string{"2 stuck", "200 consumers 1 stuck", "Retries c150 STUCK", "Show 100 more of 190", "5,000 · 1 held back · 1 snapshot",
				"Last change public.t4000 HELD_BACK", "public.t4500 5 of 10 rows SNAPSHOT", "public.t4999", "Show 100 more of 4,985"},
			[]string{"public.t0042"},
		},
		"/#search=T004&sort-tables=name": {[]string{"10 of 5,000", "Last change public.t0040", "public.t0049"}, []string{"public.t4", "c150"}},
	} {
		dom := render(t, server.URL+address)
		text := words(dom)
		for _, want := range c.wanted {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %q", address, want)
			}
		}
		for _, other := range append(c.unwanted, "NaN", "undefined", "Infinity") {
			if strings.Contains(text, other) {
				t.Errorf("%s has %q", address, other)
			}
		}
		if elements := strings.Count(dom, "</"); elements > 1000 || t.Failed() {
			t.Fatalf("%s has %d elements: %.5000s", address, elements, text)
		}
	}
}
