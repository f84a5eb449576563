package cli

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/jobs/verify"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/internal/testing/verticatest"
)

// sameText wants two servers to print the same rows for a table.
func sameText(from, to *pgtest.DB, table string) {
	digest := "SELECT count(*), md5(string_agg(md5(t::text), '' ORDER BY md5(t::text))) FROM " + table + " t"
	to.Expect(digest, from.Exec(digest))
}

// pgbench moves one amount through four tables in each transaction, so in any
// whole number of transactions the four sums are equal.
const pgbenchIsWhole = `SELECT count(DISTINCT coalesce(sum, 0)) = 1 FROM (
	SELECT sum(abalance) FROM pgbench_accounts UNION ALL SELECT sum(tbalance) FROM pgbench_tellers UNION ALL
	SELECT sum(bbalance) FROM pgbench_branches UNION ALL SELECT sum(delta) FROM pgbench_history) sums`

// A pgbenchLoad runs pgbench's default script, so many times a second.
type pgbenchLoad struct {
	sandbox
	db   *pgtest.DB
	rate int
	cmd  *exec.Cmd
}

func (s sandbox) newPgbenchLoad(db *pgtest.DB, accounts, rate int) *pgbenchLoad {
	l := &pgbenchLoad{sandbox: s, db: db, rate: rate}
	if out, err := l.pgbench("-i", "-I", "dtp").CombinedOutput(); err != nil {
		s.Fatalf("%v: %s", err, out)
	}
	// There may be fewer accounts than pgbench's least, and its script is told so.
	db.Exec(fmt.Sprintf(`INSERT INTO pgbench_branches VALUES (1, 0); INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
		INSERT INTO pgbench_accounts SELECT generate_series(1, %d), 1, 0, ''; ALTER TABLE pgbench_history REPLICA IDENTITY FULL`, accounts))
	script, err := l.pgbench("--show-script=tpcb-like").CombinedOutput()
	if err != nil {
		s.Fatalf("%v: %s", err, script)
	}
	s.write("script", strings.ReplaceAll(string(script), "100000", strconv.Itoa(accounts)))
	return l
}

func (l *pgbenchLoad) pgbench(args ...string) *exec.Cmd {
	return exec.CommandContext(l.Context(), filepath.Join(testenv.Postgres.Prefix(l), "bin", "pgbench"), append(args, l.db.URL)...)
}

func (l *pgbenchLoad) start() {
	l.cmd = l.pgbench("-n", "-c", "2", "-R", strconv.Itoa(l.rate), "-T", "3600", "-f", l.path("script"))
	if err := l.cmd.Start(); err != nil {
		l.Fatal(err)
	}
}

func (l *pgbenchLoad) stop() {
	_ = l.cmd.Process.Kill() // it may have gone with its server
	_ = l.cmd.Wait()
}

// finish stops it, and waits until no transaction can commit any more.
func (l *pgbenchLoad) finish() {
	l.stop()
	l.await("pgbench's sessions end", func() bool {
		return l.db.Exec("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench' AND datname = current_database()") == "0"
	})
}

