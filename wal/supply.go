package wal

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"

	"github.com/walrill/walrill/internal/base/vfs"
)

const (
	// allotSegments is how many segments' positions are allotted at a time, so
	// that a roll need not wait for the disk. A crash skips what is left.
	allotSegments = 64
)

// supply is what the next roll needs, made ready in the background.
type supply struct {
	mu    sync.Mutex
	spare *segment
	files atomic.Uint64 // numbers temporary files

	allotting sync.Mutex
	allotment atomic.Uint64 // durable
}

func (l *Log) restock() (err error) {
	l.supply.mu.Lock()
	if l.supply.spare == nil {
		l.supply.spare, err = l.newSpare()
	}
	l.supply.mu.Unlock()
	if err != nil {
		return err
	}
	return l.allotUpTo(max(l.Written(), l.resumeAt) + allotSegments/2*uint64(l.opts.SegmentSize))
}

func (l *Log) takeSpare() (*segment, error) {
	l.supply.mu.Lock()
	defer l.supply.mu.Unlock()
	if s := l.supply.spare; s != nil {
		l.supply.spare = nil
		return s, nil
	}
	return l.newSpare()
}

// allotUpTo makes sure that no later run hands out a position below end.
func (l *Log) allotUpTo(end uint64) error {
	if end <= l.supply.allotment.Load() {
		return nil
	}
	l.supply.allotting.Lock()
	defer l.supply.allotting.Unlock()
	allotment := max(l.supply.allotment.Load(), end+allotSegments/2*uint64(l.opts.SegmentSize))
	if err := l.marks.save(func(m *marks) { m.allotment, m.run, m.early = allotment, l.run, l.opts.LogOnly }); err != nil {
		return l.fail(err)
	}
	l.supply.allotment.Store(allotment)
	return nil
}

func (l *Log) newSpare() (*segment, error) {
	s, err := l.newFile(l.opts.SegmentSize)
	if err != nil {
		return nil, err
	}
	if err = s.file.Allocate(s.size); err == nil {
		if l.opts.LogOnly {
			s.mapping, err = s.file.Map(int(s.size))
		} else {
			s.staging, err = mmap.MapRegion(nil, int(s.size), mmap.COPY, mmap.ANON, 0)
		}
	}
	if err != nil {
		l.discard(s)
		return nil, fullIfNoSpace(err)
	}
	s.prefault(0, l.outrunsSyncs())
	return s, nil
}

// newFile makes a segment with no position yet, if the cap and the disk have
// room for size.
func (l *Log) newFile(size int64) (*segment, error) {
	if err := l.roomOnDisk(size); err != nil {
		return nil, err
	}
	if used := l.used.Add(size) - l.exempt.Load(); l.opts.MaxDiskBytes > 0 && used > l.opts.MaxDiskBytes {
		l.used.Add(-size)
		return nil, fmt.Errorf("%w: %d of MaxDiskBytes %d are in use, and %d more are needed",
			ErrFull, used-size, l.opts.MaxDiskBytes, size)
	}
	l.makeWay()
	path := l.dir.path(openDir, fmt.Sprintf("%s-%d%s", l.run, l.supply.files.Add(1), vfs.TempSuffix))
	file, err := l.dir.fs.Create(path)
	if err != nil {
		l.used.Add(-size)
		return nil, fullIfNoSpace(err)
	}
	return &segment{header: header{Salt: rand.Uint32()}, path: path, file: file, size: size}, nil
}

// roomOnDisk returns ErrFull if size more bytes would eat into the disk's
// reserve. A disk that cannot tell is found full by the write.
func (l *Log) roomOnDisk(size int64) error {
	if space, err := l.dir.fs.Space(l.dir.path(openDir)); err == nil {
		return fullIfNoSpace(space.Fit(size))
	}
	return nil
}

// discard drops a segment that never entered the log. Recovery removes the
// file if this cannot.
func (l *Log) discard(s *segment) {
	_ = s.free()
	vfs.Release(s.file)
	_ = l.dir.fs.Remove(s.path)
	l.used.Add(-s.size)
}
