package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

const released = `
-- go.mod --
module example.com/m
go 1.26
-- m.go --
package m
import ("io"; "example.com/m/internal/inner")
const Limit, Half, Whole, Comma = 10, 0.5, 2.0, ','
func Open(name string) (*handle, error) { return nil, nil }
func Gone() {}
func Any(all func(func() bool)) bool { for range all { return true }; return false }
func private() {}
type handle struct{}
func (*handle) Close() {}
type Config struct { Size int; Out io.Writer; hidden int }
type Sink interface { Put() }
type Log interface { inner.Sealed; Commit() }
type Stats = inner.Stats
type Box[K comparable, V any] struct{ Items map[K]V }
func (b *Box[K, V]) Get(k K) V { return b.Items[k] }
func First[T ~int | ~string](all ...T) T { return all[0] }
-- sub/sub.go --
package sub
var Default int
-- internal/inner/inner.go --
package inner
type Stats struct{ Count int }
type Sealed interface{ sealed() }
func Inner() {}
-- examples/lib/lib.go --
package lib
func Example() {}
-- cmd/tool/main.go --
package main
func Command() {}
func main() {}
`

// A checkout is the module above, with its API recorded.
type checkout struct {
	*testing.T
	dir string
}

func newCheckout(t *testing.T) checkout {
	c := checkout{t, t.TempDir()}
	c.edit("", "")
	c.expect("record -force", "")
	return c
}

// edit makes the module what was released, with one replacement.
func (c checkout) edit(old, new string) {
	for _, f := range txtar.Parse([]byte(strings.Replace(released, old, new, 1))).Files {
		path := filepath.Join(c.dir, f.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			c.Fatal(err)
		}
		if err := os.WriteFile(path, f.Data, 0o666); err != nil {
			c.Fatal(err)
		}
	}
}

// expect runs a command, which must fail with that text, or succeed if there is none.
func (c checkout) expect(command, failure string) {
	c.Helper()
	err := run(c.dir, filepath.Join(c.dir, "api.txt"), strings.Fields(command), io.Discard)
	if (err == nil) != (failure == "") || err != nil && !strings.Contains(err.Error(), failure) {
		c.Errorf("%s: got %v, want %q", command, err, failure)
	}
}

func TestCheck(t *testing.T) {
	c := newCheckout(t)
	for _, test := range []struct{ old, new, failure string }{
		{"func Gone() {}", "", "Gone: removed"},
		{"Size int;", "Size int64;", "Config.Size: changed from int to int64"},
		{"{ Put() }", "{ Put(); Flush() }", "Sink.Flush: added"},
		{"= 10,", "= 11,", "Limit: value changed"},
		{"0.5", "0.25", "Half: value changed"},
		{"2.0", "2", "Whole: changed"},
		{"','", "44", "Comma: changed"},
		{"hidden int", "hidden []int", "Config: old is comparable, new is not"},
		{"func (*handle) Close() {}", "", "Close: removed"},
		{"Count int", "Total int", "Stats.Count: removed"},
		{"Get(k K)", "Get(k K, _ int)", "Get: changed"},
		{"package sub\nvar Default int", "package main\nfunc main() {}", "example.com/m/sub: removed"},

		{"func Gone() {}", "func Gone() {}\nfunc Added() {}", ""},
		{"Size int;", "Size, More int;", ""},
		{"Commit() }", "Commit(); Abort() }", ""},
		{"Open(name", "Open(path", ""},
		{"func private() {}", "", ""},
		{"func Inner() {}", "", ""},
		{"func Example() {}", "", ""},
		{"func Command() {}", "", ""},
	} {
		t.Logf("%q becomes %q", test.old, test.new)
		c.edit(test.old, test.new)
		c.expect("check", test.failure)
	}
}

func TestRecordedAdditionIsPromised(t *testing.T) {
	c := newCheckout(t)
	c.edit("func Gone() {}", "func Gone() {}\nfunc Added() {}")
	c.expect("check -exact", "Added: added")
	c.expect("record", "")
	c.expect("check -exact", "")

	c.edit("", "")
	c.expect("record", "Added: removed")
	c.expect("check", "Added: removed")
	c.expect("record -force", "")
	c.expect("check -exact", "")
}