func TestReplicaSurvivesKillsAndRestarts(t *testing.T) {
	kills, accounts := testenv.Rounds(4, 50), testenv.Rounds(5_000, 100_000)
	s := newSandbox(t)
	servers := []*testenv.Server{testenv.StartServer(t, testenv.Postgres), testenv.StartServer(t, testenv.Postgres)}
	from, to := pgtest.At(t, servers[0].URL), pgtest.At(t, servers[1].URL)
	load := s.newPgbenchLoad(from, accounts, 300)
	load.start()
	defer load.stop()

	run := fmt.Sprintf("run --dir ~/d --from %s&chunk_rows=%d --to %s --max-retry-pause 200ms", from.URL, accounts/20, to.URL)
	cursor := func() string {
		rows, _ := to.Try("SELECT cursor FROM walrill.cursors WHERE cursor <> ''") // there is none at first
		return strings.Join(rows, "")
	}
	progress := func() {
		before := cursor()
		s.await("the target's cursor moves", func() bool { return cursor() != before })
	}
	rng, restarts := rand.New(rand.NewPCG(1, 0)), 0
	for round := range kills {
		p := s.command(run).start()
		// Some die while they start; the first, in the snapshot.
		if round%5 != 4 {
			progress()
		}
		if round%5 == 1 || round%5 == 2 {
			server := servers[round%5-1]
			if restarts++; rng.IntN(2) == 0 {
				server.Stop()
			} else {
				server.Kill()
			}
			server.Start()
			load.stop()
			load.start()
			progress()
		}
		time.Sleep(time.Duration(rng.IntN(200)*min(round, 1)) * time.Millisecond)
		if round == kills/2 {
			p.signal(syscall.SIGKILL).exits(-1)
			s.run(0, run+" --once") // the snapshot is surely over after this
			continue
		}
		if round > kills/2 {
			to.Expect(pgbenchIsWhole, "t")
		}
		p.signal(syscall.SIGKILL).exits(-1)
	}
	load.finish()

	s.run(0, run+" --once")
	for _, table := range []string{"accounts", "branches", "tellers", "history"} {
		sameText(from, to, "pgbench_"+table)
	}
	to.Expect("SELECT count(*) > 0 FROM pgbench_history", "t")
	s.run(0, "verify --from "+from.URL+" --to "+to.URL)
	t.Logf("%d kills, %d restarts of a server, %s transactions", kills, restarts, to.Exec("SELECT count(*) FROM pgbench_history"))
}

func TestReplicaOfAReplica(t *testing.T) {
	s := newSandbox(t)
	c, b, a := pgtest.New(t), pgtest.New(t), pgtest.New(t)
	a.Exec("CREATE TABLE h AS SELECT generate_series(1, 3) AS n; ALTER TABLE h REPLICA IDENTITY FULL")
	for range 2 {
		s.run(0, "run --once --dir ~/ab --from "+a.URL+" --to "+b.URL)
		s.run(0, "run --once --dir ~/bc --from "+b.URL+" --to "+c.URL)
		sameText(a, c, "h")
		a.Exec("UPDATE h SET n = n + 1")
	}
	s.run(0, "verify --from "+b.URL+" --to "+c.URL)
}

func TestTableIsNotCopiedOntoItself(t *testing.T) {
	s, db := newSandbox(t), pgtest.New(t)
	db.Exec("CREATE TABLE h AS SELECT 1 AS n; ALTER TABLE h REPLICA IDENTITY FULL")
	// A temporary source that has left by then is refused for being one: the table "would be emptied".
	for i, c := range []struct{ option, cause string }{{"", "would be copied onto itself"}, {"&temporary=true", " would be "}} {
		s.fails(1, fmt.Sprintf("run --once --dir ~/d%d --name n%[1]d --from %s%s --to %[2]s", i, db.URL, c.option), c.cause)
		db.Expect("TABLE h", "1")
	}
	s.run(0, "run --once --dir ~/copy --tables public.* --from "+db.URL+" --to "+db.URL+"&schema=copy")
	db.Expect("TABLE copy.h", "1")
}

