package main

// The archive suite has the log's archive in SeaweedFS, over loopback. Every
// option has its default, unless it is named here.
//
// append: 64 producers of single Fsync appends, beside a consumer, with and
// without an archive. The run ends when the consumer, which gets only what is
// archived, has seen it all.
//
// lag: 200 rows a second, each in its own transaction, go from PostgreSQL to
// PostgreSQL. A row's lag runs from before its INSERT until a query of the
// target, which is repeated every 5 ms, shows it.
//
// takeover: the same pipeline in another process, with a lease of 3 s, gets
// SIGKILL. The clock runs until the target shows a row that was written after
// that, by way of a standby with an empty directory. The worst round counts.
//
// restore: a log is written and consumed with LogOnly, and its engine closed.
// The clock runs over Open on an empty directory. SeaweedFS takes 2 s to answer
// the probe's race whatever the size, so the note has what was fetched too.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/bench/peers"
	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/bucket/s3bucket"
	"github.com/walrill/walrill/consumer/pgsink"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources/postgres"
)

const takeoverLease = 3 * time.Second

func archiveSuite() harness.Suite {
	withPostgres := []string{"WALRILL_TEST_POSTGRES_URL"}
	return harness.Suite{
		Name:     "archive",
		About:    "The log in object storage, on loopback.",
		Needs:    []string{"WALRILL_TEST_SEAWEEDFS_URL"},
		Programs: map[string]func([]string) error{"writer": archiveWriter},
		Cases: []harness.Case{{
			Name: "append", Title: "Fsync appends of 64 producers, with an archive", Unit: harness.Rate("events"), Isolated: true,
			Ours: archiveAppendRate(true), Peers: []harness.Contender{{Name: "no archive", Measure: archiveAppendRate(false)}},
			Targets: []harness.Target{harness.Times(0.9)},
		}, {
			Name: "lag", Title: "p99 from a commit at the source to the target, with uploads 1 s apart", Unit: harness.Seconds(),
			Needs: withPostgres, Ours: archiveLag, Targets: []harness.Target{harness.Limit(1.1)},
		}, {
			Name: "takeover", Title: "Writer killed, to the standby's first delivery, with a lease of 3 s", Unit: harness.Seconds(),
			Needs: withPostgres, Ours: archiveTakeover, Targets: []harness.Target{harness.Limit(takeoverLease.Seconds() + 2)},
		}, {
			Name: "restore", Title: "Open on an empty directory, with 10 GB archived", Unit: harness.Seconds(), Isolated: true,
			Ours: archiveRestore(10), Peers: []harness.Contender{{Name: "1 GB", Measure: archiveRestore(1)}},
			Targets: []harness.Target{harness.Times(1.25)},
		}},
	}
}

// newArchiveURL names an empty prefix, which is emptied again at the end.
func newArchiveURL(r *harness.Run) string {
	url := strings.Replace(os.Getenv("WALRILL_TEST_SEAWEEDFS_URL"), "?", "/"+strings.ToLower(rand.Text())+"?", 1)
	r.Cleanup(func() {
		if b, err := s3bucket.New(s3bucket.Config{URL: url}); err == nil {
			for object := range b.List(context.Background(), "", "") {
				_ = b.Delete(context.Background(), object.Name) // the store goes with the run
			}
		}
	})
	return url
}

func archivedOptions(url string) (walrill.Options, error) {
	b, err := s3bucket.New(s3bucket.Config{URL: url})
	return walrill.Options{Archive: walrill.Archive{Bucket: b}, Logger: slog.New(slog.DiscardHandler)}, err
}

func archiveAppendRate(archived bool) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		options, err := archivedOptions(newArchiveURL(r))
		if err != nil {
			return 0, err
		} else if !archived {
			options.Archive = walrill.Archive{}
		}
		l := &feedLoad{tallies: []*tally{newTally()}}
		f, err := startEngineFeedWith(r.Dir, options, l.tallies[0].see)
		if err != nil {
			return 0, err
		}
		l.feed = f
		res, err := l.measureFlood(r.Context(), peers.Config{Producers: 64, Batch: 1}, r.Duration(time.Second, 8*time.Second))
		r.Notef("delivered %s after the last append", (res.Elapsed - res.appending).Round(time.Millisecond))
		return float64(res.events) / res.appending.Seconds(), errors.Join(err, f.Close())
	}
}

