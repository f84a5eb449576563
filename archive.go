package walrill

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/archive"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// Conditions of an archive.
var (
	// ErrArchiveBusy reports an archive that has a live writer.
	ErrArchiveBusy = archive.ErrBusy
	// ErrArchiveUnavailable reports that the archive's store fails. It may pass.
	ErrArchiveUnavailable = wal.ErrUnavailable
	// ErrWrongArchive reports a directory that has another archive than the one given,
	// or an archive that holds another log or another history of it.
	ErrWrongArchive = archive.ErrWrong
	// ErrDeposed reports that another writer has taken over the archive. Close the
	// engine. It can come back through Standby.
	ErrDeposed = archive.ErrDeposed
	// ErrCopy reports a Capture, or an Open with an archive, in a directory that Restore made.
	ErrCopy = datadir.ErrCopy
)

// An Archive is a log's copy in object storage, which outlives the machine. As
// Options.Archive it is written. Its methods read it from any machine, with no
// data directory, and are safe for concurrent use.
type Archive struct {
	// Bucket holds one log. It must honour conditional writes.
	Bucket bucket.Bucket
	// Interval is the time between uploads, or a tenth of it while a call waits for
	// one. Readers look for more four times as often. The default is a second.
	Interval time.Duration
	// Lease is how long a writer that falls silent keeps others out. It is renewed
	// after a third of that. The default is 30 seconds, and the least 100 ms.
	Lease time.Duration
	// RetainFor is how long history stays that every consumer of the writer's
	// directory has read. The default is seven days.
	RetainFor time.Duration

	schemaChanges bool
	limits        archive.Limits // for tests
}

const minLease = 100 * time.Millisecond

// problem says what is wrong with a's settings, or returns "".
func (a Archive) problem() string {
	switch {
	case a.Bucket == nil:
		return "Archive.Bucket is not set"
	case a.Interval < 0 || a.RetainFor < 0:
		return "Archive.Interval and Archive.RetainFor must not be negative"
	case a.Interval != 0 && a.Interval < time.Millisecond:
		return fmt.Sprintf("Archive.Interval is %s; use at least 1ms", a.Interval)
	case a.Lease != 0 && a.Lease < minLease:
		return fmt.Sprintf("Archive.Lease is %s; use at least %s", a.Lease, minLease)
	}
	return ""
}

func (a Archive) config(logger *slog.Logger) (archive.Config, error) {
	c := archive.Config{Bucket: a.Bucket, Interval: a.Interval, Lease: a.Lease, RetainFor: a.RetainFor, Logger: logger, Limits: a.limits}
	if problem := a.problem(); problem != "" {
		return c, fmt.Errorf("%w: %s", ErrInvalidOption, problem)
	}
	return c, nil
}

func (a Archive) connect(ctx context.Context) (*archive.Reader, error) {
	c, err := a.config(nil)
	if err != nil {
		return nil, err
	}
	return archive.Connect(ctx, c)
}

// WithSchemaChanges is [Dir.WithSchemaChanges].
func (a Archive) WithSchemaChanges() Archive {
	a.schemaChanges = true
	return a
}

// Replay is [Engine.Replay]. An empty archive is ErrNotLog.
func (a Archive) Replay(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return a.read(ctx, after, false)
}

// Tail is Replay with no end: it waits for more until ctx ends, and through outages.
func (a Archive) Tail(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return a.read(ctx, after, true)
}

func (a Archive) read(ctx context.Context, after Position, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		r, err := a.connect(ctx)
		if err != nil {
			yield(Event{}, err)
			return
		}
		if follow {
			defer r.Watch()()
		}
		cdcworker.Read(ctx, r.Log, after, cdcworker.Reading{Follow: follow, SchemaChanges: a.schemaChanges})(yield)
	}
}

// PositionAt is [Engine.PositionAt].
func (a Archive) PositionAt(ctx context.Context, t time.Time) (Position, error) {
	r, err := a.connect(ctx)
	if err != nil {
		return 0, err
	}
	return cursor.PositionAt(ctx, r.Log, t)
}

