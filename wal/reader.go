package wal

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/walrill/walrill/internal/base/huge"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/wake"
)

// minRead is where a reader starts when it cannot know how much there is.
const minRead = 4 << 10

// A Reader copies frames out in order, and verifies what it reads from a file.
// It never shows a frame that a power cut could take back, apart from those
// of Log.Append under LogOnly. It is for one goroutine, except for Interrupt.
type Reader struct {
	// Online takes the open segment's frames from the writer's memory, and does
	// not check them again: they have been nowhere else.
	Online bool
	// Gated stops at what the log's archive holds, if it has one.
	Gated bool
	// Context ends the requests to an archive.
	Context context.Context

	log      backend
	position uint64 // of the next frame to read
	after    uint64 // frames that end at or before here are dropped
	aligned  bool   // position is known to be between two frames
	gaps     []Damage
	seg      *segmentFile
	seen     horizon
	buf      []byte
	ahead    []byte // in buf: what was decompressed from the position on
	window   int    // how much the next read asks for
	fetched  fetched

	// secure makes frames durable that the writer has not synced.
	secure func(*segmentFile) error

	bell    wake.Bell
	idle    int  // waits since the last frame
	forSync bool // the next frame is written, and held
}

func newReader(log backend, position uint64) *Reader {
	m, _ := log.history(false) // only a fresh one can fail
	r := &Reader{Context: context.Background(), log: log, gaps: m.Gaps, bell: wake.NewBell(), window: minRead}
	r.MoveTo(position)
	return r
}

// MoveTo makes the next frame the first that ends after position.
func (r *Reader) MoveTo(position uint64) {
	r.position, r.after, r.aligned = position, position, false
	r.use(nil)
}

// Close frees the reader's file.
func (r *Reader) Close() {
	r.use(nil)
	if l, ok := r.log.(*Log); ok {
		l.synced.Disarm(r.bell)
		l.appended.Disarm(r.bell)
	}
	if l := r.log.gateLatch(); l != nil {
		l.moved.Disarm(r.bell)
	}
}

func (r *Reader) use(seg *segmentFile) {
	if r.seg != nil {
		vfs.Release(r.seg.file)
	}
	r.seg, r.ahead = seg, nil
}

// Wait sleeps, after an empty Read, until there may be more or Interrupt is
// called. It may return early.
func (r *Reader) Wait() {
	if l := r.log.gateLatch(); l != nil && r.Gated {
		l.await(r.bell, r.seen.shown)
	} else {
		r.log.await(r.bell, r.seen, r.idle, r.forSync)
	}
	r.idle++
}

// Interrupt ends the current or the next Wait.
func (r *Reader) Interrupt() { r.bell.Ring() }

// Read returns the next frames: up to size bytes, or one that is larger. The
// span is empty if there are none yet, and is valid until the next Read.
func (r *Reader) Read(size int) (Span, error) {
	if cap(r.buf) > 4*max(size, 1<<20) {
		r.buf, r.ahead = nil, nil // one huge frame must not keep its memory
	}
	if l, ok := r.log.(*Log); ok && r.Online && r.idle == 0 && !r.forSync {
		l.linger(r.position)
	}
	for {
		span, more, err := r.step(size)
		if err != nil || !more {
			return Span{Start: r.position}, err
		}
		for payload, end := span.Peek(); payload != nil && end <= r.after; payload, end = span.Peek() {
			span.Skip(end)
		}
		if !span.Empty() && span.End() > r.after {
			r.idle = 0
			return span, nil
		}
	}
}

// Frame returns the payload of the frame at a position in the segment of the last
// span, or nil if no intact one is there.
func (r *Reader) Frame(position uint64) ([]byte, error) {
	if r.seg == nil || position < r.seg.Base || position >= r.position {
		return nil, nil
	}
	frame := make([]byte, frameHeader)
	if _, err := r.seg.file.ReadAt(frame, r.seg.offset(position)); err != nil {
		return nil, err
	}
	size := claimedSize(frame)
	if size == 0 || uint64(size) > r.position-position {
		return nil, nil
	}
	frame = make([]byte, size)
	if _, err := r.seg.file.ReadAt(frame, r.seg.offset(position)); err != nil || !intact(r.seg.Salt, position-r.seg.Base, frame) {
		return nil, err
	}
	return frame[frameHeader:], nil
}

