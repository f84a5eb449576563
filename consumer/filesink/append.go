package filesink

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

// commit makes the journal's lines p permanent, with cursor, and appends
// them to whatever file has the sink's path now.
func (s *Sink) commit(cursor event.Cursor, p pending) (err error) {
	f, err := s.open(s.path, os.O_APPEND)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := s.checkMark(f); err != nil {
		return err
	}
	switch {
	case info.Size() == 0:
		s.journal.since = time.Time{}
	case s.packer != nil:
		err = s.checkPacked(f)
	case s.journal.last.Cursor == "":
		err = s.checkFirst(f, info.Size(), p)
	}
	if err != nil {
		return err
	}
	if s.journal.since.IsZero() {
		s.journal.since = time.Now()
	}
	p.Inode, p.Offset, p.Lead = inode(info), info.Size(), 0
	if p.Offset > 0 && s.packer == nil {
		var last [1]byte
		if _, err := f.ReadAt(last[:], p.Offset-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			p.Lead = 1
		}
	}
	if err := s.journal.save(cursor, &p); err != nil {
		return err
	}
	return s.finish(f, p.From-p.Lead)
}

// finish appends the pending lines that start at from, and records that.
func (s *Sink) finish(f file, from int64) error {
	j := s.journal
	size := j.last.Pending.Size
	for from < size {
		if err := s.loadLines(from, size); err != nil {
			return err
		}
		if _, err := f.Write(s.lines); err != nil {
			return err
		}
		from += int64(len(s.lines))
	}
	s.lines = s.lines[:0]
	if err := f.Sync(); err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if j.mark, err = markAt(f, inode(info), info.Size()); err != nil {
		return err
	}
	if err := j.save(j.last.Cursor, nil); err != nil || size <= keptRoom {
		return err
	}
	return j.file.Truncate(linesAt)
}

// loadLines reads the next of the journal's lines into s.lines. They are whole, so
// that a reader or a kill between writes finds no part.
func (s *Sink) loadLines(from, to int64) error {
	for n := int64(chunkSize); ; n *= 2 {
		s.lines = append(s.lines[:0], make([]byte, min(n, to-from))...)
		if _, err := s.journal.file.ReadAt(s.lines, linesAt+from); err != nil {
			return err
		}
		if end := bytes.LastIndexByte(s.lines, '\n'); end >= 0 {
			s.lines = s.lines[:end+1]
			return nil
		}
		if n >= min(wholeLine, to-from) {
			return nil
		}
	}
}

// fix completes an append that a crash or an error cut short.
func (s *Sink) fix() (err error) {
	j := s.journal
	// The record may be from a process that died before it could sync.
	if err := j.file.Sync(); err != nil || j.last.Pending == nil {
		return err
	}
	p := *j.last.Pending
	f, err := s.open(findRenamed(s.path, p.Inode), os.O_APPEND)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// The content decides, not the inode: a directory may have been copied,
	// and a removed file's number is used again.
	tail, err := compare(io.NewSectionReader(f, p.Offset, max(0, info.Size()-p.Offset)), j.lines(p.From-p.Lead, p.Size))
	if err != nil {
		return err
	}
	if tail.foreign && s.packer != nil {
		if tail.lines = tail.same; p.From+tail.same < p.Size {
			return consumer.Fatal(fmt.Errorf("another program has appended after a crash, and it may not be readable past byte %d; cut it to that length", p.Offset))
		}
	}
	if tail.foreign || tail.same == 0 && info.Size() <= p.Offset {
		p.From += max(0, tail.lines-p.Lead)
		return errors.Join(f.Sync(), s.commit(j.last.Cursor, p))
	}
	if err := f.Truncate(p.Offset + tail.same); err != nil {
		return err
	}
	return s.finish(f, p.From-p.Lead+tail.same)
}

// A likeness is how far the end of a file agrees with what was meant for it.
type likeness struct {
	same    int64 // the bytes that agree from the start
	lines   int64 // those of them that are whole lines
	foreign bool  // it holds something besides our bytes and a power cut's zeros
}

func compare(have, want io.Reader) (l likeness, err error) {
	h, w := bufio.NewReader(have), bufio.NewReader(want)
	for i := int64(0); ; i++ {
		got, err := h.ReadByte()
		if err != nil {
			return l, ignoreEOF(err)
		}
		meant, err := w.ReadByte()
		if err != nil || got != meant && got != 0 {
			l.foreign = true
			return l, ignoreEOF(err)
		}
		if got == meant && l.same == i {
			if l.same++; got == '\n' {
				l.lines = l.same
			}
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
