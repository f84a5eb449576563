package walrill

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/vfs"
)

// Durability says what an acknowledged append survives.
type Durability uint8

const (
	// Fsync survives a power cut. Concurrent appends share one sync.
	Fsync Durability = iota
	// LogOnly survives the process, and a power cut once the next sync has
	// finished. One starts every 500 ms.
	LogOnly
)

// String returns "Fsync" or "LogOnly".
func (d Durability) String() string {
	if d > LogOnly {
		return fmt.Sprintf("Durability(%d)", uint8(d))
	}
	return [...]string{"Fsync", "LogOnly"}[d]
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
	case o.Durability > LogOnly:
		problem = fmt.Sprintf("Durability is %d; use Fsync or LogOnly", o.Durability)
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

// A ConsumeOption tunes one call of Consume, Backup or Follow.
type ConsumeOption struct{ apply func(*cdcworker.Options) }

func consumeOptions(logger *slog.Logger, opts []ConsumeOption) cdcworker.Options {
	o := cdcworker.Defaults(logger)
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&o)
		}
	}
	return o
}

// StartAt starts a consumer that has no cursor after a position, Oldest or
// Newest. The default is 0, which gives ErrTrimmed once anything is deleted.
func StartAt(after Position) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.Start = after }}
}

// Until returns nil once the consumer has handled p, and the rest of p's
// append or transaction.
func Until(p Position) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.Until = p }}
}

// UntilEnd returns nil once the consumer has handled all that the log held at
// the call.
func UntilEnd() ConsumeOption { return Until(Newest) }

// BatchEvents bounds a batch, at 1,024 events by default. One append that is
// larger is a batch of its own.
func BatchEvents(n int) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.BatchEvents = n }}
}

// BatchBytes bounds a batch in the same way, at 1 MiB of log by default.
func BatchBytes(n int) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.BatchBytes = n }}
}

// FlushEvery is how often a Flusher that has not caught up is flushed. The
// default is a second.
func FlushEvery(d time.Duration) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.FlushEvery = d }}
}

// RetryFor gives up, and returns the consumer's error, after it has failed for
// d without progress. The default, 0, retries for ever.
func RetryFor(d time.Duration) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.RetryFor = d }}
}

// MaxAttempts gives up after n failures without progress. The default, 0, sets
// no limit.
func MaxAttempts(n int) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.MaxAttempts = n }}
}

// RetryPause sets the pause after a failure, which doubles from first (20 ms)
// to longest (10 s).
func RetryPause(first, longest time.Duration) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.FirstPause, o.LongestPause = first, longest }}
}

// Overflow says what the host does with a consumer that is further behind than
// OnlineBuffer. It returns to ONLINE by itself once it has caught up.
type Overflow = cdcworker.Overflow

// The overflow policies.
const (
	// OverflowToFiles, the default, goes on in BACKGROUND.
	OverflowToFiles = cdcworker.ToFiles
	// OverflowToBackup hands it to a backup process, while one stands by.
	OverflowToBackup = cdcworker.ToBackup
	// AlwaysFromFiles stays in BACKGROUND, however little the lag.
	AlwaysFromFiles = cdcworker.AlwaysFiles
)

// OnOverflow sets the overflow policy.
func OnOverflow(policy Overflow) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.Overflow = policy }}
}

// WithLogger sets the logger. The default is the engine's, or slog.Default().
func WithLogger(logger *slog.Logger) ConsumeOption {
	return ConsumeOption{func(o *cdcworker.Options) { o.Logger = logger }}
}
