package wal

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

const (
	marksMagic format.Magic = "WALRMRK\n"
	marksSize               = format.Size + 34
)

// marks are the positions that outlive the process. They fit one sector and
// are rewritten in place, so they can be saved on a disk that is full.
type marks struct {
	durable   uint64 // a lower bound: written after each sync, synced later
	trimmed   uint64 // synced before any segment goes
	allotment uint64 // synced before any position below it is handed out
	run       runID  // the run that took the allotment
	early     bool   // that run shows frames before they are durable
	failed    bool   // its sync failed, so the cache may show what the disk lacks
	gated     bool   // it has an archive, so readers heed the gate
}

// append encodes m into buf, which has room for two files.
func (m *marks) append(buf []byte) []byte {
	body := buf[:0]
	for _, v := range [...]uint64{m.durable, m.trimmed, m.allotment} {
		body = binary.LittleEndian.AppendUint64(body, v)
	}
	body = append(append(body, m.run[:]...), boolByte(m.early), boolByte(m.failed)|boolByte(m.gated)<<1)
	return marksMagic.Append(body[len(body):], body)
}

func boolByte(b bool) byte {
	if b {
		return 1
	}
	return 0
}

func readMarks(f vfs.File, path string) (m marks, err error) {
	body, err := readInPlace(f, marksMagic, path, marksSize)
	if err != nil {
		return m, err
	}
	le := binary.LittleEndian
	return marks{le.Uint64(body), le.Uint64(body[8:]), le.Uint64(body[16:]), runID(body[24:32]), body[32] != 0, body[33]&1 != 0, body[33]&2 != 0}, nil
}

// readInPlace returns the body of a file that is rewritten in place. A read that
// races the writer may see half of each version.
func readInPlace(f vfs.File, magic format.Magic, path string, size int) (body []byte, err error) {
	buf := make([]byte, size)
	for attempt := range 10 {
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		if _, err = f.ReadAt(buf, 0); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if body, err = magic.Body(path, buf); !errors.Is(err, format.ErrCorrupt) {
			break
		}
	}
	return body, err
}

// marksFile is the writer's handle on the marks.
type marksFile struct {
	file vfs.File

	mu     sync.Mutex
	latest marks
	dirty  bool
	buf    [2 * marksSize]byte

	// syncing makes a caller that finds nothing dirty wait for the sync that
	// took its change along.
	syncing sync.Mutex
	syncErr error
}

// update changes the marks where other processes see them.
func (f *marksFile) update(change func(*marks)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.latest)
	f.dirty = true
	_, err := f.file.WriteAt(f.latest.append(f.buf[:]), 0)
	return err
}

// save changes the marks durably.
func (f *marksFile) save(change func(*marks)) error {
	if err := f.update(change); err != nil {
		return err
	}
	return f.sync()
}

func (f *marksFile) sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	dirty := f.dirty
	f.dirty = false
	f.mu.Unlock()
	if dirty && f.syncErr == nil {
		f.syncErr = f.file.Sync()
	}
	return f.syncErr
}
