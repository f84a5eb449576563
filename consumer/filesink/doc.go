// Package filesink appends events to a file as lines, exactly once: after a
// crash or a power cut, the next start leaves no line torn, lost or doubled.
//
// Lines go first to a journal beside the file, named .FILE.walrill, and are
// committed there together with their cursor. Only then are they appended.
// So the file never holds a line that must be taken back: a reader may follow
// it, another program may add to it, and it may be renamed between any two
// flushes. The price is that each line is written twice.
//
// The journal also remembers how the file ended. If that is neither in the file
// nor in a renamed one, lines were lost, and the sink stops.
//
// A compressed file is a row of pieces that each stand alone. They pass through the
// journal as lines do. To roll a file is to forget how it ended, and rename it.
//
// # The journal
//
//	0      record, if its sequence number is even
//	4096   record, if it is odd
//	8192   owner:16   who resumed last; anybody else is fenced
//	12287  a newline, then the lines of one flush
//
//	record  "walrillJ" version:2 length:2 crc32c:4 JSON
//
// Numbers are little-endian. A flush takes three steps, each ended by a sync:
// write a record that describes the lines and where they will go; append
// them; write a record that says so. The newest record that is whole, and
// whose lines are, counts. The journal is locked only during a call, so that a
// backup process can take over from a host that is still alive.
package filesink
