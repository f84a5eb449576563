package wal

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/walrill/walrill/internal/base/vfs"
)

// recutArchive has a log several times over, cut at different places, as the
// checkpoints of a deposed writer and of its successor are. It serves them in turn.
type recutArchive struct {
	Archive
	identity []byte
	cuts     [][]Stretch
	fetches  int
}

func (a *recutArchive) Identity() []byte { return a.identity }

func (a *recutArchive) Fetch(_ context.Context, position uint64, _ int) ([]Stretch, error) {
	a.fetches++
	cut := a.cuts[a.fetches%len(a.cuts)]
	if i := slices.IndexFunc(cut, func(s Stretch) bool { return s.End() > position }); i >= 0 {
		return cut[i : i+1], nil
	}
	return nil, nil
}

func TestRestorationTakesStretchesThatOverlap(t *testing.T) {
	l, err := Open(At(vfs.OS{}, t.TempDir()), Options{SegmentSize: 1024})
	succeed(t, err)
	defer l.Close()
	var want [][]byte
	for n := range 100 {
		want = append(want, payloadOf(n))
		_, err := l.Append(t.Context(), len(want[n]), func(dst []byte) { copy(dst, want[n]) })
		succeed(t, err)
	}
	end := l.Written()
	succeed(t, l.WaitDurable(t.Context(), end))

	a := &recutArchive{identity: l.Identity()}
	for _, size := range []int{104, 248} {
		var cut []Stretch
		succeed(t, l.Export(0, end, make([]byte, size), func(s Stretch) error {
			s.Frames = bytes.Clone(s.Frames)
			cut = append(cut, s)
			return nil
		}))
		a.cuts = append(a.cuts, cut)
	}
	dir := At(vfs.OS{}, t.TempDir())
	succeed(t, Restoration{Dir: dir, Archive: a, End: end}.Run(t.Context(), func() error { return nil }))

	restored, err := OpenView(dir)
	succeed(t, err)
	defer restored.Close()
	got, _, err := readAll(restored)
	if succeed(t, err); !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("the restored log has %d frames, which are not the %d that were written", len(got), len(want))
	}
}
