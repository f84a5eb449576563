package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/walrill/walrill"

// A fragment may use these, and any public package of ours, without an import.
var foreign = []string{
	"context", "crypto/tls", "encoding/json", "errors", "fmt", "log", "log/slog", "net/http", "os", "testing", "time",
	"github.com/prometheus/client_golang/prometheus",
}

// A compiler type-checks snippets against the packages as they are now.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
	public   map[string]string // the import paths that a fragment may use, by name
}

func newCompiler(t *testing.T) *compiler {
	t.Helper()
	args := []string{"list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.DepOnly}}\t{{.Dir}}\t{{.Export}}", "./..."}
	list := exec.CommandContext(t.Context(), "go", append(args, foreign...)...)
	list.Dir, list.Stderr = rootDir, t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal("go list:", err)
	}
	c := &compiler{files: token.NewFileSet(), public: map[string]string{}}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, name, depOnly, dir := fields[0], fields[1], fields[2], fields[3]
		exports[path] = fields[4]
		if depOnly == "false" && name != "main" && !strings.Contains(path, "/internal/") {
			c.public[name] = path
			// The test cache does not see what go list reads.
			if _, err := os.ReadDir(dir); err != nil {
				t.Fatal(err)
			}
		}
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return c
}

var (
	leadingImports = regexp.MustCompile(`^import (\([^)]*\)|.*)\n`)
	declaration    = regexp.MustCompile(`^(//.*\n)*(func|type) `)
	unused         = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)
)

// check returns the mistakes in a whole program, or in a fragment: declarations,
// or statements. A fragment may leave a variable unused, and may use what
// testdata/given.go declares. To drop an error is a mistake.
func (c *compiler) check(snippet Excerpt) (mistakes []error) {
	whole := strings.HasPrefix(snippet.Text, "package ")
	source := fmt.Sprintf("//line %s\n%s", snippet.Where(), snippet.Text)
	if !whole {
		source = c.complete(snippet)
	}
	file, err := parser.ParseFile(c.files, "", source, 0)
	if err != nil {
		return []error{err}
	}
	files := []*ast.File{file}
	if !whole {
		given, err := parser.ParseFile(c.files, "testdata/given.go", nil, 0)
		if err != nil {
			return []error{err}
		}
		files = append(files, given)
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if whole || !unused.MatchString(err.Error()) {
			mistakes = append(mistakes, err)
		}
	}}
	info := newInfo()
	_, _ = config.Check("snippet", c.files, files, info) // Error has been given them all
	return append(mistakes, droppedErrors(c.files, file, info)...)
}

// complete makes a file of a fragment.
func (c *compiler) complete(fragment Excerpt) string {
	imports := leadingImports.FindString(fragment.Text)
	body := fragment.Text[len(imports):]
	fragment.Line += strings.Count(imports, "\n")
	for name, path := range c.public {
		if strings.Contains(body, name+".") && !strings.Contains(imports, `"`+path+`"`) {
			imports += fmt.Sprintf("import %q\n", path)
		}
	}
	layout := "package given\n%sfunc _() error {\n//line %s\n%sreturn nil\n}"
	if declaration.MatchString(strings.TrimSpace(body)) {
		layout = "package given\n%s//line %s\n%s"
	}
	return fmt.Sprintf(layout, imports, fragment.Where(), body)
}

// has reports whether one of our packages has a name, such as "Event.Clone".
func (c *compiler) has(pkg, name string) bool {
	p, err := c.importer.Import(c.public[pkg])
	if err != nil {
		return false
	}
	name, member, isMember := strings.Cut(name, ".")
	object := p.Scope().Lookup(name)
	if object != nil && isMember {
		object, _, _ = types.LookupFieldOrMethod(object.Type(), true, p, member)
	}
	return object != nil
}

func TestGoInThePages(t *testing.T) {
	c, pages := newCompiler(t), readPages(t)

	t.Run("snippets compile", func(t *testing.T) {
		for _, page := range pages {
			for _, block := range page.Blocks {
				if block.Language != "go" {
					continue
				}
				for _, err := range c.check(block.Excerpt) {
					t.Error(err)
				}
			}
		}
	})

	t.Run("examples drop no error", func(t *testing.T) { c.checkExamples(t) })

	t.Run("names exist", func(t *testing.T) {
		qualified := regexp.MustCompile(`\b([a-z]+)\.([A-Z]\w*[a-z]\w*(?:\.[A-Z]\w*)?)`)
		for _, page := range pages {
			for _, span := range page.Spans {
				for _, m := range qualified.FindAllStringSubmatch(span.Text, -1) {
					pkg, name := m[1], m[2]
					if pkg == "eng" {
						pkg, name = "walrill", "Engine."+name
					}
					if strings.HasPrefix(c.public[pkg], module) && !c.has(pkg, name) {
						t.Errorf("%s: there is no %s.%s", span.Where(), pkg, name)
					}
				}
			}
		}
	})

	t.Run("mistakes are found", func(t *testing.T) {
		for snippet, want := range map[string]string{
			"eng.End()\neng.Publish(ctx)\n":                                  "p.md:11: eng.Publish undefined",
			"import \"os\"\n\neng.Append(os.Args)\n":                         "p.md:12: cannot use os.Args",
			"func f() { _ = walrill.Options{Cap: 1} }\n":                     "p.md:10: unknown field Cap",
			"package main\n\nfunc main() { eng.Close() }\n":                  "p.md:12: undefined: eng",
			"go eng.Capture(ctx, \"a\", source)\n":                           "p.md:10: an error is dropped",
			"go func() {\neng.Close()\n}()\n":                                "p.md:11: an error is dropped",
			"pos, _ := eng.Append(ctx)\n":                                    "p.md:10: an error is dropped",
			"pos, err := eng.Append(ctx)\nerr = eng.Wait(ctx, \"a\", pos)\n": "p.md:10: an error is dropped",
			"for { ... }\n": "p.md:10: expected statement",
		} {
			if got := fmt.Sprint(c.check(Excerpt{"p.md", 10, snippet})); !strings.Contains(got, want) {
				t.Errorf("%q: got %s, want %s", snippet, got, want)
			}
		}
	})
}