// step reads what is at the position, or moves to where the log goes on.
func (r *Reader) step(size int) (span Span, more bool, err error) {
	if r.seen, err = r.log.horizon(); err != nil {
		return span, false, err
	}
	r.forSync = false
	limit := r.seen.limit
	if r.Gated {
		limit = min(limit, r.seen.shown)
	}
	if limit == none && !r.aligned && r.position >= r.seen.durable {
		// Past the mark, only a scan from it can show that no hole comes first.
		r.position, r.aligned = r.seen.durable, true
	}
	if r.secure != nil && r.seen.tainted {
		limit = min(limit, r.seen.durable)
	}
	if r.position >= limit {
		return span, false, r.seen.failure
	}
	if i := slices.IndexFunc(r.gaps, func(g Damage) bool { return g.To > r.position }); i >= 0 {
		gap := r.gaps[i]
		if gap.From <= r.position && r.position >= r.seen.oldest {
			span = Span{Start: r.position, Gap: &gap}
			r.position, r.aligned = gap.To, true
			r.use(nil)
			return span, true, nil
		}
		limit = min(limit, max(gap.From, r.position))
	}
	if r.seg != nil {
		if span, err = r.frames(size, limit); err != nil || !span.Empty() {
			return span, true, err
		}
		if r.forSync {
			return span, false, r.seen.failure
		}
	}
	more, err = r.relocate()
	return span, more, err
}

// frames reads the intact frames at the position in the current segment.
func (r *Reader) frames(size int, limit uint64) (Span, error) {
	want := max(size, minFrame)
	if r.seen.limit == none {
		want = min(want, r.window) // at the tail, most of a larger read is zeros
	}
	buf, recalled, err := r.fetch(want, limit)
	if whole := claimedSize(buf); err == nil && whole > len(buf) && len(buf) == want && r.mayHold(whole) {
		buf, recalled, err = r.fetch(whole, limit)
	}
	if err != nil {
		return Span{}, err
	}
	// Only a checksum shows that a position is not in the middle of a frame.
	trusted := recalled && r.aligned
	n, offset := 0, r.position-r.seg.Base
	for {
		frame := claimedSize(buf[n:])
		if frame == 0 || frame > len(buf)-n || !trusted && !intact(r.seg.Salt, offset+uint64(n), buf[n:n+frame]) {
			break
		}
		if buf[n]&held != 0 && r.seen.limit != none && r.position+uint64(n+frame) > r.seen.durable {
			r.forSync = true
			break
		}
		n += frame
	}
	r.window = max(minRead, 4*n)
	ahead := r.ahead
	if r.ahead = nil; n == 0 {
		return Span{}, nil
	}
	if r.secure != nil && r.position+uint64(n) > r.seen.durable {
		if err := r.secure(r.seg); err != nil {
			return Span{}, err
		}
	}
	span := Span{Start: r.position, Segment: r.seg.Base, Run: r.seg.run, frames: buf[:n]}
	if r.position, r.aligned = span.End(), true; ahead != nil {
		r.ahead = ahead[n:]
	}
	return span, nil
}

// mayHold looks for the last byte of a frame of this size, so that a damaged
// word cannot make the reader allocate more than the file holds.
func (r *Reader) mayHold(size int) bool { return r.seg.reaches(r.position + uint64(size)) }

