package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/wake"
)

// The pauses of a reader that waits for another process, which cannot wake it.
const (
	firstPoll   = time.Millisecond
	slowestPoll = 16 * time.Millisecond
)

// A View is a log as seen through its files, with or without a living writer.
// It reads with pread and never repairs. It is safe for concurrent use.
type View struct {
	dir     Dir
	id      logID
	restore string
	marks   vfs.File
	gate    atomic.Pointer[vfs.File] // once the marks have referred to it

	mu       sync.Mutex
	manifest manifest
	listed   []uint64 // every segment's base, at some time
	measured Extents  // at some time
}

// OpenView opens the log in dir, or returns ErrNotLog.
func OpenView(dir Dir) (*View, error) {
	v := &View{dir: dir}
	m, err := v.history(true)
	if err != nil {
		return nil, err
	}
	v.id, v.restore = m.ID, m.Restore
	if v.marks, err = v.dir.fs.Open(v.dir.path(marksName)); errors.Is(err, fs.ErrNotExist) {
		err = &Damage{File: v.dir.path(marksName), Reason: "the file is missing"}
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

// Close frees the view. Its readers are closed first.
func (v *View) Close() {
	vfs.Release(v.marks)
	if f := v.gate.Load(); f != nil {
		vfs.Release(*f)
	}
}

// ID implements Readable.
func (v *View) ID() string { return v.id.String() }

// Replaced returns an error if the directory no longer holds the view's log.
func (v *View) Replaced() error {
	if m, err := v.dir.loadManifest(); errors.Is(err, ErrNotLog) || err == nil && (m.ID != v.id || m.Restore != v.restore) {
		return fmt.Errorf("%s: %w any more, or another one: it was removed while in use; start again", v.dir.root, ErrNotLog)
	}
	return nil
}

// HasWriter reports whether a process has the log open for writing.
func (v *View) HasWriter() bool { return v.dir.fs.Locked(v.dir.path(lockName)) }

// Reader implements Readable. The reader scans, syncs, and only then shows a
// frame, so it may go past what a dead writer had made durable.
func (v *View) Reader(position uint64) *Reader {
	r := newReader(v, position)
	secured := none // the last segment whose name and forerunners were synced
	r.secure = func(seg *segmentFile) error {
		if seg.Base != secured {
			if err := v.syncOpenSegments(); err != nil {
				return err
			}
			secured = seg.Base
		}
		return seg.file.Sync()
	}
	return r
}

func (v *View) syncOpenSegments() error {
	bases, err := v.dir.bases(openDir)
	if err != nil {
		return err
	}
	for _, base := range bases {
		f, err := v.dir.fs.Open(v.dir.segmentPath(openDir, base))
		if errors.Is(err, fs.ErrNotExist) {
			continue // sealed, and so durable
		}
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return v.dir.fs.SyncDir(v.dir.path(openDir))
}

// Layout implements Readable. It scans what is not yet durable to find the end.
func (v *View) Layout() (Layout, error) {
	h, err := v.horizon()
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Trimmed: h.trimmed, Local: h.trimmed, Durable: h.durable, End: h.durable}
	// The deadline is for a writer that is faster than this scan.
	deadline := time.Now().Add(time.Second)
	ends := map[uint64]uint64{}
	err = scan(newReader(v, h.durable), func(span Span) bool {
		if h.tainted {
			return false
		}
		layout.End, ends[span.Segment] = span.End(), span.End()
		return time.Now().Before(deadline) || !v.HasWriter()
	})
	if err != nil && !errors.Is(err, ErrTrimmed) {
		return Layout{}, err
	}
	if h.shown < layout.End && !v.HasWriter() {
		layout.Withheld = layout.End - max(h.shown, h.trimmed)
	}
	if layout.Segments, err = v.extents(h.trimmed); err != nil {
		return Layout{}, err
	}
	for i := range layout.Segments {
		e := &layout.Segments[i]
		e.End = max(e.Base, min(e.End, max(h.durable, ends[e.Base])))
		layout.DiskBytes += e.Size
	}
	for _, dir := range []string{openDir, sealedDir} {
		names, err := v.dir.fs.List(v.dir.path(dir))
		if err != nil {
			return Layout{}, err
		}
		for _, name := range names {
			if _, isSegment := parseSegmentName(name); !isSegment {
				info, _ := v.dir.fs.Stat(v.dir.path(dir, name)) // it may be gone
				layout.DiskBytes += info.Size
			}
		}
	}
	return layout, nil
}

// scan passes r's spans to visit until that returns false, and closes r.
func scan(r *Reader, visit func(Span) bool) error {
	defer r.Close()
	for {
		span, err := r.Read(1 << 20)
		if err != nil || span.Empty() || !visit(span) {
			return err
		}
	}
}

func (v *View) files() (Dir, logID) { return v.dir, v.id }

func (v *View) horizon() (horizon, error) {
	m, err := readMarks(v.marks, v.dir.path(marksName))
	h := horizon{oldest: m.trimmed, trimmed: m.trimmed, durable: m.durable, sound: m.durable, limit: none, shown: none, tainted: m.failed}
	if m.gated {
		if g, gated := v.readGate(); gated {
			h.shown = min(g.Shown, m.durable)
		}
	}
	return h, err
}

func (v *View) archive() Archive  { return nil }
func (v *View) gateLatch() *latch { return nil }

func (v *View) neighbours(position uint64, fresh bool) (at, next uint64, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// cdc/ may be long, so it is listed only when nothing else will do.
	// New segments come last, so an old list is right up to its own end.
	if at, next = among(position, v.listed); !fresh && next != none {
		return at, next, nil
	}
	open, err := v.dir.bases(openDir)
	if err != nil {
		return 0, 0, err
	}
	h, err := v.horizon()
	if err != nil {
		return 0, 0, err
	}
	if !fresh && position >= h.durable { // all that follows is still in wal/
		openAt, next := among(position, open)
		if openAt != none && (at == none || openAt > at) {
			at = openAt
		}
		return at, next, nil
	}
	if v.listed, err = v.dir.withSealed(open); err != nil {
		return 0, 0, err
	}
	at, next = among(position, v.listed)
	return at, next, nil
}

func among(position uint64, bases []uint64) (at, next uint64) {
	return around(position, len(bases), func(i int) uint64 { return bases[i] })
}

func (v *View) history(fresh bool) (manifest, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if fresh {
		m, err := v.dir.loadManifest()
		if err != nil {
			return m, err
		}
		v.manifest = m
	}
	return v.manifest, nil
}

func (v *View) recall([]byte, uint64, uint64) (int, bool) { return 0, false }

func (v *View) await(bell wake.Bell, _ horizon, idle int, _ bool) {
	t := time.NewTimer(min(slowestPoll, firstPoll<<min(idle/8, 8)))
	defer t.Stop()
	select {
	case <-t.C:
	case <-bell:
	}
}

// bases lists the segments in one of the two directories.
func (d Dir) bases(dir string) ([]uint64, error) {
	names, err := d.fs.List(d.path(dir))
	var bases []uint64
	for _, name := range names {
		if base, ok := parseSegmentName(name); ok {
			bases = append(bases, base)
		}
	}
	return bases, err
}

// withSealed adds cdc/ to a list of wal/. Listing in that order, the
// way that segments move, misses none. But a listing may miss a file while its
// compressed copy replaces it. That happens once, so a second one has it.
func (d Dir) withSealed(open []uint64) ([]uint64, error) {
	bases := slices.Clone(open)
	for range 2 {
		sealed, err := d.bases(sealedDir)
		if err != nil {
			return nil, err
		}
		bases = append(bases, sealed...)
	}
	slices.Sort(bases)
	return slices.Compact(bases), nil
}

// extents is Dir.extents, which opens no file that it has seen before.
func (v *View) extents(trimmed uint64) (Extents, error) {
	v.mu.Lock()
	known := v.measured
	v.mu.Unlock()
	x, err := v.dir.extents(v.id, trimmed, known)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.measured = x
	return slices.Clone(x), err
}

// extents describes the segments after trimmed without reading their frames, so
// one that is not sealed may end before its End.
func (d Dir) extents(id logID, trimmed uint64, known Extents) (Extents, error) {
	open, err := d.bases(openDir)
	if err != nil {
		return nil, err
	}
	bases, err := d.withSealed(open)
	if err != nil {
		return nil, err
	}
	var x Extents
	for _, base := range bases {
		_, next := among(base, bases)
		e, err := Extent{}, fs.ErrNotExist
		if slices.Contains(open, base) {
			e, err = d.plainExtent(openDir, base)
			e.Sealed = time.Time{}
		}
		if errors.Is(err, fs.ErrNotExist) {
			e, err = d.sealedExtent(id, base, next, known)
		}
		if errors.Is(err, fs.ErrNotExist) || base < trimmed {
			continue
		}
		if err != nil {
			return nil, err
		}
		e.End = min(e.End, next)
		x = append(x, e)
	}
	return x, nil
}

func (d Dir) plainExtent(dir string, base uint64) (Extent, error) {
	info, err := d.fs.Stat(d.segmentPath(dir, base))
	return Extent{Base: base, End: base + uint64(max(0, info.Size-headerSize)), Size: info.Size, Sealed: info.Modified}, err
}

func (d Dir) sealedExtent(id logID, base, next uint64, known Extents) (Extent, error) {
	e, err := d.plainExtent(sealedDir, base)
	if err != nil {
		return e, err
	}
	if i := known.after(base); i < len(known) && known[i].Base == base && known[i].Size == e.Size && !known[i].Sealed.IsZero() {
		return known[i], nil
	}
	seg, err := d.openSegmentAt(d.segmentPath(sealedDir, base), id, base)
	if errors.Is(err, format.ErrCorrupt) || errors.Is(err, format.ErrNewer) {
		if next != none { // it may be compressed, and hold more than its size says
			e.End = max(e.End, d.endBefore(id, next))
		}
		return e, nil // a reader will report it
	}
	if err != nil {
		return e, err
	}
	if vfs.Release(seg.file); seg.compressed != nil {
		e.End, e.Sealed = base+uint64(seg.compressed.Length), time.Unix(0, seg.compressed.Sealed)
	}
	return e, nil
}

// endBefore returns where the frames before the segment at base end, or else base.
func (d Dir) endBefore(id logID, base uint64) uint64 {
	seg, err := d.openSegment(id, base)
	if err != nil {
		return base
	}
	vfs.Release(seg.file)
	return seg.Previous
}
