package contract

import (
	"context"
	"time"
)

// A Pacer is a [Deliverer] that lets its destination say when to flush.
type Pacer interface {
	FlushAt(due time.Time)
}

// FlushAt is for a destination whose flushes are dear, and is called from OnEvents.
// The next flush then comes at due, or with the end of the transaction that is open
// by then, and not because the consumer has caught up. The log keeps the events
// meanwhile. A stop, a handover, a failure, a caller of Wait or the host's full log
// brings it forward.
func FlushAt(ctx context.Context, due time.Time) {
	if p, ok := DelivererOf(ctx).(Pacer); ok {
		p.FlushAt(due)
	}
}
