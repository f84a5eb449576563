package filesink

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/walrill/walrill/internal/testing/testenv"
)

var errCrash = errors.New("crashed")

// A disk fails for good at its nth write or sync, and knows what was synced.
type disk struct {
	t      *testing.T
	rand   *rand.Rand
	left   int
	synced map[string]string
}

type diskFile struct {
	*os.File
	*disk
}

func (d *disk) open(path string, flag int) (file, error) {
	if _, err := os.Stat(path); err != nil {
		delete(d.synced, path) // it has rolled
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|flag, 0o600)
	if _, known := d.synced[path]; !known {
		d.synced[path] = read(d.t, path)
	}
	return diskFile{f, d}, err
}

// allow returns the part of b that is written before the crash.
func (d *disk) allow(b []byte) ([]byte, error) {
	switch d.left--; {
	case d.left == 0:
		return b[:d.rand.IntN(len(b)+1)], errCrash
	case d.left < 0:
		return nil, errCrash
	}
	return b, nil
}

func (f diskFile) Write(b []byte) (int, error) {
	b, crash := f.allow(b)
	n, err := f.File.Write(b)
	return n, errors.Join(err, crash)
}

func (f diskFile) WriteAt(b []byte, offset int64) (int, error) {
	b, crash := f.allow(b)
	n, err := f.File.WriteAt(b, offset)
	return n, errors.Join(err, crash)
}

func (f diskFile) Sync() error {
	_, crash := f.allow(nil)
	if crash == nil {
		f.synced[f.Name()] = read(f.t, f.Name())
	}
	return crash
}

// cutPower keeps or loses each unsynced stretch of a file. New room that was
// not written reads as zeros.
func (d *disk) cutPower() {
	for path, old := range d.synced {
		now, err := os.ReadFile(path)
		if err != nil {
			continue // it has rolled
		}
		if grown := len(now) - len(old); grown > 0 && d.rand.IntN(2) == 0 {
			now = now[:len(old)+d.rand.IntN(grown)]
		}
		stretch := []int{4, slotSize}[d.rand.IntN(2)]
		for i, lost := 0, false; i < len(now); i++ {
			if i%stretch == 0 {
				lost = d.rand.IntN(2) == 0
			}
			if lost && i < len(old) {
				now[i] = old[i]
			} else if lost {
				now[i] = 0
			}
		}
		must(d.t, os.WriteFile(path, now, 0o600))
		d.synced[path] = string(now)
	}
}

func TestCrashAtEveryStep(t *testing.T) {
	groups := []string{"ab", "cd", "e"}
	dir := t.TempDir()
	path := filepath.Join(dir, "out")
	for seed := range uint64(testenv.Rounds(12, 400)) {
		for step := 1; ; step++ {
			must(t, os.WriteFile(path, []byte("old"), 0o600))
			must(t, os.RemoveAll(journalPath(path)))
			d := &disk{t: t, rand: rand.New(rand.NewPCG(seed, uint64(step))), left: step, synced: map[string]string{}}
			err := deliver(t, path, d.open, groups...)
			finished := err == nil
			// Recovery crashes too, until it is given enough steps.
			for attempt := 1; errors.Is(err, errCrash); attempt++ {
				if d.rand.IntN(3) > 0 {
					d.cutPower()
				}
				d.left = 1 + d.rand.IntN(8*attempt)
				err = deliver(t, path, d.open, groups...)
			}
			must(t, err)
			d.cutPower()
			if got, want := read(t, path), "old\n"+linesOf("abcde"); got != want {
				t.Fatalf("seed %d, step %d: the file holds %q, want %q", seed, step, got, want)
			}
			if finished {
				break
			}
		}
	}
}

// tear leaves path as a kill does in the middle of its third line.
func tear(t *testing.T, path string) {
	t.Helper()
	for step := 1; ; step++ {
		must(t, errors.Join(os.RemoveAll(path), os.RemoveAll(journalPath(path))))
		d := &disk{t: t, rand: rand.New(rand.NewPCG(1, 1)), left: step, synced: map[string]string{}}
		if err := deliver(t, path, d.open, "ab"); read(t, path) == linesOf("ab") {
			if !errors.Is(err, errCrash) {
				t.Fatalf("no crash: %v", err)
			}
			must(t, os.Truncate(path, int64(len(linesOf("a"))+1)))
			return
		}
	}
}

func TestCrashThenOthersTouchTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")

	tear(t, path)
	must(t, os.Rename(path, path+".1"))
	must(t, deliver(t, path, openOrCreate, "ab", "c"))
	wantFile(t, path+".1", linesOf("ab"))
	wantFile(t, path, linesOf("c"))

	tear(t, path)
	must(t, os.Remove(path))
	must(t, deliver(t, path, openOrCreate, "ab", "c"))
	wantFile(t, path, linesOf("abc"))

	tear(t, path)
	add(t, path, "theirs\n")
	must(t, deliver(t, path, openOrCreate, "ab", "c"))
	wantFile(t, path, linesOf("a")+"btheirs\n"+linesOf("bc"))
}
