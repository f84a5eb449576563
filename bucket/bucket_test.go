package bucket_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/testing/buckettest"
	"github.com/walrill/walrill/internal/testing/simbucket"
)

func TestDir(t *testing.T) {
	buckettest.Suite(t, func(t *testing.T) bucket.Bucket { return bucket.Dir(filepath.Join(t.TempDir(), "new", "folder")) })
}

func TestDirKeepsToItsFolder(t *testing.T) {
	b := bucket.Dir(filepath.Join(t.TempDir(), "b"))
	for _, name := range []string{"", ".", "../a", "/a", "a//b", "a/", ".drafts/a"} {
		if err := b.Create(t.Context(), name, buckettest.Content("x")); !errors.Is(err, bucket.ErrRefused) {
			t.Errorf("creating %q: %v", name, err)
		}
	}
}

func TestAVanishedDirIsNotAnEmptyBucket(t *testing.T) {
	root := filepath.Join(t.TempDir(), "b")
	b := bucket.Dir(root)
	if err := errors.Join(b.Create(t.Context(), "a", buckettest.Content("x")), os.RemoveAll(root)); err != nil {
		t.Fatal(err)
	}
	if err := b.Create(t.Context(), "a", buckettest.Content("y")); err == nil {
		t.Error("the name was created twice")
	}
	if _, _, err := b.Get(t.Context(), "a", 0, -1); err == nil || errors.Is(err, bucket.ErrNotFound) {
		t.Errorf("reading: %v", err)
	}
}

// careless looks whether a name is taken, if it looks at all, some time before it writes.
type careless struct {
	bucket.Bucket
	looks bool
	mu    sync.Mutex
}

func (c *careless) Create(ctx context.Context, name string, content *io.SectionReader) error {
	if _, _, err := c.Get(ctx, name, 0, 0); err == nil && c.looks {
		return bucket.ErrExists
	}
	time.Sleep(time.Millisecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Join(c.Delete(ctx, name), c.Bucket.Create(ctx, name, content))
}

func TestProbeRefusesACarelessStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, looks := range []bool{false, true} {
			if err := bucket.Probe(t.Context(), &careless{Bucket: simbucket.New(1), looks: looks}); !errors.Is(err, bucket.ErrUnconditional) {
				t.Errorf("a store that looks first (%v): %v", looks, err)
			}
		}
	})
}

func TestProbeBlamesNoStoreForItsNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passed := 0
		for seed := range uint64(500) {
			b := simbucket.New(seed)
			b.SetFaults(simbucket.Rough)
			if err := bucket.Probe(t.Context(), b); err == nil {
				passed++
			} else if !errors.Is(err, simbucket.ErrFault) {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		if passed == 0 || passed == 500 {
			t.Errorf("%d of 500 probes passed", passed)
		}
	})
}
