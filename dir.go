package walrill

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/capture"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

// A Dir is a data directory as any process sees it, with the host alive or
// dead. It holds nothing open between calls, and is safe for concurrent use.
// Its methods do what those of the same name on Engine do.
type Dir struct {
	dir           datadir.Dir
	schemaChanges bool
}

// OpenDir returns the data directory at dir, or ErrNotLog. It never makes one.
func OpenDir(dir string) (*Dir, error) {
	d, err := newDir(vfs.OS{}, dir)
	if err != nil {
		return nil, err
	}
	// A damaged log must open, or it could not be repaired.
	if err := d.view(func(*wal.View) error { return nil }); err != nil && !errors.Is(err, format.ErrCorrupt) {
		return nil, err
	}
	return d, nil
}

func newDir(fsys vfs.FS, dir string) (*Dir, error) {
	dir, err := absolute(dir)
	return &Dir{dir: datadir.At(fsys, dir)}, err
}

func (d *Dir) view(use func(*wal.View) error) error {
	v, err := wal.OpenView(logDir(d.dir))
	if err != nil {
		return err
	}
	defer v.Close()
	return use(v)
}

func (d *Dir) administer(name string, op func(*wal.View) error) error {
	if err := datadir.CheckName(name); err != nil {
		return err
	}
	return d.view(func(v *wal.View) error {
		if err := d.dir.Init(); err != nil {
			return err
		}
		return op(v)
	})
}

// Stats describes the directory as its processes last published it, which is
// less than a second ago, and for a source's tables a second more for each 1,000.
// The limits are those of the last host. It leaves out AppendedBytes and the histograms.
func (d *Dir) Stats() (Stats, error) {
	s, err := d.Summary()
	return s.withTables(func(source string) []sources.TableStats { return tally.Load(d.dir, source) }), err
}

// Summary is [Engine.Summary].
func (d *Dir) Summary() (s Stats, err error) {
	err = d.view(func(v *wal.View) error {
		consumers, err := metastore.Store(d.dir).Consumers()
		if err != nil {
			return err
		}
		layout, err := v.Layout()
		if err != nil {
			return err
		}
		alive := v.HasWriter()
		statuses, unreadable := capture.Published(d.dir, alive)
		s = newStats(v, layout, d.dir, consumers, nil, statuses)
		s.HostAlive = alive
		host, err := d.dir.PublishedHost()
		if err != nil {
			return err
		}
		s.Archive = archiveStatsOf(v, layout, host.Archive, alive)
		if s.MaxDiskBytes, s.OnlineBuffer = host.MaxDiskBytes, host.OnlineBuffer; s.HostAlive {
			s.Error = cmp.Or(host.Error, s.Error)
		}
		return unreadable
	})
	return s, err
}

// SetCursor is [Engine.SetCursor].
func (d *Dir) SetCursor(name string, after Position) error {
	return d.administer(name, func(v *wal.View) error { return cursor.Set(withArchive{v, d.dir}, d.dir, name, after) })
}

// RemoveConsumer is [Engine.RemoveConsumer].
func (d *Dir) RemoveConsumer(name string) error {
	return d.administer(name, func(*wal.View) error { return metastore.Store(d.dir).RemoveConsumer(name) })
}

// RemoveSource is [Engine.RemoveSource].
func (d *Dir) RemoveSource(name string) error {
	return d.administer(name, func(*wal.View) error { return capture.Remove(d.dir, name) })
}

// AllowReload is [Engine.AllowReload].
func (d *Dir) AllowReload(source string) error {
	return d.administer(source, func(*wal.View) error { return capture.AllowReload(d.dir, source) })
}

// StopOnline is [Engine.StopOnline].
func (d *Dir) StopOnline(name string) error {
	return d.administer(name, func(*wal.View) error { return setOnlineStopped(d.dir, name, true) })
}

// StartOnline is [Engine.StartOnline].
func (d *Dir) StartOnline(name string) error {
	return d.administer(name, func(*wal.View) error { return setOnlineStopped(d.dir, name, false) })
}

// Snapshot is [Engine.Snapshot]. If the source cannot carry the request out,
// that shows as its LastError.
func (d *Dir) Snapshot(source string, r SnapshotRequest) error {
	return d.administer(source, func(*wal.View) error {
		if err := checkAudience(d.dir, r); err != nil {
			return err
		}
		return capture.Post(d.dir, source, r)
	})
}

// WaitSource is [Engine.WaitSource], except that it waits for as long as ctx lasts if
// the source is not running or has failed. Stats tells.
func (d *Dir) WaitSource(ctx context.Context, name string) (Position, error) {
	if err := datadir.CheckName(name); err != nil {
		return 0, err
	}
	return capture.Await(ctx, d.dir, name)
}

// PositionAt is [Engine.PositionAt].
func (d *Dir) PositionAt(t time.Time) (p Position, err error) {
	err = d.view(func(v *wal.View) error {
		p, err = cursor.PositionAt(context.Background(), v, t)
		return err
	})
	return p, err
}

// WithSchemaChanges returns the same directory, with a Replay and a Tail that also
// yield the events about tables.
func (d *Dir) WithSchemaChanges() *Dir { return &Dir{dir: d.dir, schemaChanges: true} }

// Replay is [Engine.Replay].
func (d *Dir) Replay(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return d.read(ctx, after, false)
}

// Tail is Replay with no end: it waits for more until ctx ends.
func (d *Dir) Tail(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return d.read(ctx, after, true)
}

// read keeps a view open for each loop over its events.
func (d *Dir) read(ctx context.Context, after Position, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		err := d.view(func(v *wal.View) error {
			cdcworker.Read(ctx, v, after, cdcworker.Reading{Follow: follow, SchemaChanges: d.schemaChanges})(yield)
			return nil
		})
		if err != nil {
			yield(Event{}, err)
		}
	}
}
