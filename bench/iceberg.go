package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/walrill/walrill/bench/harness"
)

// icebergSuite measures the whole path from PostgreSQL, through a log with Fsync, to
// iceberg:DIR, with default settings. It runs the module lake's command with --once,
// so the clock includes starting, connecting and the last commit. Afterwards
// walrill verify must find the tables equal.
//
// load: the postgres suite's table and its peer, a COPY TO STDOUT that is discarded.
//
// backlog: the replica suite's. The tables are loaded, and then pgbench runs while
// nothing reads. The peer is pg_recvlogical with pgoutput, writing to /dev/null.
//
// memory: the most heap, garbage included, that the runtime reports at a collection,
// over a first load and a second run that updates one key in a hundred. The peer is the
// same with a tenth of the keys.
func icebergSuite() harness.Suite {
	var c lakeCommand
	return harness.Suite{
		Name:  "iceberg",
		About: "PostgreSQL to Iceberg tables in a directory.",
		Needs: []string{"WALRILL_TEST_POSTGRES_URL", "WALRILL_TEST_POSTGRES_PREFIX"},
		Setup: c.build,
		Cases: []harness.Case{{
			Name: "load", Title: "First load", Unit: harness.Rate("rows"), Targets: []harness.Target{harness.Times(0.4)},
			Ours: onTable(c.load), Peers: []harness.Contender{{Name: "COPY TO STDOUT", Measure: onTable(copyToNull)}},
		}, {
			Name: "backlog", Title: "A pgbench backlog", Unit: harness.Rate("transactions"), Targets: []harness.Target{harness.Times(1)},
			Ours: c.backlog, Peers: []harness.Contender{{Name: "pg_recvlogical", Measure: backlogToNull}},
		}, {
			Name: "memory", Title: "Heap with 20 million keys", Unit: harness.Bytes(), Targets: []harness.Target{harness.Limit(256e6)},
			Ours: c.heap(1), Peers: []harness.Contender{{Name: "a tenth of the keys", Measure: c.heap(10)}},
		}},
	}
}

// A lakeCommand is the walrill that has Iceberg, which this module does not link.
type lakeCommand struct{ path string }

func (c *lakeCommand) build(r *harness.Run) error {
	c.path = filepath.Join(r.Dir, "walrill")
	_, err := output(exec.CommandContext(r.Context(), "go", "-C", "../lake", "build", "-o", c.path, "./cmd/walrill"))
	return err
}

// A lakeRun is what one run of the command took.
type lakeRun struct {
	elapsed, cpu time.Duration
	heap         float64
}

// collected matches the heap at the end of a collection's marking, in GODEBUG=gctrace=1.
var collected = regexp.MustCompile(`\d+->(\d+)->\d+ MB`)

func (c *lakeCommand) command(r *harness.Run, from string, args ...string) *exec.Cmd {
	return exec.CommandContext(r.Context(), c.path, append(args, "--from", from+"&publication=bench", "--to", "iceberg:"+filepath.Join(r.Dir, "lake"))...)
}

func (c *lakeCommand) run(r *harness.Run, from string) (run lakeRun, err error) {
	cmd := c.command(r, from, "run", "--once", "--dir", filepath.Join(r.Dir, "data"))
	cmd.Env = append(os.Environ(), "GODEBUG=gctrace=1", "GOGC=")
	start := time.Now()
	out, err := cmd.CombinedOutput()
	if err != nil {
		return run, fmt.Errorf("walrill run: %w: %s", err, out[max(0, len(out)-2000):])
	}
	run.elapsed, run.cpu = time.Since(start), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
	for _, m := range collected.FindAllSubmatch(out, -1) {
		mib, _ := strconv.Atoi(string(m[1]))
		run.heap = max(run.heap, float64(mib<<20))
	}
	return run, nil
}

func (c *lakeCommand) verify(r *harness.Run, from string) error {
	_, err := output(c.command(r, from, "verify"))
	return err
}

// rate times a run that has n things to do.
func (c *lakeCommand) rate(r *harness.Run, from string, n int) (float64, error) {
	run, err := c.run(r, from)
	if err != nil {
		return 0, err
	}
	r.Notef("%s CPU each", harness.Seconds().Format(run.cpu.Seconds()/float64(n)))
	return float64(n) / run.elapsed.Seconds(), c.verify(r, from)
}

func (c *lakeCommand) load(t benchTable) (float64, error) {
	rows, err := t.rested()
	if err != nil {
		return 0, err
	}
	return c.rate(t.Run, t.url, rows)
}

func (c *lakeCommand) backlog(r *harness.Run) (float64, error) {
	p := newReplicaPair(r, r.Size(1, 5), noTables)
	// As in the replica suite, the slot takes two checkpoints to pass the WAL of the load.
	for i := 0; i < 3 && p.err == nil; i++ {
		_, p.err = c.run(r, p.from)
		p.exec(p.from, "CHECKPOINT")
		p.exec(p.from, "UPDATE pgbench_branches SET bbalance = 0")
	}
	transactions := p.backlog()
	if p.exec(p.from, "CHECKPOINT"); p.err != nil {
		return 0, p.err
	}
	return c.rate(r, p.from, transactions)
}

func backlogToNull(r *harness.Run) (float64, error) {
	p := newReplicaPair(r, r.Size(1, 5), noTables)
	p.exec(p.from, "SELECT pg_create_logical_replication_slot('"+p.name+"', 'pgoutput')")
	transactions := p.backlog()
	if p.exec(p.from, "CHECKPOINT"); p.err != nil {
		return 0, p.err
	}
	return benchTable{r, p.name, p.from}.receive(transactions)
}

func (c *lakeCommand) heap(divisor int) harness.Measure {
	return onTable(func(t benchTable) (float64, error) {
		keys := t.Size(200_000, 20_000_000) / divisor
		if err := t.fill(keys, keys); err != nil {
			return 0, err
		}
		load, err := c.run(t.Run, t.url)
		if err := errors.Join(err, t.exec("UPDATE orders SET paid = NOT paid WHERE id % 100 = 0")); err != nil {
			return 0, err
		}
		update, err := c.run(t.Run, t.url)
		if err != nil {
			return 0, err
		}
		t.Notef("%s while loading, %s while updating", harness.Bytes().Format(load.heap), harness.Bytes().Format(update.heap))
		return max(load.heap, update.heap), c.verify(t.Run, t.url)
	})
}
