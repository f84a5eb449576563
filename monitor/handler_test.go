package monitor_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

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
	for _, path := range []string{"/status", "/readyz"} {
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
