package walrill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/archive"
	"github.com/walrill/walrill/internal/engine/capture"
	"github.com/walrill/walrill/internal/engine/clock"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/latency"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/internal/engine/retention"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// housekeepEvery is how often states are saved and segments deleted.
const housekeepEvery = 500 * time.Millisecond

// An Engine is the one writer of a data directory, and the host of its sources
// and consumers. It is safe for concurrent use.
//
//	Append, Capture ─▶ log ─▶ a worker for each Consume ─▶ Consumer
//	                    ├─▶ keeper deletes what all have read
//	                    └─▶ archive, if there is one: nothing is delivered before that has it
type Engine struct {
	log     *wal.Log
	clock   clock.Clock
	dir     datadir.Dir
	sources *capture.Hub
	crew    *cdcworker.Crew
	keeper  *retention.Keeper
	opts    Options
	archive *archive.Writer // or nil
	deposed chan struct{}
	// appended says that a host has written changes of its own, in this run or before.
	appended   atomic.Bool
	dictionary record.Dictionary // of those changes

	published datadir.Host // for the housekeeper
	syncs     latency.Recorder
	progress  wake.Signal // fires when a consumer of this process moves

	// Calls run in one of three groups, which Shutdown ends in this order.
	capturing, consuming, others calls
	// Replays are cancelled but not waited for: Close may be called from one.
	replaying calls

	mu        sync.Mutex
	consumers map[string]*delivery // the latest call of each name
	drainTo   *Position            // set by Shutdown

	closeOnce sync.Once
	closeErr  error
}

// Open opens the log in dir. It makes a new one if dir is missing or empty, and
// recovers one that was not closed.
//
// With Options.Archive it restores an empty dir from that, and becomes its writer. If
// the last writer ran elsewhere and did not close, Open waits for its lease to lapse,
// and returns ErrArchiveBusy if that is renewed.
func Open(dir string, opts Options) (*Engine, error) {
	return OpenContext(context.Background(), dir, opts)
}

// OpenContext is Open with a context, which ends the work on an archive. It does
// not bind the engine.
func OpenContext(ctx context.Context, dir string, opts Options) (*Engine, error) {
	return openEngine(ctx, dir, opts, false)
}

func openEngine(ctx context.Context, path string, opts Options, standby bool) (e *Engine, err error) {
	if opts, err = opts.complete(); err != nil {
		return nil, err
	}
	if path, err = absolute(path); err != nil {
		return nil, err
	}
	if dir := datadir.At(opts.fs, path); opts.Archive.Bucket != nil {
		e, err = openArchived(ctx, dir, opts, standby)
	} else if err = archive.RefuseTied(dir); err == nil {
		e, err = newEngine(dir, opts, nil)
	}
	if err != nil {
		return nil, err
	}
	_ = e.publish() // the housekeeper tries again, and reports

	ctx, done, _ := e.others.begin(context.Background())
	go func() {
		defer done()
		var compressing sync.WaitGroup
		compressing.Go(func() { e.keeper.Compress(ctx, opts.Logger) })
		e.housekeep(ctx)
		compressing.Wait()
	}()
	return e, nil
}

// newEngine opens the log and the sources' states. w is nil without an archive.
func newEngine(dir datadir.Dir, opts Options, w *archive.Writer) (_ *Engine, err error) {
	e := &Engine{opts: opts, dir: dir, archive: w, consumers: map[string]*delivery{}, deposed: make(chan struct{})}
	e.crew = cdcworker.NewCrew(metastore.Store(e.dir))
	e.clock.Start()
	logOpts := wal.Options{
		LogOnly: opts.Durability == LogOnly, SegmentSize: opts.SegmentSize, MaxDiskBytes: opts.MaxDiskBytes,
		OnSync:    e.syncs.Observe,
		OnFailure: func(err error) { opts.Logger.Error("the log has failed", "error", err) },
	}
	if w != nil {
		w.Attach(&logOpts)
	}
	if e.log, err = wal.Open(logDir(e.dir), logOpts); err != nil {
		return nil, err
	}
	e.keeper = &retention.Keeper{
		Policy: retention.Policy{Bytes: opts.RetainBytes, For: opts.RetainFor, MaxDiskBytes: opts.MaxDiskBytes, SegmentSize: opts.SegmentSize},
		Log:    e.log, Dir: e.dir, Checkpoint: e.checkpoint, OnFull: e.hurryConsumers, Archived: w != nil,
	}
	if err = e.dir.Init(); err == nil {
		e.sources, err = capture.Open(e.log, e.dir, e.keeper, opts.Logger)
	}
	if err != nil {
		return nil, errors.Join(err, e.log.Close())
	}
	e.keeper.StateSaved = e.sources.Saved
	e.published, _ = e.dir.PublishedHost() // one that cannot be read is written anew
	e.appended.Store(e.published.Appended)
	return e, nil
}

