package wal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/walrill/walrill/internal/base/vfs"
)

const (
	// sampleBlocks is how many blocks tell whether a segment will shrink.
	sampleBlocks = 8
	// flushEvery keeps the disk from being busy with one copy for long.
	flushEvery = 1 << 20
)

// CompressOptions say which segments Compress takes, and how fast.
type CompressOptions struct {
	// Before and MinSize pick those that were sealed before then, and are so large.
	Before  time.Time
	MinSize int64
	// Pause, unless nil, is called before each small piece of work.
	Pause func(context.Context) error
}

// compression is the log's part in Compress.
type compression struct {
	calls sync.Mutex
	next  uint64 // the segments before it have had their turn
	job   atomic.Pointer[compressJob]

	// replacing is held to replace or delete a file of cdc/.
	replacing sync.Mutex
}

// A compressJob writes the compressed copy of one segment.
type compressJob struct {
	log    *Log
	extent Extent
	pause  func(context.Context) error
	cancel context.CancelFunc
	done   chan struct{}

	plain   *segmentFile
	encoder *zstd.Encoder
	block   []byte
	copy    vfs.File
	size    int64 // of the copy
}

// Compress replaces sealed segments by compressed ones, if they shrink. It leaves
// a segment for the next call if the log needs the room, and one that fails for
// the next Open. It must return before Close.
func (l *Log) Compress(ctx context.Context, opts CompressOptions) error {
	c := &l.compression
	c.calls.Lock()
	defer c.calls.Unlock()
	for l.stopped() == nil {
		e, ok := l.sealedAfter(c.next)
		if !ok || !e.Sealed.Before(opts.Before) {
			break
		}
		err := l.compress(ctx, e, opts)
		if ctx.Err() != nil || errors.Is(err, context.Canceled) || errors.Is(fullIfNoSpace(err), ErrFull) {
			return ctx.Err()
		}
		if c.next = e.End; err != nil && e.Base >= l.trimmed.Load() {
			return fmt.Errorf("compressing %s: %w", l.dir.segmentPath(sealedDir, e.Base), err)
		}
	}
	return nil
}

func (l *Log) sealedAfter(position uint64) (Extent, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := Extents(l.sealed).after(position); i < len(l.sealed) {
		return l.sealed[i], true
	}
	return Extent{}, false
}

// compress gives a segment's name to a copy that is durable and reads the same. So
// after a crash either file is there, and a reader keeps the one that it has open.
func (l *Log) compress(ctx context.Context, e Extent, opts CompressOptions) (err error) {
	if e.Size < opts.MinSize || e.Size != headerSize+int64(e.End-e.Base) {
		return nil // it is small, or compressed
	}
	j := &compressJob{log: l, extent: e, pause: opts.Pause, done: make(chan struct{}), block: make([]byte, blockSize)}
	ctx, j.cancel = context.WithCancel(ctx)
	defer j.cancel()
	l.compression.job.Store(j)
	defer close(j.done)
	defer l.compression.job.Store(nil)

	path := l.dir.segmentPath(sealedDir, e.Base)
	if j.plain, err = l.dir.openSegmentAt(path, l.manifest.ID, e.Base); err != nil {
		return err
	}
	// Its blocks must not be freed before the rename is durable.
	defer vfs.Release(j.plain.file)
	j.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(blockSize), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
	if err != nil {
		return err
	}
	likely, err := j.estimate(ctx)
	if err != nil || likely > e.Size-e.Size/8 {
		return err
	}
	if err := j.fit(likely); err != nil {
		return err
	}

	temp := path + vfs.TempSuffix
	if j.copy, err = l.dir.fs.Create(temp); err != nil {
		return err
	}
	defer func() {
		vfs.Release(j.copy)
		_ = vfs.RemoveIfThere(l.dir.fs, temp) // else recovery does
		j.account(-j.size)
	}()
	if err := j.write(ctx); err != nil || j.size >= e.Size {
		return err
	}
	if err := j.verify(ctx, temp); err != nil {
		return err
	}
	return j.replace(temp, path)
}

func (j *compressJob) length() int64 { return j.extent.Size - headerSize }

// read returns the plain block at an offset among the frames.
func (j *compressJob) read(ctx context.Context, at int64) ([]byte, error) {
	err := ctx.Err()
	if err == nil && j.pause != nil {
		err = j.pause(ctx)
	}
	if err != nil {
		return nil, err
	}
	block := j.block[:min(blockSize, j.length()-at)]
	_, err = j.plain.file.ReadAt(block, headerSize+at)
	return block, err
}

