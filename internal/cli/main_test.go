package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/sources"
)

// With this set, the test binary is the command, in its children too.
const asCommand = "WALRILL_TEST_AS_COMMAND"

const testDeadline = 2 * time.Minute

func TestMain(m *testing.M) {
	endpoint.Sources = append(endpoint.Sources, endpoint.SourceKind{Schemes: []string{"counter"}, Example: "counter://host/db", Open: openCounter})
	endpoint.Destinations = append(endpoint.Destinations, endpoint.DestinationKind{
		Schemes: []string{"broken"}, Example: "broken://how", Identity: []string{"prefix"}, Open: openBroken,
	})
	if os.Getenv(asCommand) != "" {
		os.Exit(Main())
	}
	// The race detector otherwise sleeps for a second at each child's exit.
	if err := errors.Join(os.Setenv(asCommand, "1"), os.Setenv("GORACE", "atexit_sleep_ms=0")); err != nil {
		panic(err)
	}
	m.Run()
}

// A counter is a database that holds the rows 1 to rows. Its host may be
// "refuse" or "down", for a permanent or a passing failure.
type counter struct {
	host, database string
	rows, pad      int
	census         string // a data directory, whose consumers it counts as it starts
}

func openCounter(rawURL string) (sources.Source, error) {
	u, err := params.ParseURL(rawURL, "counter")
	if err != nil {
		return nil, err
	}
	c := &counter{host: u.Host, database: u.Path}
	q := params.NewQuery(u)
	q.Int("rows", &c.rows)
	q.Int("pad", &c.pad)
	q.String("census", &c.census)
	q.List("tables", new([]string))
	q.Map("where", new(map[string]string))
	return c, q.Err()
}

func (*counter) Accept(sources.Request) error { return nil }

func (c *counter) Check(context.Context) (sources.Report, error) {
	switch c.host {
	case "refuse":
		return sources.Report{}, sources.Permanent(errors.New("wrong password"))
	case "down":
		return sources.Report{}, errors.New("connection refused")
	}
	return sources.Report{Tables: []sources.Table{{Name: "numbers"}}}, nil
}

func (c *counter) Tables(ctx context.Context) ([]sources.Table, error) {
	report, err := c.Check(ctx)
	return report.Tables, err
}

func (*counter) Scan(context.Context, string, func(*walrill.Change) error) error { return nil }

func (c *counter) Run(ctx context.Context, log sources.Log) error {
	if c.census != "" {
		log.Logger().Info("census", "consumers", len(pipeline.DirStats(c.census)().Consumers))
	}
	if _, err := c.Check(ctx); err != nil {
		return err
	}
	if err := sources.Bind(ctx, log, c.database); err != nil {
		return err
	}
	done, _ := strconv.Atoi(string(log.State()["done"]))
	for id := done + 1; id <= c.rows; id++ {
		if _, err := log.Commit(ctx, sources.Batch{
			Changes: []walrill.Change{{
				Op: walrill.Insert, Table: "numbers", Key: fmt.Appendf(nil, `{"id":%d}`, id), After: fmt.Appendf(nil, `{"pad":"%*s"}`, c.pad, ""),
			}},
			Put: sources.State{"done": []byte(strconv.Itoa(id))},
		}); err != nil {
			return err
		}
	}
	log.Report(sources.Progress{Phase: sources.PhaseStreaming})
	for {
		log.Reached(log.Mark())
		select {
		case <-log.Waiting():
		case r := <-log.Requests():
			// It answers late, so that --once has to wait for it.
			log.Reached(log.Mark())
			time.Sleep(100 * time.Millisecond)
			after, _ := json.Marshal(r)
			echo := walrill.Change{Op: walrill.Read, Table: "requests", After: after}
			if _, err := log.Commit(ctx, sources.Batch{Changes: []walrill.Change{echo}, Handled: r.ID}); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// openBroken opens a destination whose host says how it fails.
func openBroken(t endpoint.Target) (consumer.Consumer, error) {
	switch t.URL {
	case "broken://resume":
		return unreachable{}, nil
	case "broken://held", "broken://reloading", "broken://parked":
		return reporting(t.URL), nil
	}
	return consumer.Func(func(ctx context.Context, _ []walrill.Event) error {
		switch t.URL {
		case "broken://refuse":
			return consumer.Permanent(errors.New("no such table"))
		case "broken://down":
			return errors.New("connection refused")
		}
		<-ctx.Done()
		return ctx.Err()
	}), nil
}

// An unreachable destination stores a cursor, and cannot be asked for it.
type unreachable struct{ consumer.Func }

func (unreachable) Resume(context.Context) (cursor walrill.Cursor, _ error) {
	return cursor, errors.New("no route to host")
}

// A place to run commands in. In their arguments, ~ stands for its directory.
type sandbox struct {
	*testing.T
	root string
}

func newSandbox(t *testing.T) sandbox {
	t.Parallel()
	return sandbox{t, t.TempDir()}
}

func (s sandbox) path(name string) string { return filepath.Join(s.root, name) }

func (s sandbox) args(line string, more []string) []string {
	args := strings.Fields(line)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "~", s.root)
	}
	return append(args, more...)
}

func (s sandbox) write(name, text string) {
	s.Helper()
	if err := os.WriteFile(s.path(name), []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
}

func (s sandbox) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

// run runs a command in this process and wants the given exit status.
func (s sandbox) run(status int, line string, more ...string) (stdout, stderr string) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), testDeadline)
	defer cancel()
	var out, errs transcript
	if got := execute(ctx, s.args(line, more), &out, &errs); got != status || ctx.Err() != nil {
		s.Fatalf("walrill %s: exit %d, want %d (%v)\n%.2000s%.4000s", line, got, status, ctx.Err(), &out, &errs)
	}
	return out.String(), errs.String()
}

