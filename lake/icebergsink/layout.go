package icebergsink

import (
	"encoding/binary"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/lakerow"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

// A layout converts the rows of a shape.
type layout struct {
	*shape
	whole projection
	// key has the columns that tell a row from the others: with no key, all of them.
	key     projection
	keyAt   []int  // where the fields of key are in whole
	keyName string // differs if the same row would have another keyindex.Key
	// integerLabel starts a key's image, if the key is one integer.
	integerLabel string

	labels  []string // what comes before each value in an image
	values  [][]byte
	encoded []byte
}

// A projection is some of a shape's columns, and then the field lakerow.Unfit.
type projection struct {
	fields []lakerow.Field
	codec  *lakerow.Codec
	row    parquet.Row
}

func project(fields []lakerow.Field) projection {
	return projection{fields, lakerow.NewCodec(fields, len(fields)-1), make(parquet.Row, len(fields))}
}

func newLayout(sh *shape) *layout {
	l := &layout{shape: sh, whole: project(sh.fields()), values: make([][]byte, len(sh.Columns))}
	for i, c := range sh.Columns {
		l.labels = append(l.labels, jsonx.Label(i, c.Name))
		if len(sh.Key) == 0 {
			l.keyAt = append(l.keyAt, i)
		}
	}
	for _, id := range sh.Key {
		l.keyAt = append(l.keyAt, sh.index(id))
	}
	var fields []lakerow.Field
	var parts []any
	l.keyAt = append(l.keyAt, len(sh.Columns))
	for _, i := range l.keyAt {
		f := l.whole.fields[i]
		fields, parts = append(fields, f), append(parts, f.ID, f.Type)
	}
	l.key, l.keyName = project(fields), digest(parts...)
	if f := fields[0]; len(sh.Key) == 1 && (f.Type.Kind == lakerow.Int || f.Type.Kind == lakerow.Long) {
		l.integerLabel = jsonx.Label(0, f.Name)
	}
	return l
}

// decode leaves an image in p.row, until the next call.
func (p *projection) decode(image []byte, which event.Image, verbatim []event.Verbatim) error {
	p.codec.Reset()
	return p.codec.Decode(p.row, image, which, verbatim)
}

// keyOf returns the key of an image that has at least the key's columns.
func (l *layout) keyOf(image []byte, which event.Image, verbatim []event.Verbatim) (keyindex.Key, error) {
	if v, ok := l.integerKey(image); ok && len(verbatim) == 0 {
		l.key.row[0], l.key.row[1] = v, parquet.Value{}
	} else if err := l.key.decode(image, which, verbatim); err != nil {
		return keyindex.Key{}, err
	}
	return l.keyOfRow(), nil
}

// integerKey is a quick way to read the commonest kind of key.
func (l *layout) integerKey(image []byte) (v parquet.Value, ok bool) {
	start := len(l.integerLabel)
	if start == 0 || len(image) <= start || string(image[:start]) != l.integerLabel {
		return v, false
	}
	n, err := strconv.ParseInt(string(image[start:len(image)-1]), 10, 64)
	if l.key.fields[0].Type.Kind == lakerow.Int {
		return parquet.Int32Value(int32(n)), err == nil && n == int64(int32(n))
	}
	return parquet.Int64Value(n), err == nil
}

// keyOfWhole returns the key of l.whole.row.
func (l *layout) keyOfWhole() keyindex.Key {
	for i, at := range l.keyAt {
		l.key.row[i] = l.whole.row[at]
	}
	return l.keyOfRow()
}

// What starts a value in a key's bytes.
const tagNull, tagValue, tagUnfit = 0, 1, 2

// keyOfRow returns the key of l.key.row. It goes by the values as they are stored, so it is
// the same for a change and for its row in a file. Integers keep their order, so the files of
// a table with a serial key have ranges of their own.
func (l *layout) keyOfRow() keyindex.Key {
	b, row := l.encoded[:0], l.key.row
	columns, unfit := row[:len(row)-1], row[len(row)-1]
	for _, v := range columns {
		switch {
		case v.IsNull():
			b = append(b, tagNull)
		case v.Kind() == parquet.Int32:
			b = binary.BigEndian.AppendUint32(append(b, tagValue), v.Uint32()^1<<31)
		case v.Kind() == parquet.Int64:
			b = binary.BigEndian.AppendUint64(append(b, tagValue), v.Uint64()^1<<63)
		case v.Kind() == parquet.ByteArray:
			b = appendSized(append(b, tagValue), v.ByteArray())
		default:
			b = v.AppendBytes(append(b, tagValue))
		}
	}
	for i := 0; i < len(columns) && !unfit.IsNull(); i++ {
		if raw := rowkey.Field(unfit.ByteArray(), []byte(l.key.fields[i].Label)); raw != nil {
			b = appendSized(binary.AppendUvarint(append(b, tagUnfit), uint64(i)), raw)
		}
	}
	l.encoded = b
	return keyindex.KeyOf(b)
}

func appendSized(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

// prune takes what dropped columns have left out of the field Unfit of l.whole.row.
func (l *layout) prune() error {
	last := len(l.Columns)
	if l.whole.row[last].IsNull() {
		return nil
	}
	var object []byte
	err := jsonx.Fields(l.whole.row[last].ByteArray(), func(label, value []byte) error {
		if slices.ContainsFunc(l.Columns, func(c column) bool { return c.Label == string(label) }) {
			object = appendMember(object, string(label), value)
		}
		return nil
	})
	var v parquet.Value
	if object != nil {
		v = parquet.ByteArrayValue(append(object, '}'))
	}
	l.whole.row[last] = l.whole.fields[last].At(last, v)
	return err
}

// appendMember adds to a JSON object that is not closed, or starts one.
func appendMember(object []byte, name string, value []byte) []byte {
	if len(object) == 0 {
		object = append(object, '{')
	} else {
		object = append(object, ',')
	}
	return append(append(jsonx.AppendString(object, name), ':'), value...)
}
