package wal

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/ringbuf"
)

// A segment is a file that the writer has open: a spare, the one that takes
// frames, or a sealed one on its way to cdc/.
type segment struct {
	header
	path string
	file vfs.File
	size int64 // counted against the cap

	// The ring's memory is the mapped file under LogOnly, where a store must
	// survive the process. Under Fsync it is anonymous and copied out by
	// pwrite, which spares each commit a fault and the write of a whole folio.
	// A spooled segment has neither.
	mapping vfs.Mapping
	staging mmap.MMap
	ring    *ringbuf.Segment[*segment]

	// memory is held shared to use the ring's memory, and alone to free it.
	// Users only try it, since the file serves them as well.
	memory  sync.RWMutex
	freed   bool
	dropped int // staging before this offset has been given back

	ready   int  // the mapping, or under Fsync the file, is ready for frames up to here
	huge    bool // the mapping has been told to prefer huge pages
	evicted int  // the mapping's pages are left to the cache up to here

	sealedEnd atomic.Uint64 // 0 until it is sealed
	named     bool          // its name is durable; for the sync's leader
}

// frames returns the memory that follows the header.
func (s *segment) frames() []byte {
	if s.mapping != nil {
		return s.mapping.Bytes()[headerSize:]
	}
	return s.staging[headerSize:]
}

// written returns the position after its last frame with no hole before it.
func (s *segment) written() uint64 {
	if s.ring == nil {
		return s.sealedEnd.Load()
	}
	return s.Base + uint64(s.ring.Head())
}

// sync makes the frames between two positions durable.
func (s *segment) sync(from, to uint64) error {
	start, end := s.offset(from), s.offset(to)
	if s.staging != nil {
		if _, err := s.file.WriteAt(s.staging[start:end], start); err != nil {
			return err
		}
		if err := s.prewrite(int(start), int(end)); err != nil {
			return err
		}
		s.dropStaging(int(end))
	} else if s.mapping != nil && s.sealedEnd.Load() == 0 && s.memory.TryRLock() {
		defer s.memory.RUnlock()
		if !s.freed {
			// The range alone: the pages ahead may be dirty from Populate.
			if !s.named {
				start = 0
			}
			return s.mapping.Sync(int(start), int(end))
		}
	}
	return s.file.Sync()
}

// stagingWindow is how much written staging stays for readers that keep up.
const stagingWindow = 2 << 20

// dropStaging gives back the memory well behind offset.
func (s *segment) dropStaging(offset int) {
	if offset-s.dropped < 2*stagingWindow || !s.memory.TryLock() {
		return
	}
	defer s.memory.Unlock()
	upTo := (offset - stagingWindow) &^ (os.Getpagesize() - 1)
	_ = unix.Madvise(s.staging[s.dropped:upTo], unix.MADV_DONTNEED) // a hint
	s.dropped = upTo
}

// copyOut copies the frames at position into dst, if they are in memory.
func (s *segment) copyOut(dst []byte, position uint64) (n int, ok bool) {
	if s.ring == nil || !s.memory.TryRLock() {
		return 0, false
	}
	defer s.memory.RUnlock()
	if s.freed || s.offset(position) < int64(s.dropped) || position > s.written() {
		return 0, false
	}
	// After a fault the caller reads the file, and gets the error behind it.
	defer catchFault(trapFaults(), func(error) { ok = false })
	return copy(dst, s.ring.Poll(int(position-s.Base))), true
}

// free gives up the ring's memory, once no producer can touch it.
func (s *segment) free() error {
	s.memory.Lock()
	defer s.memory.Unlock()
	if s.freed {
		return nil
	}
	s.freed = true
	if s.mapping != nil {
		return s.mapping.Unmap()
	}
	if staging := s.staging; staging != nil {
		return staging.Unmap()
	}
	return nil
}
