package postgres

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/internal/base/contract"
)

// A writer that has lost its archive to a standby may be frozen or cut off. Its
// sessions then keep the slot and their locks until the server gives up on them.
// So with an archive each session holds a shared advisory lock, whose keys are
// the source and the writer's epoch, and a later writer ends those sessions. An
// application's lock may have such keys by chance, so a session is ours only if it
// has announced the source too.

func (s *session) sourceKey() string {
	return "hashtext(" + quoteText(SlotName(s.log.ID(), s.log.Name())) + ")"
}

func (s *session) markEpoch(ctx context.Context, c *conn) error {
	epoch := contract.Epoch(ctx)
	if epoch == 0 {
		return nil
	}
	if err := c.exec(ctx, fmt.Sprintf("SELECT pg_advisory_lock_shared(hashtext('walrill'), %s), pg_advisory_lock_shared(%[1]s, %d)", s.sourceKey(), epoch)); err != nil {
		return fmt.Errorf("take the advisory lock of epoch %d: %w", epoch, err)
	}
	return nil
}

// endEarlierEpochs leaves alone the sessions of other users, which it may not end.
func (s *session) endEarlierEpochs(ctx context.Context) error {
	epoch := contract.Epoch(ctx)
	if epoch == 0 {
		return nil
	}
	err := s.ctl.exec(ctx, fmt.Sprintf(`SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND objsubid = 2 AND datname = current_database() AND usename = session_user
		GROUP BY pid HAVING bool_or(classid = hashtext('walrill')::oid AND objid = %s::oid) AND bool_or(classid = %[1]s::oid AND objid < %d)`, s.sourceKey(), epoch))
	if err != nil && !hasCode(err, codeNoPrivilege) { // a service may withhold the function
		return fmt.Errorf("end the sessions of the writer before: %w", err)
	}
	return s.markEpoch(ctx, s.ctl)
}
