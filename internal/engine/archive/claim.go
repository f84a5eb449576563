package archive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/wal"
)

// clockGrain covers a store that tells its time in whole seconds.
const clockGrain = 2 * time.Second

// A contender wants to be a chain's writer.
type contender struct {
	*catalog
	standby bool // it waits for a live writer
	// vet refuses an archive, or reports whether its writer is known to be dead.
	vet func(*picture) (dead bool, err error)
	// prepare is the last thing before a claim is tried. It completes that of an
	// empty archive.
	prepare func(p *picture, claim *object) error
}

// acquire returns the lease once this contender has made an entry, and that is the newest.
func (c *contender) acquire(ctx context.Context) (*lease, error) {
	for {
		if err := c.load(ctx); err != nil {
			return nil, err
		}
		dead, err := c.vet(c.picture())
		if err == nil && !dead {
			err = c.outwait(ctx)
		}
		if err != nil {
			return nil, err
		}
		p := c.picture()
		claim := &object{head: p.next()}
		claim.Epoch, claim.Writer, claim.Lease = p.Epoch+1, rand.Text(), c.Lease
		claim.Time, claim.Fence = time.Now().UTC(), !p.empty() && !p.Released
		if err := c.prepare(p, claim); err != nil {
			return nil, err
		}
		began := time.Now()
		won, err := c.commit(ctx, claim)
		if won {
			// The number may have been free because its entry was merged and deleted.
			c.now.Store(p.with(claim))
			won, err = c.verify(ctx)
		}
		if err != nil {
			return nil, err
		}
		if won {
			return newLease(c.catalog, began), nil
		}
	}
}

// outwait returns once the lease is free, or has not been renewed for its term.
func (c *contender) outwait(ctx context.Context) error {
	p := c.picture()
	if p.empty() || p.Released {
		return nil
	}
	lapses := time.Now().Add(p.Lease)
	if aged := c.age(ctx, p.tail[len(p.tail)-1]) - clockGrain; aged > 0 {
		lapses = lapses.Add(-aged)
	}
	for told, failing := false, false; !p.Released; p = c.picture() {
		asked := time.Now()
		moved, err := c.advance(ctx)
		switch {
		case err != nil && (!c.standby || !errors.Is(err, wal.ErrUnavailable)):
			return err
		case moved && !c.standby && !c.picture().Released:
			return fmt.Errorf("%s: %w; stop that one, or wait for it as a standby", c.Bucket, ErrBusy)
		case moved, err != nil, time.Since(asked) > max(p.Lease/3, time.Second):
			// An outage has kept the writer away too, and it gets a whole term to be back.
			lapses = time.Now().Add(c.picture().Lease)
		case asked.After(lapses):
			return nil
		}
		if err != nil && !failing {
			c.Logger.Warn("cannot watch the archive's lease; retrying", "error", err)
		}
		if failing = err != nil; moved && !failing {
			continue
		}
		if !told {
			c.Logger.Info("waiting for the archive's lease to lapse", "archive", c.Bucket.String(), "lease", p.Lease)
			told = true
		}
		if err := retry.Sleep(ctx, min(p.Lease/10, time.Second, max(time.Until(lapses), 0)+time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

// age returns how old an entry is by the store's own clock, or 0 if that is unknown.
func (c *contender) age(ctx context.Context, e *object) time.Duration {
	name := "probe/" + rand.Text()
	if c.put(ctx, name, []byte{0}) != nil {
		return 0
	}
	_, now, err := c.get(ctx, name, 0, 1)
	if errors.Join(err, c.delete(ctx, name)) != nil || e.created.IsZero() {
		return 0
	}
	return now.Created.Sub(e.created)
}
