package walrill

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
)

// Durability says what an acknowledged append survives.
type Durability uint8

const (
	// Fsync survives a power cut. Concurrent appends share one sync.
	Fsync Durability = iota
	// LogOnly survives the process, and a power cut once the next sync has
	// finished. One starts every 500 ms.
	LogOnly
	// Archived survives the machine: it is Fsync, and then waits for Options.Archive.
	Archived
)

// String returns "Fsync", "LogOnly" or "Archived".
func (d Durability) String() string {
	if d > Archived {
		return fmt.Sprintf("Durability(%d)", uint8(d))
	}
	return [...]string{"Fsync", "LogOnly", "Archived"}[d]
}

// Options configure an engine. The zero value is safe, and each may change
// between runs.
type Options struct {
	// Durability is Fsync by default.
	Durability Durability
	// SegmentSize is the size of the log's files, from 64 KiB to 1 GiB. The
	// default is 64 MiB, or an eighth of MaxDiskBytes if that is less.
	SegmentSize int64
	// OnlineBuffer is how far an ONLINE consumer may fall behind before it
	// overflows. It allocates nothing. The default is 640 MiB.
	OnlineBuffer int64
	// MaxDiskBytes caps the log's files, at four segments or more. At the cap,
	// appends get ErrFull and sources pause. A source's transaction that began
	// under the cap may grow past it. The default is no cap.
	MaxDiskBytes int64
	// RetainBytes is how much stays, for replay, of what every consumer has
	// read. The default is 1 GiB; a negative value keeps none.
	RetainBytes int64
	// RetainFor also keeps all that is younger than this. The cap overrules both.
	RetainFor time.Duration
	// Archive, if it has a Bucket, is where the log is shipped. Sources are released,
	// and consumers given events, only as far as that holds the log. Once a directory
	// has an archive, it opens only with that.
	Archive Archive
	// Logger is slog.Default() by default.
	Logger *slog.Logger

	fs vfs.FS // for tests
}

const (
	minSegmentSize = 64 << 10
	maxSegmentSize = 1 << 30
)

// Validate returns the ErrInvalidOption that Open would, without I/O.
func (o Options) Validate() error {
	_, err := o.complete()
	return err
}

// complete fills in the defaults, or says what is wrong.
func (o Options) complete() (Options, error) {
	if o.SegmentSize == 0 && o.MaxDiskBytes > 0 {
		o.SegmentSize = min(max(o.MaxDiskBytes/8, minSegmentSize), 64<<20)
	}
	o.SegmentSize = cmp.Or(o.SegmentSize, 64<<20)
	o.OnlineBuffer = cmp.Or(o.OnlineBuffer, 640<<20)
	o.RetainBytes = cmp.Or(o.RetainBytes, 1<<30)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.fs = cmp.Or[vfs.FS](o.fs, vfs.OS{})

	var problem string
	switch {
	case o.Durability > Archived:
		problem = fmt.Sprintf("Durability is %d; use Fsync, LogOnly or Archived", o.Durability)
	case (o.Durability == Archived || o.Archive != Archive{}) && o.Archive.problem() != "":
		problem = o.Archive.problem()
	case o.SegmentSize < minSegmentSize || o.SegmentSize > maxSegmentSize:
		problem = fmt.Sprintf("SegmentSize is %d; use 64 KiB to 1 GiB", o.SegmentSize)
	case o.OnlineBuffer < 0 || o.RetainFor < 0:
		problem = "OnlineBuffer and RetainFor must not be negative"
	case o.MaxDiskBytes != 0 && o.MaxDiskBytes < 4*o.SegmentSize:
		problem = fmt.Sprintf("MaxDiskBytes is %d; it must hold four segments, which is %d", o.MaxDiskBytes, 4*o.SegmentSize)
	default:
		o.SegmentSize &^= 7
		return o, nil
	}
	return o, fmt.Errorf("%w: %s", ErrInvalidOption, problem)
}
