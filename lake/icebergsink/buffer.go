package icebergsink

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

// chunkBytes is the most that a buffer allocates for rows that are yet to come.
const chunkBytes = 256 << 10

var chunks sync.Pool

// A buffer has a table's latest changes, as JSON. Most of a busy row's are never converted.
type buffer struct {
	ops     []op
	chunk   []byte // its spare capacity takes the next row
	pooled  []*[chunkBytes]byte
	size    int
	removes bool // some op does
}

// An op puts or removes a row. An update that changes the key is one of each.
type op struct {
	key     keyindex.Key // in a table with no key, set only if it is needed
	row     []byte       // a removal has one only in a table with no key
	detail  *detail
	serial  uint32 // of its change, in the buffer
	removes bool
}

// A detail is what few ops have.
type detail struct {
	verbatim []event.Verbatim // of row, as event.ImageAfter
	// kept names the columns that row lacks. They have the values of the row that had
	// the key from. If expected, it is a loss that there is none.
	kept     []string
	from     keyindex.Key
	expected bool
}

// An image is a row, or part of one.
type image struct {
	json     []byte
	verbatim []event.Verbatim // as event.ImageAfter
}

func imageOf(c *event.Change, which event.Image) image {
	i := image{json: [...][]byte{event.ImageAfter: c.After, event.ImageBefore: c.Before, event.ImageKey: c.Key}[which]}
	for _, v := range c.Verbatim {
		if v.Image == which {
			i.verbatim = append(i.verbatim, event.Verbatim{Column: v.Column, Text: bytes.Clone(v.Text)})
		}
	}
	return i
}

func (o *op) image() image {
	if o.detail == nil {
		return image{json: o.row}
	}
	return image{o.row, o.detail.verbatim}
}

func (o *op) kept() []string {
	if o.detail == nil {
		return nil
	}
	return o.detail.kept
}

// filled returns i with those of the columns that it lacks and other has.
func (i image) filled(columns []string, other image) image {
	var object []byte
	for _, name := range columns {
		value := rowkey.Field(other.json, []byte(name))
		if value == nil || rowkey.Field(i.json, []byte(name)) != nil {
			continue
		}
		object = appendMember(object, name, value)
		if at := slices.IndexFunc(other.verbatim, func(v event.Verbatim) bool { return v.Column == name }); at >= 0 {
			i.verbatim = append(slices.Clip(i.verbatim), other.verbatim[at])
		}
	}
	if object != nil {
		_ = jsonx.Fields(i.json, func(name, value []byte) error { // it is an object, or empty
			object = appendMember(object, string(name), value)
			return nil
		})
		i.json = append(object, '}')
	}
	return i
}

func (b *buffer) push(o op, row image) {
	if len(row.json) > cap(b.chunk)-len(b.chunk) {
		if size := max(len(row.json), min(b.size, chunkBytes)); size != chunkBytes {
			b.chunk = make([]byte, 0, size)
		} else {
			pooled, ok := chunks.Get().(*[chunkBytes]byte)
			if !ok {
				pooled = new([chunkBytes]byte)
			}
			b.chunk, b.pooled = pooled[:0], append(b.pooled, pooled)
		}
	}
	start := len(b.chunk)
	b.chunk = append(b.chunk, row.json...)
	o.row = b.chunk[start:]
	if row.verbatim != nil {
		o.detail = cmp.Or(o.detail, new(detail))
		o.detail.verbatim = row.verbatim
	}
	if b.size += len(o.row) + int(unsafe.Sizeof(o)); o.detail != nil {
		b.size += int(unsafe.Sizeof(*o.detail)) + len(o.detail.kept)*int(unsafe.Sizeof(""))
		for _, v := range row.verbatim {
			b.size += len(v.Text)
		}
	}
	b.ops, b.removes = append(b.ops, o), b.removes || o.removes
}

// reset empties the buffer, and keeps room for as many ops.
func (b *buffer) reset() {
	for _, chunk := range b.pooled {
		chunks.Put(chunk)
	}
	clear(b.ops)
	*b = buffer{ops: b.ops[:0]}
}

func (b *buffer) add(l *layout, e *event.Event) (err error) {
	c := &e.Change
	if e.Source == "" || l.Document {
		if c, err = l.conform(e); err != nil {
			return consumer.Permanent(err)
		}
	}
	if len(l.Key) == 0 {
		return consumer.Permanent(b.addKeyless(l, c))
	}
	return consumer.Permanent(b.addKeyed(l, c, e.Source != ""))
}

func (b *buffer) addKeyless(l *layout, c *event.Change) error {
	before := imageOf(c, event.ImageBefore)
	if c.Op == event.Update || c.Op == event.Delete {
		if len(c.Before) == 0 {
			return errors.New("the table has no key, and the change does not say what the row was")
		}
		b.push(op{removes: true}, before)
	}
	if c.Op != event.Delete {
		b.push(op{}, imageOf(c, event.ImageAfter).filled(l.keptBy(c), before))
	}
	return nil
}

func (b *buffer) addKeyed(l *layout, c *event.Change, fromSource bool) (err error) {
	o := op{serial: uint32(len(b.ops))}
	if len(c.Key) == 0 {
		return errors.New("the change has no key")
	}
	if o.key, err = l.keyOf(c.Key, event.ImageKey, c.Verbatim); err != nil {
		return err
	}
	if c.Op == event.Delete {
		o.removes = true
		b.push(o, image{})
		return nil
	}
	from := o.key
	if c.Op == event.Update && len(c.Before) > 0 && (len(c.Verbatim) > 0 || rowkey.Moved(c)) {
		old := imageOf(c, event.ImageBefore).filled(l.keyColumns(), imageOf(c, event.ImageKey))
		if from, err = l.keyOf(old.json, event.ImageAfter, old.verbatim); err != nil {
			return err
		} else if from != o.key {
			b.push(op{key: from, serial: o.serial, removes: true}, image{})
		}
	}
	row := imageOf(c, event.ImageAfter)
	if kept := l.keptBy(c); len(kept) > 0 {
		key := l.keyColumns()
		row = row.filled(key, imageOf(c, event.ImageKey))
		if kept = slices.DeleteFunc(slices.Clone(kept), func(name string) bool { return slices.Contains(key, name) }); len(kept) > 0 {
			o.detail = &detail{kept: kept, from: from, expected: fromSource && c.Op == event.Update && len(c.Unchanged) > 0}
		}
	}
	b.push(o, row)
	return nil
}

func (l *layout) keyColumns() (names []string) {
	for _, f := range l.key.fields[:len(l.Key)] {
		names = append(names, f.Name)
	}
	return names
}

// keptBy returns the columns that keep their values.
func (l *layout) keptBy(c *event.Change) (kept []string) {
	if c.Schema == nil || !c.Schema.Sparse || l.Document {
		return c.Unchanged
	} else if jsonx.Values(l.values, c.After, l.labels) {
		return nil
	}
	for _, col := range l.Columns {
		if rowkey.Field(c.After, []byte(col.Name)) == nil {
			kept = append(kept, col.Name)
		}
	}
	return kept
}
