package icetable

import (
	"context"
	"io"
	"os"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/internal/codec/lakerow"
)

const (
	// fileBytes is the size at which a data file is full.
	fileBytes = 128 << 20
	// groupBytes is the size of a row group, which is in the heap until it is whole.
	groupBytes = 16 << 20
	// batchValues and batchBytes end the rows that are handed to the encoder at once.
	batchValues, batchBytes = 32 << 10, 1 << 20
	// maxBoundBytes keeps long values out of the manifests.
	maxBoundBytes = 64
)

// A Writer writes a data file, on the local disk until it is finished. It encodes one
// batch of rows in the background while it takes the next.
type Writer struct {
	File *DataFile

	table   *Table
	fields  []lakerow.Field
	scratch *os.File
	size    int64 // roughly, and without the last two batches
	filling batch
	// borrowing lists the fields whose values point to the caller's bytes.
	borrowing []int

	// These are the background's, until it has been waited for.
	background errgroup.Group
	encoder    *lakerow.Writer
	encoding   batch
	flushed    int64 // the size at the end of the last row group
}

type batch struct {
	rows   []parquet.Row
	values []parquet.Value // of rows
	bytes  []byte          // of those values
}

// NewWriter starts a data file for the next commit.
func (t *Table) NewWriter(fields []lakerow.Field) (*Writer, error) {
	return t.newWriter(".parquet", fields)
}

func (t *Table) newWriter(suffix string, fields []lakerow.Field, options ...parquet.WriterOption) (*Writer, error) {
	scratch, err := t.lake.scratchFile()
	if err != nil {
		return nil, err
	}
	schema := lakerow.Schema(fields)
	w := &Writer{
		File: newDataFile(t.newLocation(dataFolder, suffix)), table: t, fields: fields, scratch: scratch,
		encoder: lakerow.NewWriter(scratch, schema, options...),
	}
	for i, f := range schema.Fields() {
		if kind := f.Type().Kind(); kind == parquet.ByteArray || kind == parquet.FixedLenByteArray {
			w.borrowing = append(w.borrowing, i)
		}
	}
	return w, nil
}

// Write adds a row, and keeps none of its bytes.
func (w *Writer) Write(row parquet.Row) error {
	b := &w.filling
	start, large := len(b.values), false
	b.values = append(b.values, row...)
	for _, i := range w.borrowing {
		v := &row[i]
		if v.IsNull() {
			continue
		}
		if content, at := v.ByteArray(), len(b.bytes); at+len(content) > 2*batchBytes {
			large = true // it is encoded before this call returns
		} else {
			b.bytes = append(b.bytes, content...)
			b.values[start+i] = v.Kind().Value(b.bytes[at:]).Level(0, v.DefinitionLevel(), i)
		}
	}
	w.File.Rows++
	switch b.rows = append(b.rows, b.values[start:]); {
	case large:
		return w.drain()
	case len(b.values) >= batchValues || len(b.bytes) >= batchBytes:
		return w.handOver()
	}
	return nil
}

func (w *Writer) handOver() error {
	if err := w.background.Wait(); err != nil {
		return err
	}
	w.size, w.filling, w.encoding = w.encoder.Size(), w.encoding, w.filling
	w.background.Go(w.encode)
	return nil
}

func (w *Writer) drain() error {
	if err := w.handOver(); err != nil {
		return err
	}
	return w.background.Wait()
}

func (w *Writer) encode() error {
	b := &w.encoding
	_, err := w.encoder.WriteRows(b.rows)
	clear(b.values)
	b.rows, b.values, b.bytes = b.rows[:0], b.values[:0], b.bytes[:0]
	if err == nil && w.encoder.Size()-w.flushed >= groupBytes {
		err = w.encoder.Flush()
		w.flushed = w.encoder.Size()
	}
	return err
}

// Full reports whether it is time for another file.
func (w *Writer) Full() bool { return w.size >= fileBytes }

// Finish stores the file, which may then be read and committed.
func (w *Writer) Finish(ctx context.Context) error {
	b, err := w.upload(ctx, iceberg.EntryContentData)
	if err == nil {
		w.File.stored = b.Build()
	}
	return err
}

// Close frees the local copy.
func (w *Writer) Close() {
	_ = w.background.Wait()
	_ = w.scratch.Close()
}

func (w *Writer) upload(ctx context.Context, content iceberg.ManifestEntryContent) (*iceberg.DataFileBuilder, error) {
	if err := w.drain(); err != nil {
		return nil, err
	}
	if err := w.encoder.Close(); err != nil {
		return nil, err
	}
	size, err := w.scratch.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil, err
	}
	file, err := parquet.OpenFile(w.scratch, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	b, err := iceberg.NewDataFileBuilder(w.table.Metadata.PartitionSpec(), content, w.File.Location, iceberg.ParquetFile, nil, nil, nil, w.File.Rows, size)
	if err != nil {
		return nil, err
	}
	describe(b, file, w.fields)
	return b, w.table.lake.Files.Put(ctx, w.File.Location, io.NewSectionReader(w.scratch, 0, size))
}

// describe gives readers what they need to pass a file over.
func describe(b *iceberg.DataFileBuilder, file *parquet.File, fields []lakerow.Field) {
	values, nulls, lower, upper := map[int]int64{}, map[int]int64{}, map[int][]byte{}, map[int][]byte{}
	for i, f := range fields {
		var least, greatest parquet.Value
		// Iceberg and Parquet write and order the bounds of the other kinds alike.
		kind := f.Type.Kind
		bounded := kind != lakerow.Float && kind != lakerow.Double && kind != lakerow.Decimal && kind != lakerow.UUID
		for _, group := range file.RowGroups() {
			chunk := group.ColumnChunks()[i].(*parquet.FileColumnChunk)
			values[f.ID] += chunk.NumValues()
			nulls[f.ID] += chunk.NullCount()
			low, high, ok := chunk.Bounds()
			if !ok {
				bounded = bounded && chunk.NullCount() == chunk.NumValues()
				continue
			}
			if least.IsNull() || chunk.Type().Compare(low, least) < 0 {
				least = low
			}
			if greatest.IsNull() || chunk.Type().Compare(high, greatest) > 0 {
				greatest = high
			}
		}
		if low, high := least.Bytes(), greatest.Bytes(); bounded && len(low) > 0 && max(len(low), len(high)) <= maxBoundBytes {
			lower[f.ID], upper[f.ID] = low, high
		}
	}
	b.ValueCounts(values).NullValueCounts(nulls).LowerBoundValues(lower).UpperBoundValues(upper)
}
