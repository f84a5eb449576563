// Package ringbuf is a segmented ring for many producers and one consumer,
// over byte slices that the caller supplies: the heap, or a mapped file.
//
// A producer reserves a frame with one fetch-and-add, fills it with no lock
// held, and commits it by storing its first word last:
//
//	0        4                                size
//	+--------+---------------------------------+
//	|  word  |  the producer's bytes           |   word = size | flags
//	+--------+---------------------------------+
//
// Sizes are multiples of 8, which leaves three bits for flags. The word is
// little-endian, and zero until the frame is committed.
//
// A [Segment] has two offsets, head <= tail. All before head is committed with
// no hole, and that is what the consumer polls. Commit returns only once head
// has passed its frame, since a frame behind a hole is lost if the process
// dies. Producers move head themselves, by compare-and-swap; a lock is taken
// only to sleep behind a producer that the scheduler has set aside.
//
// When a segment is full, one caller seals it and rotates the [Ring] to fresh
// memory. A frame never straddles two segments, so it is always contiguous.
package ringbuf
