package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

var reloadOutcome = regexp.MustCompile(`the config (?:is reloaded|reload is refused).*`)

// hangUp sends SIGHUP, and returns the line that says what came of it.
func (p *process) hangUp() string {
	p.Helper()
	outcomes := func() []string { return reloadOutcome.FindAllString(p.stderr.String(), -1) }
	before := len(outcomes())
	p.signal(syscall.SIGHUP).await("it has acted on SIGHUP", func() bool { return len(outcomes()) > before })
	return outcomes()[before]
}

// takes wants text applied as w.yaml, with each of wants said of it.
func (p *process) takes(text string, wants ...string) {
	p.Helper()
	p.write("w.yaml", text)
	if outcome := p.hangUp(); !strings.Contains(outcome, "is reloaded") {
		p.Fatal(outcome)
	} else {
		p.contains(outcome, wants...)
	}
}

// refuses is the opposite of takes.
func (p *process) refuses(text string, wants ...string) {
	p.Helper()
	p.write("w.yaml", text)
	p.contains(p.hangUp(), append(wants, "is refused")...)
}

// serving starts a command from text as w.yaml, and waits until it would act on SIGHUP.
func (s sandbox) serving(line, text string) *process {
	s.Helper()
	s.write("w.yaml", text)
	p := s.command(line + " --config ~/w.yaml").start()
	s.await("it has started", func() bool {
		return strings.Contains(fmt.Sprint(pipeline.DirStats(s.path("d"))().Configs), fmt.Sprint(" ", p.cmd.Process.Pid, " "))
	})
	return p
}

func (s sandbox) awaitRows(file string, last int) {
	s.Helper()
	s.await(fmt.Sprint(file, " has row ", last), func() bool { return strings.Contains(s.read(file), fmt.Sprintf(`{"id":%d}`, last)) })
	s.holdsRows(s.read(file), 1, last)
}

func (s sandbox) get(url string) string {
	s.Helper()
	response, err := http.Get(url)
	if err != nil {
		s.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.Fatal(err)
	}
	return string(body)
}

func counterConfig(rows int, consumers string) string {
	return fmt.Sprintf("dir: d\nsources: {s: 'counter://h/db?rows=%d'}\nconsumers: {%s}\n", rows, consumers)
}

func TestAReloadTouchesOnlyWhatHasChanged(t *testing.T) {
	s := newSandbox(t)
	host := s.serving("run", counterConfig(3, "a: 'file:a', b: 'file:b'"))
	s.awaitRows("a", 3)
	s.awaitRows("b", 3)

	host.takes(counterConfig(5, "a: 'file:a', c: 'file:c'"), `added="consumer c"`, `changed="source s"`, `removed="consumer b"`)
	s.awaitRows("a", 5)
	s.awaitRows("c", 5)
	s.holdsRows(s.read("b"), 1, 3)
	host.says(`keeps its cursor.*consumer=b .*walrill consumer remove`)

	host.takes("log_level: debug\n"+counterConfig(5, "a: 'file:a', b: 'file:b', c: 'file:c'"), `added="consumer b"`)
	s.awaitRows("b", 5)
	host.takes("log_level: debug\ndir: d\nconsumers: {a: 'file:a', e: 'file:e'}", `removed="source s, consumer c, consumer b"`)
	host.says(`keeps its position.*source=s `)
	host.says(`level=DEBUG.*consumer=e`)
	if records := s.consumer("a").Records; len(records) != 1 {
		t.Errorf("a consumer that did not change was disturbed: %+v", records)
	}
	host.signal(syscall.SIGTERM).exits(0)
}

