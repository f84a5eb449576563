package filesink

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/walrill/walrill/consumer"
)

// A mark says how the file ended after the last append: Sum covers the markSize
// bytes before End. The content decides, since a directory may have been copied.
// The inode only finds a file that was renamed.
type mark struct {
	Inode uint64 `json:"inode"`
	End   int64  `json:"end"`
	Sum   uint32 `json:"sum"`
}

const markSize = 1024

func markAt(f io.ReaderAt, ino uint64, end int64) (mark, error) {
	tail := make([]byte, min(end, markSize))
	_, err := f.ReadAt(tail, end-int64(len(tail)))
	return mark{ino, end, checksum(0, tail)}, err
}

func (m mark) isIn(f io.ReaderAt) (bool, error) {
	now, err := markAt(f, m.Inode, m.End)
	return err == nil && now == m, ignoreEOF(err)
}

// checkMark refuses to go on in f, the file at the sink's path, if the lines so far
// are neither there nor in a file that was renamed. It clears the mark of such a one.
func (s *Sink) checkMark(f io.ReaderAt) error {
	m := s.journal.mark
	if m == (mark{}) {
		return nil
	}
	found, err := m.isIn(f)
	if found || err != nil {
		return err
	}
	if renamed, err := os.Open(findRenamed(s.path, m.Inode)); err == nil {
		found, _ = m.isIn(renamed) // unreadable is as good as gone
		_ = renamed.Close()
	}
	if !found && !s.rotated {
		return consumer.Fatal(fmt.Errorf("it was removed, cut or replaced, and the lines to come would be only a part; "+
			"if it is rotated on purpose, add rotated=true to the URL; to write all again, move it away and remove %s", s.journal.path))
	}
	s.journal.mark = mark{}
	return nil
}

// checkPath is checkMark for whatever has the sink's path now, if anything does.
func (s *Sink) checkPath() error {
	f, err := os.Open(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return s.checkMark(bytes.NewReader(nil))
	} else if err != nil {
		return err
	}
	return errors.Join(s.checkMark(f), f.Close())
}

// checkFirst refuses to start in a file that lines would spoil, or that has them
// already and has lost its journal.
func (s *Sink) checkFirst(f file, size int64, p pending) error {
	head := make([]byte, min(size, markSize))
	if _, err := f.ReadAt(head, 0); err != nil {
		return err
	}
	if bytes.IndexByte(head, 0) >= 0 {
		return consumer.Fatal(errors.New("it is not a text file, and lines would spoil it; name another file"))
	}
	first, err := bufio.NewReader(s.journal.lines(p.From, p.Size)).ReadBytes('\n')
	if ignoreEOF(err) != nil {
		return err
	}
	// A line too long for the buffer comes in pieces, and is not that one.
	held := bufio.NewReaderSize(io.NewSectionReader(f, 0, size), max(len(first), chunkSize))
	for {
		line, err := held.ReadSlice('\n')
		if bytes.Equal(line, first) {
			return consumer.Fatal(fmt.Errorf("it has these events already, and would get them twice; "+
				"move the journal that was beside it to %s, or to write all again move the file away", s.journal.path))
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return ignoreEOF(err)
		}
	}
}

// checkPacked is checkFirst for a compressed file. It holds at any time, since lines
// were once written as they are whatever the name.
func (s *Sink) checkPacked(f file) error {
	head := make([]byte, len(s.packer.Magic))
	switch _, err := f.ReadAt(head, 0); {
	case ignoreEOF(err) != nil:
		return err
	case string(head) != s.packer.Magic:
		return consumer.Fatal(fmt.Errorf("it is not a %s file, as its name promises; rename it, and lines go on in a new one", s.packer.Name))
	case s.journal.last.Cursor == "":
		return consumer.Fatal(fmt.Errorf("it is not empty, and may have these events already; "+
			"move the journal that was beside it to %s, or to write all again move the file away", s.journal.path))
	}
	return nil
}

// openJournal opens the file's journal. A symbolic link with none of its own has its target's.
func (s *Sink) openJournal() (*journal, error) {
	target, err := filepath.EvalSymlinks(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		target = s.path
	} else if err != nil {
		return nil, err
	}
	path, other := journalPath(s.path), journalPath(target)
	_, missing := os.Lstat(path)
	if _, err := os.Stat(other); err == nil && errors.Is(missing, fs.ErrNotExist) {
		path = other
	}
	f, err := s.open(path, 0)
	if err != nil {
		return nil, err
	}
	return &journal{file: f, path: path}, nil
}
