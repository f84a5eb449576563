package walrill

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/engine/archive"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/wal"
)

// Standby is OpenContext for a second machine. It waits until the archive's writer
// has closed or its lease has lapsed, and through outages of the store. A directory
// that another writer has superseded is replaced. If it holds appends that the
// archive lacks, it is first moved to deposed/TIME inside it.
func Standby(ctx context.Context, dir string, opts Options) (*Engine, error) {
	if opts.Archive.Bucket == nil {
		return nil, fmt.Errorf("%w: a standby needs Options.Archive", ErrInvalidOption)
	}
	return openEngine(ctx, dir, opts, true)
}

// openArchived opens dir as the writer of its archive.
func openArchived(ctx context.Context, dir datadir.Dir, opts Options, standby bool) (e *Engine, err error) {
	c, err := opts.Archive.config(opts.Logger)
	if err != nil {
		return nil, err
	}
	err = archive.Open(ctx, dir, c, standby, func(w *archive.Writer) (err error) {
		if e, err = newEngine(dir, opts, w); err != nil {
			_ = w.Close() // else the lease lapses
			return err
		}
		err = w.Start(ctx, archive.Host{
			Log: e.log, SegmentSize: opts.SegmentSize,
			States: e.sources.States, Appended: e.appended.Load, OnDeposed: e.depose,
		})
		if err != nil {
			_ = e.Close() // it fails for the same reason
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return e, nil
}

// A deposal is the cause with which calls are cancelled once the lease is lost.
type deposal struct{ error }

func (d deposal) Unwrap() error { return d.error }

func (e *Engine) depose(cause error) {
	e.opts.Logger.Error("the engine has stopped", "error", cause)
	for _, g := range [...]*calls{&e.capturing, &e.consuming, &e.replaying} {
		g.cancel(deposal{cause})
	}
	if errors.Is(cause, ErrDeposed) {
		close(e.deposed)
	}
}

// Deposed is closed once another writer has taken over the archive. Appends and
// blocking calls then return ErrDeposed.
func (e *Engine) Deposed() <-chan struct{} { return e.deposed }

// withEpoch tells a source which writer it runs in.
func (e *Engine) withEpoch(ctx context.Context) context.Context {
	if e.archive == nil {
		return ctx
	}
	return contract.WithEpoch(ctx, e.archive.Epoch())
}

func (e *Engine) archiveStats(layout wal.Layout) *ArchiveStats {
	if e.archive == nil {
		return nil
	}
	return newArchiveStats(e.opts.Archive.Bucket, e.archive.Status()).withLag(e.log, layout, e.log.Shown())
}

// publishedArchive is what other processes cannot tell from the gate.
func (e *Engine) publishedArchive() (a datadir.Archive) {
	if e.archive != nil {
		s := newArchiveStats(e.opts.Archive.Bucket, e.archive.Status())
		a = datadir.Archive{URL: s.URL, Epoch: s.Epoch, Oldest: uint64(s.Oldest), Error: s.Error}
	}
	return a
}

// withArchive is a directory that starts where its archive does, from which the
// host can deliver.
type withArchive struct {
	*wal.View
	dir datadir.Dir
}

func (w withArchive) Layout() (wal.Layout, error) {
	layout, err := w.View.Layout()
	if host, _ := w.dir.PublishedHost(); host.Archive.URL != "" { // else only the disk is known
		layout.Trimmed = min(layout.Trimmed, host.Archive.Oldest)
	}
	return layout, err
}

// archiveStatsOf is archiveStats for another process.
func archiveStatsOf(v *wal.View, layout wal.Layout, a datadir.Archive, hostAlive bool) *ArchiveStats {
	gate, gated, _ := v.Gate() // Layout has reported that
	if !gated {
		return nil
	}
	s := ArchiveStats{URL: a.URL, Epoch: a.Epoch, Oldest: Position(a.Oldest), Position: Position(gate.Kept)}
	if hostAlive {
		s.Error = a.Error
	}
	return s.withLag(v, layout, gate.Shown)
}
