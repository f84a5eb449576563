package lakerow

import (
	"bytes"
	"encoding/binary"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
)

// maxBoundBytes is the longest value that a footer gives as a column's least or greatest.
const maxBoundBytes = 1 << 10

// A Writer writes one file.
type Writer struct {
	*parquet.Writer
	out *diversion
}

// A diversion is a writer that can be swapped for another.
type diversion struct{ io.Writer }

// NewWriter returns a writer of files that every reader knows how to read: pages
// of version 1, plain values and zstd. The options override that.
func NewWriter(w io.Writer, schema *parquet.Schema, options ...parquet.WriterOption) *Writer {
	out := &diversion{w}
	return &Writer{out: out, Writer: parquet.NewWriter(out, append([]parquet.WriterOption{
		schema,
		parquet.Compression(pageCodec{&parquet.Zstd}),
		parquet.DataPageVersion(1),
		parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain),
		// They would put the least and greatest value, of any size, in each page's header.
		parquet.DataPageStatistics(false),
	}, options...)...)}
}

// Close ends the file. It leaves long bounds out of the footer, where parquet-go would
// repeat each column's least and greatest value whole, for every reader to load.
func (w *Writer) Close() error {
	if err := w.Flush(); err != nil {
		return err
	}
	var tail bytes.Buffer
	file := w.out.Writer
	w.out.Writer = &tail
	if err := w.Writer.Close(); err != nil {
		return err
	}
	metadata := w.File().Metadata()
	for _, group := range metadata.RowGroups {
		for i := range group.Columns {
			if s := &group.Columns[i].MetaData.Statistics; max(len(s.MinValue), len(s.MaxValue)) > maxBoundBytes {
				s.Min, s.Max, s.MinValue, s.MaxValue = nil, nil, nil, nil
			}
		}
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), metadata)
	if err != nil {
		return err
	}
	// A file ends with its footer, the length of that, and the magic number.
	const magic = "PAR1"
	end := tail.Len() - 4 - len(magic)
	tail.Truncate(end - int(binary.LittleEndian.Uint32(tail.Bytes()[end:])))
	tail.Write(append(binary.LittleEndian.AppendUint32(footer, uint32(len(footer))), magic...))
	_, err = tail.WriteTo(file)
	return err
}

// A pageCodec is zstd with a window that suits a page. With parquet-go's, each encoder takes 16 MiB.
// Its fastest level takes half the time of its default, for files that are up to a tenth larger.
type pageCodec struct{ compress.Codec }

var pageEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
		zstd.WithWindowSize(512<<10), zstd.WithEncoderConcurrency(4), zstd.WithZeroFrames(true), zstd.WithEncoderCRC(false))
})

func (pageCodec) Encode(dst, src []byte) ([]byte, error) {
	encoder, err := pageEncoder()
	if err != nil {
		return dst, err
	}
	return encoder.EncodeAll(src, dst[:0]), nil
}
