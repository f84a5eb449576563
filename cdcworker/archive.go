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

func newGuard(ctx context.Context, log wal.Readable, role Role) guard {
	g := guard{admit: func() error { return log.Admit(ctx) }, settle: func() error { return log.Settle(ctx) }}
	if _, beside := log.(*wal.View); beside && role == RoleFollower {
		g.admit = func() error { return nil } // no host runs it, here or anywhere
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
