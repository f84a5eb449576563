// Package packed compresses a file that grows by appends. Each piece is a whole
// gzip member or zstd frame, and their readers take several in a row for one text.
package packed

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// A Packer compresses pieces, one at a time.
type Packer struct {
	Name  string // of the format
	Magic string // what its files start with

	open   func() compressor
	writer compressor
	piece  bytes.Buffer
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// For returns the Packer that a file's name asks for, or nil.
func For(path string) *Packer {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".gz":
		return &Packer{Name: "gzip", Magic: "\x1f\x8b", open: func() compressor { return gzip.NewWriter(nil) }}
	case ".zst":
		return &Packer{Name: "zstd", Magic: "\x28\xb5\x2f\xfd", open: func() compressor {
			w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // the options are valid
			return w
		}}
	}
	return nil
}

// Pack returns text as one piece, which is valid until the next call. A nil
// Packer returns text itself.
func (p *Packer) Pack(text []byte) ([]byte, error) {
	if p == nil {
		return text, nil
	}
	if p.writer == nil {
		p.writer = p.open()
	}
	const keep = 4 << 20
	if p.piece.Reset(); p.piece.Cap() > keep {
		p.piece = bytes.Buffer{}
	}
	p.writer.Reset(&p.piece)
	if _, err := p.writer.Write(text); err != nil {
		return nil, err
	}
	err := p.writer.Close()
	return p.piece.Bytes(), err
}