// fails wants the exit status, and each of texts on standard error.
func (s sandbox) fails(status int, line string, texts ...string) {
	s.Helper()
	_, stderr := s.run(status, line)
	s.contains(stderr, texts...)
}

func (s sandbox) contains(text string, wants ...string) {
	s.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			s.Errorf("no %q in:\n%s", want, text)
		}
	}
}

var idPattern = regexp.MustCompile(`"key":\{"id":(\d+)\}`)

// holdsRows wants exactly the counter's rows first to last, in order.
func (s sandbox) holdsRows(text string, first, last int) {
	s.Helper()
	var got, want []string
	for _, m := range idPattern.FindAllStringSubmatch(text, -1) {
		got = append(got, m[1])
	}
	for id := first; id <= last; id++ {
		want = append(want, strconv.Itoa(id))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Errorf("got the rows %.20v, want %d to %d", got, first, last)
	}
}

func (s sandbox) await(what string, condition func() bool) {
	s.Helper()
	for deadline := time.Now().Add(testDeadline); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("timed out waiting until %s", what)
		}
	}
}

// consumer returns what "status --json" says of a consumer of ~/d.
func (s sandbox) consumer(name string) walrill.ConsumerStats {
	var out, errs transcript
	var report health.Report
	if execute(s.Context(), s.args("status --json --dir ~/d", nil), &out, &errs) == 0 {
		if err := json.Unmarshal([]byte(out.String()), &report); err != nil {
			s.Fatal(err)
		}
	}
	c, _ := pipeline.FindConsumerStats(report.Stats, name)
	return c
}

func (s sandbox) awaitMode(name string, mode walrill.Mode) {
	s.Helper()
	s.await(fmt.Sprint(name, " is ", mode), func() bool { return s.consumer(name).Mode == mode })
}

// A process is the command, running for real.
type process struct {
	sandbox
	cmd            *exec.Cmd
	stdout, stderr transcript
}

func (s sandbox) command(line string) *process { return s.commandFor(testDeadline, line) }

func (s sandbox) commandFor(lifetime time.Duration, line string) *process {
	ctx, cancel := context.WithTimeout(s.Context(), lifetime)
	s.Cleanup(cancel)
	self, err := os.Executable()
	if err != nil {
		s.Fatal(err)
	}
	p := &process{sandbox: s, cmd: exec.CommandContext(ctx, self, s.args(line, nil)...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	return p
}

func (p *process) start() *process {
	p.Helper()
	if err := p.cmd.Start(); err != nil {
		p.Fatal(err)
	}
	p.Cleanup(func() {
		_ = p.cmd.Wait() // the test's context has ended, which killed it
		if p.Failed() {
			p.Logf("%v:\n%s", p.cmd.Args[1:], &p.stderr)
		}
	})
	return p
}

func (p *process) signal(s os.Signal) *process {
	p.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.Fatal(err)
	}
	return p
}

func (p *process) exits(status int) {
	p.Helper()
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		p.Fatalf("%v: ended with %v, want exit %d", p.cmd.Args[1:], err, status)
	}
}

// says waits for a pattern on standard error, and returns its last group.
func (p *process) says(pattern string) (last string) {
	p.Helper()
	p.await("it says "+pattern, func() bool {
		m := regexp.MustCompile(pattern).FindStringSubmatch(p.stderr.String())
		if m != nil {
			last = m[len(m)-1]
		}
		return m != nil
	})
	return last
}

// A transcript is a buffer that may be read while it is written.
type transcript struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buffer.Write(b)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buffer.String()
}
