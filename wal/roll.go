package wal

import (
	"context"

	"github.com/walrill/walrill/ringbuf"
)

// maxOpen bounds the segments that wait for the disk, and with them open
// files and the work of a recovery. Half of it starts a sync.
const maxOpen = 32

// roll puts a fresh segment after the full one, and reserves size bytes.
func (l *Log) roll(ctx context.Context, size int) (*ringbuf.Segment[*segment], int, error) {
	if err := l.lockForRoll(ctx); err != nil {
		return nil, 0, err
	}
	defer l.rolling.Unlock()
	if ring, offset, ok := l.reserve(none, size); ok {
		return ring, offset, nil // another producer has rolled
	}
	if l.seal(); l.Err() != nil {
		return nil, 0, l.Err()
	}
	s, err := l.takeSpare()
	if err != nil {
		return nil, 0, err
	}
	if err = l.place(s); err == nil {
		err = l.name(s)
	}
	if err != nil {
		l.discard(s)
		return nil, 0, err
	}
	// No producer may finish before the segment is listed, or a sync would miss
	// its frame. None can, as they all wait behind the one reserved here.
	s.ring = l.ring.Rotate(s.frames(), s, size)
	l.list(s)
	l.supplyBell.Ring()
	return s.ring, 0, nil
}

// lockForRoll takes l.rolling, once the log can have another segment.
func (l *Log) lockForRoll(ctx context.Context) error {
	err := l.shelved.Until(ctx, func() bool { return l.openCount() < maxOpen || l.stopped() != nil })
	if err != nil {
		return err
	}
	l.rolling.Lock()
	if err = l.stopped(); err != nil {
		l.rolling.Unlock()
	}
	return err
}

func (l *Log) stopped() error {
	if l.closing.Load() {
		return ErrClosed
	}
	return l.Err()
}

func (l *Log) openCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open)
}

// seal ends the last segment, and waits for the producers in it.
func (l *Log) seal() {
	s := l.last.Load()
	if s == nil || s.sealedEnd.Load() != 0 || !s.ring.Seal() {
		return
	}
	s.sealedEnd.Store(s.written())
	if s.mapping != nil {
		// Unmapped pages are cheaper to write back, and count for no RSS.
		l.background.Go(func() {
			if err := s.free(); err != nil {
				_ = l.fail(err)
			}
		})
	}
	if l.openCount() >= maxOpen/2 {
		l.syncBell.Ring()
	}
	l.shelveBell.Ring()
}

// place gives s the position after the sealed last segment.
func (l *Log) place(s *segment) error {
	s.Log, s.Run, s.Previous = l.manifest.ID, l.run, l.Written()
	s.Base = max(s.Previous, l.resumeAt)
	if err := l.underCeiling(s.Base + uint64(s.size)); err != nil {
		return err
	}
	if err := l.allotUpTo(s.Base + uint64(s.size)); err != nil {
		return err
	}
	return fullIfNoSpace(s.write(s.file))
}

// name moves s into the log. The name is made durable with its first frames.
func (l *Log) name(s *segment) error {
	path := l.dir.segmentPath(openDir, s.Base)
	if err := l.dir.fs.Rename(s.path, path); err != nil {
		return l.fail(err)
	}
	s.path = path
	return nil
}

func (l *Log) list(s *segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = append(l.open, s)
	l.last.Store(s)
}
