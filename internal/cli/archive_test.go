package cli

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/testing/buckettest"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func (s sandbox) remove(name string) {
	s.Helper()
	if err := os.RemoveAll(s.path(name)); err != nil {
		s.Fatal(err)
	}
}

func TestArchiveOutlivesItsDirectory(t *testing.T) {
	s := newSandbox(t)
	const archive = " --archive file:~/a "
	run := func(rows int) string {
		stdout, _ := s.run(0, fmt.Sprint("run --once --dir ~/d", archive, "--from counter://h/db?rows=", rows))
		return stdout
	}
	stdout, _ := s.run(0, "check --dir ~/d"+archive)
	s.contains(stdout, "only one writer", "no log yet", "would be lost with that")
	if left, err := os.ReadDir(s.path("")); err != nil || len(left) > 0 {
		t.Errorf("check leaves %v behind: %v", left, err)
	}
	s.holdsRows(run(3), 1, 3)
	s.remove("d")
	s.holdsRows(run(6), 4, 6)
	s.remove("d")

	stdout, _ = s.run(0, "check"+archive)
	s.contains(stdout, "it holds a log")
	stdout, _ = s.run(0, "tail"+archive)
	s.holdsRows(stdout, 1, 6)
	second := regexp.MustCompile(`"position":(\d+)`).FindAllStringSubmatch(stdout, -1)[1][1]
	stdout, _ = s.run(0, "tail --after "+second+archive)
	s.holdsRows(stdout, 3, 6)

	s.run(0, "restore --dir ~/early --until "+second+archive)
	stdout, _ = s.run(0, "tail --dir ~/early")
	s.holdsRows(stdout, 1, 2)
	s.run(0, "restore --dir ~/late --until "+time.Now().Add(time.Hour).Format(time.RFC3339)+archive)
	stdout, _ = s.run(0, "tail --dir ~/late")
	s.holdsRows(stdout, 1, 6)
	s.run(1, "restore --dir ~/late"+archive)
	const fromCopy = "run --once --dir ~/late --from counter://h/db?rows=7"
	s.fails(1, fromCopy, "is a restored copy")
	s.remove("late/COPY")
	stdout, _ = s.run(0, fromCopy)
	s.holdsRows(stdout, 7, 7)

	stdout, _ = s.run(0, "follow --once --name far"+archive)
	s.holdsRows(stdout, 1, 6)
	run(8)
	stdout, _ = s.run(0, "follow --once --name far"+archive)
	s.holdsRows(stdout, 7, 8)
	s.fails(1, "run --once --dir ~/d", "archive")
}

func TestADestinationOnALostDiskIsFilledAgain(t *testing.T) {
	s := newSandbox(t)
	for rows, machine := range []string{"one", "two", "one"} {
		s.write("c.yaml", fmt.Sprintf("dir: %s/d\narchive: file:a\nsources:\n  c: counter://h/db?rows=%d\nconsumers:\n  out: file:%[1]s/out.jsonl\n", machine, rows+1))
		s.run(0, "run --once --config ~/c.yaml")
		s.holdsRows(s.read(machine+"/out.jsonl"), 1, rows+1)
	}
}

func TestALateStartLeavesNoGapBetweenMachines(t *testing.T) {
	s := newSandbox(t)
	run := func(machine string, rows int, consumer string) {
		s.run(0, fmt.Sprintf("run --once --archive file:~/a --dir ~/%s --from counter://h/db?rows=%d %s", machine, rows, consumer))
	}
	run("one", 2, "--name out --to file:~/one.jsonl")
	run("one", 4, "--name other") // archived, and not delivered to out
	run("two", 5, "--name out --to file:~/two.jsonl --start-at newest")
	s.holdsRows(s.read("one.jsonl"), 1, 2)
	s.holdsRows(s.read("two.jsonl"), 3, 5)
}

func TestArchiveInAConfigFile(t *testing.T) {
	s := newSandbox(t)
	s.write("host.yaml", "dir: d\narchive: file:a/\narchive_lease: 5s\nsources:\n  c: counter://h/db?rows=2\nconsumers:\n  out: file:out.jsonl\n")
	s.run(0, "run --once --config ~/host.yaml")
	s.write("far.yaml", "archive: file:a\nconsumers:\n  far: file:far.jsonl\n")
	s.run(0, "follow --once --config ~/far.yaml")
	s.holdsRows(s.read("far.jsonl"), 1, 2)

	s.write("secret.yaml", "dir: d\narchive: s3://key:${NO_SUCH_SECRET}@logs?endpoint=http://127.0.0.1:1\nconsumers:\n  out: file:out.jsonl\n")
	s.run(0, "status --config ~/secret.yaml")
	s.run(0, "follow --once --config ~/secret.yaml")
	s.fails(2, "run --config ~/secret.yaml", "secret.yaml: line 2", "NO_SUCH_SECRET")
}

