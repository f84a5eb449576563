package wal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/testing/simdisk"
)

const testSegment = 8 * blockSize

func compressAll(l *Log) error { return compressPausing(l, nil) }

func compressPausing(l *Log, pause func(context.Context) error) error {
	return l.Compress(context.Background(), CompressOptions{Before: time.Now().Add(time.Hour), Pause: pause})
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rowLog is a log of frames that shrink to about half, some longer than a block.
type rowLog struct {
	*Log
	payloads [][]byte
	ends     []uint64
}

func openRows(t *testing.T, dir Dir, opts Options, segments int) *rowLog {
	t.Helper()
	opts.SegmentSize, opts.LogOnly = testSegment, true
	l, err := Open(dir, opts)
	succeed(t, err)
	rows := &rowLog{Log: l}
	succeed(t, rows.fillTo(uint64(segments)*testSegment))
	succeed(t, l.ShelveSealed(t.Context()))
	return rows
}

func (l *rowLog) fillTo(position uint64) error {
	for l.Written() < position {
		n := len(l.payloads)
		rng, payload := rand.New(rand.NewPCG(uint64(n), 0)), make([]byte, 8*(1+n*37%200))
		if n%250 == 249 {
			payload = make([]byte, blockSize+blockSize/2)
		}
		for i := 0; i < len(payload); i += 8 {
			binary.LittleEndian.PutUint64(payload[i:], rng.Uint64()&0x0f0f0f0f0f0f0f0f)
		}
		end, err := l.Append(context.Background(), len(payload), func(dst []byte) { copy(dst, payload) })
		if err != nil {
			return err
		}
		l.payloads, l.ends = append(l.payloads, payload), append(l.ends, end)
	}
	return nil
}

func (l *rowLog) wantAll(t *testing.T, src Readable) {
	t.Helper()
	if got, _, err := readAll(src); err != nil || !slices.EqualFunc(got, l.payloads, bytes.Equal) {
		t.Fatalf("read %d frames of %d (%v)", len(got), len(l.payloads), err)
	}
}

// wantCounted checks that the log counts the bytes that its files have.
func wantCounted(t *testing.T, l *Log) {
	t.Helper()
	succeed(t, l.restock())
	paths, _ := filepath.Glob(l.dir.path("*", "*"))
	var size int64
	for _, path := range paths {
		info, err := os.Stat(path)
		succeed(t, err)
		size += info.Size()
	}
	if size != l.DiskBytes() || l.exempt.Load() != 0 {
		t.Fatalf("it counts %d bytes, %d exempt, and %q have %d", l.DiskBytes(), l.exempt.Load(), paths, size)
	}
}

func TestACompressedLogReadsTheSameFromAnywhere(t *testing.T) {
	dir := At(vfs.OS{}, t.TempDir())
	l := openRows(t, dir, Options{}, 3)
	v, err := OpenView(dir)
	succeed(t, err)
	defer v.Close()
	plain, _ := l.Layout()
	_, err = v.Layout()
	succeed(t, err)
	early := v.Reader(0) // it has the first file open
	_, err = early.Read(1)
	succeed(t, err)

	succeed(t, compressAll(l.Log))
	wantCounted(t, l.Log)
	count := 1
	succeed(t, scan(early, func(span Span) bool {
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			count++
			span.Skip(end)
		}
		return true
	}))
	if count != len(l.payloads) {
		t.Errorf("a reader that was under way got %d frames of %d", count, len(l.payloads))
	}
	for _, src := range []Readable{l, v} {
		l.wantAll(t, src)
		layout, err := src.Layout()
		if succeed(t, err); layout.DiskBytes != l.DiskBytes() {
			t.Errorf("%T counts %d bytes, want %d", src, layout.DiskBytes, l.DiskBytes())
		}
		for i, e := range layout.Segments[:3] {
			if was := plain.Segments[i]; e.End != was.End || !e.Sealed.Equal(was.Sealed) || e.Size > was.Size*6/10 {
				t.Errorf("%T has %+v for %+v", src, e, was)
			}
		}
		for i := 0; i < len(l.ends)-1; i += 31 {
			r := src.Reader(l.ends[i] + uint64(i%2)*8) // or in the middle of the frame
			span, err := r.Read(1000)
			if got, end := span.Peek(); err != nil || end != l.ends[i+1] || !bytes.Equal(got, l.payloads[i+1]) {
				t.Fatalf("after %d, %T reads a frame that ends at %d (%v)", l.ends[i], src, end, err)
			}
			r.Close()
		}
	}

	succeed(t, l.Close())
	l.Log, err = Open(dir, Options{SegmentSize: testSegment})
	succeed(t, err)
	defer l.Close()
	succeed(t, compressAll(l.Log)) // the last segment too
	l.wantAll(t, l)
	if behind := l.Behind(0); behind != int64(plain.End) {
		t.Errorf("opened again, it has %d bytes of frames, want %d", behind, plain.End)
	}
	succeed(t, l.Trim(plain.Segments[1].End))
	wantCounted(t, l.Log)
}