// Each value goes through the snapshot, a streamed insert, and the match of a
// delete with no key.
func TestReplicaKeepsEveryType(t *testing.T) {
	s := newSandbox(t)
	to, from := pgtest.New(t), pgtest.New(t)
	values := [][]string{
		{"boolean", "true"}, {"smallint", "-32768"}, {"bigint", "9223372036854775807"}, {"oid", "4294967295"},
		{"real", "1.2345678e-20", "-0", "NaN"}, {"double precision", "0.30000000000000004", "-Infinity", "1e300"},
		{"numeric", "1.500", "NaN", "-0.000000000000000000000000000001"}, {"numeric(6,2)", "1.5"}, {"money", "-1234.56"},
		{"text", "tab\tline\n\r\\N \\. \"é😀", "", "null", `\K`}, {"char(5)", "ab"}, {"varchar(3)", "ab "}, {`"char"`, "x"}, {"name", "n"},
		{"bytea", `\x005c0aff`, ""}, {"bit(3)", "010"}, {"varbit", "", "1"}, {"uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{"date", "0044-03-15 BC", "infinity", "12345-01-01"}, {"time(3)", "24:00:00"}, {"timetz", "01:02:03.5+05:45:30"},
		{"timestamp", "2020-01-02 03:04:05.000006", "-infinity"}, {"timestamptz(0)", "0001-01-01 00:00:00+02"},
		{"interval", "-1 year 2 days -00:00:00.5", "0"}, {"interval day to second(2)", "1 day"},
		{"json", `{"b": 1,  "b": "\u0000"}`, "null", `"s"`}, {"jsonb", `{"a": [1.0, null]}`, "null", `"s\n"`}, {"xml", "<a>b</a>c"},
		{"inet", "::1/64"}, {"macaddr", "08:00:2b:01:02:03"}, {"point", "(1.5,2)"}, {"tsvector", "a:1 b"}, {"tstzrange", "[2020-01-01,)", "empty"},
		{"int[]", "{{1,2},{NULL,4}}", "[0:1]={1,2}", "{}"}, {"text[]", `{"a,b","\"\\","NULL",NULL,""}`}, {"varchar(2)[]", "{ab}"},
		{"box[]", "{(1,1),(0,0);(2,2),(0,0)}"}, {"bytea[]", `{"\\x00"}`}, {"timestamptz[]", "{2020-01-02}"},
		{"jsonb[]", `{"[1]","null",NULL}`, `{"{\"a\": 1}","\"s\""}`}, {"mood", "ok"}, {"mood[]", "{ok}"}, {"positive", "1"}, {"pair", `(1,"a b")`},
	}
	var columns []string
	rows := make([][]string, 4)
	for i, v := range values {
		columns = append(columns, fmt.Sprintf("c%d %s", i, v[0]))
		for r := range rows {
			cell := "NULL"
			if r+1 < len(v) {
				cell = "$v$" + v[r+1] + "$v$"
			}
			rows[r] = append(rows[r], cell)
		}
	}
	var insert string
	for _, row := range rows {
		insert += "INSERT INTO t VALUES (" + strings.Join(row, ", ") + ");"
	}
	from.Exec(`CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE pair AS (n int, s text);
		CREATE TABLE t (` + strings.Join(columns, ", ") + `); ALTER TABLE t REPLICA IDENTITY FULL;` + insert + `
		INSERT INTO t SELECT t.* FROM t, generate_series(1, 100);
		CREATE TABLE toast (id int PRIMARY KEY, n int, big text); ALTER TABLE toast ALTER big SET STORAGE EXTERNAL`)
	to.Exec("ALTER DATABASE " + to.Name + " SET DateStyle = 'SQL, DMY'; ALTER DATABASE " + to.Name + " SET IntervalStyle = sql_standard")
	both := " --from " + from.URL + " --to " + to.URL
	for _, change := range []string{
		"SELECT",
		insert + "INSERT INTO toast VALUES (1, 0, repeat('x', 9000)); UPDATE toast SET n = 1; UPDATE toast SET id = 2",
		"DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t GROUP BY t::text); UPDATE toast SET id = 3",
	} {
		from.Exec(change)
		s.run(0, "run --once --dir ~/d"+both)
		s.run(0, "verify"+both)
	}
	to.Exec("ALTER DATABASE " + to.Name + " RESET ALL")
	sameText(from, to, "t")
	to.Expect("SELECT id, n, length(big) FROM toast", "3|1|9000")
}

// Rows go to CouchDB and Vertica, and from each of those onward.
func TestVerifyAcrossKinds(t *testing.T) {
	s := newSandbox(t)
	server, back, from := testenv.CouchDB.URL(t), pgtest.New(t), pgtest.New(t)
	t.Cleanup(func() {
		req, _ := http.NewRequest(http.MethodDelete, server+"/"+from.Name, nil)
		if resp, err := http.DefaultClient.Do(req); err == nil {
			resp.Body.Close()
		}
	})
	couch := strings.Replace(server, "http", "couchdb", 1) + "/" + from.Name
	from.Exec(`CREATE TABLE a (id int PRIMARY KEY, _own text, n numeric(30,20), at timestamptz, j jsonb);
		INSERT INTO a VALUES (1, 'é', 1.00000000000000000001, now(), '{"k": [1]}'), (2, NULL, 1.50, NULL, '"s"');
		CREATE TABLE b (n int); ALTER TABLE b REPLICA IDENTITY FULL; INSERT INTO b VALUES (1), (1); CREATE TABLE empty (id int PRIMARY KEY)`)
	db := verticatest.Any(t).Open(t)
	warehouse := db.URL(db.Addr(), "schema="+db.Schema+"&target_tables.public.a=renamed")
	hops := []string{
		" --from " + from.URL + " --to " + warehouse,
		" --from " + db.URL(db.Addr(), "tables=$.renamed") + " --to " + back.URL,
		" --from " + from.URL + " --to " + couch,
		" --from " + couch + " --to " + back.URL + "&schema=whole",
		" --from " + couch + " --to " + back.URL + "&schema=flat&documents=columns",
		" --from " + couch + " --to " + warehouse,
	}
	for _, changed := range []bool{false, true} {
		for i, hop := range hops {
			if changed {
				out, _ := s.run(exitFailure, "verify"+hop)
				s.contains(out, "0 missing, 0 extra, 1 changed")
			}
			s.run(0, fmt.Sprintf("run --once --dir ~/%d --name hop%[1]d%s", i, hop))
			s.run(0, "verify"+hop)
		}
		from.Exec("UPDATE a SET _own = 'new' WHERE id = 2")
	}
}

func TestVerify(t *testing.T) {
	s := newSandbox(t)
	to, from := pgtest.New(t), pgtest.New(t)
	from.Exec(`CREATE TABLE a (id int PRIMARY KEY, v numeric); INSERT INTO a VALUES (1, 1.5), (2, 2), (3, 3);
		CREATE TABLE log (n int); INSERT INTO log VALUES (7), (7); CREATE TABLE empty (n int)`)
	to.Exec(`CREATE TABLE b (id bigint, v numeric(4,2), mine text); INSERT INTO b VALUES (1, 1.5), (2, 2), (3, 3);
		CREATE TABLE log (n int); INSERT INTO log VALUES (7), (7)`)
	plain := "verify --from " + from.URL + " --to " + to.URL
	renamed := plain + "&target_tables.a=b"
	out, _ := s.run(0, renamed)
	s.contains(out, "No differences in 5 rows of 3 tables")
	s.run(0, plain+" --rename-tables a=b")
	s.run(0, plain+" --rename-tables public.a*=public.b*")
	s.fails(exitFailure, plain+" --rename-tables typo=b", `matches "typo"`)
	out, _ = s.run(exitFailure, plain)
	s.contains(out, "public.a (not in the target): 3 rows, 3 missing")

	to.Exec("UPDATE b SET v = NULL WHERE id = 1; UPDATE b SET id = 4 WHERE id = 2; INSERT INTO log VALUES (7)")
	out, _ = s.run(exitFailure, renamed)
	s.contains(out, `changed  {"id":1}`, `missing  {"id":2}`, `extra    {"id":4}`, `extra    {"n":7}`)
	out, _ = s.run(exitFailure, renamed+" --tables a --json --max-keys 1")
	var r verify.Result
	if err := json.Unmarshal([]byte(out), &r); err != nil || r.Missing+r.Extra+r.Changed != 3 || len(r.Examples) != 1 {
		t.Errorf("%v in %s", err, out)
	}
	to.Expect("SELECT to_regnamespace('walrill')", "∅")

	s.fails(exitFailure, plain+" --tables log,typo", `no table "typo"`)
	s.fails(exitUsage, plain+"&renam=x", "unknown parameter")
	s.fails(exitUsage, "verify --from "+from.URL, "--to")
	s.fails(exitUsage, "verify --from "+from.URL+" --to file:~/out", "only a database")
}
