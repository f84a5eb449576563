package wal

import (
	"encoding/binary"
	"hash/crc32"
)

const (
	frameHeader = 8
	frameAlign  = 8 // divides the size and the offset of every frame
	minFrame    = frameHeader + frameAlign
	maxFrame    = frameHeader + maxPayload

	// maxPayload is the most that one frame holds: 256 MiB of changes, and as
	// much again for their lengths, schemas and state.
	maxPayload = 512 << 20

	// held marks a frame that no reader sees until it is durable.
	held = 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func frameSize(payload int) int {
	return max(minFrame, (frameHeader+payload+frameAlign-1)&^(frameAlign-1))
}

// frameChecksum returns the CRC of a frame at offset among a segment's frames.
func frameChecksum(salt uint32, offset uint64, word uint32, frame []byte) uint32 {
	const spread = 0x9e3779b1 // odd, so that no two words give one product
	seed := salt ^ uint32(offset) ^ (word^uint32(offset>>32))*spread
	return crc32.Update(seed, castagnoli, frame[frameHeader:])
}

// signFrame stores the header of a frame that has been filled.
func signFrame(salt uint32, offset uint64, flags uint32, frame []byte) {
	word := uint32(len(frame)) | flags
	binary.LittleEndian.PutUint64(frame, uint64(word)|uint64(frameChecksum(salt, offset, word, frame))<<32)
}

// claimedSize returns the size that the frame at the start of b claims, or 0
// if no frame can start so.
func claimedSize(b []byte) int {
	if len(b) < frameHeader {
		return 0
	}
	size := int(binary.LittleEndian.Uint32(b) &^ held)
	if size < minFrame || size > maxFrame || size%frameAlign != 0 {
		return 0
	}
	return size
}

// intact reports whether a frame of the size that it claims has its checksum.
func intact(salt uint32, offset uint64, frame []byte) bool {
	return binary.LittleEndian.Uint32(frame[4:]) == frameChecksum(salt, offset, binary.LittleEndian.Uint32(frame), frame)
}

// A Span is a run of intact frames from one segment, in a Reader's buffer, or
// else a gap. The zero Span is empty.
type Span struct {
	Start   uint64  // the position of the first frame left
	Segment uint64  // the segment's base
	Run     string  // the run that wrote it
	Gap     *Damage // what a repair gave up here
	frames  []byte
}

// Empty reports whether there is neither a frame nor a gap.
func (s *Span) Empty() bool { return len(s.frames) == 0 && s.Gap == nil }

// End returns the position after the span.
func (s *Span) End() uint64 {
	if s.Gap != nil {
		return s.Gap.To
	}
	return s.Start + uint64(len(s.frames))
}

// Peek returns the next frame's payload, with its padding, and the position
// of its end. It returns nil if no frame is left.
func (s *Span) Peek() (payload []byte, end uint64) {
	if len(s.frames) == 0 {
		return nil, s.Start
	}
	size := binary.LittleEndian.Uint32(s.frames) &^ held
	return s.frames[frameHeader:size], s.Start + uint64(size)
}

// Skip drops the frames up to end, which Peek returned.
func (s *Span) Skip(end uint64) {
	s.frames, s.Start = s.frames[end-s.Start:], end
}
