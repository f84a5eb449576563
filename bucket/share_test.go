package bucket_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/testing/buckettest"
)

func TestTheGroupReadsOnlyIfItReadsTheRoot(t *testing.T) {
	for root, want := range map[fs.FileMode]fs.FileMode{0o700: 0o600, 0o755: 0o640} {
		dir := t.TempDir()
		err := errors.Join(os.Chmod(dir, root), bucket.Dir(dir).Create(t.Context(), "a/b", buckettest.Content("x")))
		if info, _ := os.Stat(dir + "/a/b"); err != nil || info.Mode() != want {
			t.Errorf("below a root of %v: %v, %v", root, info, err)
		}
	}
}
