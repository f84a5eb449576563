package parquetsink

import (
	"bytes"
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
	// maxBackground bounds the row groups that are being encoded while more rows come.
	maxBackground = 4
	// batchValues is about how many values go to the library at once.
	batchValues = 1024
)

// An encoder makes a file of those rows of a draft that come after a position.
type encoder struct {
	draft  *draft
	from   *spool
	queue  *queue
	after  event.Position
	fields []lakerow.Field

	writer *lakerow.Writer
	small  bytes.Buffer // has the file, unless large does
	large  spool
	taken  int            // of the draft's extents, by row groups
	first  event.Position // of the rows written; 0 if there are none
}

func (s *Sink) newEncoder(d *draft, after event.Position) *encoder {
	e := &encoder{draft: d, from: &s.spool, queue: &s.queue, after: after, fields: fieldsOf(d.schema), large: spool{dir: s.spool.dir}}
	var to io.Writer = &e.small
	if d.size >= groupBytes {
		to = &e.large
	}
	e.writer = lakerow.NewWriter(to, lakerow.Schema(e.fields), parquet.PageBufferSize(int(min(max(d.size, 4<<10), parquet.DefaultPageBufferSize))))
	return e
}

// advance starts on each whole row group that the draft has in the spool.
func (e *encoder) advance(ctx context.Context) error {
	for end, size := e.taken, 0; end < len(e.draft.spooled) && ctx.Err() == nil; end++ {
		if size += e.draft.spooled[end].size; size < groupBytes {
			continue
		}
		if err := e.queue.add(e.nextGroup(end + 1)); err != nil {
			return err
		}
		size = 0
	}
	return ctx.Err()
}

// finish returns the file, which lasts until e.large is discarded.
func (e *encoder) finish(ctx context.Context) (*io.SectionReader, error) {
	if err := e.advance(ctx); err != nil {
		return nil, err
	}
	queued := e.taken > 0 // which no small draft is, so several may finish at once
	last := e.nextGroup(len(e.draft.spooled))
	last.tail = e.draft.tail
	err := last.encode()
	if err == nil && queued {
		err = e.queue.shorten(0)
	}
	if err == nil {
		err = last.commit()
	}
	if err != nil {
		return nil, err
	}
	e.writer.SetKeyValueMetadata(footerKey, e.draft.footer().String())
	if err = e.writer.Close(); e.large.file != nil {
		return io.NewSectionReader(e.large.file, 0, e.large.size), err
	}
	return io.NewSectionReader(bytes.NewReader(e.small.Bytes()), 0, int64(e.small.Len())), err
}

// A group is the rows of one row group.
type group struct {
	of      *encoder
	spooled []extent
	tail    []byte

	out        *parquet.ConcurrentRowGroupWriter
	batch      *batch
	background errgroup.Group
}

// nextGroup takes the draft's extents up to end.
func (e *encoder) nextGroup(end int) *group {
	g := &group{of: e, spooled: e.draft.spooled[e.taken:end], out: e.writer.BeginRowGroup()}
	g.batch, e.taken = newBatch(newFiller(e.draft.schema, e.fields), g.out.ColumnWriters(), e.after), end
	return g
}

func (g *group) encode() (err error) {
	var rows []byte
	for _, e := range g.spooled {
		if rows, err = g.of.from.read(rows, e); err != nil {
			return err
		}
		if err := g.batch.write(rows); err != nil {
			return err
		}
	}
	if err := g.batch.write(g.tail); err != nil {
		return err
	}
	return g.out.Flush()
}

// commit adds g to its file, once it is encoded.
func (g *group) commit() error {
	if err := g.background.Wait(); err != nil {
		return err
	}
	g.of.first = cmp.Or(g.of.first, g.batch.first)
	_, err := g.out.Commit()
	return err
}

// A queue has the row groups, of any files, that are being encoded. The oldest is first.
type queue []*group

func (q *queue) add(g *group) error {
	if err := q.shorten(min(runtime.GOMAXPROCS(0), maxBackground) - 1); err != nil {
		return err
	}
	g.background.Go(g.encode)
	*q = append(*q, g)
	return nil
}

// shorten commits all but the n youngest.
func (q *queue) shorten(n int) (err error) {
	for len(*q) > n && err == nil {
		err = (*q)[0].commit()
		*q = slices.Delete(*q, 0, 1)
	}
	return err
}

func (q *queue) abandon() {
	for _, g := range *q {
		_ = g.background.Wait() // nobody wants its rows
	}
	*q = nil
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
