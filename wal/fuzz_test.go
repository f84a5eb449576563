package wal

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/testing/simdisk"
)

func payloadOf(n int) []byte { return bytes.Repeat([]byte{byte(n + 1)}, 8*(1+n%9)) }

func noOrphans([]byte, uint64, *Reader) (bool, error) { return false, nil }

// readAll returns the payloads and the gaps of a whole log.
func readAll(src Readable) (payloads [][]byte, gaps int, err error) {
	err = scan(src.Reader(0), func(span Span) bool {
		if span.Gap != nil {
			gaps++
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			payloads = append(payloads, bytes.Clone(payload))
			span.Skip(end)
		}
		return true
	})
	return payloads, gaps, err
}

// Whatever is written over a segment, plain or compressed, a reader shows only true frames and says
// if any is missing, and after a repair it shows all others.
func FuzzDamagedSegment(f *testing.F) {
	f.Add(uint8(0), uint16(0), []byte("x"), false, false)
	f.Add(uint8(1), uint16(64), []byte{0xf8, 0xff, 0xff, 0x1f}, false, false)
	f.Add(uint8(1), uint16(100), []byte{}, true, false)
	f.Add(uint8(2), uint16(900), bytes.Repeat([]byte{16, 0, 0, 0}, 200), false, false)
	f.Add(uint8(3), uint16(8), []byte{9}, false, false)
	for _, offset := range []uint16{3, 70, compressedHeaderSize + 1, 110, 200} {
		f.Add(uint8(1), offset, []byte{0xff}, false, true)
		f.Add(uint8(3), offset, []byte{}, true, true)
	}
	top := f.TempDir()
	root := filepath.Join(top, "log")
	f.Fuzz(func(t *testing.T, segment uint8, offset uint16, noise []byte, truncate, compressed bool) {
		const frames = 70
		ctx, fsys, opts := context.Background(), simdisk.New(top, 0).Mount(), Options{SegmentSize: 1024}
		dir := At(fsys, root)
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		l, err := Open(dir, opts)
		must(err)
		var want [][]byte
		for n := range frames {
			want = append(want, payloadOf(n))
			_, err := l.Append(ctx, len(want[n]), func(dst []byte) { copy(dst, want[n]) })
			must(err)
		}
		if must(l.Close()); compressed {
			l, err = Open(dir, opts)
			must(err)
			must(errors.Join(compressAll(l), l.Close()))
		}
		victim := l.sealed[int(segment)%len(l.sealed)]
		file, err := fsys.Edit(l.dir.segmentPath(sealedDir, victim.Base))
		must(err)
		at := int64(offset) % victim.Size
		if _, err = file.WriteAt(noise, at); truncate {
			err = file.Truncate(at)
		}
		must(err)

		read := func() ([][]byte, int, error) {
			l, err := Open(dir, opts)
			if err != nil {
				return nil, 0, err
			}
			defer func() { must(l.Close()) }()
			return readAll(l)
		}
		got, _, err := read()
		if errors.Is(err, format.ErrNewer) {
			return
		}
		if !slices.EqualFunc(got, want[:len(got)], bytes.Equal) || (len(got) < frames) != errors.Is(err, format.ErrCorrupt) {
			t.Fatalf("read %d frames of %d, with error %v", len(got), frames, err)
		}
		_, err = Repair(ctx, dir, noOrphans)
		must(err)
		got, gaps, err := read()
		must(err)
		if lost := frames - len(got); (lost > 0) != (gaps > 0) || lost > 25 {
			t.Fatalf("after a repair %d frames are missing, with %d gaps", lost, gaps)
		}
		for _, payload := range got {
			i := slices.IndexFunc(want, func(w []byte) bool { return bytes.Equal(w, payload) })
			if i < 0 {
				t.Fatalf("after a repair, frame %x is false or out of order", payload)
			}
			want = want[i+1:]
		}
	})
}
