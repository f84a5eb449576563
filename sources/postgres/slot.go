package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/walrill/walrill/internal/retry"
)

// An lsn is a position in the server's WAL.
type lsn = pglogrepl.LSN

// slotInfo is a row of pg_replication_slots. Name is empty if there is none.
type slotInfo struct {
	Name, Database, Plugin  string
	Active, Temporary, Lost bool
	Used                    bool // it has sent a transaction since the server last reset its statistics
	PID                     int
	Confirmed               lsn
	Retained                int64 // bytes of WAL
}

func readSlots(ctx context.Context, c *conn) ([]slotInfo, error) {
	slots, err := selectAll[slotInfo](ctx, c, `SELECT slot_name AS name, database, plugin, active, temporary,
		active_pid AS pid, wal_status = 'lost' AS lost, (pg_stat_get_replication_slot(slot_name)).total_txns > 0 AS used,
		confirmed_flush_lsn - '0/0' AS confirmed, pg_current_wal_lsn() - restart_lsn AS retained
		FROM pg_replication_slots ORDER BY slot_name`)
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
		slots, err := readSlots(ctx, c)
		var found slotInfo
		for _, slot := range slots {
			if slot.Name == name {
				found = slot
			}
		}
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

// A cut is a new slot's start, with a snapshot that sees exactly the
// transactions that commit before it. The snapshot lasts while conn is idle.
type cut struct {
	conn     *conn
	slot     string
	at       lsn
	snapshot string
}

// newCut makes the named slot, or with no name a temporary one.
func (s *session) newCut(ctx context.Context, name string) (*cut, error) {
	c, err := s.connect(ctx, replicationConn)
	if err != nil {
		return nil, err
	}
	options := pglogrepl.CreateReplicationSlotOptions{Temporary: name == "", SnapshotAction: "EXPORT_SNAPSHOT"}
	if options.Temporary {
		name = objectName(s.log.Name(), rand.Text()) + "_tmp"
	}
	if s.Temporary {
		options.SnapshotAction = "NOEXPORT_SNAPSHOT"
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
		c.close()
		return nil, fmt.Errorf("create slot %s: %w", name, err)
	}
	return &cut{conn: c, slot: name, at: at, snapshot: made.SnapshotName}, nil
}

// begin opens a transaction on c that sees the database as it was at the cut.
func (k *cut) begin(ctx context.Context, c *conn) error {
	return c.exec(ctx, beginRead+"; SET TRANSACTION SNAPSHOT "+quoteText(k.snapshot))
}

const beginRead = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

// timelineEnd returns where the server's history left the given timeline, or 0
// if it was never on it.
func timelineEnd(ctx context.Context, c *conn, current, timeline int32) (lsn, error) {
	if timeline > current {
		return 0, nil
	}
	history, err := pglogrepl.TimelineHistory(ctx, c.PgConn, current)
	if err != nil {
		return 0, fmt.Errorf("read the history of timeline %d: %w", current, err)
	}
	for line := range strings.Lines(string(history.Content)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(timeline)) {
			return pglogrepl.ParseLSN(fields[1])
		}
	}
	return 0, nil
}