// A tickPipeline copies the table ticks, whose rows are numbered from 1.
type tickPipeline struct {
	archive, from, to string
	source, target    *pgx.Conn
}

func newTickPipeline(r *harness.Run) (*tickPipeline, error) {
	pair, name := &replicaPair{Run: r}, "bench_"+strings.ToLower(rand.Text())
	p := &tickPipeline{archive: newArchiveURL(r), from: pair.database(name), to: pair.database(name + "_copy")}
	pair.exec(p.from, "CREATE TABLE ticks (n int PRIMARY KEY); INSERT INTO ticks VALUES (0)")
	pair.exec(p.to, "CREATE TABLE ticks (n int PRIMARY KEY)")
	for url, conn := range map[string]**pgx.Conn{p.from: &p.source, p.to: &p.target} {
		if pair.err == nil {
			*conn, pair.err = pgx.Connect(r.Context(), url)
		}
		if pair.err != nil {
			return nil, pair.err
		}
		r.Cleanup(func() { (*conn).Close(context.Background()) })
	}
	return p, nil
}

// deliver stands by, and then is the writer until ctx ends.
func (p *tickPipeline) deliver(ctx context.Context, dir string, lease time.Duration) error {
	options, err := archivedOptions(p.archive)
	if err != nil {
		return err
	}
	options.Archive.Lease = lease
	eng, err := walrill.Standby(ctx, dir, options)
	if err != nil {
		return err
	}
	sink := pgsink.New(pgsink.Config{URL: p.to, Name: "bench", Logger: options.Logger})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return eng.Consume(ctx, "bench", sink) })
	group.Go(func() error { return eng.Capture(ctx, "bench", postgres.New(postgres.Config{URL: p.from})) })
	return errors.Join(unlessCancelled(group.Wait()), eng.Close(), sink.Close())
}

// beside runs work while a goroutine delivers.
func (p *tickPipeline) beside(ctx context.Context, dir string, lease time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.deliver(ctx, dir, lease) })
	group.Go(func() error {
		defer cancel()
		return work(ctx)
	})
	return group.Wait()
}

func (p *tickPipeline) insert(ctx context.Context, n int) error {
	_, err := p.source.Exec(ctx, "INSERT INTO ticks VALUES ($1)", n)
	return err
}

// await returns the target's last row, once that is n or a later one.
func (p *tickPipeline) await(ctx context.Context, n int) (last int, err error) {
	for err == nil {
		if err = p.target.QueryRow(ctx, "SELECT coalesce(max(n), -1) FROM ticks").Scan(&last); err == nil && last >= n {
			return last, nil
		}
		err = errors.Join(err, retry.Sleep(ctx, 5*time.Millisecond))
	}
	return last, err
}

func archiveLag(r *harness.Run) (float64, error) {
	p, err := newTickPipeline(r)
	if err != nil {
		return 0, err
	}
	const apart = 5 * time.Millisecond
	rows := r.Size(400, 4000)
	sent, seen := make([]time.Time, rows+1), make([]time.Time, rows+1)
	err = p.beside(r.Context(), r.Dir, 0, func(ctx context.Context) error {
		if _, err := p.await(ctx, 0); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() (err error) {
			for n, start := 1, time.Now(); n <= rows && err == nil; n++ {
				time.Sleep(time.Duration(n)*apart - time.Since(start))
				sent[n] = time.Now()
				err = p.insert(ctx, n)
			}
			return err
		})
		group.Go(func() error {
			for n := 1; n <= rows; {
				last, err := p.await(ctx, n)
				if err != nil {
					return err
				}
				for now := time.Now(); n <= last; n++ {
					seen[n] = now
				}
			}
			return nil
		})
		return group.Wait()
	})
	var lags []time.Duration
	for n := 1; n <= rows; n++ {
		lags = append(lags, seen[n].Sub(sent[n]))
	}
	slices.Sort(lags)
	r.Notef("median %s", harness.Percentile(lags, 0.5).Round(time.Millisecond))
	return harness.Percentile(lags, 0.99).Seconds(), err
}

