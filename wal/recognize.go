package wal

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/walrill/walrill/internal/base/vfs"
)

// A Verdict says what a log knows of a position that some run handed out.
type Verdict uint8

// The verdicts.
const (
	// Foreign means that this log's history has no such position.
	Foreign Verdict = iota
	// Known means that it has.
	Known
	// Lost means that the run showed it early, and a power cut then took it.
	Lost
)

// Recognize implements Readable.
func (l *Log) Recognize(run string, position uint64) (Verdict, error) {
	return recognize(l, run, position)
}

// Recognize implements Readable.
func (v *View) Recognize(run string, position uint64) (Verdict, error) {
	return recognize(v, run, position)
}

func recognize(src backend, run string, position uint64) (Verdict, error) {
	layout, err := src.Layout()
	if err != nil {
		return Foreign, err
	}
	if err := layout.Keeps(position); err != nil {
		return Foreign, err
	}
	m, err := src.history(true)
	if err != nil {
		return Foreign, err
	}
	if position == layout.Trimmed || slices.ContainsFunc(m.Gaps, func(g Damage) bool { return g.From < position && position <= g.To }) {
		return Known, nil // the header that would say is gone
	}
	dir, id := src.files()
	if position <= layout.Local {
		if wrote, err := runBefore(src.archive(), id, position); err != nil || wrote == run {
			return Known, err
		}
	} else if i := layout.Segments.after(position - 1); i < len(layout.Segments) && layout.Segments[i].Base < position {
		seg, err := dir.openSegment(id, layout.Segments[i].Base)
		if errors.Is(err, fs.ErrNotExist) {
			return Known, nil // just deleted, or lost: a reader will say which
		}
		if err != nil {
			return Foreign, err
		}
		vfs.Release(seg.file)
		if seg.run == run {
			return Known, nil
		}
	}
	crashes := m.Crashes
	if v, ok := src.(*View); ok { // the last run may not have been recovered yet
		last, err := readMarks(v.marks, dir.path(marksName))
		if err != nil {
			return Foreign, err
		}
		if last.early {
			crashes = append(slices.Clip(crashes), crash{last.run.String(), layout.End, last.allotment})
		}
	}
	if slices.ContainsFunc(crashes, func(c crash) bool { return c.Run == run && c.From < position && position <= c.To }) {
		return Lost, nil
	}
	return Foreign, nil
}
