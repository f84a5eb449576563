package monitor_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/monitor"
	"github.com/walrill/walrill/sources"
)

func request(h http.Handler, method, path string) (int, string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w.Code, w.Body.String()
}

func handlerOf(s walrill.Stats) http.Handler {
	return monitor.NewHandler(func() walrill.Stats { return s }, monitor.Options{})
}

func TestReadiness(t *testing.T) {
	consumer := func(c walrill.ConsumerStats) walrill.Stats {
		c.Name = "x"
		return walrill.Stats{HostAlive: true, Consumers: []walrill.ConsumerStats{c}}
	}
	source := func(phase sources.Phase, err string) walrill.Stats {
		return walrill.Stats{HostAlive: true, Sources: []walrill.SourceStats{{Name: "x", Progress: sources.Progress{Phase: phase}, Error: err}}}
	}
	for name, c := range map[string]struct {
		stats walrill.Stats
		red   string // the reason, or "" for green
	}{
		"empty":              {walrill.Stats{HostAlive: true}, ""},
		"no host":            {walrill.Stats{}, "no host"},
		"failed sync":        {walrill.Stats{HostAlive: true, Error: "sync failed"}, "sync failed"},
		"snapshot":           {source(sources.PhaseSnapshot, ""), ""},
		"source finished":    {source(sources.PhaseFinished, ""), ""},
		"source retrying":    {source(sources.PhaseRetrying, "refused"), "source x: it is failing: refused"},
		"source failed":      {source(sources.PhaseFailed, "password"), "it has stopped: password"},
		"source paused":      {source(sources.PhasePaused, ""), "the log is full"},
		"catching up":        {consumer(walrill.ConsumerStats{Mode: walrill.ModeBackground, LagBytes: 9, LagSeconds: 900}), ""},
		"error in the past":  {consumer(walrill.ConsumerStats{Mode: walrill.ModeOnline, LastError: "503"}), ""},
		"consumer retrying":  {consumer(walrill.ConsumerStats{Mode: walrill.ModeOnline, Error: "503"}), "consumer x: it is failing: 503"},
		"slow call":          {consumer(walrill.ConsumerStats{Mode: walrill.ModeOnline, BusySeconds: 30}), ""},
		"hanging call":       {consumer(walrill.ConsumerStats{Mode: walrill.ModeOnline, BusySeconds: 61}), "not answered for 1m1s"},
		"stopped, level":     {consumer(walrill.ConsumerStats{Mode: walrill.ModeStopped}), ""},
		"stopped, behind":    {consumer(walrill.ConsumerStats{Mode: walrill.ModeStopped, LagBytes: 9, LagSeconds: 61}), "nobody runs it"},
		"handed to nobody":   {consumer(walrill.ConsumerStats{Mode: walrill.ModeStopped, OnlineStopped: true, LagBytes: 9, LagSeconds: 61}), "walrill online start"},
		"handed to a backup": {consumer(walrill.ConsumerStats{Mode: walrill.ModeBackup, OnlineStopped: true}), ""},
	} {
		h := handlerOf(c.stats)
		code, body := request(h, "GET", "/readyz")
		if (code == http.StatusServiceUnavailable) != (c.red != "") || !strings.Contains(body, c.red) {
			t.Errorf("%s: got %d %q, want the reason %q", name, code, body, c.red)
		}
		if code, _ := request(h, "GET", "/healthz"); code != http.StatusOK {
			t.Errorf("%s: /healthz gave %d", name, code)
		}
		named := len(c.stats.Sources)+len(c.stats.Consumers) > 0
		if code, _ := request(h, "GET", "/readyz?exclude=x&exclude="); (code == http.StatusOK) != (named || c.red == "") {
			t.Errorf("%s: with x excluded, got %d", name, code)
		}
	}
}

func TestAHostsOwnErrorsLoseTheirSecrets(t *testing.T) {
	const text = `dial amqp://app:hun@ter2@mq/x, then host=db password=hunter2 and https://h/?token=hunter2`
	h := handlerOf(walrill.Stats{HostAlive: true, Consumers: []walrill.ConsumerStats{{
		Name: "x", Error: text, LastError: text, Records: []walrill.ModeRecord{{Reason: text}},
	}}})
	for _, path := range []string{"/status", "/readyz", "/page.json?findings=9"} {
		if _, body := request(h, "GET", path); strings.Contains(body, "ter2") || !strings.Contains(body, "mq/x") {
			t.Errorf("%s: %s", path, body)
		}
	}
}

func TestRoutes(t *testing.T) {
	h := handlerOf(walrill.Stats{HostAlive: true})
	for _, prefix := range []string{"/walrill", "/walrill/"} {
		for path, want := range map[string]string{"": "<!doctype html>", "metrics": "walrill_host_alive 1", "status": `"consumers":[]`} {
			if code, body := request(http.StripPrefix(prefix, h), "GET", "/walrill/"+path); code != http.StatusOK || !strings.Contains(body, want) {
				t.Errorf("/%s under %s: got %d %.80q", path, prefix, code, body)
			}
		}
	}
	if code, _ := request(h, "POST", "/status"); code != http.StatusMethodNotAllowed {
		t.Errorf("POST gave %d", code)
	}
	if code, _ := request(h, "GET", "/other"); code != http.StatusNotFound {
		t.Errorf("an unknown path gave %d", code)
	}
}