func TestNoiseStaysPlain(t *testing.T) {
	l, err := Open(At(vfs.OS{}, t.TempDir()), Options{SegmentSize: testSegment})
	succeed(t, err)
	defer l.Close()
	_, err = l.Append(t.Context(), 4*testSegment, func(dst []byte) { _, _ = rand.NewChaCha8([32]byte{}).Read(dst) })
	succeed(t, errors.Join(err, l.ShelveSealed(t.Context())))
	before, blocks := l.DiskBytes(), 0
	succeed(t, compressPausing(l, func(context.Context) error { blocks++; return nil }))
	if l.DiskBytes() != before || blocks == 0 || blocks > sampleBlocks+1 {
		t.Errorf("after %d blocks were read, %d bytes are %d", blocks, before, l.DiskBytes())
	}
}

// whenCopied returns a pause that calls meanwhile once the copy is written, and
// then waits for the job to be cancelled.
func whenCopied(l *Log, meanwhile func()) func(context.Context) error {
	return func(ctx context.Context) error {
		if l.exempt.Load() == 0 {
			return nil
		}
		meanwhile()
		<-ctx.Done()
		return ctx.Err()
	}
}

func TestACopyMakesWayForAppends(t *testing.T) {
	const most = 4 * testSegment
	l := openRows(t, At(vfs.OS{}, t.TempDir()), Options{MaxDiskBytes: most}, 1)
	defer l.Close()
	appended := make(chan error)
	succeed(t, compressPausing(l.Log, whenCopied(l.Log, func() {
		go func() { appended <- l.fillTo(most) }()
	})))
	if err := <-appended; !errors.Is(err, ErrFull) || l.Written() < 3*testSegment || l.DiskBytes() > most {
		t.Fatalf("the log took %d bytes in %d (%v)", l.Written(), l.DiskBytes(), err)
	}
	l.wantAll(t, l)
}

func TestATrimmedSegmentDoesNotComeBack(t *testing.T) {
	for _, cancelled := range []bool{true, false} {
		l := openRows(t, At(vfs.OS{}, t.TempDir()), Options{}, 1)
		first := l.sealed[0]
		trim := func() { succeed(t, l.Trim(first.End)) }
		pause, left := whenCopied(l.Log, trim), (first.Size-headerSize+blockSize-1)/blockSize
		if !cancelled {
			pause = func(context.Context) error { // before the last piece of work
				if l.exempt.Load() > 0 {
					if left--; left == 0 {
						trim()
					}
				}
				return nil
			}
		}
		succeed(t, compressPausing(l.Log, pause))
		if names, err := l.dir.fs.List(l.dir.path(sealedDir)); err != nil || len(names) > 0 {
			t.Errorf("cdc/ has %q (%v)", names, err)
		}
		wantCounted(t, l.Log)
		succeed(t, l.Close())
	}
}

func TestACopyThatReadsDifferentlyIsDropped(t *testing.T) {
	l := openRows(t, At(vfs.OS{}, t.TempDir()), Options{}, 1)
	defer l.Close()
	err := compressPausing(l.Log, func(context.Context) error {
		f, err := l.dir.fs.Edit(l.dir.segmentPath(sealedDir, 0) + vfs.TempSuffix)
		if err != nil || l.exempt.Load() == 0 {
			return nil
		}
		_, err = f.WriteAt([]byte("rot"), 100_000)
		return errors.Join(err, f.Close())
	})
	if err == nil {
		t.Error("it is not reported")
	}
	l.wantAll(t, l)
	wantCounted(t, l.Log)
}

