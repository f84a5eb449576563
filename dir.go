package walrill

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/capture"
	"github.com/walrill/walrill/internal/format"
	"github.com/walrill/walrill/internal/vfs"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// A Dir is a data directory as any process sees it, with the host alive or
// dead. It holds nothing open between calls, and is safe for concurrent use.
// Its methods do what those of the same name on Engine do.
type Dir struct {
	fs   vfs.FS
	path string
	meta metastore.Store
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
	return &Dir{fsys, dir, metastore.At(fsys, dir)}, err
}

func (d *Dir) view(use func(*wal.View) error) error {
	v, err := wal.OpenView(d.fs, d.path)
	if err != nil {
		return err
	}
	defer v.Close()
	return use(v)
}

func (d *Dir) administer(name string, op func(*wal.View) error) error {
	if err := metastore.CheckName(name); err != nil {
		return err
	}
	return d.view(func(v *wal.View) error {
		if err := d.meta.Init(); err != nil {
			return err
		}
		return op(v)
	})
}

// Stats describes the directory as its processes last published it, which is
// less than a second ago. It leaves out the host's options and latencies.
func (d *Dir) Stats() (s Stats, err error) {
	err = d.view(func(v *wal.View) error {
		consumers, err := d.meta.Consumers()
		if err != nil {
			return err
		}
		layout, err := v.Layout()
		if err != nil {
			return err
		}
		s = newStats(v, layout, d.meta, consumers)
		s.HostAlive = v.HasWriter()
		sources, err := capture.Published(d.meta, s.HostAlive)
		s.Sources = append(s.Sources, sources...)
		return err
	})
	return s, err
}

// SetCursor is [Engine.SetCursor].
func (d *Dir) SetCursor(name string, after Position) error {
	return d.administer(name, func(v *wal.View) error { return cdcworker.SetCursor(v, d.meta, name, after) })
}

// RemoveConsumer is [Engine.RemoveConsumer].
func (d *Dir) RemoveConsumer(name string) error {
	return d.administer(name, func(*wal.View) error { return cdcworker.RemoveConsumer(d.meta, name) })
}

// StopOnline is [Engine.StopOnline].
func (d *Dir) StopOnline(name string) error {
	return d.administer(name, func(*wal.View) error { return setOnlineStopped(d.meta, name, true) })
}

// StartOnline is [Engine.StartOnline].
func (d *Dir) StartOnline(name string) error {
	return d.administer(name, func(*wal.View) error { return setOnlineStopped(d.meta, name, false) })
}

// Snapshot is [Engine.Snapshot]. If the source cannot carry the request out,
// that shows as its LastError.
func (d *Dir) Snapshot(source string, r SnapshotRequest) error {
	return d.administer(source, func(*wal.View) error { return capture.Post(d.meta, source, r) })
}

// PositionAt is [Engine.PositionAt].
func (d *Dir) PositionAt(t time.Time) (p Position, err error) {
	err = d.view(func(v *wal.View) error {
		p, err = cdcworker.PositionAt(v, t)
		return err
	})
	return p, err
}

// Replay is [Engine.Replay].
func (d *Dir) Replay(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return d.replay(ctx, after, false)
}

// Tail is Replay with no end: it waits for more until ctx ends.
func (d *Dir) Tail(ctx context.Context, after Position) iter.Seq2[Event, error] {
	return d.replay(ctx, after, true)
}

func (d *Dir) replay(ctx context.Context, after Position, follow bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		err := d.view(func(v *wal.View) error {
			replay(ctx, v, after, follow, yield)
			return nil
		})
		if err != nil {
			yield(Event{}, err)
		}
	}
}
