package postgres

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/sources"
)

// snapshots yields the jobs. Their rows are counted by this session alone.
func (s *state) snapshots(yield func(sources.TableSnapshot) bool) {
	for _, t := range s.busy {
		for _, j := range t.jobs {
			if !yield(sources.TableSnapshot{Table: t.Name, RowsDone: j.rows, RowsTotal: j.estimate, Paused: j.Paused}) {
				return
			}
		}
	}
}

// watchBacklog reports the WAL that a slot holds back, from now on.
func (s *session) watchBacklog(ctx context.Context, slot string) {
	if b, err := readBacklog(ctx, s.ctl, slot); err == nil {
		s.log.ReportBacklog(b)
	}
	settings := s.settings // the watch outlives the session
	s.log.WatchBacklog(s.backlogInterval, func(ctx context.Context) (sources.Backlog, error) {
		c, err := settings.connect(ctx, plainConn)
		if err != nil {
			return sources.Backlog{}, classify(err)
		}
		defer c.close()
		return readBacklog(ctx, c, slot)
	})
}

// readBacklog measures from restart_lsn, since the server keeps all that it would have to decode again.
func readBacklog(ctx context.Context, c *conn, slot string) (sources.Backlog, error) {
	b, err := selectOne[sources.Backlog](ctx, c, `SELECT greatest(pg_current_wal_lsn() - restart_lsn, 0) AS size, 'bytes' AS unit,
		greatest(pg_size_bytes(current_setting('max_slot_wal_keep_size')), 0) AS limit
		FROM pg_replication_slots WHERE slot_name = $1 AND restart_lsn IS NOT NULL`, slot)
	if err == nil && b.Unit == "" {
		err = sources.Permanent(fmt.Errorf("slot %s is missing, or has lost its WAL", slot))
	}
	return b, err
}
