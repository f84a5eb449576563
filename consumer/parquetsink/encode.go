package parquetsink

import (
	"cmp"
	"context"
	"io"
	"runtime"
	"slices"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/lakerow"
)

const (
	// groupBytes is about how much of a draft makes a row group.
	groupBytes = 16 << 20
	// maxEncoders bounds the row groups of a file that are in memory at once.
	maxEncoders = 4
	// batchValues is about how many values go to the library at once.
	batchValues = 2048
)

// A group is the rows of one row group.
type group struct {
	spooled []extent
	tail    []byte

	out   *parquet.ConcurrentRowGroupWriter
	first event.Position // of the rows written; 0 if there are none
}

func (d *draft) groups() []*group {
	groups, size := []*group{{}}, 0
	for _, e := range d.spooled {
		if size >= groupBytes {
			groups, size = append(groups, &group{}), 0
		}
		last := groups[len(groups)-1]
		last.spooled, size = append(last.spooled, e), size+e.size
	}
	groups[len(groups)-1].tail = d.tail
	return groups
}

// encode writes a file of d's rows that come after a position, and returns that of the first.
func encode(ctx context.Context, to io.Writer, d *draft, from *spool, after event.Position) (first event.Position, err error) {
	fields := fieldsOf(d.schema)
	w := lakerow.NewWriter(to, lakerow.Schema(fields),
		parquet.KeyValueMetadata(footerKey, d.footer().String()),
		parquet.PageBufferSize(int(min(max(d.size, 4<<10), parquet.DefaultPageBufferSize))))
	for wave := range slices.Chunk(d.groups(), min(runtime.GOMAXPROCS(0), maxEncoders)) {
		var encoders errgroup.Group
		for _, g := range wave {
			g.out = w.BeginRowGroup()
			encoders.Go(func() error { return g.encode(ctx, newFiller(d.schema, fields), from, after) })
		}
		if err := encoders.Wait(); err != nil {
			return 0, err
		}
		for _, g := range wave {
			if _, err := g.out.Commit(); err != nil {
				return 0, err
			}
			g.out, first = nil, cmp.Or(first, g.first)
		}
	}
	return first, w.Close()
}

func (g *group) encode(ctx context.Context, f *filler, from *spool, after event.Position) (err error) {
	b := batch{filler: f, to: g.out.ColumnWriters(), after: after, columns: make([][]parquet.Value, len(f.fields)), row: make(parquet.Row, len(f.fields))}
	var rows []byte
	for _, e := range g.spooled {
		if rows, err = from.read(rows, e); err != nil {
			return err
		}
		if err := cmp.Or(b.write(rows), ctx.Err()); err != nil {
			return err
		}
	}
	if err := b.write(g.tail); err != nil {
		return err
	}
	g.first = b.first
	return g.out.Flush()
}

// A batch gathers values by column, as the library wants them.
type batch struct {
	*filler
	to           []*parquet.ColumnWriter
	after, first event.Position
	row          parquet.Row
	columns      [][]parquet.Value
}

func (b *batch) write(rows []byte) error {
	var r row
	for len(rows) > 0 {
		for n := max(batchValues/len(b.row), 16); n > 0 && len(rows) > 0; n-- {
			if rows = r.read(rows); r.position <= b.after {
				continue
			}
			b.first = cmp.Or(b.first, r.position)
			b.fill(b.row, &r)
			for i, v := range b.row {
				b.columns[i] = append(b.columns[i], v)
			}
		}
		for i, values := range b.columns {
			if _, err := b.to[i].WriteRowValues(values); err != nil {
				return err
			}
			b.columns[i] = values[:0]
		}
		b.reset()
	}
	return nil
}
