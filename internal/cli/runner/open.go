package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/wal"
)

// open makes this process the writer of the data directory. With an archive that
// may take any time, so the server answers meanwhile.
func (r *Runner) open(ctx context.Context, server *server) (*walrill.Engine, error) {
	if err := r.RefuseCopy(); err != nil {
		return nil, err
	}
	options := r.Options
	options.Logger = r.Logger()
	if r.Durability == "log_only" {
		options.Durability = walrill.LogOnly
	}
	if options.Archive.Bucket == nil {
		return walrill.Open(r.Dir, options)
	}
	store := &watchedBucket{Bucket: options.Archive.Bucket}
	options.Archive.Bucket = store
	server.serveWaiting(store)
	open := walrill.OpenContext
	if r.Standby {
		open = walrill.Standby
		r.Logger().Info("standing by", "archive", store.String())
	}
	engine, err := open(ctx, r.Dir, options)
	for began, told := time.Now(), false; errors.Is(err, walrill.ErrArchiveUnavailable) && r.outwaits(began); told = true {
		if !told {
			r.Logger().Warn("waiting for the archive's store", "error", err)
		}
		if err = retry.Sleep(ctx, time.Second); err == nil {
			engine, err = open(ctx, r.Dir, options)
		}
	}
	if errors.Is(err, walrill.ErrArchiveBusy) {
		return nil, fmt.Errorf("%w\nTo wait, add --standby", err)
	} else if err == nil {
		r.Logger().Info("this is the archive's writer", "archive", store.String(), "epoch", engine.Stats().Archive.Epoch, "position", engine.End())
	}
	return engine, err
}

// outwaits reports whether to sit out an outage at the start. For a directory
// that has never had an archive, a mistyped address is the likelier cause.
func (r *Runner) outwaits(since time.Time) bool {
	_, err := os.Stat(filepath.Join(r.Dir, wal.TieName))
	patience := r.Patience(nil)
	return err == nil && (patience == 0 || time.Since(since) < patience)
}

// untilDeposed returns a context that also ends when another writer has the
// archive, with ErrDeposed as its cause.
func untilDeposed(ctx context.Context, engine *walrill.Engine) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-engine.Deposed():
			cancel(walrill.ErrDeposed)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// errDeposed stands for all the failures of a host's jobs, which would each say the same.
var errDeposed = fmt.Errorf("%w, and goes on from what that holds; to have this machine stand by for it, run again with --standby", walrill.ErrDeposed)
