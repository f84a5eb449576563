package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

// A Report is the result of reading a whole log.
type Report struct {
	Segments      int
	Frames, Bytes int64    // intact
	Damage        []Damage // found now
	Gaps          []Damage // given up by earlier repairs
}

// An OrphanTest reports whether the payload of the intact frame at position is of
// no use, for want of earlier frames that r cannot read.
type OrphanTest func(payload []byte, position uint64, r *Reader) (bool, error)

// maxOrphanRuns bounds the gaps that a segment's orphans make. The last takes in
// the frames between further ones.
const maxOrphanRuns = 100

// addOrphan adds the frame of r's segment between two positions to the damage.
func (report *Report) addOrphan(r *Reader, from, to uint64) {
	if n := len(report.Damage); n > 0 && report.Damage[n-1].File == r.seg.path {
		last := &report.Damage[n-1]
		many := n >= maxOrphanRuns && report.Damage[n-maxOrphanRuns].File == r.seg.path
		gapBetween := len(report.Gaps) > 0 && report.Gaps[len(report.Gaps)-1].From >= last.To
		if last.To == from || many && !gapBetween {
			last.To = to
			return
		}
	}
	report.Damage = append(report.Damage, Damage{
		File: r.seg.path, Offset: r.seg.locate(from), From: from, To: to, Reason: "it needs earlier frames that are damaged",
	})
}

// Check reads every frame, and goes on after damage. It changes nothing, and
// may run beside the writer.
func (v *View) Check(ctx context.Context, orphaned OrphanTest) (Report, error) {
	layout, err := v.Layout()
	if err != nil {
		return Report{}, err
	}
	report := Report{Segments: len(layout.Segments)}
	r := newReader(v, layout.Trimmed)
	defer r.Close()
	r.aligned = true
	var hurt uint64 // where the last damage ends
	for r.position < layout.End {
		if err := ctx.Err(); err != nil {
			return report, err
		}
		span, err := r.Read(1 << 20)
		damage, damaged := errors.AsType[*Damage](err)
		switch {
		case damaged:
			if damage.To, err = r.nextIntact(ctx); err != nil {
				return report, err
			}
			report.Damage = append(report.Damage, *damage)
			r.gaps = sortedGaps(r.gaps, *damage)
			r.after, hurt = damage.To, damage.To
		case errors.Is(err, ErrTrimmed): // overtaken by retention
			r.MoveTo(max(r.seen.trimmed, r.position))
		case err != nil || span.Empty():
			return report, err
		case span.Gap != nil:
			report.Gaps, hurt = append(report.Gaps, *span.Gap), span.Gap.To
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			orphan := false
			if span.Segment < hurt {
				if orphan, err = orphaned(payload, span.Start, r); err != nil {
					return report, err
				}
			}
			if orphan {
				report.addOrphan(r, span.Start, end)
			} else {
				report.Frames, report.Bytes = report.Frames+1, report.Bytes+int64(end-span.Start)
			}
			span.Skip(end)
		}
	}
	return report, nil
}

func sortedGaps(gaps []Damage, more ...Damage) []Damage {
	gaps = slices.Concat(gaps, more)
	slices.SortFunc(gaps, func(a, b Damage) int { return cmp.Compare(a.From, b.From) })
	return gaps
}

