package parquetsink

import (
	"encoding/binary"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
)

// A draft is the rows of a file to be. They are of one table, day, schema and run.
type draft struct {
	day     int64
	schema  *event.Schema
	history event.History

	first, last stamp
	size        int64    // of all its rows
	spooled     []extent // its rows, each extent with whole ones
	tail        []byte   // the rows after those
	// ahead, in a large draft, encodes its rows as they come. It expects that all are wanted.
	ahead *encoder
}

func (d *draft) discard() {
	if d.ahead != nil {
		d.ahead.large.discard()
	}
}

// A stamp says where and when a change entered the log.
type stamp struct {
	position event.Position
	logged   time.Time
}

// A row is what a draft keeps of a change:
//
//	position:8 time:8 op:1 which:1 image before extra count:4 {column text}...
//
// Each of the last has its length in four bytes before it.
type row struct {
	position event.Position
	micros   int64
	op       event.Op
	which    event.Image // that image is
	image    []byte
	before   []byte
	// extra is the names of the unchanged columns as a JSON array, or with no schema the key.
	extra    []byte
	verbatim []event.Verbatim
}

var le = binary.LittleEndian

// appendEvent appends the rows of e, which happened at a time. An update that
// changes the key gets two, so that the old key's history ends too.
func appendEvent(dst []byte, e *event.Event, at time.Time) []byte {
	r := row{position: e.Position, micros: at.UnixMicro(), op: e.Op, image: e.After, before: e.Before, verbatim: e.Verbatim}
	switch {
	case e.Schema == nil:
		r.extra = e.Key
	case e.Op == event.Delete && len(e.Before) > 0:
		r.which, r.image, r.before = event.ImageBefore, e.Before, nil
	case e.Op == event.Delete:
		r.which, r.image = event.ImageKey, e.Key
	case e.Op == event.Truncate:
	default:
		if rowkey.Moved(&e.Change) {
			old := r
			old.op, old.which, old.image, old.before = event.Delete, event.ImageBefore, rowkey.Old(&e.Change), nil
			dst = old.append(dst)
		}
		r.extra = unchanged(e)
	}
	return r.append(dst)
}

// unchanged lists the columns whose values e leaves as they were.
func unchanged(e *event.Event) (list []byte) {
	add := func(name string) { list = jsonx.AppendString(append(list, ','), name) }
	if !e.Schema.Sparse {
		for _, name := range e.Unchanged {
			add(name)
		}
	} else {
		present := map[string]bool{}
		_ = jsonx.Fields(e.After, func(name, _ []byte) error { // what is no object has no columns
			present[string(name)] = true
			return nil
		})
		for i := range e.Schema.Columns {
			if name := e.Schema.Columns[i].Name; !present[name] {
				add(name)
			}
		}
	}
	if len(list) == 0 {
		return nil
	}
	list[0] = '['
	return append(list, ']')
}

func (r *row) append(dst []byte) []byte {
	dst = append(le.AppendUint64(le.AppendUint64(dst, uint64(r.position)), uint64(r.micros)), byte(r.op), byte(r.which))
	dst = appendSized(appendSized(appendSized(dst, r.image), r.before), r.extra)
	countAt := len(dst)
	dst = le.AppendUint32(dst, 0)
	for _, v := range r.verbatim {
		if v.Image == r.which {
			dst = appendSized(appendSized(dst, v.Column), v.Text)
			le.PutUint32(dst[countAt:], le.Uint32(dst[countAt:])+1)
		}
	}
	return dst
}

func appendSized[T string | []byte](dst []byte, b T) []byte {
	return append(le.AppendUint32(dst, uint32(len(b))), b...)
}

// read fills r from the start of b, and returns the rest.
func (r *row) read(b []byte) []byte {
	r.position, r.micros, r.op, r.which = event.Position(le.Uint64(b)), int64(le.Uint64(b[8:])), event.Op(b[16]), event.Image(b[17])
	r.image, b = cutSized(b[18:])
	r.before, b = cutSized(b)
	r.extra, b = cutSized(b)
	count := le.Uint32(b)
	b, r.verbatim = b[4:], r.verbatim[:0]
	for range count {
		var column, text []byte
		column, b = cutSized(b)
		text, b = cutSized(b)
		r.verbatim = append(r.verbatim, event.Verbatim{Image: r.which, Column: string(column), Text: text})
	}
	return b
}

func cutSized(b []byte) (value, rest []byte) {
	end := 4 + int(le.Uint32(b))
	return b[4:end], b[end:]
}
