package wal

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

// Identity returns the log's ID, gaps and crashes, for an archive to keep.
func (l *Log) Identity() []byte { return l.manifest.identity() }

// NewIdentity returns the ID and the identity of a new log.
func NewIdentity() (id string, identity []byte) {
	var m manifest
	_, _ = rand.Read(m.ID[:]) // it never fails
	return m.ID.String(), m.identity()
}

func (m manifest) identity() []byte {
	m.Gaps, m.Restore = rooted("", m.Gaps), ""
	data, _ := json.Marshal(m) // plain data, which cannot fail
	return data
}

func parseIdentity(data []byte) (m manifest, err error) {
	if json.Unmarshal(data, &m) != nil {
		err = fmt.Errorf("%w: the archive does not say which log it holds", format.ErrCorrupt)
	}
	return m, err
}

func (h *header) exported() Segment {
	return Segment{binary.BigEndian.Uint64(h.Run[:]), h.Base, h.Previous, h.Salt}
}

func (s Segment) header(id logID) header {
	h := header{Log: id, Base: s.Base, Previous: s.Previous, Salt: s.Salt}
	binary.BigEndian.PutUint64(h.Run[:], s.Run)
	return h
}

// RunName returns the segment's run as Recognize takes it.
func (s Segment) RunName() string { return s.header(logID{}).Run.String() }

// Export passes visit the frames between two durable positions, in stretches
// that are read into buf, and leaves out the gaps. So a frame of any size needs
// no more memory. What visit got is intact only if Export returns nil.
func (l *Log) Export(from, to uint64, buf []byte, visit func(Stretch) error) error {
	layout, _ := l.Layout()
	if from < layout.Local {
		return trimmedError(from, layout.Local)
	}
	for _, e := range layout.Segments[layout.Segments.after(from):] {
		if e.Base >= to {
			break
		}
		at, end := max(from, e.Base), min(to, e.End)
		for _, gap := range l.manifest.Gaps {
			if gap.To <= at || gap.From >= end {
				continue
			}
			if err := l.export(e.Base, at, gap.From, buf, visit); err != nil {
				return err
			}
			at = gap.To
		}
		if err := l.export(e.Base, at, end, buf, visit); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) export(base, from, to uint64, buf []byte, visit func(Stretch) error) error {
	if from >= to {
		return nil
	}
	seg, err := l.shared.openSegment(l.manifest.ID, base)
	if err != nil {
		return err
	}
	defer vfs.Release(seg.file)
	var v verifier
	for at := from; at < to; {
		s := Stretch{seg.exported(), at, buf[:min(uint64(len(buf)), to-at)]}
		_, err := seg.file.ReadAt(s.Frames, seg.offset(at))
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if at = s.End(); err != nil || !v.take(&s) || at == to && v.left > 0 {
			bad := max(from, v.frame)
			return &Damage{File: seg.path, Offset: seg.locate(bad), From: bad, Reason: "a frame fails its checksum"}
		}
		if err := visit(s); err != nil {
			return err
		}
	}
	return nil
}

// A verifier checks frames that come in stretches, each a multiple of frameAlign long.
type verifier struct {
	frame     uint64 // the position of the last one begun
	left      int    // its bytes that have yet to come
	sum, want uint32
}

// take reports whether all is well up to the end of the next stretch.
func (v *verifier) take(s *Stretch) bool {
	for rest := s.Frames; len(rest) > 0; {
		if v.left == 0 {
			v.frame = s.End() - uint64(len(rest))
			size := claimedSize(rest)
			if size == 0 {
				return false
			}
			v.sum = frameChecksum(s.Salt, v.frame-s.Base, binary.LittleEndian.Uint32(rest), rest[:frameHeader])
			v.want, v.left, rest = binary.LittleEndian.Uint32(rest[4:]), size-frameHeader, rest[frameHeader:]
		}
		n := min(v.left, len(rest))
		v.sum, v.left, rest = crc32.Update(v.sum, castagnoli, rest[:n]), v.left-n, rest[n:]
		if v.left == 0 && v.sum != v.want {
			return false
		}
	}
	return true
}
