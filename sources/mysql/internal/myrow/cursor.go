package myrow

import "errors"

var errShort = errors.New("it is shorter than its contents")

// A cursor reads bytes from the binlog. Past their end it reads zeros and
// remembers that, so a decoder checks once.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) err() error {
	if c.short {
		return errShort
	}
	return nil
}

func (c *cursor) bytes(n int) []byte {
	if uint(n) > uint(len(c.rest)) {
		c.rest, c.short = nil, true
		return nil
	}
	b := c.rest[:n:n]
	c.rest = c.rest[n:]
	return b
}

// little reads a little-endian number of n bytes.
func (c *cursor) little(n int) (v uint64) {
	for i, b := range c.bytes(n) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

// big reads a big-endian number of n bytes.
func (c *cursor) big(n int) (v uint64) {
	for _, b := range c.bytes(n) {
		v = v<<8 | uint64(b)
	}
	return v
}

func (c *cursor) byte() int { return int(c.little(1)) }

// packed reads a length-encoded number.
func (c *cursor) packed() int {
	switch first := c.byte(); first {
	case 0xfc:
		return int(c.little(2))
	case 0xfd:
		return int(c.little(3))
	case 0xfe:
		return int(c.little(8))
	default:
		return first
	}
}

// part reads a length-encoded string, as a cursor.
func (c *cursor) part() *cursor { return &cursor{rest: c.bytes(c.packed())} }

func (c *cursor) more() bool { return len(c.rest) > 0 }
