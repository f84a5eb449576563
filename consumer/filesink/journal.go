package filesink

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
)

const (
	magic      = "walrillJ"
	version    = 1
	headerSize = 16
	slotSize   = 4096
	ownerAt    = 2 * slotSize
	linesAt    = 3 * slotSize

	chunkSize = 64 << 10 // the lines held in memory
	wholeLine = 1 << 20  // a line up to this size is appended by one write
	keptRoom  = 1 << 20  // for lines, in the journal
)

var errFenced = errors.New("another consumer has taken the file over; give each consumer a file of its own")

// A record is the journal's state.
type record struct {
	Seq uint64 `json:"seq"`
	// Cursor is that of the last committed line.
	Cursor event.Cursor `json:"cursor"`
	// Pending is set while committed lines may be missing from the file.
	Pending *pending `json:"pending,omitempty"`
	// Mark is zero if nothing is known of the file that has the path now.
	Mark mark `json:"mark,omitzero"`
	// Since is when that file got its first line.
	Since time.Time `json:"since,omitzero"`
}

// pending says that the journal's lines [From, Size) belong at Offset in the
// file with that Inode. Sum covers [0, Size).
type pending struct {
	Size   int64  `json:"size"`
	Sum    uint32 `json:"sum"`
	From   int64  `json:"from"`
	Inode  uint64 `json:"inode"`
	Offset int64  `json:"offset"`
	// Lead is 1 if another program left the file's last line open. The newline
	// that stands before From then goes first.
	Lead int64 `json:"lead"`
}

// A journal is one owner's hold on the journal file.
type journal struct {
	file  file
	path  string
	owner [16]byte
	last  record

	// These are for the next record.
	mark  mark
	since time.Time
}

func checksum(sum uint32, b []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), b)
}

// locked runs f under the journal's lock.
func (j *journal) locked(ctx context.Context, f func() error) error {
	fd := int(j.file.Fd())
	for {
		err := syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return errors.Join(f(), syscall.Flock(fd, syscall.LOCK_UN))
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return fmt.Errorf("lock its journal: %w", err)
		}
		if err := retry.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// owned runs f under the lock, unless somebody has claimed the journal since.
func (j *journal) owned(ctx context.Context, f func() error) error {
	return j.locked(ctx, func() error {
		var owner [16]byte
		if _, err := j.file.ReadAt(owner[:], ownerAt); err != nil {
			return err
		}
		if owner != j.owner {
			return consumer.Fatal(errFenced)
		}
		return f()
	})
}

// claim reads the record that counts and fences the owner before.
func (j *journal) claim() error {
	slots := make([]byte, 2*slotSize)
	if _, err := j.file.ReadAt(slots, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	damaged := 0
	for slot := range slices.Chunk(slots, slotSize) {
		r, ok, err := j.decode(slot)
		switch {
		case err != nil:
			return err
		case ok && r.Seq > j.last.Seq:
			j.last, j.mark, j.since = r, r.Mark, r.Since
		case !ok && len(bytes.Trim(slot, "\x00")) > 0:
			damaged++
		}
	}
	// A crash spoils only the one slot that was being written.
	if damaged == 2 {
		return consumer.Fatal(errors.New("its journal is damaged; remove that and set the consumer's position to the file's last line"))
	}
	rand.Read(j.owner[:])
	page := make([]byte, linesAt-ownerAt)
	copy(page, j.owner[:])
	page[len(page)-1] = '\n'
	_, err := j.file.WriteAt(page, ownerAt)
	return err
}

// decode reports whether slot holds a whole record whose lines are whole too.
func (j *journal) decode(slot []byte) (r record, ok bool, err error) {
	le := binary.LittleEndian
	end := headerSize + int(le.Uint16(slot[10:]))
	if string(slot[:8]) != magic || end > slotSize || checksum(0, slot[headerSize:end]) != le.Uint32(slot[12:]) {
		return r, false, nil
	}
	if v := le.Uint16(slot[8:]); v > version {
		return r, false, consumer.Fatal(fmt.Errorf("its journal has format %d and this release reads %d; upgrade Walrill", v, version))
	}
	if err := json.Unmarshal(slot[headerSize:end], &r); err != nil || r.Pending == nil {
		return r, err == nil, nil
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	n, err := io.Copy(sum, j.lines(0, r.Pending.Size))
	return r, n == r.Pending.Size && sum.Sum32() == r.Pending.Sum, err
}

func (j *journal) lines(from, to int64) *io.SectionReader {
	return io.NewSectionReader(j.file, linesAt+from, to-from)
}

// save makes a new record durable, and with it the lines written so far.
func (j *journal) save(cursor event.Cursor, p *pending) error {
	r := record{Seq: j.last.Seq + 1, Cursor: cursor, Pending: p, Mark: j.mark, Since: j.since}
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if headerSize+len(body) > slotSize {
		return consumer.Fatal(fmt.Errorf("%w: it is too long", event.ErrBadCursor))
	}
	le := binary.LittleEndian
	slot := le.AppendUint16(le.AppendUint16([]byte(magic), version), uint16(len(body)))
	slot = append(le.AppendUint32(slot, checksum(0, body)), body...)
	if _, err := j.file.WriteAt(slot, int64(r.Seq%2)*slotSize); err != nil {
		return err
	}
	j.last = r
	return j.file.Sync()
}
