package cli

import (
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/testing/couchtest"
	"github.com/walrill/walrill/internal/testing/pgtest"
)

// A couchCopy is a sandbox with a CouchDB source, and a target that does not exist yet.
type couchCopy struct {
	sandbox
	from, to couchtest.DB
}

const couchNote = `{"_id":"b","_attachments":{"note.txt":{"content_type":"text/plain","data":"d2FscnVz"},"raw":{"content_type":"a/b","data":"AP8="}}}`

func newCouchCopy(t *testing.T) couchCopy {
	s, server := newSandbox(t), couchtest.Shared(t)
	c := couchCopy{s, server.Create(couchtest.Name()), server.Temp(couchtest.Name())}
	c.from.Put(`{"_id":"a","n":1}`, couchNote)
	return c
}

func (c couchCopy) ends(query string) string {
	return " --from " + c.from.URL("") + " --to " + c.to.URL(query)
}

// once returns the command that copies, with query on the target's URL.
func (c couchCopy) once(dir, query string) string { return "run --once --dir ~/" + dir + c.ends(query) }

func (c couchCopy) copies(line string) {
	c.Helper()
	c.run(0, line)
	if got, want := c.to.Docs(), c.from.Docs(); !maps.Equal(got, want) {
		c.Fatalf("the target holds\n%v, want\n%v", got, want)
	}
}

// stops wants the same failure twice, and the target left as it was.
func (c couchCopy) stops(line, want string) (stderr string) {
	c.Helper()
	before := c.to.Docs()
	for range 2 {
		_, stderr = c.run(exitFailure, line)
		c.contains(stderr, want)
	}
	if after := c.to.Docs(); !maps.Equal(before, after) {
		c.Fatalf("the target went from\n%v to\n%v", before, after)
	}
	return stderr
}

