package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

func TestLoopbackRefusesAForeignHost(t *testing.T) {
	s := newSandbox(t)
	address := s.command("run --dir ~/d --from counter://h --listen 0").start().says(`url=(http://\S+)`)
	for host, want := range map[string]int{
		"": http.StatusOK, "LocalHost:80": http.StatusOK, "[::1]:9090": http.StatusOK,
		"rebound.example": http.StatusForbidden, "127.0.0.1.rebound.example:9090": http.StatusForbidden,
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"status", nil)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("Host %q: got %d, want %d", host, response.StatusCode, want)
		}
	}
}

// openHostile opens a source whose server tries to steer the terminal.
func openHostile(string) (sources.Source, error) {
	const text = "a\x1b]0;title\a b\u009b2J c\x9b2J\r\x7f\u202e"
	return sources.Func(func(ctx context.Context, log sources.Log) error {
		log.HoldBack(text, errors.New(text))
		log.Report(sources.Progress{Place: text})
		return sources.Permanent(errors.Join(sources.Bind(ctx, log, "db"), errors.New(text)))
	}), nil
}

func TestAServerCannotSteerTheTerminal(t *testing.T) {
	s := newSandbox(t)
	const run = "run --once --dir ~/d --from fickle://hostile"
	for _, c := range []struct {
		status int
		line   string
	}{{1, run}, {1, run + " --log-format json"}, {0, "status --dir ~/d"}, {0, "status --dir ~/d --json"}, {0, "source list --dir ~/d --json"}} {
		stdout, stderr := s.run(c.status, c.line)
		s.contains(stdout+stderr, `a\u001b]0;title\u0007 b\u009b2J`)
		if strings.ContainsFunc(stdout+stderr, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			t.Errorf("%s printed %q", c.line, stdout+stderr)
		}
	}
}

func TestLagIsUnknownOnceTheHostIsDead(t *testing.T) {
	s := newSandbox(t)
	host := s.command("run --dir ~/d --from counter://h/shop?rows=1").start()
	s.await("the source streams", func() bool {
		source, _ := pipeline.FindSourceStats(pipeline.DirStats(s.path("d"))(), "shop")
		return source.Phase == sources.PhaseStreaming && !source.LagUnknown
	})
	host.signal(syscall.SIGKILL).exits(-1)
	text, _ := s.run(0, "source list --dir ~/d")
	s.contains(text, " unknown ")
	text, _ = s.run(0, "status --dir ~/d --json")
	s.contains(text, `"lag_unknown":true`)
}

func TestOnlineStartSaysWhatCameOfIt(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/d --name absent --from counter://h?rows=1")
	s.fails(0, "online start --dir ~/d --name absent", "no host is running")

	s.write("w.yaml", "dir: d\nconsumers: {good: '-', bad: 'broken://refuse'}")
	s.command("run --config ~/w.yaml").start().says("stopped for good")
	s.run(0, "online stop --dir ~/d --name good")
	s.awaitMode("good", "STOPPED")
	s.fails(0, "online start --dir ~/d --name good", "is delivered by the host")
	s.fails(1, "online start --dir ~/d --name bad", "no such table", "walrill consumer restart")
	s.fails(1, "online start --dir ~/d --name absent", "the host does not run it")
}

// openWide opens a source of twelve tables, of which the last is the busiest.
func openWide(string) (sources.Source, error) {
	return sources.Func(func(ctx context.Context, log sources.Log) error {
		b := sources.Batch{Changes: []event.Change{{Op: event.Delete, Table: "t12", Key: []byte(`{"id":1}`)}}, Put: sources.State{"at": {1}}}
		for i := range 12 {
			b.Changes = append(b.Changes, event.Change{Op: event.Insert, Table: fmt.Sprintf("t%02d", i+1), After: []byte(`{"id":1}`)})
		}
		_, err := log.Commit(ctx, b)
		return err
	}), nil
}

func TestStatusShowsTables(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/d --from fickle://wide")
	words := func(line string) string {
		text, _ := s.run(0, line)
		return strings.Join(strings.Fields(text), " ")
	}
	s.contains(words("status --dir ~/d"), "SNAPSHOT t12 fickle STOPPED 1 0 1 0 0 ", " t09 ", "and 2 more, which --tables '*' shows")
	if text := words("status --dir ~/d --tables t1*,t01"); strings.Count(text, " fickle STOPPED 1 ") != 4 || strings.Contains(text, "more") {
		t.Errorf("four tables match, and it printed %s", text)
	}
	s.contains(words("status --dir ~/d --tables none"), "No table matches")
	s.contains(words("status --dir ~/d --tables t12 --json"), `"tables":[{"name":"t12","state":"STOPPED","inserts":1,"deletes":1,"last_change":"`)
}