func logDir(d datadir.Dir) wal.Dir { return wal.At(d.FS(), d.Path()) }

// absolute keeps the paths right if the process changes its directory.
func absolute(dir string) (string, error) {
	if dir == "" {
		return "", fmt.Errorf("%w: the directory's path is empty", ErrInvalidOption)
	}
	return filepath.Abs(dir)
}

func (e *Engine) housekeep(ctx context.Context) {
	failing := false
	// The first pause is a whole one, in which a program starts its consumers.
	for pause := housekeepEvery; retry.Sleep(ctx, pause) == nil; pause = retry.UntilBeat(housekeepEvery) {
		e.clock.Correct()
		err := errors.Join(e.publish(), e.tidy(ctx))
		if err != nil && !failing && ctx.Err() == nil {
			e.opts.Logger.Error("housekeeping failed; trying again", "error", err)
		}
		failing = err != nil
	}
}

func (e *Engine) tidy(ctx context.Context) error {
	return errors.Join(e.sources.Checkpoint(), e.sources.FinishRemovals(ctx), e.sources.Publish(), e.keeper.Tidy(ctx))
}

// checkpoint saves all that holds the log back. Whoever owns a checkpoint that
// fails reports it on its own next attempt.
func (e *Engine) checkpoint() {
	_ = e.sources.Checkpoint()
	for _, d := range e.deliveries() {
		_ = d.Checkpoint()
	}
}

// Shutdown stops the sources, refuses appends, waits until every consumer has
// handled the whole log, and closes the engine. Capture and Consume return nil.
// It does not wait for a consumer that is paused, or left to a backup process.
//
// If ctx ends first, it closes the engine at once and returns ctx.Err(). It
// also returns the error of a consumer that gives up meanwhile. It must not be
// called from a callback.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.capturing.cancel(errShutdown)
	e.consuming.refuse()
	err := e.capturing.wait(ctx)
	if err == nil {
		err = e.log.Freeze()
	}
	if err == nil {
		err = e.log.WaitKept(ctx, e.log.Written())
	}
	if err == nil {
		err = e.drain(ctx)
	}
	if closeErr := e.Close(); err == nil {
		return closeErr
	}
	return err
}

// Close cancels the context of every callback, waits for them, syncs the log
// and frees the directory. Blocking calls return ErrClosed. It must not be
// called from a callback. Further calls wait for the first, and return the same.
//
// With an archive it uploads the rest and frees the lease. If that takes over five
// seconds it returns an error, and leaves the upload to the next Open.
func (e *Engine) Close() error {
	e.closeOnce.Do(func() {
		e.replaying.cancel(ErrClosed)
		groups := [...]*calls{&e.capturing, &e.consuming, &e.others}
		for _, g := range groups {
			g.cancel(ErrClosed)
		}
		for _, g := range groups {
			_ = g.wait(context.Background())
		}
		err := e.log.Freeze()
		if err == nil {
			_ = e.publish() // if that fails, the log itself still shows the host's changes
			// A host that never lives until the next housekeeping must delete too.
			if err = e.log.ShelveSealed(context.Background()); err == nil {
				err = e.tidy(context.Background())
			}
		}
		if e.archive != nil {
			if shipErr := e.archive.Close(); err == nil {
				err = cmp.Or(shipErr, e.keeper.Tidy(context.Background()))
			}
		}
		e.closeErr = cmp.Or(err, e.sources.Close(), e.log.Close())
	})
	return e.closeErr
}
