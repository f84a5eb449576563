package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/testing/brokertest"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func TestDebeziumLinesLoseNothingOfPostgres(t *testing.T) {
	s, from := newSandbox(t), pgtest.New(t)
	run := "run --once --dir ~/d --format debezium --from " + from.URL
	from.Exec(`CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL, n numeric(10,2), ns numeric[], at timestamp, i interval, j json[], big bool[]);
		ALTER TABLE t ALTER big SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 'a')`)
	if out, _ := s.run(0, run); strings.Count(out, "\n") != 1 {
		t.Errorf("the snapshot is\n%s", out)
	}
	from.Exec(`INSERT INTO t VALUES (2, 'b', 'NaN', '{1.5,-Infinity}', '294276-12-31 23:59:59', '178000000 years', '{"null",NULL}', array_fill(true, ARRAY[9000]));
		UPDATE t SET v = 'c' WHERE id = 2; DELETE FROM t WHERE id = 1; TRUNCATE t`)
	out, _ := s.run(0, run)
	s.contains(out, `"op":"t"`, `"n":"NaN","ns":[1.5,"-Infinity"],"at":"`, `294276-12-31`, `"i":"P178000000Y","j":"{\"null\",NULL}"`,
		`"big":"__debezium_unavailable_value"`, `"before":{"id":1,"v":"","n":null`)
}

func TestDebeziumLinesLoseNothingOfMySQL(t *testing.T) {
	s, name := newSandbox(t), "test_"+strings.ToLower(rand.Text())
	u, err := url.Parse(testenv.MySQL.URL(t))
	brokertest.Must(t, err)
	password, _ := u.User.Password()
	db, err := client.Connect(u.Host, u.User.Username(), password, "")
	brokertest.Must(t, err)
	exec := func(statements string) {
		for statement := range strings.SplitSeq(strings.ReplaceAll(statements, "DB", name), ";") {
			_, err := db.Execute(statement)
			brokertest.Must(t, err)
		}
	}
	defer db.Close()
	exec("CREATE DATABASE DB; CREATE TABLE DB.t (id bigint unsigned PRIMARY KEY, d date NOT NULL, at datetime)")
	defer exec("DROP DATABASE DB")
	u.Path = name
	run := "run --once --dir ~/d --format debezium --from " + u.String()
	s.run(0, run)
	exec("SET sql_mode = ''; INSERT INTO DB.t VALUES (18446744073709551615, '0000-00-00', '2024-00-15 10:00:00'), (1, '1970-01-02', NULL)")
	out, _ := s.run(0, run)
	s.contains(out, `{"id":18446744073709551615,"d":"0000-00-00","at":"2024-00-15`, `{"id":1,"d":1,"at":null}`)
}