func TestABadFileChangesNothing(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/other --from counter://h/db?rows=1 --name x --to file:~/foreign")
	good := counterConfig(3, "a: 'file:a'")
	host := s.serving("run --listen 0 --stuck-after 1h", good)
	page := host.says(`url=(\S+)`)
	s.awaitRows("a", 3)

	// Each would also bring more rows, and a consumer for them.
	more := counterConfig(9, "b: 'file:b', a: {url: 'file:a'}")
	with := func(old, instead string) string { return strings.Replace(more, old, instead, 1) }
	bad := map[string]string{
		"check the indentation":                           more + "}",
		`did you mean \"max_disk_bytes\"`:                 more + "max_disk_byte: 1GB",
		"a change to dir, segment_size needs a restart":   with("dir: d", "dir: e\nsegment_size: 1MiB"),
		"WALRILL_UNSET is not set":                        with("file:b", "file:${WALRILL_UNSET}"),
		"wrong password":                                  with("//h/", "//refuse/"),
		"numbres":                                         with("url: 'file:a'", "url: 'file:a', skip_tables: [numbres]"),
		"was /db and is now /another":                     with("/db", "/another"),
		"was fed from log":                                with("file:a", "file:foreign"),
		"First run walrill consumer pause, and resume it": with("url: 'file:a'", "url: 'file:a', rename_tables: {numbers: n}"),
	}
	for want, text := range bad {
		host.refuses(text, want)
		status, _ := s.run(0, "status --dir ~/d")
		s.contains(status, "has refused a reload", strings.ReplaceAll(want, `\"`, `"`))
		if s.consumer("b").Name != "" || s.read("b") != "" || strings.Contains(status, "STUCK") {
			t.Fatalf("the file that was refused for %s has left a trace:\n%s%s", want, status, s.read("b"))
		}
	}
	s.contains(s.get(page+"metrics"), `walrill_config_reload_failing{process="host"} 1`, fmt.Sprintf(`{outcome="refused",process="host"} %d`, len(bad)),
		`walrill_source_changes_total{source="s"} 3`, `walrill_table_changes_total{op="insert",source="s",table="numbers"} 3`)
	s.awaitMode("a", walrill.ModeOnline)
	s.holdsRows(s.read("a"), 1, 3)

	host.takes(more + "stuck_after: 5s") // for which the flag wins
	s.awaitRows("a", 9)
	s.contains(s.get(page+"metrics"), `walrill_config_reload_failing{process="host"} 0`, `{outcome="applied",process="host"} 1`)
	host.signal(syscall.SIGTERM).exits(0)
}

// A table's own rows show only at the first write, when the reload has been applied.
func TestAReloadThatCostsTheLastConsumerDoesNotEndTheProcess(t *testing.T) {
	for _, command := range []string{"run", "follow"} {
		t.Run(command, func(t *testing.T) {
			s := newSandbox(t)
			s.sqlite("shop.db", "PRAGMA journal_mode = WAL; CREATE TABLE u (id INTEGER PRIMARY KEY); INSERT INTO u VALUES (1)")
			s.sqlite("theirs.db", "CREATE TABLE u (id INTEGER PRIMARY KEY); INSERT INTO u VALUES (7)")
			s.run(0, "run --once --dir ~/d --source shop --from sqlite:~/shop.db --name a --to file:~/a")
			const config = "dir: d\nsources: {shop: 'sqlite:shop.db'}\nconsumers: "
			p := s.serving(command, config+"{a: 'file:a'}")
			p.takes(config + "{b: 'sqlite:theirs.db'}")
			p.says("no consumer is left, but the process waits.*did not write")
			s.fails(1, "consumer restart --dir ~/d --name b", "but fails", "did not write")

			s.sqlite("theirs.db", "DELETE FROM u")
			s.fails(0, "consumer restart --dir ~/d --name b", "is being delivered")
			p.signal(syscall.SIGTERM).exits(0)
		})
	}
}

func TestASourceThatPassesItsTrialChangesNothingYet(t *testing.T) {
	s := newSandbox(t)
	s.sqlite("shop.db", shopSQL+"; CREATE TABLE u (id INTEGER PRIMARY KEY); INSERT INTO u VALUES (1)")
	config := func(tables, database string) string {
		return fmt.Sprintf("dir: d\nsources: {shop: {url: 'sqlite:shop.db', tables: '%s'}, s: 'counter://h/%s'}\nconsumers: {a: {url: 'file:a', only_tables: [u]}}", tables, database)
	}
	host := s.serving("run", config("t,u", "db"))
	s.awaitRows("a", 1)
	host.refuses(config("t", "another"), "is now /another")
	s.sqlite("shop.db", "INSERT INTO u VALUES (2)")
	s.awaitRows("a", 2) // had u lost its triggers for a moment, it would be copied again
}

func TestANewSecretIsAChange(t *testing.T) {
	s := newSandbox(t)
	var mu sync.Mutex
	var tokens []string
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		lines, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		for range idPattern.FindAll(lines, -1) {
			tokens = append(tokens, r.Header.Get("X-Token"))
		}
	}))
	defer hook.Close()
	got := func(want string) func() bool {
		return func() bool {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(tokens) == want
		}
	}
	consumers := fmt.Sprintf("hook: {url: '%s', header: {X-Token: '${file:token}'}}, hashed: {url: 'file:h', hash_columns: ['*.x'], hash_key_file: key}", hook.URL)
	s.write("token", "old")
	s.write("key", strings.Repeat("a", 32))
	host := s.serving("run", counterConfig(2, consumers))
	s.await("the first rows", got("[old old]"))
	if outcome := host.hangUp(); strings.Contains(outcome, "changed") {
		t.Errorf("the same file: %s", outcome)
	}

	s.write("token", "new")
	host.takes(counterConfig(3, consumers), `changed="consumer hook, source s"`)
	s.await("one more row", got("[old old new]"))
	s.write("key", strings.Repeat("b", 32))
	host.takes(counterConfig(3, consumers), `changed="consumer hashed"`)
}

