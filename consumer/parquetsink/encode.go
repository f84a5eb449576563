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
	batchValues = 1024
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
	b := newBatch(f, g.out.ColumnWriters(), after)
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

// A batch gathers rows, and hands them to the library by column.
type batch struct {
	*filler
	to           []*parquet.ColumnWriter
	after, first event.Position
	rows         []parquet.Value // one after another
	column       []parquet.Value
}

func newBatch(f *filler, to []*parquet.ColumnWriter, after event.Position) *batch {
	rows := max(batchValues/len(to), 16)
	return &batch{filler: f, to: to, after: after, rows: make([]parquet.Value, rows*len(to)), column: make([]parquet.Value, rows)}
}

func (b *batch) write(encoded []byte) error {
	var r row
	for width := len(b.to); len(encoded) > 0; b.reset() {
		n := 0
		for n < len(b.column) && len(encoded) > 0 {
			if encoded = r.read(encoded); r.position > b.after {
				b.first = cmp.Or(b.first, r.position)
				b.fill(b.rows[n*width:][:width], &r)
				n++
			}
		}
		for i, to := range b.to {
			for j := range n {
				b.column[j] = b.rows[j*width+i]
			}
			if _, err := to.WriteRowValues(b.column[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}
