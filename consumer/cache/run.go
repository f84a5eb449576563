package cache

import (
	"context"
	"errors"
	"sync"

	"github.com/walrill/walrill"
)

// Run feeds the cache from eng, as the consumer of that name, and returns what
// Engine.Consume returns. Engine.Wait with that name gives read-your-writes.
//
// It does what passing the cache to Consume does not. It starts at the log's
// end, since an empty cache has no use for the past. It asks a quiet source
// whether it is connected. And when it returns, the cache is bypassed and the
// consumer is removed, so that it does not hold the log back.
func (c *Cache[K, V]) Run(ctx context.Context, eng *walrill.Engine, name string) error {
	if err := eng.SetCursor(name, walrill.Newest); err != nil {
		return err
	}
	var asker sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	if c.config.Source != "" {
		asker.Go(func() {
			// Whatever happens to the source from here on reaches us as a notice.
			if _, err := eng.WaitSource(ctx, c.config.Source); err == nil {
				c.feed.update(func(f *feed) { f.proven = true })
			}
		})
	}
	defer func() {
		cancel()
		asker.Wait()
		c.feed.update(func(f *feed) { f.fed, f.proven = false, false; clear(f.down) })
	}()
	err := eng.Consume(ctx, name, c)
	if !errors.Is(err, walrill.ErrBusy) {
		// This fails once the engine is closed. The next Run then moves the cursor.
		_ = eng.RemoveConsumer(name)
	}
	return err
}