func TestTablesShareNoTopicAndNoFile(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"kafka": func(t *testing.T) string { return brokertest.StartKafka(t).URL },
		"nats":  func(t *testing.T) string { return brokertest.StartNATS(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			s, from, broker := newSandbox(t), pgtest.New(t), start(t)
			from.Exec(`CREATE SCHEMA a; CREATE SCHEMA a_b`)
			tables := []string{`"顧客"`, `"注文"`, `"x y"`, `x_y`, `a.b_c`, `a_b.c`, `"商品"`}
			for round, n := range []int{len(tables) - 1, len(tables)} {
				for _, table := range slices.Backward(tables[:n]) {
					from.Exec(fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %s (id int PRIMARY KEY); INSERT INTO %[1]s VALUES (%d)`, table, round))
				}
				s.run(0, fmt.Sprintf("run --once --dir ~/d --format walrill --from %s --to %s", from.URL, broker))
				s.run(0, "apply --once --group g --to file:~/lake/{table}.jsonl --from "+broker)
			}
			files, _ := filepath.Glob(s.path("lake/*.jsonl"))
			var held []string
			for _, file := range files {
				events, err := parseLines(file)
				brokertest.Must(t, err)
				for _, e := range events {
					held = append(held, e.Table+" in "+filepath.Base(file))
				}
			}
			if held = slices.Compact(held); len(files) != len(tables) || len(held) != len(tables) {
				t.Errorf("got %q", held)
			}
		})
	}
}

// An earlier release sent such tables to one subject.
func TestApplyKeepsMixedTablesOutOfOneFile(t *testing.T) {
	s, n := newSandbox(t), brokertest.StartNATS(t)
	s.run(0, "run --once --dir ~/d --from counter://h?rows=1 --to "+n.URL)
	toFiles := "apply --once --group g --tables __ --to file:~/{table}.jsonl --from " + n.URL
	for i, table := range []string{"顧客", "注文"} {
		n.Forge("__", fmt.Sprint("log.run.0.", i+1),
			fmt.Appendf(nil, `{"op":"insert","table":%q,"key":{"id":%d},"walrill":1,"cursor":"log.run.0.%[2]d"}`, table, i+1))
		s.run(i, toFiles)
	}
	s.fails(1, toFiles, `"顧客" and "注文"`, "another prefix")
	s.holdsRows(s.read("__.jsonl"), 1, 1)
	out, _ := s.run(0, "apply --once --group all --tables __ --from "+n.URL)
	s.holdsRows(out, 1, 2)
}

func parseLines(path string) ([]walrill.Event, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return consumertest.ParseJSON(text)
}

func TestTwoSourcesShareNoSubject(t *testing.T) {
	s, broker := newSandbox(t), brokertest.StartNATS(t).URL
	s.run(0, "run --once --dir ~/d --source one --from counter://h/one?rows=1 --to "+broker)
	for range 2 {
		s.fails(1, "run --once --dir ~/d --source two --from counter://h/two?rows=2 --to "+broker, `"one" and "two"`, "--only-sources")
	}
	s.run(0, "run --once --dir ~/d --only-sources two --to "+broker+"2")
	out, _ := s.run(0, "apply --once --group g --from "+broker+"2")
	s.holdsRows(out, 1, 2)
}

func TestOtherSpelling(t *testing.T) {
	names := []string{"public.Orders.jsonl", "public.A.jsonl", "public.a.jsonl"}
	if got := endpoint.OtherSpelling(names, "public.orders.jsonl") + endpoint.OtherSpelling(names, "public.a.jsonl"); got != names[0] {
		t.Errorf("got %q", got)
	}
}

func TestWhatStaysInAPipeIsNotDelivered(t *testing.T) {
	s, broker := newSandbox(t), brokertest.StartNATS(t).URL
	s.run(0, "run --dir ~/d --once --from counter://h?rows=20 --to "+broker)
	for _, line := range []string{"run --dir ~/d --once", "follow --dir ~/d --name f --once", "apply --once --group g --from " + broker} {
		r, w, err := os.Pipe()
		brokertest.Must(t, err)
		p := s.command(line)
		p.cmd.Stdout = w
		p.start()
		_, err = io.ReadFull(r, make([]byte, 10))
		brokertest.Must(t, errors.Join(err, w.Close(), r.Close()))
		p.exits(0)

		// A reader that takes it all is not given it again.
		p = s.command(line).start()
		p.exits(0)
		s.holdsRows(p.stdout.String(), 1, 20)
		out, _ := s.run(0, line)
		s.holdsRows(out, 1, 0)
	}
}

func TestAFileNameThatPromisesAnotherFormat(t *testing.T) {
	s := newSandbox(t)
	for _, name := range []string{"o.parquet", "o.jsonl.bz2", "o.CSV", "o.csv.zst", "o.avro", "o.xlsx", "o.db?format=debezium"} {
		s.fails(2, "run --once --dir ~/d --from counter://h?rows=1 --to file:~/out/"+name, "promises", ".jsonl")
	}
	s.fails(2, "apply --group g --from "+brokertest.StartNATS(t).URL+" --to file:~/out/{table}.Parquet", "promises")
	if _, err := os.Stat(s.path("out")); err == nil {
		t.Error("something was written")
	}
	s.run(0, "run --once --dir ~/d --from counter://h?rows=1 --to file:~/out/o.csv.jsonl")
}

func TestAFileIsNeitherDoubledNorRefilledInPart(t *testing.T) {
	s := newSandbox(t)
	run := func(rows int, file string) string {
		return fmt.Sprintf("run --once --dir ~/d --from counter://h?rows=%d --to file:~/%s", rows, file)
	}
	s.run(0, run(1, "out"))
	brokertest.Must(t, errors.Join(os.Symlink("out", s.path("link")), os.Symlink(".", s.path("here"))))
	s.run(0, run(2, "link"))
	s.run(0, run(3, "here/out"))
	s.holdsRows(s.read("out"), 1, 3)

	brokertest.Must(t, os.Rename(s.path("out"), s.path("moved")))
	for range 2 {
		s.fails(1, run(4, "moved"), "twice", "move the journal that was beside it to "+s.path(".moved.walrill"))
	}
	brokertest.Must(t, os.Rename(s.path(".out.walrill"), s.path(".moved.walrill")))
	s.run(0, run(4, "moved"))
	s.holdsRows(s.read("moved"), 1, 4)

	brokertest.Must(t, os.Remove(s.path("moved")))
	s.fails(1, run(5, "moved"), "removed, cut or replaced")
	_, stderr := s.run(1, run(5, "moved"))
	brokertest.Must(t, os.Remove(strings.TrimPrefix(s.remedy(stderr, "and remove "), "and remove ")))
	s.run(0, run(5, "moved"))
	s.holdsRows(s.read("moved"), 1, 5)

	s.write("moved", "")
	s.fails(1, run(6, "moved"), "add rotated=true")
	s.run(0, run(6, "moved?rotated=true"))
	s.holdsRows(s.read("moved"), 6, 6)
}

func TestATopicIsNeitherDoubledNorRefilledInPart(t *testing.T) {
	s, k := newSandbox(t), brokertest.StartKafka(t)
	run := func(rows int, broker string) string {
		return fmt.Sprintf("run --once --dir ~/d --format json --from counter://h?rows=%d --to %s", rows, broker)
	}
	holds := func(last int) {
		t.Helper()
		records, err := k.Records()
		brokertest.Must(t, err)
		var values []string
		for _, r := range records {
			values = append(values, string(r.Value))
		}
		s.holdsRows(strings.Join(values, "\n"), 1, last)
	}
	first := k.URL + "&partitions=1"
	s.run(0, run(1, first))
	respelt := strings.Replace(first, "127.0.0.1", "localhost", 1)
	s.fails(1, run(2, respelt), "twice")
	_, stderr := s.run(1, run(2, respelt))
	name := s.remedy(stderr, "--name")
	s.run(0, run(2, respelt)+" "+name)
	holds(2)

	k.DeleteTopic(k.Prefix + ".numbers")
	s.fails(1, run(3, first), "has been deleted", "walrill consumer reset")
	k.CreateTopic(k.Prefix+".numbers", 1)
	s.fails(1, run(3, first), "has been deleted")
	s.run(0, "consumer reset --dir ~/d --after oldest "+name)
	s.run(0, run(3, first))
	s.run(0, run(4, first))
	holds(4)
}

func TestAStreamIsNeitherDoubledNorRefilledInPart(t *testing.T) {
	s, n := newSandbox(t), brokertest.StartNATS(t)
	s.run(0, "run --once --dir ~/d --from counter://h?rows=1 --to "+n.URL)
	respelt := "run --once --dir ~/d --from counter://h?rows=2 --to " + strings.Replace(n.URL, "127.0.0.1", "localhost", 1)
	_, stderr := s.run(1, respelt)
	respelt += " " + s.remedy(stderr, "--name")
	for _, group := range []string{"before", "after"} {
		s.run(0, respelt)
		out, _ := s.run(0, "apply --once --from "+n.URL+" --group "+group)
		s.holdsRows(out, 1, 2)
		brokertest.Must(t, n.JetStream.DeleteStream(t.Context(), n.Prefix))
	}
}

func TestApplyIsAsSafeAsRun(t *testing.T) {
	s, from, to, broker := newSandbox(t), pgtest.New(t), pgtest.New(t), brokertest.StartNATS(t).URL
	send := fmt.Sprintf("run --once --dir ~/d --to %s --from %s", broker, from.URL)
	fill := fmt.Sprintf("apply --once --group replica --from %s --to %s", broker, to.URL)
	from.Exec(`CREATE TABLE users (id int PRIMARY KEY, ssn text); INSERT INTO users VALUES (1, 'secret')`)
	to.Exec(`CREATE TABLE users (id int PRIMARY KEY, ssn text); INSERT INTO users VALUES (9, 'theirs')`)
	s.run(0, send)
	s.fails(1, fill, "on_existing_rows=replace")
	s.run(0, fill+"&on_existing_rows=replace")
	s.run(0, fmt.Sprintf("verify --from %s --to %s", from.URL, to.URL))

	s.run(0, fmt.Sprintf("run --once --dir ~/temp --to %s2 --from %s&temporary=true", broker, from.URL))
	s.fails(1, fmt.Sprintf("apply --once --group temp --from %s2 --to %s&on_existing_rows=replace", broker, to.URL), "is temporary")
	s.run(0, fmt.Sprintf("verify --from %s --to %s", from.URL, to.URL))

	from.Exec(`ALTER TABLE users RENAME ssn TO tax_id; ALTER TABLE users RENAME TO people; INSERT INTO people VALUES (2, 'secret')`)
	s.run(0, send)
	out, _ := s.run(0, "apply --once --group masked --mask-columns users.ssn --from "+broker)
	if s.contains(out, `"tax_id":"***"`); strings.Contains(out, "secret") {
		t.Errorf("a hidden value came out:\n%s", out)
	}
}

func TestApplyRemembersItsWrappers(t *testing.T) {
	s, broker := newSandbox(t), brokertest.StartNATS(t).URL
	s.run(0, "run --once --dir ~/d --from counter://h?rows=2 --to "+broker)
	line := "apply --once --group g --to file:~/{table}.jsonl --from " + broker
	s.run(0, line)
	s.run(0, line+" --mask-columns orders.card --rename-tables orders=sales")
	for range 2 {
		s.fails(1, line+" --mask-columns numbers.pad", "wrappers have changed", "new --group")
	}
	s.run(0, line)
	s.run(0, "apply --once --group h --to file:~/new/{table}.jsonl --mask-columns numbers.pad --from "+broker)
	s.contains(s.read("new/numbers.jsonl"), `"pad":"***"`)

	s.run(0, line+" --skip-tables numbers")
	s.fails(1, line, "wrappers have changed")
}
