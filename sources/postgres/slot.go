package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/conn/pgloop"
	"github.com/walrill/walrill/sources"
)

// An lsn is a position in the server's WAL.
type lsn = pglogrepl.LSN

// slotInfo is a row of pg_replication_slots. Name is empty if there is none.
type slotInfo struct {
	Name, Database, Plugin  string
	Active, Temporary, Lost bool
	Used                    bool // it has sent a transaction since the server last reset its statistics
	Failover                bool
	PID                     int
	Confirmed               lsn
	Retained                int64 // bytes of WAL
}

// readSlots returns all slots, or only that one.
func readSlots(ctx context.Context, c *conn, only string) ([]slotInfo, error) {
	slots, err := selectAll[slotInfo](ctx, c, `SELECT slot_name AS name, database, plugin, active, temporary,
		active_pid AS pid, wal_status = 'lost' AS lost, (pg_stat_get_replication_slot(slot_name)).total_txns > 0 AS used,
		confirmed_flush_lsn - '0/0' AS confirmed, pg_current_wal_lsn() - restart_lsn AS retained,
		to_jsonb(s) -> 'failover' AS failover FROM pg_replication_slots s WHERE $1::text IN ('', slot_name) ORDER BY slot_name`, only)
	if err != nil {
		return nil, fmt.Errorf("list the replication slots: %w", err)
	}
	return slots, nil
}

// slotRelease is how long a backend is given to notice that its client has gone.
const slotRelease = 5 * time.Second

// idleSlot reads the named slot once nobody is using it.
func idleSlot(ctx context.Context, c *conn, name string) (slotInfo, error) {
	pauses := retry.NewBackoff(2*time.Millisecond, 200*time.Millisecond)
	for deadline := time.Now().Add(slotRelease); ; {
		slots, err := readSlots(ctx, c, name)
		found := cmp.Or(slots...)
		if err != nil || !found.Active {
			return found, err
		}
		if time.Now().After(deadline) {
			return found, fmt.Errorf("slot %s is in use by server process %d; stop its other reader, or wait for a dead one to time out", name, found.PID)
		}
		if err := retry.Sleep(ctx, pauses.Next(nil)); err != nil {
			return found, err
		}
	}
}

func dropSlot(ctx context.Context, c *conn, name string) error {
	if _, err := c.query(ctx, "SELECT pg_drop_replication_slot($1)", name); err != nil {
		return fmt.Errorf("drop slot %s: %w", name, err)
	}
	return nil
}

// A cut is a new slot's start; see pass.go. Its snapshot lasts while conn is idle.
type cut struct {
	conn     *conn
	slot     string
	at       lsn
	snapshot string
	catalog  *catalog // as it was there
}

// cutOn makes the named slot, or with no name a temporary one.
func (s *session) cutOn(ctx context.Context, c *conn, name string) (*cut, error) {
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: name == "", SnapshotAction: "EXPORT_SNAPSHOT"}
	if options.Temporary {
		name = pgloop.Name(s.log.Name(), rand.Text()) + "_tmp"
	}
	if s.Temporary {
		options.SnapshotAction = "NOEXPORT_SNAPSHOT"
	} else if !options.Temporary && s.catalog.version >= version17 {
		options.SnapshotAction = "(SNAPSHOT 'export', FAILOVER true)"
	}
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Logger().Warn("the server makes a slot only once the write transactions now open have ended; waiting", "slot", name)
	})
	defer slow.Stop()
	made, err := pglogrepl.CreateReplicationSlot(ctx, c.PgConn, quoteName(name), "pgoutput", options)
	var at lsn
	if err == nil {
		at, err = pglogrepl.ParseLSN(made.ConsistentPoint)
	}
	if err != nil {
		return nil, fmt.Errorf("create slot %s: %w", name, err)
	}
	return &cut{conn: c, slot: name, at: at, snapshot: made.SnapshotName}, nil
}

// begin opens a transaction on c that sees the database as it was at the cut.
func (k *cut) begin(ctx context.Context, c *conn) error {
	return c.exec(ctx, beginRead+"; SET TRANSACTION SNAPSHOT "+quoteText(k.snapshot))
}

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

// Remove drops the slot named in the config, and the publication if the source
// made it. It returns what it dropped. The source must not be running; one that
// runs again has lost its history.
func (src *Source) Remove(ctx context.Context) (dropped []string, err error) {
	err = src.withConn(ctx, func(s *settings, c *conn) error {
		if s.Slot == "" {
			return sources.Permanent(errors.New("no slot is named; set Config.Slot, to what SlotName returns if the source ran without one"))
		}
		dropped, err = remove(ctx, c, s.Slot)
		return err
	})
	return dropped, err
}

func remove(ctx context.Context, c *conn, slot string) (dropped []string, err error) {
	srv, err := readServer(ctx, c)
	if err != nil {
		return nil, err
	}
	info, err := idleSlot(ctx, c, slot)
	if err != nil {
		return nil, err
	}
	if info.Name != "" {
		if info.Database != srv.Database || info.Plugin != "pgoutput" {
			return nil, sources.Permanent(fmt.Errorf("slot %s is not a pgoutput slot of this database, and is left alone", slot))
		}
		if err := dropSlot(ctx, c, slot); err != nil {
			return nil, err
		}
		dropped = append(dropped, "slot "+slot)
	}
	// By its comment, so that the slot's name is enough to find it.
	made, err := selectAll[struct{ Name string }](ctx, c,
		"SELECT pubname AS name FROM pg_publication WHERE obj_description(oid, 'pg_publication') = $1", ownerComment(slot))
	for _, p := range made {
		if err := c.exec(ctx, "DROP PUBLICATION "+quoteName(p.Name)); err != nil {
			return dropped, fmt.Errorf("drop publication %s: %w", p.Name, err)
		}
		dropped = append(dropped, "publication "+p.Name)
	}
	return dropped, err
}