// curl runs the last such command of a message, with the password that it would ask for.
func (c couchCopy) curl(message string) {
	c.Helper()
	line := c.remedy(message, "curl -u")
	shell := exec.CommandContext(c.Context(), "sh", "-c", `curl() { shift 2; command curl -f --noproxy '*' -u "$0" "$@"; }; `+line, c.to.User)
	if out, err := shell.CombinedOutput(); err != nil {
		c.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func TestCouchDBRecreatedSourceLeavesTheTarget(t *testing.T) {
	c := newCouchCopy(t)
	c.copies(c.once("d", ""))
	c.from.Recreate()
	c.obey(c.stops(c.once("d", ""), "deleted and created again"), "walrill source reload")
	c.copies(c.once("d", ""))
}

func TestCouchDBDeletedSourceIsLoud(t *testing.T) {
	c := newCouchCopy(t)
	line := "run --once --dir ~/d --from " + c.from.Server.URL("?tables="+c.from.Name+"*") + " --to " + c.to.URL("")
	c.copies(line)
	c.from.Do("DELETE", c.from.Path, "")
	c.obey(c.stops(line, "was deleted"), "walrill source reload")
	c.copies(line)
}

func TestCouchDBAttachmentsAndPurges(t *testing.T) {
	c := newCouchCopy(t)
	c.copies(c.once("d", ""))
	c.from.Put(strings.Replace(couchNote, `"b"`, `"fed"`, 1), strings.Replace(couchNote, "raw", "renamed", 1))
	c.copies(c.once("d", ""))
	c.run(0, "verify"+c.ends(""))

	c.to.Do("DELETE", c.to.Path+"/b/note.txt?rev="+c.to.Rev("b"), "")
	stdout, _ := c.run(exitFailure, "verify"+c.ends(""))
	c.contains(stdout, `changed  {"_id":"b"}`)

	c.from.Do("POST", c.from.Path+"/_purge", `{"a":["`+c.from.Rev("a")+`"]}`)
	c.copies(c.once("d", ""))
}

func TestCouchDBAttachmentsCanBeHidden(t *testing.T) {
	c := newCouchCopy(t)
	for _, flag := range []string{"exclude", "drop", "mask"} {
		stdout, _ := c.run(0, fmt.Sprintf("run --once --dir ~/%s --from %s --%[1]s-columns %[3]s._attachments", flag, c.from.URL(""), c.from.Name))
		if c.contains(stdout, `"_id":"b"`); strings.Contains(stdout, "d2FscnVz") {
			t.Errorf("--%s-columns let it through: %s", flag, stdout)
		}
	}
	exclude := " --exclude-columns " + c.from.Name + "._attachments"
	c.run(0, c.once("d", "")+exclude)
	c.run(0, "verify"+c.ends("")+exclude)
	c.run(exitFailure, "verify"+c.ends(""))
}

func TestVerifyLeavesOutMaskedFieldsOfDocuments(t *testing.T) {
	c, pg := newCouchCopy(t), pgtest.New(t)
	c.from.Put(`{"_id":"c","ssn":"078","card":{"pin":1234,"bank":"b"}}`)
	fields := c.from.Name + ".ssn," + c.from.Name + ".card.pin"
	for i, to := range []string{c.to.URL(""), pg.URL, pg.URL + "&schema=flat&documents=columns", "sqlite:~/copy.db"} {
		ends := " --from " + c.from.URL("") + " --to " + to
		c.run(0, fmt.Sprintf("run --once --dir ~/%d --mask-columns %s%s", i, fields, ends))
		c.run(0, "verify --exclude-columns "+fields+ends)
		stdout, _ := c.run(exitFailure, "verify --wait 0 --exclude-columns "+c.from.Name+".ssn"+ends)
		c.contains(stdout, `changed  {"_id":"c"}`)
	}
}

func TestCouchDBAttachmentsReachPostgreSQL(t *testing.T) {
	c, to := newCouchCopy(t), pgtest.New(t)
	for i, query := range []string{"", "&schema=flat&documents=columns"} {
		ends := " --from " + c.from.URL("") + " --to " + to.URL + query
		c.run(0, fmt.Sprintf("run --once --dir ~/%d%s", i, ends))
		c.run(0, "verify"+ends)
	}
	to.Expect("SELECT _attachments->'note.txt'->>'data' FROM flat."+c.from.Name+" WHERE _id = 'b'", "d2FscnVz")
}

func TestCouchDBTargetWithDocumentsOfOthers(t *testing.T) {
	c := newCouchCopy(t)
	c.to.Create(c.to.Name).Put(`{"_id":"a","n":"theirs"}`, `{"_id":"z"}`)
	c.stops(c.once("d", ""), "on_existing_rows=merge")
	c.run(0, c.once("d", "on_existing_rows=merge"))
	if docs := c.to.Docs(); len(docs) != 3 || docs["a"] != c.from.Docs()["a"] {
		t.Fatalf("the merge gave %v", docs)
	}

	c.run(0, "snapshot --dir ~/d")
	stderr := c.stops(c.once("d", ""), "delete the source's rows yourself")
	c.to.Put(`{"_id":"a","_deleted":true}`, `{"_id":"b","_deleted":true}`)
	c.curl(stderr)
	if c.run(0, c.once("d", "")); len(c.to.Docs()) != 3 {
		t.Fatalf("the reload gave %v", c.to.Docs())
	}

	c.run(0, "snapshot --dir ~/d")
	c.stops(c.once("d", ""), "on_existing_rows=replace")
	c.copies(c.once("d", "on_existing_rows=replace"))
}

func TestCouchDBTargetUnderAnotherSpelling(t *testing.T) {
	s, from := newSandbox(t), pgtest.New(t)
	to := couchtest.Shared(t).Temp(couchtest.Name())
	from.Exec("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (1)")
	for _, host := range []string{"127.0.0.1", "localhost", "127.0.0.1"} {
		ends := " --from " + from.URL + " --to " + strings.Replace(to.URL(""), "127.0.0.1", host, 1)
		from.Exec("INSERT INTO t VALUES (2)")
		s.run(0, "run --once --dir ~/d"+ends)
		s.run(0, "verify"+ends)
	}
}

func TestCouchDBTargetAfterALostDirectory(t *testing.T) {
	c := newCouchCopy(t)
	c.to.Create(c.to.Name)
	c.to.User = c.to.AddUser(c.to) // a member will do
	c.copies(c.once("lost", ""))
	c.from.Put(`{"_id":"a","_deleted":true}`)
	c.stops(c.once("new", ""), "log")
	c.stops(c.once("new", "")+" --name other", "on_existing_rows=replace")
	c.copies(c.once("newer", "on_existing_rows=replace"))
	c.stops(c.once("lost", "on_existing_rows=replace"), "has since been loaded from another data directory")

	// Now the source sends no event at all.
	c.from.Put(`{"_id":"b","_deleted":true}`)
	c.copies(c.once("newest", "on_existing_rows=replace"))
}

func TestCouchDBVanishedTargetIsNotRefilledInPart(t *testing.T) {
	c := newCouchCopy(t)
	line := c.once("d", "cursor_database="+c.to.Temp(couchtest.Name()).Name)
	c.copies(line)
	for how, lose := range map[string]func(){"is gone": func() { c.to.Do("DELETE", c.to.Path, "") }, "was replaced": c.to.Recreate} {
		lose()
		c.from.Put(`{"_id":"` + how + `"}`)
		c.curl(c.stops(line, how))
		time.Sleep(time.Second) // the server names a database's files by the second
		c.run(0, "snapshot --dir ~/d")
		c.copies(line)
	}
}

func TestCouchDBHandedOverToAnotherSource(t *testing.T) {
	c := newCouchCopy(t)
	c.copies(c.once("d", ""))
	c.from = c.from.Create(couchtest.Name())
	c.from.Put(`{"_id":"x"}`)
	line := c.once("e", "on_existing_rows=replace") + " --name second"
	c.curl(c.stops(line, "already holds"))
	c.copies(line)
}

func TestCouchDBRingIsRefused(t *testing.T) {
	c := newCouchCopy(t)
	c.copies(c.once("ab", ""))
	onward := couchCopy{c.sandbox, c.to, c.to.Temp(couchtest.Name())}
	onward.copies(onward.once("bc", ""))
	for i, from := range []couchtest.DB{c.to, onward.to} {
		back := couchCopy{c.sandbox, from, c.from}
		back.stops(back.once(fmt.Sprint(i), "on_existing_rows=replace"), "in a ring")
	}
	back := couchCopy{c.sandbox, c.to, c.from}
	back.copies(back.once("0", "on_existing_rows=replace&cloned=true"))
}
