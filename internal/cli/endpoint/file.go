package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/filesink"
	"github.com/walrill/walrill/internal/codec/packed"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
)

func openFile(t Target) (consumer.Consumer, error) {
	q := Query(t.URL)
	format, err := readFormat(q)
	config := filesink.Config{Path: FilePath(t.URL), Format: format}
	q.Bool("rotated", &config.Rotated)
	q.Size("roll_bytes", &config.RollBytes)
	q.Duration("roll_interval", &config.RollInterval)
	if err := cmp.Or(err, q.Err()); err != nil {
		return nil, err
	}
	if isForSQLite(config.Path) {
		return nil, fmt.Errorf("file %s: its name promises a database, and it would get lines of JSON; for tables write %s, and for lines end the name in .jsonl", config.Path, sqlitedb.URL(config.Path))
	}
	return filesink.New(config), config.Validate()
}

// isForSQLite reports whether a file is named as a database is, and holds no lines yet.
func isForSQLite(path string) bool {
	if !slices.Contains([]string{".db", ".sqlite", ".sqlite3"}, strings.ToLower(filepath.Ext(path))) {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return true
	}
	defer f.Close()
	const header = "SQLite format 3"
	start := make([]byte, len(header))
	n, _ := f.Read(start)
	return string(start[:n]) == header
}

// SameFile reports whether two URLs name one file, which need not exist.
func SameFile(a, b string) bool {
	if !IsPath(a) || !IsPath(b) {
		return false
	}
	x, _ := os.Stat(FilePath(a))
	y, _ := os.Stat(FilePath(b))
	return os.SameFile(x, y) || Absolute(FilePath(a)) == Absolute(FilePath(b))
}

// CheckLetterCase refuses a table whose file, or directory, the file system takes
// for that of a table whose name differs only in case.
func CheckLetterCase(template, table string) error {
	if !IsPath(template) {
		return nil
	}
	for part := FilePath(template); strings.Contains(part, TableInURL); part = filepath.Dir(part) {
		path := strings.ReplaceAll(part, TableInURL, table)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		entries, _ := os.ReadDir(filepath.Dir(path)) // unlisted, its journal still keeps a second table out
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		if other := OtherSpelling(names, filepath.Base(path)); other != "" {
			return fmt.Errorf("this file system takes %s for %s, which another table has; write to one that tells capitals from small letters", path, other)
		}
	}
	return nil
}

// OtherSpelling returns the one of names that is name in other letter case,
// unless name itself is among them.
func OtherSpelling(names []string, name string) string {
	i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
	if i < 0 || slices.Contains(names, name) {
		return ""
	}
	return names[i]
}

// TableInURL is replaced, in --to, by the name of each table.
const TableInURL = "{table}"

// OpenForRetry opens a destination so that it neither fences the running
// consumer nor moves its cursor.
func OpenForRetry(kind DestinationKind, t Target) (consumer.Consumer, error) {
	if kind.Whole {
		return nil, errors.New("this destination takes changes only in the log's order; discard the letters, and reload their tables with walrill snapshot")
	}
	if Scheme(t.URL) != "file" {
		t.Name += ".retry"
		return kind.Open(t)
	}
	// A file has one journal, whatever the name, but lets others append.
	format, err := LineFormat(t.URL)
	return consumer.NewWriter(appendedFile(FilePath(t.URL)), format), err
}

// An appendedFile is a path that each Write appends to, durably.
type appendedFile string

func (path appendedFile) Write(lines []byte) (int, error) {
	f, err := os.OpenFile(string(path), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return 0, err
	}
	piece, err := packed.For(string(path)).Pack(lines)
	if err == nil {
		_, err = f.Write(piece)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return 0, err
	}
	return len(lines), nil
}

// ResolveFileURL has resolve rewrite the path of a URL that names a file.
func ResolveFileURL(rawURL string, resolve func(path string) string) string {
	path := FilePath(rawURL)
	if path == "" || strings.HasSuffix(path, "/") && !IsDirectory(rawURL) { // the destination refuses these
		return rawURL
	}
	resolved := Scheme(rawURL) + ":" + resolve(path)
	switch Scheme(rawURL) {
	case "sqlite":
		resolved = sqlitedb.URL(resolve(path))
	case "iceberg":
		resolved = strings.NewReplacer("%", "%25", "?", "%3F").Replace(resolved)
	}
	if query, present := queryOf(rawURL); present {
		resolved += "?" + query
	}
	return resolved
}
