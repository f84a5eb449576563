package wal

import (
	"errors"
	"testing"

	"github.com/walrill/walrill/internal/base/vfs"
)

// filled appends so many frames, each of which takes a segment, and seals all but the last.
func filled(t *testing.T, dir Dir, frames int) *Log {
	t.Helper()
	l, err := Open(dir, Options{SegmentSize: 1024})
	for i := 0; i < frames && err == nil; i++ {
		_, err = l.Append(t.Context(), 500+8*i, func([]byte) {})
	}
	if err == nil {
		err = l.ShelveSealed(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestBehindCountsEarlierRuns(t *testing.T) {
	dir := At(vfs.OS{}, t.TempDir())
	filled(t, dir, 5).Close()
	l := filled(t, dir, 3)
	defer l.Close()
	for _, trim := range []uint64{0, 1500} {
		if err := l.Trim(trim); err != nil {
			t.Fatal(err)
		}
		layout, _ := l.Layout()
		for position := uint64(0); position <= layout.End+8; position += 4 {
			if got, want := l.Behind(position), layout.Segments.BytesAfter(position); got != want {
				t.Fatalf("trimmed to %d, position %d is %d bytes behind, want %d", trim, position, got, want)
			}
		}
	}
}

var errStuck = errors.New("the file cannot be removed")

type stuckFS struct {
	vfs.OS
	stuck string
}

func (f stuckFS) Remove(path string) error {
	if path == f.stuck {
		return errStuck
	}
	return f.OS.Remove(path)
}

func TestTrimFreesTheFilesAfterOneThatStays(t *testing.T) {
	root := t.TempDir()
	l := filled(t, At(stuckFS{stuck: Dir{root: root}.segmentPath(sealedDir, 0)}, root), 4)
	layout, _ := l.Layout()
	err := l.Trim(layout.Segments[2].End)
	l.Close()
	// What is left is the file that stayed, and the last frame's.
	if want := FileSize(500) + FileSize(524); !errors.Is(err, errStuck) || l.DiskBytes() != want {
		t.Fatalf("got %d bytes in use and %v, want %d and the failure", l.DiskBytes(), err, want)
	}
}

func TestViewSeesTheWriter(t *testing.T) {
	dir := At(vfs.OS{}, t.TempDir())
	l := filled(t, dir, 2)
	defer l.Close()
	v, err := OpenView(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	if layout, err := v.Layout(); err != nil || layout.End != l.Written() || !v.HasWriter() {
		t.Fatalf("got %+v, %v", layout, err)
	}
}
