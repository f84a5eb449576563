package event

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Position is the logical byte offset just past a change. Positions grow,
// never change and are never reused. No change has position 0, which stands
// for the log's beginning.
type Position uint64

// Stand-ins that are accepted wherever a starting position is.
const (
	Oldest Position = math.MaxUint64 - 1 // before the oldest change still kept
	Newest Position = math.MaxUint64     // after the newest change
)

// History is opaque text that names a log and the run of its host that wrote
// a position. It tells a position from an equal one in another log, or in a
// copy of this log that has since gone its own way.
type History string

// NewHistory joins a log's identity, a run's, and the number of times that
// the consumer's cursor was moved by hand. Neither identity holds a dot.
func NewHistory(log, run string, resets uint64) History {
	return History(log + "." + run + "." + strconv.FormatUint(resets, 10))
}

// Log returns the log's identity.
func (h History) Log() string {
	log, _, _ := strings.Cut(string(h), ".")
	return log
}

// Run returns the run's identity.
func (h History) Run() string {
	_, rest, _ := strings.Cut(string(h), ".")
	run, _, _ := strings.Cut(rest, ".")
	return run
}

// At returns the cursor of position p in h.
func (h History) At(p Position) Cursor {
	return Cursor(string(h) + "." + strconv.FormatUint(uint64(p), 10))
}

// A Cursor is opaque ASCII text, under 100 bytes, that a consumer stores with
// its own data to get exactly-once delivery. Empty means nothing is stored.
type Cursor string

// ErrBadCursor reports a cursor that is malformed, that belongs to another
// log, or that comes from a history which this log does not have.
var ErrBadCursor = errors.New("cursor does not belong to this log")

// Split undoes [History.At].
func (c Cursor) Split() (History, Position, error) {
	if strings.Count(string(c), ".") == 3 {
		i := strings.LastIndexByte(string(c), '.')
		if p, err := strconv.ParseUint(string(c[i+1:]), 10, 63); err == nil {
			return History(c[:i]), Position(p), nil
		}
	}
	return "", 0, fmt.Errorf("%w: %.100q is malformed; store Event.Cursor unchanged", ErrBadCursor, string(c))
}