func TestABackupAndAFollowerReload(t *testing.T) {
	for command, mode := range map[string]walrill.Mode{"backup": walrill.ModeBackup, "follow": walrill.ModeActive} {
		t.Run(command, func(t *testing.T) {
			s := newSandbox(t)
			s.run(0, "run --once --dir ~/d --from counter://h/db?rows=3")
			p := s.serving(command, counterConfig(0, "a: 'file:a'"))
			s.awaitRows("a", 3)
			// The sources, and the host's settings, are none of its business.
			p.takes("dir: d\nmax_disk_bytes: 1GB\nsources: {s: '${WALRILL_UNSET}'}\nconsumers: {b: 'file:b'}", `added="consumer b"`, `removed="consumer a"`)
			s.awaitRows("b", 3)
			s.awaitMode("b", mode)
			p.refuses("dir: e\nconsumers: {b: 'file:b'}", "dir needs a restart")
			p.signal(syscall.SIGTERM).exits(0)
		})
	}
}

func TestABackupGetsNoNewTableUnderOldFilters(t *testing.T) {
	s := newSandbox(t)
	host := s.serving("run", counterConfig(1, "a: 'file:a'"))
	s.awaitRows("a", 1)
	s.serving("backup", counterConfig(1, "a: 'file:a'"))
	s.run(0, "online stop --dir ~/d --name a")
	s.awaitMode("a", walrill.ModeBackup)
	next := counterConfig(2, "a: {url: 'file:a', skip_tables: ['secret*']}")
	host.refuses(next, "a backup process delivers it")
	s.run(0, "online start --dir ~/d --name a")
	host.takes(next)
	s.awaitRows("a", 2)
}

func TestAStandbyStartsWithTheFileThatItWasToldOf(t *testing.T) {
	s := newSandbox(t)
	const archive = "archive: file:archive\narchive_interval: 20ms\n"
	host := s.serving("run", archive+counterConfig(1, "old: 'file:old'"))
	s.awaitRows("old", 1)
	standby := s.command("run --standby --config ~/w.yaml --dir ~/second").start()
	standby.says("standing by")

	host.refuses("archive: file:elsewhere\narchive_interval: 20ms\n"+counterConfig(1, "old: 'file:old'"), "archive needs a restart")
	s.write("w.yaml", archive+counterConfig(2, "new: 'file:new'"))
	standby.signal(syscall.SIGHUP)
	host.signal(syscall.SIGTERM).exits(0)
	s.awaitRows("new", 2)
	if log := standby.stderr.String(); strings.Contains(log, "removed=") {
		t.Errorf("it has started with the old file:\n%s", log)
	}
}

func TestAnArchivesFollowerReloads(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/d --archive file:~/archive --from counter://h/db?rows=3")
	const config = "archive: file:archive\nconsumers:\n  a: 'file:a'\n"
	s.write("w.yaml", config)
	follower := s.command("follow --config ~/w.yaml").start()
	s.awaitRows("a", 3)
	follower.refuses(config+"  b: {url: 'file:b', skip_tables: [numbres]}", "did you mean")
	follower.takes(config+"  b: 'file:b'", `added="consumer b"`)
	s.awaitRows("b", 3)
	follower.signal(syscall.SIGTERM).exits(0)
}

func TestOnlyTheTerminalsOwnSIGHUPStops(t *testing.T) {
	for closedFor, want := range map[time.Duration]string{0: "[reload stop]", time.Hour: "[reload]"} {
		synctest.Test(t, func(t *testing.T) {
			var closed atomic.Bool
			var got []string
			signals, done := make(chan os.Signal, 1), make(chan struct{})
			go func() {
				defer close(done)
				attend(signals, func() bool { return !closed.Load() }, func() { got = append(got, "reload") }, func() { got = append(got, "stop") })
			}()
			signals <- syscall.SIGHUP
			time.Sleep(time.Hour)
			closed.Store(true)
			time.Sleep(closedFor)
			signals <- syscall.SIGHUP
			close(signals)
			if <-done; fmt.Sprint(got) != want {
				t.Errorf("a SIGHUP %s after the terminal has closed: got %v, want %s", closedFor, got, want)
			}
		})
	}
}

