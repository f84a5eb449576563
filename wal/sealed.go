package wal

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
)

// ShelveSealed syncs every sealed segment and moves it to cdc/ now, so that Trim may take it.
func (l *Log) ShelveSealed(ctx context.Context) error {
	if err := l.WaitDurable(ctx, l.Written()); err != nil {
		return err
	}
	return l.shelve()
}

// shelve moves the segments that are sealed and durable to cdc/.
func (l *Log) shelve() error {
	l.shelving.Lock()
	defer l.shelving.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	l.mu.Lock()
	ready := slices.Clone(l.open)
	l.mu.Unlock()
	if i := slices.IndexFunc(ready, func(s *segment) bool {
		end := s.sealedEnd.Load()
		return end == 0 || end > l.Durable()
	}); i >= 0 {
		ready = ready[:i]
	}
	if len(ready) == 0 {
		return nil
	}
	extents, err := l.relink(ready)
	if err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	l.open = slices.Delete(l.open, 0, len(ready))
	l.sealed = append(l.sealed, extents...)
	l.mu.Unlock()
	for i, s := range ready {
		vfs.Release(s.file)
		l.used.Add(extents[i].Size - s.size)
	}
	l.shelved.Fire()
	return nil
}

// relink cuts segments to size and gives them their lasting names. At every
// step each has a name that is durable.
func (l *Log) relink(segments []*segment) ([]Extent, error) {
	// The marks cover all of cdc/, so any bad frame there is damage.
	if err := l.marks.sync(); err != nil {
		return nil, err
	}
	var extents []Extent
	for _, s := range segments {
		end := s.sealedEnd.Load()
		size := s.offset(end)
		if err := s.free(); err != nil {
			return nil, err
		}
		if err := s.file.Truncate(size); err != nil {
			return nil, err
		}
		if err := s.file.Sync(); err != nil {
			return nil, err
		}
		// Recovery may find a link that was made before the crash.
		if err := l.dir.fs.Link(s.path, l.dir.segmentPath(sealedDir, s.Base)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		extents = append(extents, Extent{Base: s.Base, End: end, Size: size, Sealed: time.Now()})
	}
	if err := l.dir.fs.SyncDir(l.dir.path(sealedDir)); err != nil {
		return nil, err
	}
	for _, s := range segments {
		if err := l.dir.fs.Remove(s.path); err != nil {
			return nil, err
		}
	}
	return extents, nil
}

// Trim deletes the sealed segments that end at or before position.
func (l *Log) Trim(position uint64) error {
	l.compression.replacing.Lock()
	defer l.compression.replacing.Unlock()
	doomed, err := l.condemn(position)
	if j := l.compression.job.Load(); j != nil && j.extent.Base < l.trimmed.Load() {
		j.cancel()
	}
	for _, e := range doomed {
		// Recovery removes what this leaves.
		if failure := vfs.RemoveIfThere(l.dir.fs, l.dir.segmentPath(sealedDir, e.Base)); failure != nil {
			err = errors.Join(err, failure)
		} else {
			l.used.Add(-e.Size)
		}
	}
	l.supplyBell.Ring()
	return err
}

// condemn moves the trimmed mark, durably, before any file goes: that is how
// a reader tells a deleted segment from a lost one. Calls do not overlap.
func (l *Log) condemn(position uint64) ([]Extent, error) {
	l.mu.Lock()
	doomed := slices.Clone(l.sealed[:Extents(l.sealed).after(position)])
	l.mu.Unlock()
	if err := l.Err(); err != nil || len(doomed) == 0 {
		return nil, err
	}
	trimmed := doomed[len(doomed)-1].End
	if err := l.marks.save(func(m *marks) { m.trimmed = trimmed }); err != nil {
		return nil, l.fail(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trimmed.Store(trimmed)
	l.sealed = l.sealed[len(doomed):]
	return doomed, nil
}
