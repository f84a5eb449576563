package walrill

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A layer is one floor of the tree. CONTRIBUTING.md has the picture.
type layer int

const (
	dataLayer layer = iota + 1
	contractLayer
	kitLayer
	engineLayer    // stands beside connectorLayer: neither knows the other
	connectorLayer // each folder in it is alone, too
	jobLayer
	commandLayer
	testLayer
)

// layers places each folder, with all below it that is not listed itself.
var layers = map[string]layer{
	"event": dataLayer, "bucket": dataLayer, "internal/base": dataLayer, "internal/codec": dataLayer,
	"sources": contractLayer, "consumer": contractLayer,
	"internal/sourcekit": kitLayer, "internal/sinkkit": kitLayer, "internal/conn": kitLayer, "bucket/s3bucket": kitLayer,
	".": engineLayer, "ringbuf": engineLayer, "wal": engineLayer, "metastore": engineLayer, "cdcworker": engineLayer, "internal/engine": engineLayer,
	"internal/jobs": jobLayer, "metrics": jobLayer, "monitor": jobLayer, "consumer/cache": jobLayer, "consumer/live": jobLayer,
	"cmd": commandLayer, "internal/cli": commandLayer, "examples": commandLayer,
	"internal/testing": testLayer, "internal/cmd": testLayer, "sources/sourcetest": testLayer, "consumer/consumertest": testLayer,
}

// place returns the layer of a package, and the folder that gives it that.
func place(pkg string) (layer, string) {
	parts := strings.Split(pkg, "/")
	for n := len(parts); n > 0; n-- {
		folder := strings.Join(parts[:n], "/")
		if l, listed := layers[folder]; listed {
			return l, folder
		}
		if n == 2 && layers[parts[0]] == contractLayer {
			return connectorLayer, folder
		}
	}
	return 0, ""
}

// objection says why one of our packages may not import another, or returns "".
func objection(pkg, imported string) string {
	from, home := place(pkg)
	to, there := place(imported)
	switch {
	case from == 0 || to == 0:
		return "one of them is in no layer"
	case to > from:
		return "imports point down only"
	case from == engineLayer && to == kitLayer:
		return "the engine knows connectors only by their contracts"
	case from == connectorLayer && to == engineLayer:
		return "a connector knows the engine only by its contract"
	case from == connectorLayer && to == connectorLayer && home != there:
		return "what two connectors share belongs in a kit"
	case home == "internal/conn" && to == kitLayer && there != home && there != "bucket/s3bucket":
		return "a connection knows no kit"
	}
	return ""
}

func TestObjections(t *testing.T) {
	for _, pair := range [][2]string{
		{"consumer/pgsink", "sources/postgres"}, {"internal/conn/natsconn", "internal/jobs/apply"}, {"wal", "internal/conn/pgurl"},
		{"sources/mysql", "wal"}, {"internal/codec/dbz", "consumer"}, {"internal/cli", "internal/testing/pgtest"}, {"internal/misc", "event"},
		{"internal/engine/archive", "bucket/s3bucket"},
	} {
		if objection(pair[0], pair[1]) == "" {
			t.Errorf("%s may import %s", pair[0], pair[1])
		}
	}
}

const modulePath = "github.com/walrill/walrill"

// listImports returns what each package imports outside its tests, less the
// standard library. Ours go by their folders.
func listImports(t *testing.T, args ...string) map[string][]string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-f", `{{.ImportPath}} {{join .Imports " "}}`}, args...)...).Output()
	must(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer(modulePath+"/", "./", modulePath, "./.").Replace(string(out))) {
		paths := slices.DeleteFunc(strings.Fields(line), func(path string) bool { return !strings.Contains(strings.Split(path, "/")[0], ".") })
		if len(paths) > 0 && strings.HasPrefix(line, "./") {
			all[paths[0][2:]] = paths[1:]
		}
	}
	return all
}

func TestImportRules(t *testing.T) {
	for pkg, paths := range listImports(t, "./...") {
		for _, path := range paths {
			if imported, ours := strings.CutPrefix(path, "./"); ours && objection(pkg, imported) != "" {
				t.Errorf("%s imports %s: %s", pkg, imported, objection(pkg, imported))
			}
		}
	}
}

func TestTheEngineLinksNoDriver(t *testing.T) {
	allowed := []string{"./", "github.com/cenkalti/backoff/", "github.com/edsrzf/mmap-go", "github.com/klauspost/compress", "go.etcd.io/bbolt", "golang.org/x/sys/"}
	linked := listImports(t, "-deps", ".")
	if linked["wal"] == nil {
		t.Fatalf("the engine links only %v", linked)
	}
	for pkg, paths := range linked {
		for _, path := range paths {
			if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
				t.Errorf("the engine links %s, through %s", path, pkg)
			}
		}
	}
}

func TestOnlyTheLakesDestinationsLinkItsLibraries(t *testing.T) {
	var public []string
	for pkg := range listImports(t, "./...") {
		if l, _ := place(pkg); l < commandLayer && !strings.HasPrefix(pkg, "internal/") && pkg != "consumer/parquetsink" {
			public = append(public, "./"+pkg)
		}
	}
	links := func(library string, packages ...string) (through string) {
		for pkg, paths := range listImports(t, append([]string{"-deps"}, packages...)...) {
			if slices.ContainsFunc(paths, func(path string) bool { return strings.HasPrefix(path, library) }) {
				return pkg
			}
		}
		return ""
	}
	const parquet, apache = "github.com/parquet-go/", "github.com/apache/"
	if links(parquet, "./cmd/walrill") == "" {
		t.Fatal("this test does not see that the command links Parquet")
	}
	if through := links(parquet, public...); through != "" {
		t.Errorf("a program that writes no Parquet links its library, through %s", through)
	}
	if through := links(apache, "./..."); through != "" {
		t.Errorf("%s links Iceberg or Arrow, which belong in the module lake", through)
	}
}
