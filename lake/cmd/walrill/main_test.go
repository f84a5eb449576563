package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walrill/walrill/internal/cli"
	"github.com/walrill/walrill/internal/testing/child"
	"github.com/walrill/walrill/internal/testing/pgtest"
)

func TestMain(m *testing.M) {
	child.Main(func([]string) error {
		os.Exit(cli.Main(iceberg()))
		return nil
	})
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// walrill runs the command to its end, and returns what it printed.
func walrill(t *testing.T, status int, args ...string) string {
	t.Helper()
	out, err := child.Start(t, args...).Wait()
	got := 0
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		got = exit.ExitCode()
	}
	if got != status {
		t.Fatalf("walrill %s: exit %d, want %d\n%s", args[0], got, status, out)
	}
	return out
}

func TestCheckRunAndVerify(t *testing.T) {
	t.Parallel()
	db, dir := pgtest.New(t), filepath.Join(t.TempDir(), "100%")
	db.Exec("CREATE TABLE orders (id int PRIMARY KEY, item text); INSERT INTO orders VALUES (1, 'tea')")
	config := filepath.Join(dir, "walrill.yaml")
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(config, []byte("dir: data\nsources: {shop: '"+db.URL+"'}\nconsumers: {lake: {url: 'iceberg:lake', commit_interval: 1h}}"), 0o600))
	walrill(t, 0, "check", "--config", config)
	walrill(t, 0, "run", "--once", "--config", config)

	verify := []string{"verify", "--wait", "0", "--from", db.URL, "--source", "shop", "--to", "iceberg:" + strings.ReplaceAll(dir, "%", "%25") + "/lake"}
	walrill(t, 0, verify...)
	db.Exec("UPDATE orders SET item = 'coffee'")
	walrill(t, 1, verify...)
}

func TestVerifyLeavesOutAMaskedField(t *testing.T) {
	t.Parallel()
	db, dir := pgtest.New(t), t.TempDir()
	db.Exec(`CREATE TABLE cards (id int PRIMARY KEY, card jsonb); INSERT INTO cards VALUES (1, '{"pin": 1234, "bank": "a"}')`)
	ends := []string{"--from", db.URL, "--to", "iceberg:" + filepath.Join(dir, "lake")}
	walrill(t, 0, append([]string{"run", "--once", "--dir", filepath.Join(dir, "data"), "--mask-columns", "cards.card.pin"}, ends...)...)

	verify := append([]string{"verify", "--wait", "0", "--exclude-columns", "cards.card.pin"}, ends...)
	walrill(t, 0, verify...)
	db.Exec(`UPDATE cards SET card = card || '{"bank": "b"}'`)
	walrill(t, 1, verify...)
}

func TestTheSchemaDescribesIcebergsKeys(t *testing.T) {
	t.Parallel()
	var schema struct {
		Definitions map[string]struct {
			Properties map[string]struct {
				Description string
				AllOf       []json.RawMessage
			}
		}
	}
	must(t, json.Unmarshal([]byte(walrill(t, 0, "config-schema")), &schema))
	keys := schema.Definitions["consumer-iceberg"].Properties
	if keys["commit_interval"].Description == "" || keys["warehouse"].Description == "" {
		t.Errorf("it lacks those of a directory, or of a REST catalog: %+v", keys)
	}
	for name, key := range keys {
		if key.Description == "" && key.AllOf != nil {
			t.Errorf("%s has no description", name)
		}
	}
}

func TestWhatIcebergCannotTakeIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for want, args := range map[string][]string{
		"one writer":     {"run", "--dir", dir, "--to", "iceberg+https://app:hunter1@127.0.0.1:1", "--parallel", "2"},
		"walrill follow": {"apply", "--group", "g", "--from", "nats://127.0.0.1:1", "--to", "iceberg:" + dir},
		"REST catalog":   {"run", "--dir", dir, "--to", "iceberg:s3://key:hunter1@bucket"},
	} {
		if out := walrill(t, 2, args...); !strings.Contains(out, want) || strings.Contains(out, "hunter1") {
			t.Errorf("want %q, got %s", want, out)
		}
	}
}

// Other versions would make the command of the archives another than the one that is
// tested, and have CI compile everything twice.
func TestBothCommandsUseTheSameVersions(t *testing.T) {
	versions := func(dir string) []byte {
		out, err := exec.CommandContext(t.Context(), "go", "-C", dir, "list", "-deps", "-f", "{{with .Module}}{{if .Sum}}{{.Path}}@{{.Version}}{{end}}{{end}}",
			"github.com/walrill/walrill/internal/cli").Output()
		must(t, err)
		return out
	}
	lake := versions(".")
	for line := range bytes.Lines(versions("../../..")) {
		if !bytes.Contains(lake, line) {
			t.Fatalf("the module lake does not use %s; give both modules the newer version", bytes.TrimSpace(line))
		}
	}
}
