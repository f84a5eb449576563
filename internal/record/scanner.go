package record

import (
	"encoding/binary"
	"time"
)

// A scanner reads the fields of a record. Its first failure sticks, and every
// later read gives zero, so that callers check once.
type scanner struct {
	buf []byte
	at  int
	bad bool
}

func (s *scanner) fail() { s.at, s.bad = len(s.buf), true }

func (s *scanner) byte() byte {
	if s.at >= len(s.buf) {
		s.bad = true
		return 0
	}
	s.at++
	return s.buf[s.at-1]
}

func (s *scanner) uint() uint64 {
	if s.at < len(s.buf) && s.buf[s.at] < 0x80 {
		s.at++
		return uint64(s.buf[s.at-1])
	}
	v, n := binary.Uvarint(s.buf[s.at:])
	if n <= 0 {
		s.fail()
		return 0
	}
	s.at += n
	return v
}

// count reads the number of items that follow, each of at least one byte.
func (s *scanner) count() int {
	n := s.uint()
	if n > uint64(len(s.buf)-s.at) {
		s.fail()
		return 0
	}
	return int(n)
}

// str reads a string in place. It has no spare capacity, so that a consumer's
// append cannot run into the next field.
func (s *scanner) str() []byte {
	n := s.count()
	if n == 0 {
		return nil
	}
	s.at += n
	return s.buf[s.at-n : s.at : s.at]
}

// quick is str for a string of under 128 bytes, in a form that is inlined. It
// reads nothing, and reports false, if the string is longer or malformed.
func (s *scanner) quick(to *[]byte) bool {
	rest := s.buf[s.at:]
	if len(rest) == 0 || int(rest[0]) >= min(len(rest), 0x80) {
		return false
	}
	end := int(rest[0]) + 1
	if s.at += end; end > 1 {
		*to = rest[1:end:end]
	}
	return true
}

func (s *scanner) strs(text func([]byte) string) []string {
	var list []string
	for range s.count() {
		list = append(list, text(s.str()))
	}
	return list
}

func (s *scanner) time() time.Time {
	return time.Unix(int64(s.uint()), int64(s.uint())).UTC()
}
