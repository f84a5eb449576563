package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources"
)

// Run feeds the cache from eng, as the consumer of that name, and returns what
// Engine.Consume returns. Engine.Wait with that name gives read-your-writes.
//
// It does what passing the cache to Consume does not. It starts at the log's
// end, since an empty cache has no use for the past. It asks a quiet source
// whether it is connected, and whether it holds a table back. And when it returns, the cache is bypassed and the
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
			if _, err := eng.WaitSource(ctx, c.config.Source); err == nil || errors.Is(err, sources.ErrHeldBack) {
				c.feed.update(func(f *feed) { f.proven = true })
			}
		})
	}
	c.followHeldTables(ctx, eng, &asker)
	defer func() {
		cancel()
		c.feed.warned = nil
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

// Task returns Run under that name, for Engine.Run.
func (c *Cache[K, V]) Task(name string) walrill.Task { return task[K, V]{c, name} }

type task[K comparable, V any] struct {
	cache *Cache[K, V]
	name  string
}

func (t task[K, V]) Run(ctx context.Context, eng *walrill.Engine) error {
	return t.cache.Run(ctx, eng, t.name)
}

// heldPoll is how often a cache that is bypassed for a held table looks again.
const heldPoll = time.Second

// followHeldTables has the cache bypassed while one of its tables is not being
// captured. The start of that comes with a warning, and the end with none.
func (c *Cache[K, V]) followHeldTables(ctx context.Context, eng *walrill.Engine, running *sync.WaitGroup) {
	look := func(f *feed) {
		f.held = slices.ContainsFunc(eng.Summary().Sources, func(s walrill.SourceStats) bool {
			return f.follows(s.Name) && slices.ContainsFunc(s.HeldBack, func(h sources.HeldTable) bool { return c.config.Tables.Match(h.Table) })
		})
	}
	c.feed.warned = func() { c.feed.update(look) }
	c.feed.update(look)
	running.Go(func() {
		for retry.Sleep(ctx, heldPoll) == nil {
			c.feed.update(func(f *feed) {
				if f.held {
					look(f)
				}
			})
		}
	})
}