// Follow is [Follow] from any machine. The consumer's cursor is kept in the bucket,
// under a lease of its own: ErrBusy means that it runs elsewhere. After a crash it
// goes on from a cursor that is up to a third of Lease old. It gets no refills, and
// holds nothing back, so if it stays away for RetainFor it may end with ErrTrimmed.
func (a Archive) Follow(ctx context.Context, name string, c Consumer, opts ...ConsumeOption) error {
	config := configure(cdcworker.Config{Role: cdcworker.RoleFollower, Name: name, Consumer: c, Store: metastore.At("")}, opts)
	where, err := a.config(config.Logger)
	if err == nil {
		_, err = cdcworker.New(config)
	}
	if err != nil {
		return err
	}
	err = archive.Follow(ctx, where, name, func(ctx context.Context, dir datadir.Dir, log *wal.Remote) error {
		config.Store = metastore.Store(dir)
		w, err := cdcworker.New(config)
		if err != nil {
			return err
		}
		stats := func() Stats { return followerStats(log, dir) }
		return archive.Deliver(ctx, dir.Path(), stats, func(ctx context.Context) error { return interrupted(ctx, w.Run(ctx, log), w.Failure()) })
	})
	return of(ctx, "consumer", name, err)
}

func followerStats(log *wal.Remote, dir datadir.Dir) Stats {
	consumers, unreadable := metastore.Store(dir).Consumers()
	layout, err := log.Layout()
	s := newStats(log, layout, dir, consumers, nil, nil)
	if err := errors.Join(unreadable, err); err != nil {
		s.Error = err.Error()
	}
	return s
}

// Restore makes a data directory at dir, which must be missing or empty, as it was
// at a position or at Newest. It returns where that log ends, which is with the last
// transaction that upTo covers. The directory gets all history that the archive has,
// and no tie to it: the writer is not disturbed. It takes no source and no archive
// until its file COPY is deleted. To take over, use Open on an empty directory instead.
func (a Archive) Restore(ctx context.Context, dir string, upTo Position) (Position, error) {
	c, err := a.config(nil)
	if err == nil {
		dir, err = absolute(dir)
	}
	if err != nil {
		return 0, err
	}
	return archive.Restore(ctx, datadir.At(vfs.OS{}, dir), c, upTo)
}

// ArchiveStats describes an archive.
type ArchiveStats struct {
	URL string `json:"url"`
	// Epoch counts the writers that it has had.
	Epoch uint64 `json:"epoch"`
	// It holds the log after Oldest, up to Position.
	Oldest   Position `json:"oldest"`
	Position Position `json:"position"`

	// LagBytes is how much of the log waits for it, and LagSeconds the age of that.
	LagBytes   int64   `json:"lag_bytes"`
	LagSeconds float64 `json:"lag_seconds"`
	// Error is the failure being retried, or why the writer has stopped.
	Error string `json:"error,omitempty"`

	// The writer's own process counts the objects that it has made, and its failed requests.
	Uploads       uint64 `json:"uploads"`
	UploadedBytes uint64 `json:"uploaded_bytes"`
	Failures      uint64 `json:"failures"`
}

// Stats returns URL, Epoch, Oldest and Position.
func (a Archive) Stats(ctx context.Context) (ArchiveStats, error) {
	r, err := a.connect(ctx)
	if err != nil {
		return ArchiveStats{}, err
	}
	return newArchiveStats(a.Bucket, r.Status()), nil
}

func newArchiveStats(b bucket.Bucket, s archive.Status) ArchiveStats {
	stats := ArchiveStats{
		URL: b.String(), Epoch: s.Epoch, Oldest: Position(s.Oldest), Position: Position(s.End),
		Uploads: s.Uploads, UploadedBytes: s.UploadedBytes, Failures: s.Failures,
	}
	if s.Err != nil {
		stats.Error = fmt.Sprintf("%.2000s", s.Err.Error())
	}
	return stats
}

// withLag completes the stats of an archive whose log shows its readers so much.
func (s ArchiveStats) withLag(log wal.Readable, layout wal.Layout, shown uint64) *ArchiveStats {
	if s.LagBytes = layout.Segments.BytesAfter(shown); s.LagBytes > 0 {
		if oldest, _ := cursor.TimeAfter(log, Position(max(shown, layout.Local))); !oldest.IsZero() {
			s.LagSeconds = max(0, time.Since(oldest).Seconds())
		}
	}
	return &s
}
