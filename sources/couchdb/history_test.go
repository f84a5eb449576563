package couchdb

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/internal/couch/couchtest"
	"github.com/walrill/walrill/internal/testenv"
	"github.com/walrill/walrill/sources"
)

func infoOf(db couchtest.DB) (info couch.Info) {
	db.Decode("GET", db.Path, "", &info)
	return info
}

func TestBadPosition(t *testing.T) {
	db, sameQ, otherQ := newDB(t, "a", "b"), newDB(t, "x"), couchtest.Shared(t).Temp(couchtest.Name())
	db.Do("PUT", otherQ.Path+"?q=4", "")
	put(otherQ, "x")
	r := follow(t, db.URL(""))
	r.expect("read a, read b")
	for _, seq := range []couch.Seq{"garbage", "", "null", "5", infoOf(db).UpdateSeq[:20], infoOf(sameQ).UpdateSeq} {
		r.tamper(db, func(c *checkpoint) { c.Seq = seq })
		if err := r.start(db.URL("on_lost_history=fail")).fails(db.Name); !errors.Is(err, sources.ErrHistoryLost) {
			t.Errorf("%q: got %v, want ErrHistoryLost", seq, err)
		}
		r.start(db.URL("")).expect("read a, read b, truncate")
	}
	// Other ranges look like a shard split. The server starts again, which loses nothing.
	r.tamper(db, func(c *checkpoint) { c.Seq = infoOf(otherQ).UpdateSeq })
	r.start(db.URL("")).expect("insert a, insert b")
}

func TestNumberOfASeqMeansNothing(t *testing.T) {
	db := newDB(t, "a")
	r := follow(t, db.URL(""))
	r.expect("read a")
	r.tamper(db, func(c *checkpoint) { c.Seq = "999" + c.Seq })
	put(db, "b")
	r.start(db.URL("")).expect("insert b")
}

func TestRecreated(t *testing.T) {
	// Each sign must be enough alone.
	for name, keepOnly := range map[string]func(*checkpoint, couch.Info){
		"time":      func(c *checkpoint, now couch.Info) { c.Created, c.Seq, c.Witnesses = "1", now.UpdateSeq, nil },
		"files":     func(c *checkpoint, now couch.Info) { c.Created, c.Witnesses = now.Created, nil },
		"revisions": func(c *checkpoint, now couch.Info) { c.Created, c.Seq = now.Created, now.UpdateSeq },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDB(t, "old")
			r := follow(t, db.URL(""))
			r.expect("read old")
			r.stop()
			db.Do("DELETE", db.Path, "")
			recreate(db, "new1", "new2")
			r.tamper(db, func(c *checkpoint) { keepOnly(c, infoOf(db)) })
			r.start(db.URL("")).expect("read new1, read new2, truncate")
			r.equals(db)
			r.hears("history lost")
		})
	}
}

// recreate waits for the next second: the server names its files by the
// second, and may not have removed the old ones yet.
func recreate(db couchtest.DB, ids ...string) {
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	db.Do("PUT", db.Path+"?q=2", "")
	put(db, ids...)
}

func TestDeletedDuringAPoll(t *testing.T) {
	db := newDB(t, "old")
	named, found := follow(t, db.URL("")), follow(t, db.Server.URL("?tables="+db.Name+"*"))
	named.expect("read old")
	found.expect("read old")
	pattern := db.Server.URL("?tables=" + db.Name + "*")
	away := follow(t, pattern)
	away.expect("read old")
	away.stop()
	db.Do("DELETE", db.Path, "")
	away.start(pattern).hears("was deleted")
	_ = named.fails("404", db.Name)
	found.hears("was deleted")
	found.expect("")
	recreate(db, "new")
	found.equals(db)
}

func TestRestored(t *testing.T) {
	private := testenv.StartServer(t, testenv.CouchDB)
	server := couchtest.At(t, private.URL)
	behind, overtaken := server.Create("behind"), server.Create("overtaken")
	both := func(prefix string, n int) {
		put(behind, numbered(prefix, n)...)
		put(overtaken, numbered(prefix, n)...)
	}
	data, backup := filepath.Join(private.Dir, "data", "shards"), filepath.Join(t.TempDir(), "shards")
	both("kept", 10)
	if err := os.CopyFS(backup, os.DirFS(data)); err != nil {
		t.Fatal(err)
	}
	both("lost", 20)
	r := follow(t, server.URL(""))
	r.equals(behind, overtaken)
	r.tamper(behind, func(c *checkpoint) { c.Witnesses = nil })

	private.Kill()
	if err := errors.Join(os.RemoveAll(data), os.CopyFS(data, os.DirFS(backup))); err != nil {
		t.Fatal(err)
	}
	private.Start()
	put(behind, "new")
	put(overtaken, numbered("new", 80)...)
	r.start(server.URL("")).equals(behind, overtaken)
	r.hears("behind: it has gone back in time")
	r.hears("overtaken: it lacks a revision")
}

