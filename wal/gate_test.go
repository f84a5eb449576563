package wal

import (
	"errors"
	"testing"

	"github.com/walrill/walrill/internal/base/vfs"
)

// emptyArchive is asked only where it starts.
type emptyArchive struct{ Archive }

func (emptyArchive) Oldest() uint64 { return 0 }

func TestNoPositionPastTheCeilingIsHandedOut(t *testing.T) {
	const floor, ceiling = 8000, 12000
	l, err := Open(At(vfs.OS{}, t.TempDir()), Options{SegmentSize: 1024, Archive: emptyArchive{}, Floor: floor, Gate: Gate{Ceiling: ceiling}})
	succeed(t, err)
	defer l.Close()
	for err == nil {
		var end uint64
		if end, err = l.Append(t.Context(), 500, func([]byte) {}); err == nil && (end <= floor || end > ceiling) {
			t.Fatalf("it handed out position %d", end)
		}
	}
	if !errors.Is(err, ErrFull) || l.Written() == 0 {
		t.Fatalf("at position %d: %v", l.Written(), err)
	}

	// A frame of any size gets in once the ceiling has followed Reach.
	huge := func() error {
		_, err := l.Append(t.Context(), 100_000, func([]byte) {})
		return err
	}
	if err := huge(); !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	succeed(t, l.SetGate(Gate{Ceiling: l.Reach()}))
	succeed(t, huge())
}