// archiveWriter delivers until it is killed.
func archiveWriter(args []string) error {
	p := &tickPipeline{archive: args[0], from: args[1], to: args[2]}
	return p.deliver(context.Background(), args[3], takeoverLease)
}

func archiveTakeover(r *harness.Run) (float64, error) {
	p, err := newTickPipeline(r)
	var worst time.Duration
	for round := 0; round < r.Size(1, 3) && err == nil; round++ {
		var took time.Duration
		took, err = p.takeOver(r, round)
		worst = max(worst, took)
	}
	return worst.Seconds(), err
}

func (p *tickPipeline) takeOver(r *harness.Run, round int) (took time.Duration, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	n := round * 10
	pass := func(ctx context.Context) error {
		n++
		if err := p.insert(ctx, n); err != nil {
			return err
		}
		_, err := p.await(ctx, n)
		return err
	}
	writer := r.Command("writer", p.archive, p.from, p.to, filepath.Join(r.Dir, fmt.Sprint("writer", round)))
	if err := writer.Start(); err != nil {
		return 0, err
	}
	defer killHost(writer)
	if err := pass(ctx); err != nil {
		return 0, err
	}
	err = p.beside(ctx, filepath.Join(r.Dir, fmt.Sprint("standby", round)), takeoverLease, func(ctx context.Context) error {
		// The standby settles in. The kill then follows an upload, so the whole lease is to run.
		if err := errors.Join(retry.Sleep(ctx, takeoverLease), pass(ctx)); err != nil {
			return err
		}
		killed := time.Now()
		killHost(writer)
		err := pass(ctx)
		took = time.Since(killed)
		return err
	})
	return took, err
}

// A meteredBucket counts what is fetched.
type meteredBucket struct {
	bucket.Bucket
	gets, bytes atomic.Int64
}

func (m *meteredBucket) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	body, object, err := m.Bucket.Get(ctx, name, offset, length)
	size := max(object.Size-offset, 0)
	if length >= 0 {
		size = min(size, length)
	}
	m.gets.Add(1)
	m.bytes.Add(size)
	return body, object, err
}

func archiveRestore(gigabytes int) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		options, err := archivedOptions(newArchiveURL(r))
		if err != nil {
			return 0, err
		}
		options.Durability = walrill.LogOnly
		l := &feedLoad{tallies: []*tally{newTally()}}
		f, err := startEngineFeedWith(filepath.Join(r.Dir, "lost"), options, l.tallies[0].see)
		if err != nil {
			return 0, err
		}
		l.feed = f
		err = l.start(r.Context(), peers.Config{Producers: 1, Batch: 100}, plainRecord)
		for err == nil && f.Stats().AppendedBytes < backlogBytes(r, gigabytes) {
			err = errors.Join(l.flood(r.Context(), 20*time.Millisecond), r.Context().Err())
		}
		if err == nil {
			err = l.drain(r.Context())
		}
		end := f.End()
		if err := errors.Join(err, f.Close(), os.RemoveAll(filepath.Join(r.Dir, "lost"))); err != nil {
			return 0, err
		}

		meter := &meteredBucket{Bucket: options.Archive.Bucket}
		options.Archive.Bucket = meter
		start := time.Now()
		eng, err := walrill.Open(filepath.Join(r.Dir, "restored"), options)
		took := time.Since(start)
		if err != nil {
			return 0, err
		}
		r.Notef("%d GETs, %s", meter.gets.Load(), humanize.IBytes(uint64(meter.bytes.Load())))
		if eng.End() < end {
			err = fmt.Errorf("the restored log ends at %d, and the lost one at %d", eng.End(), end)
		}
		return took.Seconds(), errors.Join(err, eng.Close())
	}
}
