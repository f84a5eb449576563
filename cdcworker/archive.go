package cdcworker

import (
	"context"
	"errors"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/wal"
)

// A guard is what a worker owes to a log's archive. Without one it waits for nothing.
type guard struct {
	// admit precedes each call of the consumer, which another machine may have taken over.
	admit func() error
	// settle follows a save that the consumer's destination is about to rely on.
	settle func() error
}

func newGuard(ctx context.Context, log wal.Readable, c *Config) guard {
	g := guard{admit: func() error { return log.Admit(ctx) }, settle: func() error { return log.Settle(ctx) }}
	switch v, beside := log.(*wal.View); {
	case beside && c.Role == RoleFollower:
		g.admit = func() error { return nil } // no host runs it, here or anywhere
	case beside:
		g.admit = func() error {
			if v.Leased() {
				return nil
			}
			c.Logger.Warn("the host's lease on its archive has lapsed, so another machine may be delivering; waiting for the host")
			return v.Admit(ctx)
		}
	}
	return g
}

// unlessPassing marks a failure to read the log as permanent, unless it is an outage
// of its archive.
func unlessPassing(err error) error {
	if errors.Is(err, wal.ErrUnavailable) {
		return err
	}
	return retry.Permanent(err)
}