func TestMistakesAboutAnArchive(t *testing.T) {
	s := newSandbox(t)
	for line, want := range map[string]string{
		"run --dir ~/d --standby":                                "needs --archive",
		"run --dir ~/d --archive=":                               "s3://BUCKET/PREFIX",
		"run --dir ~/d --archive ~/a":                            "file:PATH",
		"run --dir ~/d --archive file:~/d/a":                     "lies in the data directory",
		"run --dir ~/d --archive file:~/a --archive-lease 1ms":   "archive_lease",
		"restore --dir ~/d":                                      "name the archive",
		"tail --dir ~/d --archive file:~/a":                      "[dir archive]",
		"follow --archive file:~/a --to file:~/x --dead-letters": "data directory",
	} {
		s.fails(2, line, want)
	}
	s.fails(1, "tail --archive file:~/a", "is empty")

	wrong := strings.Replace(buckettest.S3(t), ":testsecret@", ":hunter2@", 1)
	for _, command := range []string{"run --dir ~/d", "run --dir ~/d --standby", "check", "tail", "follow", "restore --dir ~/r"} {
		stdout, stderr := s.run(1, command+" --archive "+wrong)
		if s.contains(stderr, "correct the secret key"); strings.Contains(stdout+stderr, "hunter2") {
			t.Errorf("%s shows the secret:\n%s%s", command, stdout, stderr)
		}
	}
}

// answers waits for a reply from the process's --listen.
func (p *process) answers(path string, status int, text string) {
	p.Helper()
	address := p.says(`url=(http://\S+)`)
	p.await(fmt.Sprint(path, " answers ", status, " with ", text), func() bool {
		reply, err := http.Get(address + path)
		if err != nil {
			p.Fatal(err)
		}
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		return reply.StatusCode == status && strings.Contains(string(body), text)
	})
}

func TestAFollowerOfAnArchiveIsWatchedAndReloaded(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/d --archive file:~/a --from counter://h/db?rows=2")
	s.fails(1, "follow --once --archive file:~/a --name typo --skip-tables numbres", "numbres")

	const config = "archive: file:a\nconsumers:\n  far: file:far.jsonl\n"
	s.write("far.yaml", config)
	follower := s.command("follow --config ~/far.yaml --listen 0").start()
	follower.answers("metrics", 200, `walrill_consumer_events_total{consumer="far"} 2`)
	follower.answers("readyz", 200, "ok")
	s.write("far.yaml", config+"  more: {url: 'file:more.jsonl', skip_tables: [numbres]}\n")
	follower.signal(syscall.SIGHUP).says("numbres")
	s.write("far.yaml", config+"  more: {url: 'file:more.jsonl', mask_columns: [numbers.pad]}\n")
	follower.signal(syscall.SIGHUP).await("the new consumer delivers", func() bool { return strings.Count(s.read("more.jsonl"), "\n") == 2 })

	// The volume is unmounted for a while.
	for _, step := range []struct {
		from, to string
		status   int
		text     string
	}{{"a", "away", 503, "has gone"}, {"away", "a", 200, "ok"}} {
		if err := os.Rename(s.path(step.from), s.path(step.to)); err != nil {
			t.Fatal(err)
		}
		follower.answers("readyz", step.status, step.text)
	}
	follower.signal(syscall.SIGTERM).exits(0)
	s.holdsRows(s.read("far.jsonl"), 1, 2)
}

func TestStandbyWaitsAndSaysSo(t *testing.T) {
	s := newSandbox(t)
	const run = "run --archive file:~/a --archive-lease 6s --name out "
	writer := s.command(run + "--standby --dir ~/one --from counter://h/db?rows=2").start()
	s.await("the writer delivers", func() bool { return strings.Count(writer.stdout.String(), "\n") == 2 })
	s.fails(1, run+"--dir ~/two", "--standby")
	idle := s.command(run + "--standby --dir ~/three").start()
	idle.says("standing by")
	idle.signal(syscall.SIGTERM).exits(0)

	standby := s.command(run + "--standby --dir ~/two --from counter://h/db?rows=4 --listen 0").start()
	standby.answers("healthz", 200, "ok")
	standby.answers("readyz", 200, "standing by")
	standby.answers("metrics", 200, "walrill_standby 1")
	writer.signal(syscall.SIGTERM).exits(0)
	standby.answers("metrics", 200, "walrill_standby 0")
	standby.answers("status", 200, `"archive"`)
	s.await("the standby delivers", func() bool { return strings.Contains(standby.stdout.String(), `{"id":4}`) })
	s.holdsRows(standby.stdout.String(), 3, 4)
	standby.signal(syscall.SIGTERM).exits(0)
}