// estimate returns the likely size of the copy.
func (j *compressJob) estimate(ctx context.Context) (int64, error) {
	var in int
	var out []byte
	for at := int64(0); at < j.length(); at += max(blockSize, j.length()/sampleBlocks) {
		block, err := j.read(ctx, at)
		if err != nil {
			return 0, err
		}
		in, out = in+len(block), j.encoder.EncodeAll(block, out)
	}
	return int64(float64(j.length()) * float64(len(out)) / float64(in)), nil
}

// fit returns ErrFull unless the cap has room for size bytes more, and the disk
// for the next segment too.
func (j *compressJob) fit(size int64) error {
	l := j.log
	if l.opts.MaxDiskBytes > 0 && l.used.Load()+size > l.opts.MaxDiskBytes {
		return ErrFull
	}
	return l.roomOnDisk(size + l.opts.SegmentSize)
}

// account counts the copy as in use. It is exempt from the cap, as it makes way.
func (j *compressJob) account(size int64) {
	j.log.exempt.Add(size)
	j.log.used.Add(size)
	j.size += size
}

// makeWay drops the copy under way, if the log has grown into the room that it takes.
func (l *Log) makeWay() {
	if j := l.compression.job.Load(); j != nil && l.opts.MaxDiskBytes > 0 && l.used.Load() > l.opts.MaxDiskBytes {
		j.cancel()
		<-j.done
	}
}

// write makes the copy, durably.
func (j *compressJob) write(ctx context.Context) error {
	blocks := (j.length() + blockSize - 1) / blockSize
	index := make([]byte, 0, (blocks+1)*offsetSize)
	out := make([]byte, compressedHeaderSize+cap(index)) // their place
	mark := func() int64 {
		offset := j.size + int64(len(out))
		index = binary.LittleEndian.AppendUint64(index, uint64(offset))
		return offset
	}
	for at := int64(0); at < j.length(); at += blockSize {
		block, err := j.read(ctx, at)
		if err != nil {
			return err
		}
		mark()
		if out = j.encoder.EncodeAll(block, out); len(out) >= flushEvery {
			if err := j.extend(out); err != nil {
				return err
			}
			out = out[:0]
		}
	}
	h := compressedHeader{Segment: j.plain.header, Length: j.length(), Sealed: j.extent.Sealed.UnixNano(), SecondIndex: mark()}
	if err := j.extend(append(out, index...)); err != nil {
		return err
	}
	body, err := binary.Append(nil, binary.LittleEndian, h)
	if err == nil {
		_, err = j.copy.WriteAt(append(compressedMagic.Append(nil, body), index...), 0)
	}
	return errors.Join(err, j.copy.Sync())
}

func (j *compressJob) extend(data []byte) error {
	// Counted first, so that an append which takes the same room sees it.
	offset := j.size
	j.account(int64(len(data)))
	if err := j.fit(0); err != nil {
		return err
	}
	_, err := j.copy.WriteAt(data, offset)
	return errors.Join(err, j.copy.Sync())
}

// verify reads the copy as a reader would.
func (j *compressJob) verify(ctx context.Context, path string) error {
	seg, err := j.log.dir.openSegmentAt(path, j.plain.Log, j.plain.Base)
	if err != nil {
		return err
	}
	defer vfs.Release(seg.file)
	got := make([]byte, blockSize)
	for at := int64(0); at < j.length(); at += blockSize {
		want, err := j.read(ctx, at)
		if err != nil {
			return err
		}
		if _, err := seg.file.ReadAt(got[:len(want)], headerSize+at); err != nil {
			return err
		}
		if !bytes.Equal(got[:len(want)], want) {
			return errors.New("the copy reads differently, so the segment stays as it is; check the machine's memory and disk")
		}
	}
	return nil
}

// replace puts the copy in the segment's place, unless that has been deleted.
func (j *compressJob) replace(temp, path string) error {
	l := j.log
	l.compression.replacing.Lock()
	defer l.compression.replacing.Unlock()
	if err := l.Err(); err != nil || j.extent.Base < l.trimmed.Load() {
		return err
	}
	if err := l.dir.fs.Rename(temp, path); err != nil {
		return err
	}
	size := j.size
	l.mu.Lock()
	l.sealed[slices.IndexFunc(l.sealed, func(e Extent) bool { return e.Base == j.extent.Base })].Size = size
	l.mu.Unlock()
	l.used.Add(size - j.extent.Size)
	j.account(-size)
	l.supplyBell.Ring()
	if err := l.dir.fs.SyncDir(l.dir.path(sealedDir)); err != nil {
		return l.fail(err) // the failure may have been that of a segment's link
	}
	return nil
}