func TestCompressionSurvivesAFaultAtEveryStep(t *testing.T) {
	for _, fault := range []simdisk.Fault{simdisk.PowerCut, simdisk.Kill, simdisk.IOError} {
		for step, struck := 1, true; struck; step++ {
			t.Run(fmt.Sprint(fault, "-", step), func(t *testing.T) {
				top := t.TempDir()
				disk, root := simdisk.New(top, uint64(step)), filepath.Join(top, "log")
				mount := disk.Mount()
				l := openRows(t, At(mount, root), Options{}, 1)
				succeed(t, l.restock())
				mount.Plan(fault, "", step)
				_ = compressAll(l.Log)
				select {
				case <-mount.Struck():
				default:
					struck = false
				}
				mount.Strike(simdisk.PowerCut)
				_ = l.Close()

				again, err := Open(At(disk.Mount(), root), Options{SegmentSize: testSegment})
				succeed(t, err)
				defer again.Close()
				if first := again.sealed[0]; !struck && first.Size > testSegment*6/10 {
					t.Errorf("with no fault it is %+v", first)
				}
				l.wantAll(t, again)
			})
			if t.Failed() {
				return
			}
		}
	}
}

func TestDamageToACompressedSegmentCostsABlock(t *testing.T) {
	for name, c := range map[string]struct {
		from, to int
		lost     bool
	}{"a block": {50_000, 50_100, true}, "the index": {compressedHeaderSize, compressedHeaderSize + 64, false}} {
		dir := At(vfs.OS{}, t.TempDir())
		l := openRows(t, dir, Options{}, 1)
		succeed(t, errors.Join(compressAll(l.Log), l.Close()))
		data, err := os.ReadFile(dir.segmentPath(sealedDir, 0))
		succeed(t, err)
		clear(data[c.from:c.to])
		succeed(t, os.WriteFile(dir.segmentPath(sealedDir, 0), data, 0o600))
		report, err := Repair(t.Context(), dir, noOrphans)
		if succeed(t, err); len(report.Damage) > 0 != c.lost {
			t.Fatalf("%s: the damage is %+v", name, report.Damage)
		}
		for _, d := range report.Damage {
			if d.To-d.From > blockSize+4<<10 || d.Offset > int64(c.from) || d.Offset < int64(c.from-blockSize) {
				t.Errorf("%s: the damage is %+v", name, d)
			}
		}
	}
}

func TestASegmentWithADamagedHeaderIsKeptUntilItIsPassed(t *testing.T) {
	dir := At(vfs.OS{}, t.TempDir())
	l := openRows(t, dir, Options{}, 1)
	succeed(t, errors.Join(compressAll(l.Log), l.Close()))
	first := l.sealed[0]
	f, err := dir.fs.Edit(dir.segmentPath(sealedDir, 0))
	succeed(t, err)
	_, err = f.WriteAt([]byte("rot"), 0)
	succeed(t, errors.Join(err, f.Close()))

	again, err := Open(dir, Options{SegmentSize: testSegment})
	succeed(t, err)
	defer again.Close()
	for _, c := range []struct{ passed, trimmed uint64 }{{first.End - frameAlign, 0}, {first.End, first.End}} {
		succeed(t, again.Trim(c.passed))
		if got := again.trimmed.Load(); got != c.trimmed {
			t.Errorf("with %d passed it is trimmed up to %d, want %d", c.passed, got, c.trimmed)
		}
	}
}

// A replacingFS leaves a name out of one listing, as tmpfs and btrfs may while a
// rename replaces that file.
type replacingFS struct {
	vfs.FS
	name   string
	before int // the listings that still have it
}

func (f *replacingFS) List(dir string) ([]string, error) {
	names, err := f.FS.List(dir)
	if i := slices.Index(names, f.name); i >= 0 {
		if f.before--; f.before == -1 {
			names = slices.Delete(names, i, i+1)
		}
	}
	return names, err
}

func TestAViewFindsASegmentThatIsBeingReplaced(t *testing.T) {
	root := t.TempDir()
	l := openRows(t, At(vfs.OS{}, root), Options{}, 3)
	defer l.Close()
	for before := range 4 {
		v, err := OpenView(At(&replacingFS{vfs.OS{}, segmentName(l.sealed[1].Base), before}, root))
		succeed(t, err)
		if layout, err := v.Layout(); err != nil || layout.Segments.BytesAfter(0) != int64(l.Written()) {
			t.Errorf("the segments are %+v (%v)", layout.Segments, err)
		}
		l.wantAll(t, v)
		v.Close()
	}
}
