package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/testing/brokertest"
)

func positionOf(t *testing.T, lines string, row int) string {
	t.Helper()
	var e struct{ Position uint64 }
	if err := json.Unmarshal([]byte(strings.Split(lines, "\n")[row-1]), &e); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(e.Position)
}

func TestTailFollowAndReset(t *testing.T) {
	s := newSandbox(t)
	all, _ := s.run(0, "run --dir ~/d --once --from counter://h?rows=9")
	fifth := positionOf(t, all, 5)
	if out, _ := s.run(0, "tail --dir ~/d"); out != all {
		t.Errorf("tail printed:\n%s", out)
	}
	for _, c := range []struct {
		line        string
		first, last int
	}{
		{"tail --dir ~/d --after " + fifth, 6, 9},
		{"tail --dir ~/d --after newest", 1, 0},
		{"tail --dir ~/d --after 2020-01-02", 1, 9},
		{"tail --dir ~/d --tables other*", 1, 0},
		{"follow --dir ~/d --name f --until " + fifth, 1, 5},
		{"follow --dir ~/d --name f --once", 6, 9},
		{"follow --dir ~/d --name f --once", 1, 0},
		{"consumer reset --dir ~/d --name f --after " + fifth, 1, 0},
		{"follow --dir ~/d --name f --once", 6, 9},
		{"consumer reset --dir ~/d --name f --after 1hago", 1, 0},
		{"run --dir ~/d --name f --once", 1, 9},
		{"run --dir ~/d --name late --once --start-at " + fifth, 6, 9},
		{"consumer remove --dir ~/d --name late", 1, 0},
	} {
		out, _ := s.run(0, c.line)
		if s.holdsRows(out, c.first, c.last); t.Failed() {
			t.Fatal("in:", c.line)
		}
	}
	if list, _ := s.run(0, "consumer list --dir ~/d"); strings.Count(list, "STOPPED") != 2 || strings.Contains(list, "late") {
		t.Errorf("the list is:\n%s", list)
	}
	s.fails(1, "consumer reset --dir ~/d --name stdotu --after oldest", `did you mean "stdout"?`)
	s.fails(1, "online stop --dir ~/d --name stdotu", `did you mean "stdout"?`)
	s.run(0, "consumer reset --dir ~/d --name new --after newest --create")
	s.awaitMode("new", walrill.ModeStopped)
	names, _ := s.run(0, "__complete consumer remove --dir ~/d --name", "")
	s.contains(names, "f\nnew\nstdout\n")
}

func TestAClosedPipeEndsACommandQuietly(t *testing.T) {
	s, broker := newSandbox(t), brokertest.StartNATS(t).URL
	s.run(0, "run --dir ~/d --once --from counter://h?rows=100&pad=10000 --to "+broker)
	s.run(0, "run --dir ~/idle --once --name first --from counter://h?rows=1")
	for _, line := range []string{
		"tail --dir ~/d", "tail --dir ~/idle --follow",
		"run --dir ~/d", "run --dir ~/d --once", "run --dir ~/idle --from counter://h?rows=1",
		"follow --dir ~/d --once", "follow --dir ~/idle --name f", "apply --group g --from " + broker, "apply --once --group h --from " + broker,
	} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		p := s.command(line + " --log-level error")
		p.cmd.Stdout = w
		p.start()
		w.Close()
		first, _ := bufio.NewReader(r).ReadString('\n')
		r.Close()
		p.exits(0)
		if s.holdsRows(first, 1, 1); p.stderr.String() != "" {
			t.Errorf("%s said: %s", line, &p.stderr)
		}
		if c := s.consumer("stdout"); c.LastError != "" {
			t.Errorf("%s left the failure %s", line, c.LastError)
		}
	}
}

func TestAReportThatNobodyReadsFailsOnlyIfItIsAVerdict(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --dir ~/d --once --from counter://h?rows=1")
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	r.Close()
	for line, want := range map[string]int{
		"status --dir ~/d --watch": 0, "consumer list --dir ~/d": 0, "version": 0,
		"verify --from counter://h --to counter://h": 1, "check --from counter://refuse": 1,
	} {
		var stderr transcript
		if got := execute(t.Context(), s.args(line, nil), w, &stderr); got != want || (stderr.String() == "") != (want == 0) {
			t.Errorf("%s: exit %d: %s", line, got, &stderr)
		}
	}
}

