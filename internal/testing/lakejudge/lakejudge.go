// Package lakejudge reads Parquet files and Iceberg tables with readers that
// others wrote: DuckDB, pyiceberg and Iceberg's own Java library.
//
// WALRILL_TEST_LAKE_PREFIX is where scripts/test has installed the first two.
package lakejudge

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/walrill/walrill/internal/testing/testenv"
)

//go:embed scan.py Scan.java iceberg.pom.xml
var programs embed.FS

// A Row has each column's value as text, and lacks those that are NULL.
type Row map[string]string

// DuckDB returns the rows of a query, with values as DuckDB prints them.
func DuckDB(t testing.TB, query string) (rows []Row) {
	t.Helper()
	const offline = "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;"
	cmd := exec.CommandContext(t.Context(), program(t, "duckdb"), "-init", os.DevNull, "-batch", "-bail", "-jsonlines", "-c", offline+query)
	for _, line := range run[map[string]json.RawMessage](t, "DuckDB", cmd) {
		rows = append(rows, rowOf(line))
	}
	return rows
}

// An IcebergReader returns the rows of the tables whose metadata files are at
// locations, in no order. Each call starts a process, so name them all at once.
//
// properties are Iceberg's own. For S3 they are s3.endpoint, s3.access-key-id,
// s3.secret-access-key and client.region.
//
// Values read the same from every reader: a decimal has all its scale, a float is as
// strconv's 'g' writes it once widened to 64 bits, bytes are hex, and a time has six
// places, as in 2006-01-02T15:04:05.000000Z.
type IcebergReader func(t testing.TB, properties map[string]string, locations ...string) [][]Row

// IcebergReaders returns the readers by name.
func IcebergReaders() map[string]IcebergReader {
	return map[string]IcebergReader{"pyiceberg": PyIceberg, "Java": Java}
}

// PyIceberg is an [IcebergReader].
func PyIceberg(t testing.TB, properties map[string]string, locations ...string) [][]Row {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program(t, "python"), "-I", unpack(t, "scan.py"))
	return scan(t, "pyiceberg", cmd, properties, locations)
}

// Java is an [IcebergReader].
func Java(t testing.TB, properties map[string]string, locations ...string) [][]Row {
	t.Helper()
	cmd := testenv.Java(t, unpack(t, "iceberg.pom.xml")).Command(t.Context(), unpack(t, "Scan.java"))
	return scan(t, "Iceberg's Java reader", cmd, properties, locations)
}

func scan(t testing.TB, name string, cmd *exec.Cmd, properties map[string]string, locations []string) [][]Row {
	t.Helper()
	if properties == nil {
		properties = map[string]string{}
	}
	encoded, _ := json.Marshal(properties) // text always marshals
	cmd.Args = append(append(cmd.Args, string(encoded)), locations...)
	type line struct {
		Table int
		Row   map[string]json.RawMessage
	}
	tables := make([][]Row, len(locations))
	for _, l := range run[line](t, name, cmd) {
		row := rowOf(l.Row)
		for column, raw := range l.Row {
			// A float comes as its text in a list, since each language spells it differently.
			var text []string
			if raw[0] == '[' && json.Unmarshal(raw, &text) == nil {
				x, _ := strconv.ParseFloat(text[0], 64)
				row[column] = strconv.FormatFloat(x, 'g', -1, 64)
			}
		}
		tables[l.Table] = append(tables[l.Table], row)
	}
	return tables
}

func rowOf(object map[string]json.RawMessage) Row {
	row := Row{}
	for column, raw := range object {
		if text := string(raw); text != "null" {
			_ = json.Unmarshal(raw, &text) // anything but a string stays as it is
			row[column] = text
		}
	}
	return row
}

// run returns the JSON values that cmd prints.
func run[T any](t testing.TB, name string, cmd *exec.Cmd) (values []T) {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr, cmd.Env = &stderr, append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "TZ=UTC")
	out, err := cmd.Output()
	for d := json.NewDecoder(bytes.NewReader(out)); err == nil; {
		var v T
		if err = d.Decode(&v); errors.Is(err, io.EOF) {
			return values
		}
		values = append(values, v)
	}
	t.Fatalf("%s: %v\n%s", name, err, &stderr)
	return nil
}

func program(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(testenv.Require(t, "WALRILL_TEST_LAKE_PREFIX"), "bin", name)
}

// unpack returns the path of a copy of one of the programs.
func unpack(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	text, err := programs.ReadFile(name)
	if err := errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}
