package walrill

import (
	"bytes"
	"os"
	"testing"
	"time"
)

// It is not parallel, since compression waits while the process is busy.
func TestSegmentThatStaysIsCompressedUnasked(t *testing.T) {
	const rows = 4000
	dir, began := t.TempDir(), time.Now()
	e := open(t, dir, Options{Durability: LogOnly, SegmentSize: 512 << 10})
	appendRows(t, e, 0, rows)
	must(t, e.Sync(t.Context()))
	plain := tidy(t, e).DiskBytes
	first := segmentFiles(t, dir)[0]

	eventually(t, "the first segment is compressed", func() bool {
		content, err := os.ReadFile(first)
		must(t, err)
		return bytes.HasPrefix(content, []byte("WALRZST\n"))
	})
	if waited := time.Since(began); waited < 4*time.Second {
		t.Errorf("it was compressed after %v, while consumers may be just behind", waited)
	}
	eventually(t, "the log is smaller", func() bool { return e.Stats().DiskBytes < plain })
	wantRows(t, keysOf(replayAll(t, e, 0)), 0, rows)
}
