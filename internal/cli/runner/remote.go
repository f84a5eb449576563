package runner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/engine/archive"
)

// remote is the post of a follower that has an archive, and no directory.
type remote struct {
	beside
	archive walrill.Archive
	store   *watchedBucket

	// mu is held while a function is called, so that its files are not removed meanwhile.
	mu       sync.Mutex
	watching map[string]func() walrill.Stats // by consumer
}

func newRemote(r *Runner) *remote {
	f := &remote{beside: beside{Runner: r}, archive: r.Options.Archive, watching: map[string]func() walrill.Stats{}}
	f.store = &watchedBucket{Bucket: f.archive.Bucket}
	f.archive.Bucket = f.store
	return f
}

func (f *remote) consume(ctx context.Context, p *pipeline.Pipeline, c *pipeline.Consumer) error {
	options, err := c.ConsumeOptions(pipeline.ArchiveTimeline{Context: ctx, Archive: f.archive}, p.Patience(c.RetryFor))
	if err != nil {
		return err
	}
	if options = append(options, walrill.WithLogger(f.Logger())); f.Once && !c.Until.Given() {
		options = append(options, walrill.UntilEnd())
	}
	ctx = archive.WithAround(ctx, func(ctx context.Context, dir string, stats func() walrill.Stats, deliver func(context.Context) error) error {
		f.show(c.Name, stats)
		defer func() {
			last := stats()
			f.show(c.Name, func() walrill.Stats { return last })
		}()
		ctx, err := p.AsFollower(dir).CheckPatterns(ctx, ctx, c)
		if err != nil {
			return err
		}
		return deliver(ctx)
	})
	err = f.archive.Follow(ctx, c.Name, c.Wrapped, options...)
	if f.Once && ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, walrill.ErrClosed)) {
		return ErrInterrupted
	}
	return err
}

func (f *remote) show(name string, stats func() walrill.Stats) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watching[name] = stats
}

// stats speaks of this process's consumers and of the store. The writer has its
// own, so whether that is alive is no finding here.
func (f *remote) stats() walrill.Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := walrill.Stats{Time: time.Now().UTC(), HostAlive: true, FreeDiskBytes: -1}
	for _, name := range slices.Sorted(maps.Keys(f.watching)) {
		s := f.watching[name]()
		all.ID, all.Error, all.Consumers = s.ID, cmp.Or(all.Error, s.Error), append(all.Consumers, s.Consumers...)
		all.Oldest, all.Durable, all.End = max(all.Oldest, s.Oldest), max(all.Durable, s.Durable), max(all.End, s.End)
	}
	if err := f.store.trouble(); err != nil {
		all.Error = "archive: " + err.Error()
	}
	return all
}

// removeConsumer leaves the cursor in the archive, where it holds nothing back.
func (f *remote) removeConsumer(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.watching, name)
	return nil
}
