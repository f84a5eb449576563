package parquetsink

import (
	"fmt"
	"os"
	"slices"
)

// A spool is a temporary file, made when it is first written. It has no name, so
// it goes with its process. Nothing in it must last: the log has the same rows.
type spool struct {
	dir  string
	file *os.File
	size int64
}

// An extent is a part of a spool.
type extent struct {
	offset int64
	size   int
}

// Write appends b.
func (s *spool) Write(b []byte) (n int, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, ".parquet-spool-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		n, err = s.file.Write(b)
	}
	if s.size += int64(n); err != nil {
		return n, fmt.Errorf("setting rows aside: %w", err)
	}
	return n, nil
}

// take moves d's tail to the spool.
func (s *spool) take(d *draft) error {
	if len(d.tail) == 0 {
		return nil
	}
	d.spooled = append(d.spooled, extent{s.size, len(d.tail)})
	_, err := s.Write(d.tail)
	d.tail = d.tail[:0]
	return err
}

// read returns the bytes of e in buffer. Several may read at once.
func (s *spool) read(buffer []byte, e extent) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], e.size)[:e.size]
	_, err := s.file.ReadAt(buffer, e.offset)
	return buffer, err
}

func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close() // what it held is not wanted
	}
	s.file, s.size = nil, 0
}
