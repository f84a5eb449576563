package walrill

import (
	"go/build"
	"slices"
	"strings"
	"testing"
)

// The core's packages import only downwards, and so link no database driver.
func TestImportRules(t *testing.T) {
	const module = "github.com/walrill/walrill"
	libraries := []string{
		"github.com/cenkalti/backoff/", "github.com/edsrzf/mmap-go", "go.etcd.io/bbolt", "golang.org/x/sys/",
	}
	for dir, allowed := range map[string][]string{
		"event":     nil,
		"ringbuf":   nil,
		"wal":       {"ringbuf"},
		"metastore": {"event"},
		"consumer":  {"event"},
		"sources":   {"event"},
		"cdcworker": {"event", "ringbuf", "wal", "metastore", "consumer"},
		".":         {"event", "ringbuf", "wal", "metastore", "consumer", "sources", "cdcworker"},
	} {
		for queue, seen := []string{dir}, map[string]bool{}; len(queue) > 0; queue = queue[1:] {
			pkg, err := build.ImportDir(queue[0], 0)
			must(t, err)
			for _, path := range pkg.Imports {
				ours, isOurs := strings.CutPrefix(path, module+"/")
				host, _, _ := strings.Cut(path, "/")
				switch {
				case seen[path] || !strings.Contains(host, "."):
				case isOurs && (slices.Contains(allowed, ours) || strings.HasPrefix(ours, "internal/")):
					queue = append(queue, ours)
				case !slices.ContainsFunc(libraries, func(l string) bool { return strings.HasPrefix(path, l) }):
					t.Errorf("%s links %s, through %s", dir, path, queue[0])
				}
				seen[path] = true
			}
		}
	}
}
