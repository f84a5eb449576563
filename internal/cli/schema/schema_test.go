package schema

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/testing/manual"
)

var update = flag.Bool("update", false, "write "+shippedPath+" anew")

const (
	rootDir     = "../../.."
	shippedPath = "docs/reference/" + FileName
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newApp() *console.App { return console.New(io.Discard, io.Discard) }

func TestTheShippedSchemaIsCurrent(t *testing.T) {
	now := Generate(newApp())
	if *update {
		if err := os.WriteFile(rootDir+"/"+shippedPath, now, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(must(os.ReadFile(rootDir+"/"+shippedPath)), now) {
		t.Errorf("%s is out of date; run: go test ./internal/cli/schema -update", shippedPath)
	}
}

func TestEveryKindTellsItsParameters(t *testing.T) {
	for _, k := range append(sourceKinds(), destinationKinds(newApp())...) {
		if len(k.parameters()) == 0 {
			t.Errorf("%s must open without I/O, and answer an unknown parameter with a params.Error", k.example)
		}
		for name := range k.parameters() {
			if meanings[strings.TrimSuffix(name, ".NAME")] == "" {
				t.Errorf("%s takes %s, which meanings.go must describe", k.example, name)
			}
		}
	}
}

// newValidator returns a judge that is not ours. It holds the schema against draft 7 too.
func newValidator() func(config string) error {
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource(FileName, must(jsonschema.UnmarshalJSON(bytes.NewReader(Generate(newApp()))))); err != nil {
		panic(err)
	}
	compiled := must(compiler.Compile(FileName))
	return func(config string) error {
		var document any
		if err := yaml.Unmarshal([]byte(config), &document); err != nil {
			return err
		}
		return compiled.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(must(json.Marshal(document))))))
	}
}

func TestTheConfigsThatWeShowAreValid(t *testing.T) {
	starter := string(must(os.ReadFile("../starter.yaml")))
	if !strings.HasPrefix(starter, "# yaml-language-server: $schema="+FileName+"\n") {
		t.Error("the starter does not point editors to the schema")
	}
	configs := map[string]string{
		"the starter":          starter,
		"the starter, in full": regexp.MustCompile(`(?m)# ( *[a-z_]+:( |$))`).ReplaceAllString(starter, "$1"),
	}
	for _, page := range must(manual.Read(os.DirFS(rootDir))) {
		for _, block := range page.Blocks {
			// Iceberg is in the other build of the command, whose schema has it.
			if block.Language == "yaml" && !strings.Contains(block.Text, "iceberg") {
				configs[block.Where()] = block.Text
			}
		}
	}
	validate := newValidator()
	for where, config := range configs {
		if err := validate(config); err != nil {
			t.Errorf("%s: %v", where, err)
		}
	}
	if len(configs) < 5 {
		t.Errorf("found only %d configs", len(configs))
	}
}

func TestWhatAnEditorObjectsTo(t *testing.T) {
	validate := newValidator()
	for config, want := range map[string]string{
		"x-any: &a {retry_for: 0}\nconsumers: {a: {<<: *a, url: '-'}}":                  "",
		"listen: 9090\nretain_for: 1h30m\nmax_disk_bytes: '${CAP}'\nsources:":           "",
		"sources: {a: {url: '${URL}', anything: 1}, b: 'sqlite:b.db'}":                  "",
		"sources: {a: {url: 'mysql://h/d', password: 123, where.t: x > 1}}":             "",
		"consumers: {a: {url: 'https://h', format: debezium, decimals: string}}":        "",
		"consumers: {a: {url: 'file:a', dead_letters: yes, rename_tables: {old: new}}}": "",

		"max_disk_byte: 1GB":                                     "max_disk_byte",
		"max_disk_bytes: lots":                                   "/max_disk_bytes",
		"drain_timeout: 30":                                      "/drain_timeout",
		"durability: never":                                      "/durability",
		"sources: {a: 'postgre://h/d'}":                          "/sources/a",
		"sources: {a: {tables: [t]}}":                            "url",
		"sources: {'a b': 'sqlite:a'}":                           "a b",
		"sources: {a: {url: 'postgres://h/d', tables: []}}":      "/sources/a/tables",
		"sources: {a: {url: 'postgres://h/d', snapshot: maybe}}": "/sources/a/snapshot",
		"sources: {a: {url: 'postgres://h/d', server_id: 1}}":    "server_id",
		"consumers: {a: {url: 'file:a', format: walrill}}":       "/consumers/a/format",
		"consumers: {a: {url: 'file:a', mask_column: [t.c]}}":    "mask_column",
		"consumers: {a: {url: 'https://h', decimals: roman}}":    "/consumers/a/decimals",
	} {
		if err := validate(config); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