// fetch copies up to size bytes from the position on, stopping at limit.
func (r *Reader) fetch(size int, limit uint64) (_ []byte, recalled bool, _ error) {
	size = int(min(uint64(size), limit-r.position))
	if size > cap(r.buf) {
		huge.Reclaim(size)
	}
	r.buf = slices.Grow(r.buf[:0], size)
	buf := r.buf[:size]
	if r.Online {
		if n, ok := r.log.recall(buf, r.seg.Base, r.position); ok {
			return buf[:n], true, nil
		}
	}
	kept := copy(buf, r.ahead)
	n, err := r.seg.file.ReadAt(buf[kept:], r.seg.offset(r.position)+int64(kept))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if buf = buf[:kept+n]; r.seg.compressed != nil {
		r.ahead = buf
	}
	return buf, false, err
}

// relocate is called when no frame can be read at the position. That is the
// start, a segment's end, the middle of a frame, the log's tail or damage. It
// reports whether reading again may get further.
func (r *Reader) relocate() (more bool, err error) {
	at, next, err := r.log.neighbours(r.position, false)
	if err != nil {
		return false, err
	}
	// Looked at after the list, since the mark moves before the files go.
	now, err := r.log.horizon()
	if err != nil {
		return false, err
	}
	if r.position < now.oldest {
		return false, trimmedError(r.after, now.oldest)
	}
	if r.position < now.trimmed {
		return r.relocateInArchive()
	}
	r.fetched = fetched{}
	if at != none && (r.seg == nil || r.seg.Base != at) {
		seg, err := r.open(at)
		if seg != nil || errors.Is(err, fs.ErrNotExist) {
			r.use(seg)
			return true, nil
		}
		if !r.excused(at, err) {
			return r.blocked(err)
		}
	}
	if next != none {
		seg, err := r.open(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return true, nil
		case seg != nil && seg.Previous <= r.position:
			r.position, r.aligned = next, true
			r.use(seg)
			return true, nil
		case seg != nil:
			vfs.Release(seg.file)
		case r.seg == nil || r.atFileEnd():
			return r.blocked(err)
		}
	}
	if !r.aligned && r.seg != nil {
		r.position, r.aligned = r.seg.Base, true
		return true, nil
	}
	return r.blocked(r.damage())
}

// excused reports whether a segment that cannot be opened lies in a gap.
func (r *Reader) excused(base uint64, err error) bool {
	_, damaged := errors.AsType[*Damage](err)
	return damaged && slices.ContainsFunc(r.gaps, func(g Damage) bool { return g.From <= base && base < g.To })
}

// blocked decides what damage at the position means. Past all that was synced
// it is only the tail, torn or still being written.
func (r *Reader) blocked(cause error) (more bool, err error) {
	damage, ok := errors.AsType[*Damage](cause)
	if !ok {
		return false, cause
	}
	if r.position >= r.seen.sound {
		if r.seg != nil && r.position == r.seg.Base {
			r.use(nil) // recovery removes a segment with no frame
		}
		return false, nil
	}
	m, err := r.log.history(true)
	if err != nil {
		return false, err
	}
	if len(m.Gaps) > len(r.gaps) {
		r.gaps = m.Gaps
		return true, nil
	}
	damage.From = r.position
	return false, damage
}

func (r *Reader) atFileEnd() bool { return !r.mayHold(1) }

func (r *Reader) damage() *Damage {
	dir, _ := r.log.files()
	if r.seg == nil {
		return &Damage{File: dir.segmentPath(sealedDir, r.position), Reason: "the segment is missing"}
	}
	d := &Damage{File: r.seg.path, Offset: r.seg.locate(r.position), Reason: "a frame fails its checksum"}
	if r.atFileEnd() {
		d.Reason = "the file ends early, or the segment after it (" + segmentName(r.position) + ") is missing"
	}
	return d
}

// open opens the segment at base, which may be moving to cdc/. It
// returns fs.ErrNotExist only if the segment is no longer listed.
func (r *Reader) open(base uint64) (*segmentFile, error) {
	dir, id := r.log.files()
	seg, err := dir.openSegment(id, base)
	if errors.Is(err, fs.ErrNotExist) {
		if at, _, _ := r.log.neighbours(base, true); at == base {
			return nil, &Damage{File: dir.segmentPath(sealedDir, base), Reason: "the segment is missing"}
		}
	}
	return seg, err
}