func TestSnapshotRequestsReachTheSource(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --dir ~/d --once --from counter://h/shop")
	s.run(0, "snapshot --dir ~/d --incremental --where", "orders=id = 7")
	s.run(0, "snapshot pause --dir ~/d --source shop")
	s.fails(1, "snapshot --dir ~/d --source shpo", `did you mean "shop"?`)
	out, _ := s.run(0, "run --dir ~/d --once --from counter://h/shop")
	s.contains(out, `"action":"start","tables":["orders"],"incremental":true,"where":{"orders":"id = 7"}`, `"action":"pause"`)
}

func TestDamageIsReportedRepairedAndPassedOnlyOnRequest(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --dir ~/d --once --segment-size 64KiB --from counter://h?rows=100&pad=2000")
	out, _ := s.run(0, "log check --dir ~/d")
	s.contains(out, "No damage")

	segments, _ := filepath.Glob(s.path("d/cdc/*"))
	for _, path := range segments {
		data, _ := os.ReadFile(path)
		if i := bytes.Index(data, []byte(`{"id":50}`)); i >= 0 {
			data[i] ^= 1
			s.write("d/cdc/"+filepath.Base(path), string(data))
		}
	}
	out, _ = s.run(1, "log check --dir ~/d")
	s.contains(out, "damaged: positions")
	s.fails(1, "follow --dir ~/d --name f --once --to file:~/out", "walrill log check")
	out, _ = s.run(0, "log repair --dir ~/d")
	s.contains(out, "lost: positions", "is kept as")
	s.run(0, "log check --dir ~/d")

	s.fails(1, "follow --dir ~/d --name f --once --to file:~/out", "--accept-gaps")
	s.fails(0, "follow --dir ~/d --name f --once --to file:~/out --accept-gaps", "passing a gap")
	before, _, _ := strings.Cut(s.read("out"), `{"id":49}`)
	s.holdsRows(before, 1, 48)
	s.contains(s.read("out"), `{"id":49}`, `{"id":100}`)
}

func TestOtherProcessesSeeTheCapAndTheDeadLetters(t *testing.T) {
	s := newSandbox(t)
	s.run(1, "run --dir ~/d --once --from counter://h?rows=2 --name x --to broken://refuse --dead-letters --max-disk-bytes 64MiB")
	out, _ := s.run(0, "status --dir ~/d")
	s.contains(out, "consumer x: dead letters held: 2", " of 64 MiB")

	url := s.command("follow --dir ~/d --name y --dead-letters --listen 0").start().says(`url=(http://\S+)`)
	s.awaitMode("y", walrill.ModeActive)
	_, metrics := get(t, url+"metrics")
	s.contains(metrics, `dead_letters{consumer="x"} 2`, `dead_letters{consumer="y"} 0`)
}

func TestWrongUsageTouchesNothing(t *testing.T) {
	s := newSandbox(t)
	for line, want := range map[string]string{
		"runn":          "Did you mean",
		"consumer":      "list, pause, remove",
		"consumer lst":  "unknown command",
		"run":           "--dir",
		"run --dri ~/d": "did you mean --dir?",
		"run -dir ~/d":  "did you mean --dir?",
		"run --dir ~/d --from oracle://u:hunter2@h": `"oracle" is no kind of source`,
		"run --dir ~/d --from u:hunter2@h/db":       "not a URL",
		"run --dir ~/d --from=":                     "not a URL",
		"run --dir ~/d counter://u:hunter2@h/db":    "unknown command",
		"run --dir ~/d --once=x://u:hunter2@h":      "invalid argument",
		"run --dir ~/d --from counter://h?rosw=1":   `did you mean "rows"?`,
		"run --dir ~/d --from counter://${UNSET_}":  "UNSET_ is not set",
		"run --dir ~/d --from counter://h?limit=1":  "choose from census, pad, rows, tables, where.NAME",
		"run --dir ~/d --tables a":                  "--tables needs --from",
		"run --dir ~/d --tables=":                   "empty",
		"run --dir ~/d --to out.jsonl":              "file:PATH",
		"run --dir ~/d --format jsn":                `did you mean "json"?`,
		"run --dir ~/d --name ../x":                 "cannot be a name",
		"run --dir ~/d --segment-size 1":            "segment_size",
		"run --dir ~/d --retry-for 5":               "30s",
		"run --dir ~/d --listen 99999":              "port",
		"run --config ~/none.yaml":                  "no such file",
		"tail --dir ~/d --after yesterday":          "2h ago",
		"tail --dir ~/d --format xml":               "json, debezium",
		"tail --dir ~/d --tables=":                  "empty",
		"consumer reset --dir ~/d --name x":         `"after"`,
		"snapshot --dir ~/d --where id>1":           "TABLE=CONDITION",
		"snapshot stop --dir ~/d --incremental":     "with start",
		"check --to - --tables a":                   "--tables needs --from",
		"check":                                     "--from",
	} {
		if stdout, stderr := s.run(2, line); !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter2") || stdout != "" {
			t.Errorf("%s: want %q and no password, got: %s%s", line, want, stdout, stderr)
		}
	}
	for _, line := range []string{"status", "tail", "log check", "log repair", "consumer list", "snapshot"} {
		s.run(1, line+" --dir ~/d")
	}
	if entries, _ := os.ReadDir(s.root); len(entries) > 0 {
		t.Errorf("%s was made", entries[0].Name())
	}
}

