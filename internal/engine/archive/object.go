package archive

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/wal"
)

// An entry and a checkpoint have one layout. The head and each block are one
// Zstandard frame with a checksum, and a data object is just blocks.
//
//	0          16            24
//	+----------+-------------+------+-----------+
//	| envelope | head's size | head | blocks... |
//	+----------+-------------+------+-----------+
const (
	objectMagic format.Magic = "WALRARC\n"
	prefixSize               = format.Size + 8
)

// The folders.
const (
	entries     = "log/"
	data        = "data/"
	checkpoints = "checkpoints/"
	followers   = "followers/"
)

func entryName(seq uint64) string { return fmt.Sprintf("%s%016x", entries, seq) }

func checkpointName(end, seq uint64) string {
	return fmt.Sprintf("%s%016x-%016x", checkpoints, end, seq)
}

// number returns the nth of the numbers with which an object's name starts.
func number(name string, n int) (value uint64, ok bool) {
	parts := strings.Split(name[strings.IndexByte(name, '/')+1:], "-")
	if n >= len(parts) || len(parts[n]) != 16 {
		return 0, false
	}
	value, err := strconv.ParseUint(parts[n], 16, 64)
	return value, err == nil
}

// A head describes the archive as of one entry. A checkpoint has that of the last
// entry in it, apart from From, Pieces and Changes.
type head struct {
	Log     string    `json:"log"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Epoch   uint64    `json:"epoch"`   // counts the claims
	Writer  string    `json:"writer"`  // random for each claim
	Follows string    `json:"follows"` // the writer of the entry before

	Lease    time.Duration `json:"lease"`
	Released bool          `json:"released,omitempty"` // its writer makes no other
	Fence    bool          `json:"fence,omitempty"`    // it is a claim, and the last writer may try again

	// The archive has the frames from Oldest to End, and this object adds those after
	// From. Run wrote the last. No position past Ceiling has been handed out.
	Oldest  uint64 `json:"oldest"`
	From    uint64 `json:"from"`
	End     uint64 `json:"end"`
	Ceiling uint64 `json:"ceiling"`
	Run     string `json:"run,omitempty"`
	// Skips are the latest ranges of positions that a crash or a takeover passed over.
	Skips [][2]uint64 `json:"skips,omitempty"`
	// StatesAt is the position of the sources' latest states.
	StatesAt uint64 `json:"states_at"`

	// Checkpoint is the newest, and stands for all entries up to its number since the
	// time Merged. Those up to Swept are deleted, except the fences.
	Checkpoint string    `json:"checkpoint,omitempty"`
	Merged     time.Time `json:"merged,omitzero"`
	Swept      uint64    `json:"swept,omitempty"`

	Pieces  []piece `json:"pieces,omitempty"`
	Changes block   `json:"changes,omitzero"` // a list of change
}

// merged returns the number of the last entry in the newest checkpoint, or 0.
func (h *head) merged() uint64 {
	seq, _ := number(h.Checkpoint, 1)
	return seq
}

// next starts the entry that follows h, and adds nothing.
func (h head) next() head {
	h.Seq, h.Follows, h.From = h.Seq+1, h.Writer, h.End
	h.Released, h.Fence, h.Pieces, h.Changes = false, false, nil, block{}
	return h
}

// maxSkips bounds a head. A reader that is behind more of them overstates its lag.
const maxSkips = 64

// add extends the archive by pieces, up to end.
func (h *head) add(pieces []piece, end uint64) {
	h.End, h.Pieces = end, pieces
	for _, p := range pieces {
		if p.From == p.Base && p.Previous < p.Base {
			h.Skips = append(slices.Clip(h.Skips[max(0, len(h.Skips)+1-maxSkips):]), [2]uint64{p.Previous, p.Base})
		}
	}
	if len(pieces) > 0 {
		h.Run = pieces[len(pieces)-1].RunName()
	}
}

// A block is a place among an object's blocks.
type block struct {
	Offset int64 `json:"offset"`
	Size   int64 `json:"size"`
}

// A piece is a stretch of one segment, as a block of the object that lists it or
// of a data object.
type piece struct {
	wal.Segment
	From   uint64 `json:"from"`
	End    uint64 `json:"end"`
	Object string `json:"object,omitempty"`
	block
}

// A change is what one entry says of the directory besides its frames.
type change struct {
	From  uint64 `json:"from"`            // the entry's
	Whole bool   `json:"whole,omitempty"` // there are no other files
	// Files has the new contents by path. A nil one is deleted.
	Files map[string][]byte `json:"files,omitempty"`
	// States, unless nil, is a block with the sources' states as of StatesAt.
	States   []byte `json:"states,omitempty"`
	StatesAt uint64 `json:"states_at,omitempty"`
}

// An object is an entry or a checkpoint.
type object struct {
	head
	name    string
	created time.Time // by the store's clock, if it was read
	start   int64     // of its blocks
	blocks  []byte    // as many of them as are at hand
	changes []change  // an entry's
}

// A codec compresses blocks. It is safe for concurrent use.
type codec struct {
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

func newCodec(window int) codec {
	// With these options neither can fail, or starts a goroutine.
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true), zstd.WithAllLitEntropyCompression(true)) // for hex and base64
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(4<<30))
	return codec{e, d}
}

// add appends content to blocks, as one more.
func (c codec) add(blocks *[]byte, content []byte) block {
	offset := len(*blocks)
	*blocks = c.encoder.EncodeAll(content, *blocks)
	return block{int64(offset), int64(len(*blocks) - offset)}
}

func (c codec) expand(name string, block []byte) ([]byte, error) {
	content, err := c.decoder.DecodeAll(block, nil)
	if err != nil {
		return nil, damaged(name, err.Error())
	}
	return content, nil
}

// pack returns v as a block of JSON.
func pack[T any](c codec, v T) []byte {
	text, _ := json.Marshal(v) // plain data, which cannot fail
	return c.encoder.EncodeAll(text, nil)
}

func unpack[T any](c codec, name string, block []byte) (v T, err error) {
	text, err := c.expand(name, block)
	if err == nil && json.Unmarshal(text, &v) != nil {
		err = damaged(name, "it holds malformed JSON")
	}
	return v, err
}

// encode adds o's changes to its blocks, and returns all its bytes.
func (c codec) encode(o *object) []byte {
	if len(o.changes) > 0 {
		packed := pack(c, o.changes)
		o.Changes, o.blocks = block{int64(len(o.blocks)), int64(len(packed))}, append(o.blocks, packed...)
	}
	head := pack(c, o.head)
	o.start = prefixSize + int64(len(head))
	content := objectMagic.Append(make([]byte, 0, int(o.start)+len(o.blocks)), binary.LittleEndian.AppendUint64(nil, uint64(len(head))))
	return append(append(content, head...), o.blocks...)
}

func damaged(name, reason string) error {
	return fmt.Errorf("%w: the archive's object %s: %s", format.ErrCorrupt, name, reason)
}
