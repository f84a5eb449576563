package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/bench/peers"
	"github.com/walrill/walrill/internal/base/retry"
)

// engineFeed is an engine with its default options, but for the durability.
type engineFeed struct {
	*walrill.Engine
	consumers errgroup.Group
}

func openEngineFeed(c peers.Config) (peers.Feed, error) { return startEngineFeed(c, c.Deliver) }

func startEngineFeed(c peers.Config, callbacks ...func(key, value []byte)) (*engineFeed, error) {
	options := walrill.Options{Durability: walrill.LogOnly, Logger: slog.New(slog.DiscardHandler)}
	if c.Sync {
		options.Durability = walrill.Fsync
	}
	return startEngineFeedWith(c.Dir, options, callbacks...)
}

func startEngineFeedWith(dir string, options walrill.Options, callbacks ...func(key, value []byte)) (*engineFeed, error) {
	eng, err := walrill.Open(dir, options)
	if err != nil {
		return nil, err
	}
	f := &engineFeed{Engine: eng}
	for i, deliver := range callbacks {
		f.consumers.Go(func() error {
			return eng.Consume(context.Background(), strconv.Itoa(i), walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
				for i := range events {
					deliver(events[i].Key, events[i].After)
				}
				return nil
			}))
		})
	}
	return f, nil
}

func (f *engineFeed) Producer(batch []byte) func() error {
	var changes []walrill.Change
	for record := range peers.Records(batch) {
		changes = append(changes, walrill.Change{Op: walrill.Insert, Table: "orders", Key: record[:peers.KeySize], After: record[peers.KeySize:]})
	}
	ctx := context.Background()
	return func() error {
		_, err := f.Append(ctx, changes...)
		return err
	}
}

func (f *engineFeed) Close() error {
	closeErr := f.Engine.Close()
	if err := f.consumers.Wait(); !errors.Is(err, walrill.ErrClosed) {
		return errors.Join(err, closeErr)
	}
	return closeErr
}

// withEngineLoad calls measure with a LogOnly engine that has so many consumers.
func withEngineLoad(r *harness.Run, consumers int, measure func(*feedLoad, *walrill.Engine) (float64, error)) (float64, error) {
	l := new(feedLoad)
	var callbacks []func(key, value []byte)
	for i := range consumers {
		l.tallies = append(l.tallies, newTally())
		callbacks = append(callbacks, l.tallies[i].see)
	}
	f, err := startEngineFeed(peers.Config{Dir: r.Dir}, callbacks...)
	if err != nil {
		return 0, err
	}
	l.feed = f
	figure, err := measure(l, f.Engine)
	return figure, errors.Join(err, f.Close())
}

// engineAllocations counts all that the process allocates under single appends.
func engineAllocations(r *harness.Run) (float64, error) {
	return withEngineLoad(r, 1, func(l *feedLoad, _ *walrill.Engine) (float64, error) {
		res, err := l.measureFlood(r.Context(), peers.Config{Producers: 1, Batch: 1}, floodTime(r))
		r.Notef("%d allocations for %d events", res.Allocs, res.events)
		return float64(res.Allocs) / float64(max(res.events, 1)), err
	})
}

func engineIdle(r *harness.Run) (float64, error) {
	return withEngineLoad(r, 10, func(l *feedLoad, _ *walrill.Engine) (float64, error) {
		if err := l.start(r.Context(), peers.Config{}, plainRecord); err != nil {
			return 0, err
		}
		return idleShare(r.Context(), r)
	})
}

// idleShare returns the percentage of a core that the process takes while nothing
// is appended, once the work of opening and the first checkpoints are over.
func idleShare(ctx context.Context, r *harness.Run) (float64, error) {
	if err := retry.Sleep(ctx, r.Duration(time.Second, 2*time.Second)); err != nil {
		return 0, err
	}
	u, err := harness.Time(func() error { return retry.Sleep(ctx, r.Duration(time.Second, 5*time.Second)) })
	return 100 * u.CPU.Seconds() / u.Elapsed.Seconds(), err
}

// engineFanOut gives one producer's rate of single appends, while each of the
// consumers reads them all.
func engineFanOut(consumers int) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		return withEngineLoad(r, consumers, func(l *feedLoad, _ *walrill.Engine) (float64, error) {
			r.WarmMemory(engineWrites)
			res, err := l.measureFlood(r.Context(), peers.Config{Producers: 1, Batch: 1}, floodTime(r))
			r.Notef("%s until all had seen all; %s", harness.Rate("events").Format(res.Rate(res.events)), res.Cost(res.events))
			return float64(res.events) / res.appending.Seconds(), err
		})
	}
}

func sustainedTime(r *harness.Run) time.Duration {
	return r.Duration(500*time.Millisecond, 30*time.Second)
}

// engineSustained has 4 producers append batches of 100, and counts the log's
// bytes until all are both delivered and synced.
func engineSustained(r *harness.Run) (float64, error) {
	return withEngineLoad(r, 1, func(l *feedLoad, eng *walrill.Engine) (float64, error) {
		res, err := l.measureFlood(r.Context(), peers.Config{Producers: 4, Batch: 100}, sustainedTime(r))
		if err != nil {
			return 0, err
		}
		syncing, err := harness.Time(func() error { return eng.Sync(r.Context()) })
		res.Elapsed += syncing.Elapsed
		r.Notef("%s; %s", harness.Rate("events").Format(res.Rate(res.events)), res.Cost(res.events))
		return res.Rate(int(eng.Stats().AppendedBytes)), err
	})
}

// diskBandwidth does the least that a log must: it writes files of 64 MiB in
// pieces of 1 MiB, syncs each while it writes the next, and keeps the last 1 GiB.
func diskBandwidth(r *harness.Run) (float64, error) {
	const pieces, kept = 64, 16
	piece := make([]byte, 1<<20)
	for i := range piece {
		piece[i] = byte(i)
	}
	name := func(n int) string { return filepath.Join(r.Dir, fmt.Sprint(n)) }
	files := 0
	u, err := harness.Time(func() error {
		syncs, ctx := errgroup.WithContext(r.Context())
		syncs.SetLimit(2)
		for start := time.Now(); time.Since(start) < sustainedTime(r) && ctx.Err() == nil; files++ {
			f, err := os.Create(name(files))
			if err != nil {
				return errors.Join(err, syncs.Wait())
			}
			for i := 0; i < pieces && err == nil; i++ {
				_, err = f.Write(piece)
			}
			old := files - kept
			syncs.Go(func() error { return errors.Join(err, f.Sync(), f.Close(), os.RemoveAll(name(old))) })
		}
		return errors.Join(syncs.Wait(), r.Context().Err())
	})
	return u.Rate(files * pieces * len(piece)), err
}
