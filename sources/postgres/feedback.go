package postgres

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// feedbackTick is how often the slot is moved, and an idle stream woken.
const feedbackTick = 250 * time.Millisecond

// feedback is the only writer of a replication connection. It goes on while
// the reader waits for a full log, so the server does not hang up.
type feedback struct {
	log      sources.Log
	conn     *conn
	interval time.Duration
	wakes    chan struct{}
	replies  chan struct{}

	mu     sync.Mutex
	latest checkpoint

	pending   checkpoint // an earlier latest, which is not yet durable
	confirmed lsn
}

// A checkpoint is a commit to the log and the position that it saved.
type checkpoint struct {
	end      event.Position
	position lsn
}

func newFeedback(s *session, c *conn) *feedback {
	return &feedback{
		log: s.log, conn: c, interval: max(min(feedbackTick, s.StallTimeout/4), time.Millisecond),
		wakes: make(chan struct{}, 1), replies: make(chan struct{}, 1),
	}
}

// offer lets the slot move to position once the log is durable up to end.
func (f *feedback) offer(end event.Position, position lsn) {
	f.mu.Lock()
	f.latest = checkpoint{end, position}
	f.mu.Unlock()
}

// wake has the server send a keepalive soon.
func (f *feedback) wake() { signal(f.wakes) }

// reply answers the server's request for a status.
func (f *feedback) reply() { signal(f.replies) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// run sends the status until ctx ends, and then closes the connection.
func (f *feedback) run(ctx context.Context) error {
	raw := f.conn.Conn()
	defer raw.Close()
	stop := context.AfterFunc(ctx, func() { _ = raw.SetWriteDeadline(time.Now().Add(closeTimeout)) })
	defer stop()
	ticker := time.NewTicker(f.interval)
	defer ticker.Stop()
	for {
		ping := true
		select {
		case <-ticker.C:
		case <-f.wakes:
		case <-f.replies:
			ping = false
		case <-ctx.Done():
			_ = f.send(ctx, false) // or else the next start moves the slot
			return ctx.Err()
		}
		if err := f.send(ctx, ping); err != nil {
			return fmt.Errorf("confirm the slot: %w", err)
		}
	}
}

func (f *feedback) send(ctx context.Context, ping bool) error {
	f.mu.Lock()
	latest := f.latest
	f.mu.Unlock()
	// Under steady load the latest is never durable, but the one before soon is.
	switch durable := f.log.Durable(); {
	case durable >= latest.end:
		f.confirmed, f.pending = latest.position, latest
	case durable >= f.pending.end:
		f.confirmed, f.pending = f.pending.position, latest
	}
	return pglogrepl.SendStandbyStatusUpdate(ctx, f.conn.PgConn, pglogrepl.StandbyStatusUpdate{WALWritePosition: f.confirmed, ReplyRequested: ping})
}
