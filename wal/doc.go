// Package wal keeps frames in segment files: it appends, syncs, seals,
// compresses, recovers and reads them. It knows nothing of what they hold.
//
// A [Log] is the one writer of a directory. A [View] is the same directory as
// any other process sees it. Both hand out a [Reader].
//
// It is one of the engine's own parts: its API is no promise, and may change in
// any release. Programs use package walrill.
//
// # Positions
//
// A position is a logical byte offset into the frames of all segments. Four
// of them order everything:
//
//	trimmed <= durable <= written <= allotment
//
// All before written is committed with no hole, and all before durable is on
// the disk. No position past the allotment has been handed out, so after a crash
// the log goes on from there and never reuses one.
//
// # Archives
//
// A log may have a copy elsewhere, which another package ships: [Log.Export] gives
// it the frames, and [Log.SetGate] takes its word for what it holds. A gated
// [Reader] stops there, and any reader of a Log goes to the [Archive] for what is
// trimmed. A [Remote] reads an archive alone, and a [Restoration] makes a directory of it.
//
// # Files
//
//	WALRILL         the log's identity, and the gaps left by repairs
//	MARKS           durable, trimmed and the allotment; rewritten in place
//	GATE            with an archive, its [Gate]; rewritten in place
//	wal/BASE.seg    segments that are open, or not yet durable
//	cdc/BASE.seg    sealed segments: durable, cut to size, never written again,
//	                and in time replaced by a compressed copy
//	damaged/        what a repair set aside
//
// A segment is named by the position of its first frame, in 16 hex digits.
// After the envelope of package format, it holds:
//
//	16       32     40      48         56      60   64
//	+--------+------+-------+----------+-------+----+--------
//	| log ID | run  | base  | previous | salt  | 0  | frames
//	+--------+------+-------+----------+-------+----+--------
//
// Previous is where the segment before it ends. That equals base, except
// after a crash. A frame is:
//
//	0              4        8                           size
//	+--------------+--------+-----------------+---------+
//	| size | held  | CRC32C | payload         | zeros   |
//	+--------------+--------+-----------------+---------+
//
// The CRC covers all after it, and is seeded with the first word, the frame's
// offset and the segment's random salt, so a frame is valid in one place only.
// The seed leaves the base out: that lets a [Spool] be written before its
// position is known, and then become a segment by one rename.
//
// # Compressed segments
//
// [Log.Compress] cuts a sealed segment's frames into blocks of 64 KiB, whatever
// their own bounds, and makes each a Zstandard frame. Positions do not change.
//
//	16         64       72       80         88
//	+----------+--------+--------+----------+-------+-----------+-------+
//	| as above | length | sealed | offset * | index | blocks... | index |
//	+----------+--------+--------+----------+-------+-----------+-------+
//	                                                            *
//
// An index has the offset of each block and of the end of the last, in 8 bytes
// each. The second serves where the first is damaged. Blocks need no checksum, as
// the frames keep theirs.
package wal