func TestARunThatStartsInAnOutageWaits(t *testing.T) {
	s := newSandbox(t)
	archive, endpoint, _ := strings.Cut(buckettest.S3(t), "endpoint=")
	store, err := url.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	var down atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(store)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "down for maintenance", http.StatusInsufficientStorage) // which the client does not retry itself
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	defer front.Close()
	run := "run --once --archive " + archive + "endpoint=" + front.URL + " --from counter://h/db?rows="
	s.run(0, run+"2 --dir ~/d")

	down.Store(true)
	p := s.command(run + "4 --dir ~/d --listen 0").start()
	s.fails(1, run+"4 --dir ~/new", "down for maintenance")
	p.says("waiting for the archive's store")
	p.answers("readyz", 503, "down for maintenance")
	down.Store(false)
	p.exits(0)
	s.holdsRows(p.stdout.String(), 3, 4)
}

// A failover is pgbench, a PostgreSQL target, and machines that share an archive in S3.
type failover struct {
	sandbox
	from, to *pgtest.DB
	archive  string
	load     *pgbenchLoad
	rng      *rand.Rand
}

const failoverAccounts = 1000

func newFailover(t *testing.T) *failover {
	f := &failover{sandbox: newSandbox(t), from: pgtest.New(t), to: pgtest.New(t), archive: buckettest.S3(t), rng: rand.New(rand.NewPCG(1, 0))}
	f.load = f.newPgbenchLoad(f.from, failoverAccounts, 50)
	f.load.start()
	t.Cleanup(f.load.stop)
	return f
}

// run is the command line of a machine. A source that would reload stops instead.
// The stall timeout outlasts the test, so a frozen writer's slot has to be taken from it.
func (f *failover) run(machine int) string {
	return fmt.Sprintf("run --dir ~/%d --archive %s --archive-lease 2s --archive-interval 200ms --from %s&on_lost_history=fail&stall_timeout=1h --to %s --max-retry-pause 200ms",
		machine, f.archive, f.from.URL, f.to.URL)
}

// awaitFlow returns at some moment after the target has a transaction that is yet to commit.
func (f *failover) awaitFlow() {
	f.Helper()
	now := f.from.Exec("SELECT localtimestamp")
	f.await("the target has a new transaction", func() bool {
		time.Sleep(100 * time.Millisecond) // each look is a connection
		rows, _ := f.to.Try("SELECT FROM pgbench_history WHERE mtime > '" + now + "' LIMIT 1")
		return len(rows) > 0
	})
	f.to.Expect(pgbenchIsWhole, "t")
	time.Sleep(time.Duration(f.rng.IntN(300)) * time.Millisecond)
}

// conclude has a new machine deliver the rest, and wants the target equal after one snapshot.
func (f *failover) conclude(machine int) {
	f.Helper()
	f.load.finish()
	f.sandbox.run(0, f.run(machine)+" --once")
	for _, table := range []string{"accounts", "branches", "tellers", "history"} {
		sameText(f.from, f.to, "pgbench_"+table)
	}
	log, _ := f.sandbox.run(0, "tail --archive "+f.archive)
	count := func(op, table string) (n int) {
		for line := range strings.Lines(log) {
			if strings.Contains(line, `"op":"`+op) && strings.Contains(line, "pgbench_"+table) {
				n++
			}
		}
		return n
	}
	transactions := count("read", "history") + count("insert", "history")
	f.from.Expect("SELECT count(*) FROM pgbench_history", fmt.Sprint(transactions))
	if copied := count("read", "accounts"); copied != failoverAccounts {
		f.Errorf("the log has %d rows of a snapshot of %d accounts", copied, failoverAccounts)
	}
	f.Logf("%d transactions", transactions)
}

func TestFailoverAfterAKill(t *testing.T) {
	f, rounds := newFailover(t), testenv.Rounds(2, 30)
	writer := f.command(f.run(0)).start()
	for machine := range rounds {
		// Every other successor has stood by; the rest are started afterwards.
		next := f.command(f.run(machine+1) + strings.Repeat(" --standby", machine%2))
		if machine%2 == 1 {
			f.awaitFlow()
			next.start().says("standing by")
		}
		f.awaitFlow()
		writer.signal(syscall.SIGKILL).exits(-1)
		f.remove(fmt.Sprint(machine))
		if writer = next; machine%2 == 0 {
			writer.start()
		}
	}
	f.awaitFlow()
	writer.signal(syscall.SIGKILL).exits(-1)
	f.conclude(rounds + 1)
}

func TestFailoverFromAFrozenWriter(t *testing.T) {
	f, rounds := newFailover(t), testenv.Rounds(2, 30)
	writer := f.command(f.run(0) + " --standby").start()
	f.awaitFlow()
	for round := range rounds {
		// Two machines take turns, so each comes back to a directory that is out of date.
		standby := f.command(f.run((round+1)%2) + " --standby").start()
		standby.says("standing by")
		f.awaitFlow()
		writer.signal(syscall.SIGSTOP)
		f.awaitFlow()
		writer.signal(syscall.SIGCONT).exits(1)
		f.contains(writer.stderr.String(), "taken over")
		writer = standby
	}
	f.awaitFlow()
	writer.signal(syscall.SIGTERM).exits(0)
	f.conclude(2)
}
