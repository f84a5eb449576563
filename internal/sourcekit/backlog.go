package sourcekit

import (
	"context"
	"sync"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources"
)

// BacklogInterval is how often a database is asked what it keeps for a source.
const BacklogInterval = 15 * time.Second

// WatchBacklog reports what measure returns, after each interval, until stop is
// called. A backlog matters most while the stream stands still, so measure runs
// beside it, and makes a connection of its own. If it fails, the figure lapses.
func WatchBacklog(ctx context.Context, log sources.Log, interval time.Duration, measure func(context.Context) (sources.Backlog, error)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for retry.Sleep(ctx, interval) == nil {
			bounded, cancel := context.WithTimeout(ctx, BacklogInterval)
			b, err := measure(bounded)
			if cancel(); err == nil {
				log.ReportBacklog(b)
			} else if ctx.Err() == nil {
				log.Logger().Debug("cannot measure what the database keeps for the source", "error", err)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
