package main

import (
	"testing"

	"github.com/walrill/walrill/internal/pgtest"
)

func TestSlotRemove(t *testing.T) {
	s, db := newSandbox(t), pgtest.New(t)
	db.Exec("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	const made = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()), count(*) FROM pg_publication"
	dir := s.path("data")

	stdout, _ := s.run(0, "run --once --dir", dir, "--from", db.URL)
	s.contains(stdout, `"after":{"id":1}`)
	db.Expect(made, "1|1")
	_, stderr := s.run(0, "slot remove --dir", dir, "--from", db.URL)
	s.contains(stderr, "Dropped slot walrill_", "Dropped publication walrill_")
	db.Expect(made, "0|0")

	s.run(0, "run --once --dir", dir, "--from", db.URL+"&publication=pub&slot="+db.Name)
	s.run(0, "slot remove --slot", db.Name, "--from", db.URL)
	db.Expect(made, "0|0")
}
