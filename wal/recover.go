package wal

import (
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/base/vfs"
)

// Recovery decides where the log ends after a crash, and makes that true on the
// disk. MARKS gives it two positions that were saved before the crash:
//
//	             durable          end                     allotment
//	                v              v                          v
//	... frame frame | frame  frame | torn  frame  zeros  ...  | the next run
//	 must be intact |     kept     | cut, and never reused    |
//
// A bad frame before durable is damage, and fails the recovery. The first bad
// frame after it is the torn tail. Nothing behind that was acknowledged, since
// an append waits for all the frames before its own, so all of it goes.
//
// The frames between durable and the end may exist only in the page cache, where
// a backup process may have read them. So they are written again and synced
// before the end is recorded as durable. New frames start at the allotment: the dead
// writer may have shown any position below it, and none is ever used twice.

// recover finds the end of the log, cuts what follows it, and seals all
// that is left in wal/. It reads as any other process would, so it keeps every
// frame that one of them can have shown. It may be interrupted at any step.
func (l *Log) recover() error {
	v, err := OpenView(l.dir)
	if err != nil {
		return err
	}
	defer v.Close()
	l.manifest = v.manifest
	if l.marks.file, err = l.dir.fs.Edit(l.dir.path(marksName)); err != nil {
		return err
	}
	if l.marks.latest, err = readMarks(l.marks.file, l.dir.path(marksName)); err != nil {
		return err
	}
	found := l.marks.latest
	// A writer that was killed may have left marks that were never synced.
	if err := l.marks.save(func(m *marks) { m.gated = l.latch != nil }); err != nil {
		return err
	}
	if err := l.sweep(found.trimmed); err != nil {
		return err
	}
	end, err := l.salvage(v, found)
	if err != nil {
		return err
	}
	if err := l.noteCrash(found, end); err != nil {
		return err
	}
	if err := l.marks.save(func(m *marks) { m.durable, m.early, m.failed = end, false, false }); err != nil {
		return err
	}
	l.resumed, l.resumeAt = end, max(end, found.allotment, l.opts.Floor)
	l.durable.Store(end)
	l.trimmed.Store(found.trimmed)
	if err := l.shelve(); err != nil {
		return err
	}
	if err := l.dir.fs.SyncDir(l.dir.path(openDir)); err != nil {
		return err
	}
	if l.sealed, err = v.extents(found.trimmed); err != nil {
		return err
	}
	l.used.Store(0)
	for i, e := range l.sealed {
		l.sealed[i].End = min(e.End, end)
		l.used.Add(e.Size)
	}
	return nil
}

// sweep removes spares, spools, and segments whose deletion was interrupted.
func (l *Log) sweep(trimmed uint64) error {
	for _, dir := range []string{openDir, sealedDir} {
		names, err := l.dir.fs.List(l.dir.path(dir))
		if err != nil {
			return err
		}
		for _, name := range names {
			if base, ok := parseSegmentName(name); ok && base < trimmed || strings.HasSuffix(name, vfs.TempSuffix) {
				if err := l.dir.fs.Remove(l.dir.path(dir, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// salvage scans the segments in wal/ and returns the end of the log. Those
// with frames before it become l.open, durable; the others are removed.
func (l *Log) salvage(v *View, found marks) (end uint64, err error) {
	extents, err := v.extents(found.trimmed)
	if err != nil {
		return 0, err
	}
	unsealed := func(e Extent) bool { return e.Sealed.IsZero() }
	end = found.trimmed
	if i := slices.IndexFunc(extents, unsealed); i >= 0 {
		end = min(found.durable, extents[i].Base)
	} else if len(extents) > 0 {
		end = min(found.durable, extents[len(extents)-1].End)
	}

	var keepErr error
	err = scan(newReader(v, end), func(span Span) bool {
		end = span.End()
		if i := extents.after(span.Start); span.Gap == nil && i < len(extents) && unsealed(extents[i]) {
			keepErr = l.keep(span, found.durable)
		}
		return keepErr == nil
	})
	if err != nil {
		return 0, err
	}
	if keepErr != nil {
		return 0, keepErr
	}
	for _, s := range l.open {
		if err := s.file.Sync(); err != nil {
			return 0, l.fail(err)
		}
	}
	for _, e := range extents {
		if unsealed(e) && !slices.ContainsFunc(l.open, func(s *segment) bool { return s.Base == e.Base }) {
			if err := l.dir.fs.Remove(l.dir.segmentPath(openDir, e.Base)); err != nil {
				return 0, err
			}
		}
	}
	return end, l.dir.fs.SyncDir(l.dir.path(openDir))
}

// keep extends the last of l.open by span, or starts the next.
func (l *Log) keep(span Span, durable uint64) error {
	if n := len(l.open); n == 0 || l.open[n-1].Base != span.Segment {
		path := l.dir.segmentPath(openDir, span.Segment)
		file, err := l.dir.fs.Edit(path)
		if err != nil {
			return err
		}
		s := &segment{path: path, file: file}
		l.open = append(l.open, s)
		h, err := readHeader(file, path, l.manifest.ID, span.Segment)
		if err != nil {
			return err
		}
		if s.header = h.Segment; s.Base >= durable {
			if err := s.write(file); err != nil {
				return err
			}
		}
	}
	s := l.open[len(l.open)-1]
	s.sealedEnd.Store(span.End())
	if span.End() <= durable {
		return nil
	}
	// After a failed sync the kernel calls pages clean that never reached the
	// disk. Writing them again is the only way to make the next sync mean it.
	_, err := s.file.WriteAt(span.frames, s.offset(span.Start))
	return err
}

// noteCrash remembers which positions a dead run may have shown and lost, so
// that a cursor among them is not taken for one from another history.
func (l *Log) noteCrash(found marks, end uint64) error {
	crashes := l.manifest.Crashes
	lost := crash{Run: found.run.String(), From: end, To: found.allotment}
	if !found.early || slices.Contains(crashes, lost) {
		return nil
	}
	l.manifest.Crashes = append(crashes[max(0, len(crashes)+1-maxCrashes):], lost)
	return l.dir.saveManifest(l.manifest)
}