func TestShardSplit(t *testing.T) {
	db := newDB(t, numbered("d", 20)...)
	r := follow(t, db.URL("on_lost_history=fail"))
	r.equals(db)
	r.stop()
	var jobs []struct{ ID string }
	db.Decode("POST", "_reshard/jobs", `{"type":"split","db":"`+db.Name+`"}`, &jobs)
	for _, job := range jobs {
		eventually(t, "the split", func() bool {
			return strings.Contains(string(db.Do("GET", "_reshard/jobs/"+job.ID+"/state", "")), "completed")
		})
		db.Do("DELETE", "_reshard/jobs/"+job.ID, "")
	}
	put(db, "after")
	r.start(db.URL("on_lost_history=fail")).expect("insert after")
}

func TestCluster(t *testing.T) {
	if l, err := net.Listen("tcp", "127.0.0.3:0"); err != nil {
		t.Skipf("a cluster needs three loopback addresses: %v", err)
	} else {
		_ = l.Close()
	}
	// All nodes use one port for each other, each on its own address.
	port, cookie := testenv.NewServer(t, testenv.CouchDB).Port, couchtest.Name()
	t.Setenv("COUCHDB_SYSTEM_DBS", "")
	var nodes []*testenv.Server
	var servers []couchtest.Server
	for i := 1; i <= 3; i++ {
		t.Setenv("ERL_FLAGS", fmt.Sprintf("-name couchdb@127.0.0.%d -setcookie %s -start_epmd false -erl_epmd_port %d "+
			"-kernel inet_dist_use_interface {127,0,0,%[1]d} -kernel prevent_overlapping_partitions false", i, cookie, port))
		nodes = append(nodes, testenv.StartServer(t, testenv.CouchDB))
		servers = append(servers, couchtest.At(t, nodes[i-1].URL))
		if i > 1 {
			servers[0].Do("PUT", fmt.Sprintf("_node/_local/_nodes/couchdb@127.0.0.%d", i), "{}")
		}
	}
	for _, s := range servers {
		eventually(t, "the nodes to meet", func() bool { return strings.Count(string(s.Do("GET", "_membership", "")), "couchdb@") == 6 })
	}
	db := servers[2].DB("orders")
	db.Do("PUT", "orders?n=3&q=4", "")
	put(db, numbered("a", 30)...)
	r := newRig(t)
	converges := func() {
		t.Helper()
		// A write is acknowledged by two replicas, and the feed may be reading the third.
		eventually(t, "equality", func() bool { r.sync(); return maps.Equal(r.tables["orders"], db.Docs()) })
	}
	r.start(servers[1].DB("orders").URL("on_lost_history=fail"))
	converges()

	r.stop()
	put(db, numbered("b", 10)...)
	r.start(servers[0].DB("orders").URL("on_lost_history=fail&auth=cookie&nodes=" + servers[1].Addr + "," + servers[2].Addr))
	converges()

	nodes[0].Kill()
	put(db, numbered("c", 10)...)
	remove(db, "a0000")
	converges()
}

// The last seq stays behind update_seq, so waiting for that would never end.
func TestPurge(t *testing.T) {
	db := newDB(t, "a")
	db.Graft(`{"_id":"p","_rev":"1-a"}`)
	r := follow(t, db.URL("on_lost_history=fail"))
	r.expect("read a, read p")
	r.stop()
	db.Do("POST", db.Path+"/_purge", `{"p":["1-a"]}`)
	r.start(db.URL("on_lost_history=fail")).expect("")
	r.hears("purged")
	r.locked(func() { r.warnings = nil })
	if r.start(db.URL("on_lost_history=fail")).expect(""); r.heard("purged") {
		t.Error("the purge was reported twice")
	}
	r.request(sources.Request{})
	r.equals(db)
}

func TestForgottenRevisionIsNoLoss(t *testing.T) {
	db := newDB(t, "a")
	db.Do("PUT", db.Path+"/_revs_limit", "2")
	r := follow(t, db.URL("on_lost_history=fail"))
	r.expect("read a")
	r.stop()
	put(db, "a")
	put(db, "a")
	r.start(db.URL("on_lost_history=fail")).expect("update a")
}

func TestOtherDatabase(t *testing.T) {
	db, other := newDB(t, "a"), newDB(t, "x")
	r := follow(t, db.DB(db.Name+"typo").URL(""))
	_ = r.fails("404")
	r.start(db.URL("")).expect("read a")
	if err := r.start(other.URL("")).fails(db.Name, other.Name); !errors.Is(err, sources.ErrOtherDatabase) {
		t.Errorf("got %v, want ErrOtherDatabase", err)
	}

	// A server with another UUID, on which the name leads to the given database.
	elsewhere := func(target couchtest.DB) couchtest.DB {
		return intercept(t, db, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Path == "/" {
				answer(w, 200, `{"version":"3.3.1","uuid":"`+target.Name+`"}`)
				return
			}
			r.URL.Path = strings.Replace(r.URL.Path, db.Name, target.Name, 1)
			next.ServeHTTP(w, r)
		})
	}
	namesake, moved := elsewhere(other), elsewhere(db)
	defer r.stop()
	if err := r.start(namesake.URL("")).fails(db.Addr, namesake.Addr); !errors.Is(err, sources.ErrOtherDatabase) {
		t.Errorf("got %v, want ErrOtherDatabase", err)
	}
	put(db, "b")
	r.start(moved.URL("")).expect("insert b")
}
