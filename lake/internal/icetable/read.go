package icetable

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/internal/codec/lakerow"
)

// readBytes is how much a reader asks for at once, shared among its columns.
const readBytes, minReadBytes = 8 << 20, 64 << 10

// A Reader reads some fields of a file that anyone may have written, under any of the
// table's schemas. It finds them by their ids, and gives them their present types.
type Reader struct {
	location string
	groups   []parquet.RowGroup // those that it has not passed
	start    int64              // the position of the first of those
	columns  []column
}

type column struct {
	field *lakerow.Field
	want  parquet.Type
	index int // in the file, or -1

	pages  parquet.Pages // nil until the row group is read
	seeks  bool
	values []parquet.Value // of one page
	first  int64           // the position of values[0] in the row group
}

// Open returns a reader of a file that is finished.
func (t *Table) Open(ctx context.Context, f *DataFile, fields []lakerow.Field) (*Reader, error) {
	return t.open(ctx, f.stored, fields)
}

func (t *Table) open(ctx context.Context, stored iceberg.DataFile, fields []lakerow.Field) (*Reader, error) {
	location, size := stored.FilePath(), stored.FileSizeBytes()
	file, err := parquet.OpenFile(t.lake.Files.Section(ctx, location, size), size,
		parquet.SkipBloomFilters(true), parquet.SkipMagicBytes(true), parquet.ReadBufferSize(int(min(size, int64(max(readBytes/len(fields), minReadBytes))))))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	byID := map[int]*parquet.Column{}
	for _, c := range file.Root().Columns() {
		byID[c.ID()] = c
	}
	if byID[0] != nil || file.NumRows() != stored.Count() {
		return nil, fmt.Errorf("%w %s, which lacks field ids or rows", ErrUnreadable, location)
	}
	r := &Reader{location: location, groups: file.RowGroups(), columns: make([]column, len(fields))}
	for i, node := range lakerow.Schema(fields).Fields() {
		r.columns[i] = column{field: &fields[i], want: node.Type(), index: -1}
		if c := byID[fields[i].ID]; c != nil {
			if !c.Leaf() || !r.columns[i].takes(c.Type().Kind()) {
				return nil, fmt.Errorf("%w %s, whose column %q has another type", ErrUnreadable, location, c.Name())
			}
			r.columns[i].index = c.Index()
		}
	}
	return r, nil
}

// Read fills row with the one at a position, which is not before the last that was
// read. The values stay valid.
func (r *Reader) Read(row parquet.Row, position int64) error {
	for position >= r.start+r.groups[0].NumRows() {
		r.start, r.groups = r.start+r.groups[0].NumRows(), r.groups[1:]
		for i := range r.columns {
			c := &r.columns[i]
			c.pages, c.values, c.first = nil, c.values[:0], 0
		}
	}
	position -= r.start
	for i := range r.columns {
		c, v := &r.columns[i], parquet.Value{}
		if c.index >= 0 {
			for position >= c.first+int64(len(c.values)) {
				if err := c.nextPage(r.groups[0], position); err != nil {
					return fmt.Errorf("%s, column %q: %w", r.location, c.field.Name, err)
				}
			}
			v = c.widen(c.values[position-c.first])
		}
		row[i] = c.field.At(i, v)
	}
	return nil
}

// nextPage moves towards a position. It releases no page, since rows point into them.
func (c *column) nextPage(group parquet.RowGroup, position int64) error {
	if c.pages == nil {
		chunk := group.ColumnChunks()[c.index]
		_, unindexed := chunk.OffsetIndex()
		c.pages, c.seeks = chunk.Pages(), unindexed == nil
	}
	if c.first += int64(len(c.values)); c.seeks && position > c.first {
		if err := c.pages.SeekToRow(position); err != nil {
			return err
		}
		c.first = position
	}
	page, err := c.pages.ReadPage()
	if err != nil {
		return err
	}
	c.values = slices.Grow(c.values[:0], int(page.NumValues()))[:page.NumValues()]
	for values, rest := page.Values(), c.values; len(rest) > 0; {
		n, err := values.ReadValues(rest)
		if rest = rest[n:]; err != nil && (len(rest) > 0 || !errors.Is(err, io.EOF)) {
			return err
		}
	}
	return nil
}

func (c *column) takes(kind parquet.Kind) bool {
	switch c.field.Type.Kind {
	case lakerow.Long:
		return kind == parquet.Int32 || kind == parquet.Int64
	case lakerow.Double:
		return kind == parquet.Float || kind == parquet.Double
	case lakerow.Decimal:
		return kind == parquet.Int32 || kind == parquet.Int64 || kind == parquet.FixedLenByteArray || kind == parquet.ByteArray
	}
	return kind == c.want.Kind()
}

func (c *column) widen(v parquet.Value) parquet.Value {
	switch kind := v.Kind(); {
	case v.IsNull(), kind == c.want.Kind() && (kind != parquet.FixedLenByteArray || len(v.ByteArray()) == c.want.Length()):
		return v
	case kind == parquet.Float:
		return parquet.DoubleValue(float64(v.Float()))
	}
	// An integer or a decimal, by way of 16 bytes in two's complement.
	var digits []byte
	switch v.Kind() {
	case parquet.Int32:
		digits = binary.BigEndian.AppendUint32(nil, v.Uint32())
	case parquet.Int64:
		digits = binary.BigEndian.AppendUint64(nil, v.Uint64())
	default:
		digits = v.ByteArray()
	}
	wide := make([]byte, max(16, len(digits)))
	for i := range wide {
		if len(digits) > 0 && digits[0] >= 0x80 {
			wide[i] = 0xFF
		}
	}
	copy(wide[len(wide)-len(digits):], digits)
	switch low := int64(binary.BigEndian.Uint64(wide[len(wide)-8:])); c.want.Kind() {
	case parquet.Int32:
		return parquet.Int32Value(int32(low))
	case parquet.Int64:
		return parquet.Int64Value(low)
	}
	return parquet.FixedLenByteArrayValue(wide[len(wide)-c.want.Length():])
}
