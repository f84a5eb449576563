package wal

import (
	"slices"
	"sort"
	"time"
)

// An Extent is one segment's part of the log.
type Extent struct {
	Base, End uint64
	Size      int64     // on disk
	Sealed    time.Time // when it was sealed; zero if it is not yet
}

// Extents are segments in order.
type Extents []Extent

// after returns the index of the first segment with frames after position.
func (x Extents) after(position uint64) int {
	return sort.Search(len(x), func(i int) bool { return x[i].End > position })
}

// BytesAfter returns the size of the frames after position. That is less than
// the distance to the end where a crash skipped positions.
func (x Extents) BytesAfter(position uint64) int64 {
	var n uint64
	for _, e := range x[x.after(position):] {
		n += e.End - max(e.Base, position)
	}
	return int64(n)
}

// Layout is a picture of a log's positions and files.
type Layout struct {
	// Trimmed is where the log starts, and Local where it does on this disk. An
	// archive has what lies between.
	Trimmed, Local, Durable, End uint64
	// Withheld counts the last positions that no gated reader gets before there
	// is a writer again.
	Withheld  uint64
	Segments  Extents
	DiskBytes int64
}

// Layout implements Readable. Its error is always nil.
func (l *Log) Layout() (Layout, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	x := append(make(Extents, 0, len(l.sealed)+len(l.open)), l.sealed...)
	durable := l.Durable()
	for _, s := range l.open {
		x = append(x, Extent{Base: s.Base, End: s.written(), Size: s.size})
	}
	trimmed := l.trimmed.Load()
	return Layout{Trimmed: oldest(l.opts.Archive, trimmed), Local: trimmed, Durable: durable, End: l.Written(), Segments: x, DiskBytes: l.used.Load()}, nil
}

// Behind returns the size of the frames after position.
func (l *Log) Behind(position uint64) int64 {
	from := max(position, l.resumeAt)
	return int64(max(l.Written(), from)-from) + l.earlier.bytesAfter(max(position, l.trimmed.Load()))
}

// An inheritance is the segments of earlier runs. It is summed once, since a
// consumer that catches up asks how far behind it is at every batch.
type inheritance struct {
	segments Extents
	later    []uint64 // the size of the frames after each
}

func inherit(segments Extents) inheritance {
	h := inheritance{slices.Clone(segments), make([]uint64, len(segments))}
	for i := len(segments) - 1; i > 0; i-- {
		h.later[i-1] = h.later[i] + segments[i].End - segments[i].Base
	}
	return h
}

func (h inheritance) bytesAfter(position uint64) int64 {
	i := h.segments.after(position)
	if i == len(h.segments) {
		return 0
	}
	return h.segments[i:i+1].BytesAfter(position) + int64(h.later[i])
}

// Newest returns the furthest position that a gated reader can wait for.
func (l Layout) Newest() uint64 { return l.End - l.Withheld }

// Keeps returns ErrTrimmed unless all after position is still there.
func (l Layout) Keeps(position uint64) error {
	if position < l.Trimmed {
		return trimmedError(position, l.Trimmed)
	}
	return nil
}
