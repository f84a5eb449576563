package wal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

// Lock makes the directory if need be, and takes the lock of its one writer, or
// returns ErrLocked.
func (d Dir) Lock() (vfs.Lock, error) {
	if err := vfs.MkdirAll(d.fs, d.root); err != nil {
		return nil, err
	}
	return d.lock()
}

// Names returns what a log has in its directory, besides the lock. Without the
// first, the rest is no log.
func Names() []string {
	return []string{manifestName, marksName, GateName, openDir, sealedDir, damagedDir}
}

// A Restoration makes a log out of an archive, in a locked directory that has none.
type Restoration struct {
	Dir     Dir
	Archive Archive
	// The log gets the whole segments that have frames after Need, up to End. Its
	// next frame will be at Next or later.
	Need, End, Next uint64
}

// Run fetches the segments, calls more, and only then lets the directory count as a log.
func (r Restoration) Run(ctx context.Context, more func() error) error {
	d := r.Dir
	m, err := parseIdentity(r.Archive.Identity())
	if err != nil {
		return err
	}
	m.Restore = rand.Text()
	m.Gaps = slices.DeleteFunc(m.Gaps, func(g Damage) bool { return g.From >= r.End })
	if err := d.prepare(); err != nil {
		return err
	}
	trimmed, err := r.fetch(ctx, &m)
	if err == nil {
		err = d.fs.SyncDir(d.path(sealedDir))
	}
	if err == nil {
		err = d.resetMarks(marks{durable: r.End, trimmed: trimmed, allotment: max(r.End, r.Next)})
	}
	if err == nil {
		err = more()
	}
	if err != nil {
		return err
	}
	return d.saveManifest(m)
}

// fetch writes the segments, and returns where the one before them ends.
func (r Restoration) fetch(ctx context.Context, m *manifest) (trimmed uint64, err error) {
	if r.Need >= r.End {
		return r.End, nil
	}
	first, err := r.Archive.Fetch(ctx, r.Need, 0)
	if err != nil {
		return 0, err
	}
	if trimmed = r.Need; len(first) > 0 {
		trimmed = min(trimmed, first[0].Previous)
	}
	w := segmentWriter{dir: r.Dir, manifest: m, end: trimmed}
	defer func() { err = errors.Join(err, w.finish()) }()
	for w.end < r.End {
		list, err := r.Archive.Fetch(ctx, w.end, 2*readAhead)
		if err != nil {
			return 0, err
		}
		if len(list) == 0 || list[0].From >= r.End {
			return trimmed, w.skipTo(r.End)
		}
		for _, s := range list {
			if s.From >= r.End {
				break
			}
			from := max(s.From, w.end)
			s.From, s.Frames = from, s.Frames[from-s.From:min(s.End(), r.End)-s.From]
			if err := w.write(&s); err != nil {
				return 0, err
			}
		}
	}
	return trimmed, nil
}

// A segmentWriter turns stretches into sealed segments.
type segmentWriter struct {
	dir      Dir
	manifest *manifest
	end      uint64 // of the last stretch
	header   header
	file     vfs.File
	verifier verifier
}

// skipTo returns an error unless repairs gave up all between the end and position.
func (w *segmentWriter) skipTo(position uint64) error {
	for _, g := range w.manifest.Gaps {
		if g.From <= w.end && w.end < g.To {
			w.end = g.To
		}
	}
	if w.end < position {
		return missingError(w.end, position)
	}
	return nil
}

func (w *segmentWriter) write(s *Stretch) (err error) {
	follows := s.From
	if s.From == s.Base {
		follows = s.Previous
	}
	if err := w.skipTo(follows); err != nil {
		return err
	}
	if w.file == nil || w.header.Base != s.Base {
		if err := w.finish(); err != nil {
			return err
		}
		w.header = s.header(w.manifest.ID)
		if w.file, err = w.dir.fs.Create(w.dir.segmentPath(sealedDir, s.Base)); err != nil {
			return err
		}
		if err := w.header.write(w.file); err != nil {
			return err
		}
	}
	if !w.verifier.take(s) {
		return fmt.Errorf("%w: the archive's frame at position %d fails its checksum", format.ErrCorrupt, w.verifier.frame)
	}
	w.end = s.End()
	_, err = w.file.WriteAt(s.Frames, w.header.offset(s.From))
	return err
}

func (w *segmentWriter) finish() error {
	f := w.file
	if w.file = nil; f == nil {
		return nil
	}
	return errors.Join(f.Sync(), f.Close())
}