func TestDefaultConsumerNames(t *testing.T) {
	kind := endpoint.DestinationKind{Schemes: []string{"db", "dbs"}, Identity: []string{"prefix"}}
	owners := map[string]int{}
	for i, same := range [][]string{
		{"-", "-?format=debezium"},
		{"file:a", "file:./a", "file:" + endpoint.Absolute("a") + "?format=json"},
		{"file:b/a"},
		{"db://h/x", "dbs://H/x/", "db://u:hunter2@h/x?timeout=1s", "db://u:hun?ter/2@h/x"},
		{"db://h/y"},
		{"db://h:1/x"},
		{"db://h/x?prefix=p"},
		{"db://h/" + strings.Repeat("é/x", 200)},
		{"https://h/hooks/hunter2"},
		{"https://h/hooks/other"},
	} {
		name := endpoint.DefaultConsumerName(same[0], kind)
		if _, taken := owners[name]; taken || pipeline.CheckName(name) != nil || strings.Contains(name, "hun") {
			t.Errorf("%s is named %s", same[0], name)
		}
		owners[name] = i
		for _, url := range same {
			if got := endpoint.DefaultConsumerName(url, kind); got != name {
				t.Errorf("%s is named %s, but %s is %s", url, got, same[0], name)
			}
		}
	}
	// A changed rule would orphan every cursor that was named by the old one.
	if got := endpoint.DefaultConsumerName("db://h/x", kind); got != "db-h-x-60da4627" {
		t.Errorf("the rule has changed: got %s", got)
	}
}

func TestEveryCommandHasHelpAndDocs(t *testing.T) {
	s := newSandbox(t)
	manual, err := os.ReadFile("../../docs/reference/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		if cmd.Example == "" || cmd.Short == "" {
			t.Errorf("%s lacks an example or a summary", cmd.CommandPath())
		}
		if cmd.HasParent() && !cmd.Parent().HasParent() && !bytes.Contains(manual, []byte(cmd.CommandPath())) {
			t.Errorf("docs/reference/cli.md leaves out %s", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRoot(console.New(nil, nil)))
	for line, want := range map[string]string{"": "Get started", "version": "walrill ", "completion bash": "complete -o", "run --help": "file:PATH"} {
		out, _ := s.run(0, line)
		s.contains(out, want)
	}
}

func TestLongHelpIsGrouped(t *testing.T) {
	s := newSandbox(t)
	flagLine := regexp.MustCompile(`(?m)^  (?:-\w,|   ) --([\w-]+)`)
	for _, cmd := range newRoot(console.New(nil, nil)).Commands() {
		out, _ := s.run(0, "help "+cmd.Name())
		var groups [][]string
		for part := range strings.SplitSeq(out, "\n\n") {
			var names []string
			for _, m := range flagLine.FindAllStringSubmatch(part, -1) {
				names = append(names, m[1])
			}
			if len(names) > 10 {
				t.Errorf("%s lists %d flags in one go; give them headings", cmd.Name(), len(names))
			} else if names != nil {
				groups = append(groups, names)
			}
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden && !slices.Contains(slices.Concat(groups...), f.Name) {
				t.Errorf("the help of %s leaves out --%s", cmd.Name(), f.Name)
			}
		})
		if cmd.Name() == "run" && strings.Join(groups[0], " ") != "dir from to tables once" {
			t.Errorf("run begins with %v", groups[0])
		}
	}
}

func TestAMisplacedURLShowsNoSecret(t *testing.T) {
	s := newSandbox(t)
	for _, arg := range []string{
		"--from counter://u:hunter2@h/db", "--from counter://u:hunter2@h/db?rows=1", "--from counter://u:hunter2=x@h",
		"--from:counter://u:hunter2@h", "-fcounter://u:hunter2@h", "-ccounter://u@h?password=hunter2", "https://h/hooks/hunter2",
	} {
		if _, stderr := s.run(2, "run --dir ~/d", arg); strings.Contains(stderr, "hunter2") {
			t.Errorf("%s: %s", arg, stderr)
		}
	}
}