func TestAStopDuringAReloadIsNoRefusal(t *testing.T) {
	s := newSandbox(t)
	host := s.serving("run", counterConfig(1, "a: 'file:a'"))
	s.awaitRows("a", 1)
	s.write("w.yaml", counterConfig(1, "a: 'file:a', b: 'broken://resume'"))
	host.signal(syscall.SIGHUP).says("no route to host")
	host.signal(syscall.SIGTERM).says("reload is given up")
	host.exits(0)
}

func TestSIGHUPWithNoConfigFile(t *testing.T) {
	s := newSandbox(t)
	host := s.command("run --dir ~/d --from counter://h/db?rows=1 --to file:~/a").start()
	s.awaitRows("a", 1)
	host.signal(syscall.SIGHUP).says("no config file to reload")
	host.signal(syscall.SIGTERM).exits(0)
}

// The table has no key, so the target would show a repeat as a second row.
func TestReloadsUnderLoadLoseAndRepeatNothing(t *testing.T) {
	c := newPGPair(t, keylessT+"CREATE TABLE secrets (id int PRIMARY KEY, v text); INSERT INTO secrets VALUES (1, 'hunter2')")
	stranger := pgtest.New(t)
	stranger.Exec(keylessT)
	config := func(source string, n int, more string) string {
		return fmt.Sprintf(`dir: d
sources:
  shop: {url: '%s', tables: [public.t], chunk_rows: %d}
consumers:
  steady: 'file:steady'
  replica: {url: '%s', batch_events: %d}
  %s`, source, 1000+n/2, c.to.URL, 10+n, more)
	}
	c.write("w.yaml", config(c.from.URL, 0, ""))
	host := c.commandFor(time.Hour, "run --config ~/w.yaml").start()
	host.says("now=STREAMING")

	load, stop := context.WithCancel(t.Context())
	defer stop()
	written := make(chan int, 1)
	go func() {
		n := 0
		for ; retry.Sleep(load, 5*time.Millisecond) == nil; n += 10 {
			if _, err := c.from.Try(fmt.Sprintf("INSERT INTO t SELECT generate_series(%d, %d), 'row'", n+1, n+10)); err != nil {
				t.Error(err)
			}
		}
		written <- n
	}()
	for n := 1; n <= testenv.Rounds(12, 100); n++ {
		before := c.consumer("replica").Position
		c.await("the target moves", func() bool { return c.consumer("replica").Position != before })
		switch n % 6 {
		case 1: // the consumer is stopped for its trial, and comes back
			host.refuses(config(stranger.URL, n, ""), "and is now PostgreSQL database")
		case 3:
			host.refuses(config(c.from.URL, n, "leak: {url: 'file:leak', mask_columns: [t.vv]}"), "t.vv")
		case 4:
			host.takes(config(c.from.URL, n, "sometimes: 'file:sometimes'"), "consumer replica", "source shop")
		default:
			host.takes(config(c.from.URL, n, ""), "consumer replica")
		}
	}
	stop()
	rows := <-written

	// A table and its mask come together, and the mask is first.
	last := strings.NewReplacer("[public.t]", "[public.t, public.secrets]", "batch_events", "mask_columns: [secrets.v], batch_events")
	host.takes(last.Replace(config(c.from.URL, 0, "sometimes: 'file:sometimes'")))
	c.await("the new table is copied", func() bool { got, _ := c.to.Try("TABLE secrets"); return len(got) > 0 })
	if _, err := c.openDir().WaitSource(t.Context(), "shop"); err != nil {
		t.Fatal(err)
	}
	host.signal(syscall.SIGTERM).exits(0)

	c.to.Expect("TABLE secrets", "1|***")
	c.to.Expect("SELECT count(*), count(DISTINCT id) FROM t", fmt.Sprintf("%d|%[1]d", rows))
	for _, file := range []string{"steady", "sometimes"} {
		next := 1
		for line := range strings.Lines(c.read(file)) {
			var e struct {
				Table string
				After struct{ ID int }
			}
			if err := json.Unmarshal([]byte(line), &e); err != nil || e.Table == "public.t" && e.After.ID != 0 && e.After.ID != next {
				t.Fatalf("%s has %s where row %d belongs (%v)", file, line, next, err)
			} else if e.Table == "public.t" && e.After.ID != 0 {
				next++
			}
		}
		if next != rows+1 {
			t.Errorf("%s has %d rows of %d", file, next-1, rows)
		}
	}
	t.Logf("%d rows", rows)
}

func (s sandbox) openDir() *walrill.Dir {
	s.Helper()
	dir, err := walrill.OpenDir(s.path("d"))
	if err != nil {
		s.Fatal(err)
	}
	return dir
}