// crowd has 5,000 tables, each busier than the one before, and 200 consumers.
func crowd() walrill.Stats {
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	shop := walrill.SourceStats{Name: "shop", Progress: sources.Progress{Phase: sources.PhaseStreaming}}
	for i := range 5000 {
		shop.Tables = append(shop.Tables, sources.TableStats{
			Name: fmt.Sprintf("public.t%04d", i), State: sources.TableStreaming, Updates: uint64(i), LastChange: now.Add(-time.Duration(i) * time.Second),
		})
	}
	shop.Tables[4000].State, shop.HeldBack = sources.TableHeldBack, []sources.HeldTable{{Table: "public.t4000", Cause: "it has no key"}}
	shop.Tables[4500] = sources.TableStats{Name: "public.t4500", State: sources.TableCopying, RowsDone: 5, RowsTotal: 10}
	s := walrill.Stats{Time: now, HostAlive: true, Sources: []walrill.SourceStats{shop}}
	records := slices.Repeat([]walrill.ModeRecord{{Kind: "online", Mode: walrill.ModeOnline, Time: now, Reason: "it caught up"}}, 32)
	for i := range 200 {
		s.Consumers = append(s.Consumers, walrill.ConsumerStats{Name: fmt.Sprintf("c%03d", i), Mode: walrill.ModeOnline, Records: records})
	}
	s.Consumers[150].Mode, s.Consumers[150].Error, s.Consumers[150].Records = walrill.ModeBackground, "503", nil
	return s
}

func TestThePagesTablesAreSearchedSortedAndCut(t *testing.T) {
	h := handlerOf(crowd())
	for query, want := range map[string]string{
		"tables=3":                        "5000 [{public.t4000} {public.t4500} {public.t4999}]",
		"tables=2&sort=changes":           "5000 [{public.t4999} {public.t4998}]",
		"tables=2&sort=recent&search=T12": "100 [{public.t1200} {public.t1201}]",
		"tables=1&sort=name&search=shop":  "5000 [{public.t0000}]",
		"tables=9&search=held+back":       "1 [{public.t4000}]",
		"tables=9&search=.*":              "0 []",
		"tables=-1&sort=x":                "5000 []",
	} {
		var view struct {
			Tables struct {
				Matched int
				Rows    []struct{ Name string }
			}
		}
		_, body := request(h, "GET", "/page.json?"+query)
		err := json.Unmarshal([]byte(body), &view)
		if got := fmt.Sprint(view.Tables.Matched, " ", view.Tables.Rows); got != want || err != nil || len(body) > 50_000 {
			t.Errorf("%s: got %s in %d bytes, %v; want %s", query, got, len(body), err, want)
		}
	}
}

func TestTheTablesSeriesAreBounded(t *testing.T) {
	stats := crowd()
	stats.Consumers = nil
	h := handlerOf(stats)
	for query, want := range map[string]int{"": 100, "?tables=3": 3, "?tables=0": 0} {
		_, body := request(h, "GET", "/metrics"+query)
		tables, series := strings.Count(body, "\nwalrill_table_state{"), strings.Count(body, "\nwalrill_table_")
		if tables != want || series > 9*want || !strings.Contains(body, fmt.Sprintln("\nwalrill_tables_omitted", 5000-want)) {
			t.Errorf("%q: %d series of %d tables, want %d tables", query, series, tables, want)
		}
		for _, first := range []string{"t4000", "t4500", "t4999"} {
			if strings.Contains(body, first) != (want > 0) {
				t.Errorf("%q: %s is on the wrong side of the bound", query, first)
			}
		}
	}
	if code, body := request(h, "GET", "/metrics?tables=all"); code != http.StatusBadRequest || !strings.Contains(body, "give a number") {
		t.Errorf("a word for a number gave %d %s", code, body)
	}
}

func TestNotes(t *testing.T) {
	lake := func(lag float64) walrill.Stats {
		return walrill.Stats{Consumers: []walrill.ConsumerStats{{Mode: walrill.ModeOnline, LagBytes: 9, LagSeconds: lag, GatherSeconds: 60}}}
	}
	slot := func(size int64) walrill.Stats {
		return walrill.Stats{Sources: []walrill.SourceStats{{Backlog: &sources.Backlog{Size: size << 20, Limit: 100 << 20, Unit: sources.BacklogBytes}}}}
	}
	for want, stats := range map[string][]walrill.Stats{
		`"findings":[]`:     {lake(59), slot(79)},
		"through a backlog": {lake(70)},
		"keeps 90 MiB for it, near the limit of 100 MiB": {slot(90)},
	} {
		for _, s := range stats {
			s.HostAlive = true
			if _, body := request(handlerOf(s), "GET", "/status"); !strings.Contains(body, want) || !strings.Contains(body, `"ready":true`) {
				t.Errorf("%s lacks %s", body, want)
			}
		}
	}
}