// nextIntact returns the first position after the reader's from which the log
// can be read again.
func (r *Reader) nextIntact(ctx context.Context) (uint64, error) {
	limit := r.seen.durable
	if i := slices.IndexFunc(r.gaps, func(g Damage) bool { return g.From > r.position }); i >= 0 {
		limit = min(limit, r.gaps[i].From)
	}
	for from := r.position; ; {
		_, next, err := r.log.neighbours(from, false)
		if err != nil {
			return 0, err
		}
		if next >= limit {
			break
		}
		seg, err := r.open(next)
		if seg != nil {
			vfs.Release(seg.file)
			if limit = next; seg.Previous > from {
				limit = seg.Previous
			}
			break
		}
		if !errors.Is(err, format.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		from = next
	}
	if r.seg == nil {
		return limit, nil
	}
	return r.seg.search(ctx, r.position, limit)
}

// search returns the position of the first intact frame between two, or limit.
func (s *segmentFile) search(ctx context.Context, from, limit uint64) (uint64, error) {
	window := make([]byte, 1<<20)
	for at := from&^(frameAlign-1) + frameAlign; at < limit; {
		n, err := s.file.ReadAt(window[:min(uint64(len(window)), limit-at)], s.offset(at))
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if n < frameHeader {
			break
		}
		for i := 0; i+frameHeader <= n; i, at = i+frameAlign, at+frameAlign {
			if size := claimedSize(window[i:n]); size > 0 && at+uint64(size) <= limit && s.holds(window[i:n], at, size, limit) {
				return at, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
	}
	return limit, nil
}

// holds reports whether an intact frame of this size starts at position at,
// where window begins.
func (s *segmentFile) holds(window []byte, at uint64, size int, limit uint64) bool {
	if size > len(window) {
		// Noise often claims a long frame. Looking at what would follow it is
		// far cheaper than its checksum.
		next := make([]byte, frameHeader)
		if _, err := s.file.ReadAt(next, s.offset(at)+int64(size)); at+uint64(size) < limit && (err != nil || claimedSize(next) == 0) {
			return false
		}
		window = make([]byte, size)
		if _, err := s.file.ReadAt(window, s.offset(at)); err != nil {
			return false
		}
	}
	return intact(s.Salt, at-s.Base, window[:size])
}

// Repair gives up what cannot be read. It copies each damaged file aside and
// records the positions lost as gaps, which every reader then reports and
// steps over. No intact frame moves. It needs the directory to have no writer.
func Repair(ctx context.Context, d Dir, orphaned OrphanTest) (Report, error) {
	m, err := d.loadManifest()
	if err != nil {
		return Report{}, err
	}
	lock, err := d.lock()
	if err != nil {
		return Report{}, err
	}
	defer lock.Unlock()
	rebuilt, err := d.repairMarks(m.ID)
	if err != nil {
		return Report{}, err
	}
	v, err := OpenView(d)
	if err != nil {
		return Report{}, err
	}
	defer v.Close()
	report, err := v.Check(ctx, orphaned)
	if err != nil {
		return report, err
	}
	kept := map[string]string{}
	for i := range report.Damage {
		damage := &report.Damage[i]
		if _, ok := kept[damage.File]; !ok {
			if kept[damage.File], err = d.setAside(damage.File); err != nil {
				return report, err
			}
		}
		damage.KeptAt = kept[damage.File]
	}
	if len(report.Damage) > 0 {
		m = v.manifest
		m.Gaps = sortedGaps(m.Gaps, report.Damage...)
		err = d.saveManifest(m)
	}
	report.Damage = append(rebuilt, report.Damage...)
	return report, err
}

// setAside copies a file into damaged/ and returns the copy's path, or "" if
// there is no such file.
func (d Dir) setAside(path string) (string, error) {
	from, err := d.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer vfs.Release(from)
	if err := vfs.MkdirAll(d.fs, d.path(damagedDir)); err != nil {
		return "", err
	}
	aside := d.path(damagedDir, fmt.Sprintf("%s.%s", filepath.Base(path), time.Now().UTC().Format("20060102T150405.000")))
	to, err := d.fs.Create(aside)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(io.NewOffsetWriter(to, 0), io.NewSectionReader(from, 0, math.MaxInt64))
	return aside, errors.Join(err, to.Sync(), to.Close(), d.fs.SyncDir(d.path(damagedDir)))
}

// repairMarks rebuilds damaged marks from the segments, which loses no frame.
func (d Dir) repairMarks(id logID) ([]Damage, error) {
	path := d.path(marksName)
	f, err := d.fs.Open(path)
	if err == nil {
		_, err = readMarks(f, path)
		vfs.Release(f)
	}
	if !errors.Is(err, format.ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	extents, err := d.extents(id, 0, nil)
	if err != nil {
		return nil, err
	}
	// The old allotment is unknown, so go past any that a run can have held.
	const anyAllotment = 1 << 40
	m := marks{allotment: anyAllotment}
	for i, e := range extents {
		if i == 0 {
			m.trimmed = d.endBefore(id, e.Base)
			m.durable = m.trimmed
		}
		if m.allotment = e.End&^(frameAlign-1) + anyAllotment; !e.Sealed.IsZero() {
			m.durable = e.End
		}
	}
	aside, err := d.setAside(path)
	if err != nil {
		return nil, err
	}
	return []Damage{{File: path, Reason: "rebuilt from the segments; no change was lost", KeptAt: aside}}, d.resetMarks(m)
}
