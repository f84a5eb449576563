package wal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

// ErrUnavailable reports an archive whose store fails. It may pass.
var ErrUnavailable = errors.New("the archive is unavailable")

// readAhead is how much a reader asks of an archive while it goes straight on.
const readAhead = 4 << 20

// An Archive holds a copy of a log elsewhere. It is safe for concurrent use.
type Archive interface {
	// Identity returns what Log.Identity did.
	Identity() []byte
	// Oldest returns where it starts, which is between two segments.
	Oldest() uint64
	// Fetch returns stretches in order, from the first that ends after position:
	// one, and more for up to size bytes. It returns none at the archive's end.
	// The first may start before position even if an earlier call's last ended there,
	// since two writers' checkpoints can cut the same frames at different places.
	Fetch(ctx context.Context, position uint64, size int) ([]Stretch, error)
	// Before returns a position that no frame appended at or after t precedes.
	Before(ctx context.Context, t time.Time) (uint64, error)
	// Between returns the size of the frames between two positions, and a time by
	// which the first of them was appended. It makes no request.
	Between(from, to uint64) (size int64, by time.Time)
}

// A Segment is what a segment's header says, besides the log's identity.
type Segment struct {
	Run      uint64 `json:"run"`
	Base     uint64 `json:"base"`
	Previous uint64 `json:"previous"`
	Salt     uint32 `json:"salt"`
}

// A Stretch is some bytes of one segment's frames, whatever their bounds.
type Stretch struct {
	Segment
	From   uint64
	Frames []byte
}

// End returns the position after the stretch.
func (s *Stretch) End() uint64 { return s.From + uint64(len(s.Frames)) }

// fetched is what a Reader has at hand of an archive: where it reads, and where
// it last looked for a frame that another refers to.
type fetched [2][]Stretch

// stretch returns the archive's first that ends after position, or nil.
func (r *Reader) stretch(position uint64) (*Stretch, error) {
	for _, list := range r.fetched {
		i := sort.Search(len(list), func(i int) bool { return list[i].End() > position })
		if i < len(list) && list[0].From <= position {
			return &list[i], nil
		}
	}
	var kept []Stretch // a frame may begin in it
	slot, size := 0, 0
	if last := r.fetched[0]; position < r.position {
		slot = 1
	} else if len(last) > 0 && last[len(last)-1].End() == position {
		kept, size = last[len(last)-1:], readAhead
	}
	list, err := r.log.archive().Fetch(r.Context, position, size)
	if err != nil || len(list) == 0 {
		return nil, err
	}
	r.fetched[slot] = slices.Concat(kept, list)
	return &list[0], nil
}

// relocateInArchive is relocate for a position that has left the disk.
func (r *Reader) relocateInArchive() (more bool, err error) {
	s, err := r.stretch(r.position)
	switch {
	case err != nil:
		return false, err
	case s == nil || s.From > r.position && (s.From != s.Base || s.Previous > r.position):
		return r.blocked(&Damage{File: "the archive", Reason: "a part of the log is missing"})
	case r.seg == nil || r.seg.Base != s.Base:
		if s.From > r.position {
			r.position, r.aligned = s.From, true
		}
		_, id := r.log.files()
		h := s.header(id)
		r.use(&segmentFile{header: h, file: &archivedFile{reader: r, base: s.Base}, path: "the archive's " + segmentName(s.Base), run: h.Run.String()})
		return true, nil
	case !r.aligned:
		r.position, r.aligned = s.Base, true
		return true, nil
	}
	return r.blocked(r.damage())
}

// An archivedFile reads as a segment's file did, from its first frame on.
type archivedFile struct {
	vfs.File // nil: nothing else is asked of it
	reader   *Reader
	base     uint64
}

func (f *archivedFile) Close() error { return nil }

func (f *archivedFile) ReadAt(dst []byte, offset int64) (n int, err error) {
	for n < len(dst) {
		at := f.base + uint64(offset-headerSize) + uint64(n)
		s, err := f.reader.stretch(at)
		if err != nil {
			return n, err
		}
		if s == nil || s.Base != f.base || s.From > at {
			return n, io.EOF
		}
		n += copy(dst[n:], s.Frames[at-s.From:])
	}
	return n, nil
}

// runBefore returns the run that wrote the frame which ends at position, or "".
func runBefore(a Archive, id logID, position uint64) (string, error) {
	list, err := a.Fetch(context.Background(), position-1, 0)
	if err != nil || len(list) == 0 || list[0].From >= position {
		return "", err
	}
	return list[0].header(id).Run.String(), nil
}

// oldest returns where a log starts that is trimmed so far on its disk.
func oldest(a Archive, trimmed uint64) uint64 {
	if a == nil {
		return trimmed
	}
	return min(trimmed, a.Oldest())
}

// Before implements Readable.
func (l *Log) Before(ctx context.Context, t time.Time) (uint64, error) { return before(ctx, l, t) }

// Before implements Readable.
func (v *View) Before(ctx context.Context, t time.Time) (uint64, error) { return before(ctx, v, t) }

func before(ctx context.Context, log backend, t time.Time) (uint64, error) {
	if a := log.archive(); a != nil {
		return a.Before(ctx, t)
	}
	return 0, nil
}

// Unfetched is Archive.Between for what follows position and is not on the disk.
func Unfetched(log Readable, layout Layout, position uint64) (size int64, by time.Time) {
	if b, ok := log.(backend); ok && b.archive() != nil && position < layout.Local {
		return b.archive().Between(position, layout.Local)
	}
	return 0, time.Time{}
}

func missingError(from, to uint64) error {
	return fmt.Errorf("%w: the archive lacks what lies between positions %d and %d", format.ErrCorrupt, from, to)
}
