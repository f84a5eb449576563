package cdcworker

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/retry"
)

// ErrInvalidOption reports an option whose value makes no sense.
var ErrInvalidOption = errors.New("invalid option")

// Overflow says what a host does with a consumer that falls too far behind.
type Overflow uint8

// The overflow policies.
const (
	ToFiles     Overflow = iota // go on from files until it has caught up
	ToBackup                    // hand it to a backup process, if one stands by
	AlwaysFiles                 // never be ONLINE
)

// never is the Until of a worker that does not stop.
const never = event.Oldest - 1

// Options tune one consumer's delivery. Start from Defaults.
type Options struct {
	Start       event.Position // of a consumer that has no cursor
	Until       event.Position // may be Newest
	BatchEvents int
	BatchBytes  int
	FlushEvery  time.Duration
	Overflow    Overflow
	Logger      *slog.Logger

	FirstPause, LongestPause time.Duration
	RetryFor                 time.Duration // 0 for ever
	MaxAttempts              int           // 0 for no limit
}

// Defaults returns the options of a consumer that sets none.
func Defaults(logger *slog.Logger) Options {
	return Options{
		Until: never, BatchEvents: 1024, BatchBytes: 1 << 20, FlushEvery: time.Second,
		FirstPause: retry.First, LongestPause: retry.Longest, Logger: logger,
	}
}

func (o *Options) validate() error {
	var problem string
	switch {
	case o.BatchEvents < 1 || o.BatchBytes < 1:
		problem = "BatchEvents and BatchBytes must be at least 1"
	case o.FlushEvery <= 0:
		problem = "FlushEvery must be longer than 0"
	case o.FirstPause <= 0 || o.LongestPause < o.FirstPause:
		problem = "RetryPause needs a first pause over 0, and a longest that is no shorter"
	case o.RetryFor < 0 || o.MaxAttempts < 0:
		problem = "RetryFor and MaxAttempts must not be negative; 0 sets no limit"
	case o.Overflow > AlwaysFiles:
		problem = "OnOverflow must be OverflowToFiles, OverflowToBackup or AlwaysFromFiles"
	case o.Logger == nil:
		problem = "WithLogger needs a logger"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidOption, problem)
}
