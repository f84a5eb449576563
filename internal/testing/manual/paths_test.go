package manual

import (
	"io/fs"
	"regexp"
	"testing"
)

// The pages for contributors lead by file names, which a move would leave stale.
func TestPathsExist(t *testing.T) {
	ours := regexp.MustCompile(`^(internal|cmd|sources|consumer|cdcworker|wal|ringbuf|metastore|metrics|scripts)/[a-z0-9_/]+(\.go)?$`)
	for _, page := range readPages(t) {
		for _, span := range page.Spans {
			// The data directory has folders of some of those names too.
			if _, err := fs.Stat(root, span.Text); err != nil && ours.MatchString(span.Text) && span.Text != "sources/status" && span.Text != "sources/dropped" {
				t.Errorf("%s: there is no %s", span.Where(), span.Text)
			}
		}
	}
}
