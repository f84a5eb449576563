package cli

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/testing/pgtest"
)

func TestARemovedSourceStartsAnew(t *testing.T) {
	s := newSandbox(t)
	host := s.command("run --dir ~/d --from counter://h/shop?rows=2").start()
	s.await("the rows are delivered", func() bool { return strings.Count(host.stdout.String(), "\n") == 2 })
	s.await("the source is listed", func() bool { return len(pipeline.DirStats(s.path("d"))().Sources) == 1 })
	s.fails(1, "source remove --dir ~/d --source shop", "stop it first")
	host.signal(syscall.SIGTERM).exits(0)

	list, _ := s.run(0, "source list --dir ~/d --json")
	s.contains(list, `[{"name":"shop"`)
	s.fails(2, "source remove --dir ~/d", "--source")
	s.fails(1, "source remove --dir ~/d --source shpo", `did you mean "shop"?`)
	s.fails(0, "source remove --dir ~/d --source shop", "is removed")
	if list, _ = s.run(0, "source list --dir ~/d --json"); list != "[]\n" {
		t.Errorf("the list is %s", list)
	}
	out, _ := s.run(0, "run --dir ~/d --once --source shop --from counter://h/other?rows=3")
	s.holdsRows(out, 1, 3)
}

func TestRemovingASourceDropsItsSlot(t *testing.T) {
	s, db, other := newSandbox(t), pgtest.New(t), pgtest.New(t)
	db.Exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	const made = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()), count(*) FROM pg_publication"
	s.write("w.yaml", fmt.Sprintf("dir: d\nsources: {s: {url: %q, slot: %s}}\nconsumers: {stdout: '-'}", db.URL, db.Name))

	for _, c := range []struct{ run, remove string }{
		{"--dir ~/d --source s --from " + db.URL, "--dir ~/d --source s --from " + db.URL},
		{"--config ~/w.yaml", "--config ~/w.yaml --source s"},
		{"--config ~/w.yaml", "--from " + db.URL + " --slot " + db.Name},
	} {
		out, _ := s.run(0, "run --once "+c.run)
		s.contains(out, `"after":{"id":1}`)
		s.fails(1, "source remove --dir ~/d --source s --from "+other.URL, "--keep-slot")
		s.fails(1, "source remove --dir ~/d --source s", "--from", "--keep-slot")
		db.Expect(made, "1|1")
		s.fails(0, "source remove "+c.remove, "Dropped slot", "Dropped publication")
		db.Expect(made, "0|0")
	}
}

func TestARestoredCopyLeavesTheOriginalsSlot(t *testing.T) {
	s, db := newSandbox(t), pgtest.New(t)
	db.Exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	source := " --source s --from " + db.URL
	s.run(0, "run --once --dir ~/d --archive file:~/a"+source)
	s.run(0, "restore --dir ~/copy --archive file:~/a")
	s.fails(1, "source remove --dir ~/copy"+source, "is a restored copy", "--keep-slot")
	s.run(0, "source remove --keep-slot --dir ~/copy --source s")
	db.Expect("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()", "1")
}

func TestCheckKnowsTheSlotOfASourceThatIsNotRunning(t *testing.T) {
	s, db := newSandbox(t), pgtest.New(t)
	db.Exec("CREATE TABLE t (id int PRIMARY KEY)")
	s.write("w.yaml", fmt.Sprintf("dir: d\nsources: {s: %q}\nconsumers: {stdout: '-'}", db.URL))
	s.run(0, "run --once --config ~/w.yaml")
	slot := db.Exec("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
	out, _ := s.run(0, "check --config ~/w.yaml")
	s.contains(out, "ok       slot "+slot+" holds back")
}

func TestASlotStaysOnlyOnRequest(t *testing.T) {
	s, db := newSandbox(t), pgtest.New(t)
	db.Exec("CREATE TABLE t (id int PRIMARY KEY)")
	const slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
	s.run(0, "run --once --dir ~/d --source s --from "+db.URL)
	s.run(1, "run --once --dir ~/d --source s --retry-for 1s --from postgres://127.0.0.1:1/down")
	_, refusal := s.run(1, "source remove --dir ~/d --source s")
	farewell := s.obey(refusal, "walrill source remove")
	db.Expect(slots, "1")
	s.obey(strings.TrimSpace(farewell)+" --from '"+db.URL+"'", "walrill source remove")
	db.Expect(slots, "0")
}
