package wal

import (
	"errors"
	"io"
	"io/fs"

	"github.com/walrill/walrill/internal/base/vfs"
)

// segmentFile is a segment open for reading, by one goroutine at a time.
type segmentFile struct {
	header
	file       vfs.File        // it reads as a plain one
	compressed *compressedFile // the same, or nil
	path       string
	run        string
}

// openSegment opens the segment at base, which may be moving to cdc/.
func (d Dir) openSegment(id logID, base uint64) (*segmentFile, error) {
	seg, err := d.openSegmentAt(d.segmentPath(openDir, base), id, base)
	if errors.Is(err, fs.ErrNotExist) {
		return d.openSegmentAt(d.segmentPath(sealedDir, base), id, base)
	}
	return seg, err
}

func (d Dir) openSegmentAt(path string, id logID, base uint64) (*segmentFile, error) {
	file, err := d.fs.Open(path)
	if err != nil {
		return nil, err
	}
	h, err := readHeader(file, path, id, base)
	if err != nil {
		vfs.Release(file)
		return nil, err
	}
	seg := &segmentFile{header: h.Segment, file: file, path: path, run: h.Segment.Run.String()}
	if h.Length > 0 {
		seg.compressed = &compressedFile{File: file, compressedHeader: h}
		seg.file = seg.compressed
	}
	return seg, nil
}

// reaches reports whether the segment may have bytes up to position.
func (s *segmentFile) reaches(position uint64) bool {
	if s.compressed != nil {
		return position <= s.Base+uint64(s.compressed.Length)
	}
	_, err := s.file.ReadAt(make([]byte, 1), s.offset(position)-1)
	return !errors.Is(err, io.EOF)
}

// locate returns where in the file the frame at position is, or its block.
func (s *segmentFile) locate(position uint64) int64 {
	if s.compressed == nil {
		return s.offset(position)
	}
	from, _, _ := s.compressed.bounds(compressedHeaderSize, int64(position-s.Base)) // it is for a message
	return from
}
