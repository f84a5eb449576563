package cursor

import (
	"context"
	"sort"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/wal"
)

// lookAhead is how many frames with only a state or a notice TimeAfter passes over.
const lookAhead = 16

// TimeAfter returns when the first frame after a position was appended, and when
// its database committed the first change. A time that cannot be told is zero.
func TimeAfter(log wal.Readable, after event.Position) (appended, committed time.Time) {
	r := log.Reader(uint64(after))
	defer r.Close()
	var d record.Decoder
	for range lookAhead {
		span, _ := r.Read(1)
		payload, _ := span.Peek()
		changes, err := d.Open(payload, span.Start, r)
		if err != nil {
			break
		}
		if appended.IsZero() {
			appended = time.Unix(0, d.Header.Time)
		}
		if changes > 0 {
			return appended, d.Committed()
		}
	}
	return appended, time.Time{}
}

// PositionAt returns the position after which come the changes appended at or
// after t, or ErrTrimmed if some of those may have been deleted.
func PositionAt(ctx context.Context, log wal.Readable, t time.Time) (event.Position, error) {
	layout, err := log.Layout()
	if err != nil {
		return 0, err
	}
	segments := layout.Segments
	later := sort.Search(len(segments), func(i int) bool {
		early := false // what cannot be read counts as late, which skips nothing
		_ = transactions(ctx, log, segments[i].Base, func(_ uint64, at time.Time) bool {
			early = at.Before(t)
			return false
		})
		return !early
	})
	if later == 0 && layout.Trimmed < layout.Local {
		from, err := log.Before(ctx, t)
		if err == nil {
			from, err = passBefore(ctx, log, min(from, layout.End), layout.End, t)
		}
		if err != nil || from > layout.Trimmed {
			return event.Position(from), err
		}
	}
	if later == 0 {
		if len(segments) == 0 && t.After(time.Now()) {
			return event.Position(layout.End), nil
		}
		return 0, layout.Keeps(0)
	}
	// One more segment back: a spool is stamped a moment before it enters, and
	// later appends may have got in first.
	position, err := passBefore(ctx, log, segments[max(0, later-2)].Base, layout.End, t)
	return event.Position(position), err
}

// passBefore moves a position past the transactions that were appended before t.
func passBefore(ctx context.Context, log wal.Readable, position, last uint64, t time.Time) (uint64, error) {
	err := transactions(ctx, log, position, func(end uint64, at time.Time) bool {
		if at.Before(t) {
			position = end
		}
		return position == end && end < last
	})
	return position, err
}

// Boundary moves a position past the transactions that end at or before limit.
func Boundary(ctx context.Context, log wal.Readable, position, limit uint64) (uint64, error) {
	err := transactions(ctx, log, position, func(end uint64, _ time.Time) bool {
		if end <= limit {
			position = end
		}
		return end < limit
	})
	return position, err
}

// transactions calls visit with the end of each transaction after a position,
// and the time of its last frame, until that returns false.
func transactions(ctx context.Context, log wal.Readable, after uint64, visit func(end uint64, at time.Time) bool) error {
	r := log.Reader(after)
	r.Context = ctx
	defer r.Close()
	var d record.Decoder
	for {
		span, err := r.Read(64 << 10)
		if err != nil || span.Empty() {
			return err
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			if _, err := d.Open(payload, span.Start, r); err != nil || !d.Header.Continues && !visit(end, time.Unix(0, d.Header.Time)) {
				return err
			}
			span.Skip(end)
		}
	}
}
