package walrill

import (
	"context"
	"time"

	"github.com/walrill/walrill/internal/engine/capture"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
)

// administer runs an operation on the consumer or source of this name.
func (e *Engine) administer(name string, op func() error) error {
	if err := datadir.CheckName(name); err != nil {
		return err
	}
	return e.others.run(context.Background(), func(context.Context) error { return op() })
}

// SetCursor makes or moves the cursor of a consumer that is not running, to
// just after a position, Oldest or Newest. The cursor holds the log back, so
// it also serves a host that never consumes but replays. It overrules the
// cursor that a Resumer has stored.
func (e *Engine) SetCursor(name string, after Position) error {
	return e.administer(name, func() error { return cursor.Set(e.log, e.dir, name, after) })
}

// RemoveConsumer forgets a consumer, and frees the part of the log that it held.
// It returns ErrBusy while any process runs it, even after StopOnline.
func (e *Engine) RemoveConsumer(name string) error {
	return e.administer(name, func() error { return e.removeConsumer(name) })
}

func (e *Engine) removeConsumer(name string) error {
	if err := metastore.Store(e.dir).RemoveConsumer(name); err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if d := e.consumers[name]; d != nil && d.ended.Load() {
		delete(e.consumers, name)
	}
	return nil
}

// RemoveSource forgets a source that is not running: its state, its status and
// its snapshot requests. Its changes stay in the log, and the next Capture of
// that name starts as a new source does, after AllowReload if a consumer keeps a
// copy of the old rows. It does not touch the database, so
// whatever the source made there, such as a replication slot, remains.
func (e *Engine) RemoveSource(name string) error {
	return e.administer(name, func() error { return e.sources.Remove(context.Background(), name) })
}

// AllowReload answers a stop with sources.ErrHistoryLost: the next Capture of
// that source may empty its tables at every target, and fill them from the
// database that it then reaches. The consent ends once the source has caught
// up. It returns ErrBusy while the source runs.
func (e *Engine) AllowReload(source string) error {
	return e.administer(source, func() error { return capture.AllowReload(e.dir, source) })
}

// StopOnline has the host leave a consumer to a backup process, within a
// moment of the batch in flight. That holds across restarts, until StartOnline.
// The host's Consume stays blocked meanwhile.
func (e *Engine) StopOnline(name string) error {
	return e.administer(name, func() error {
		if d := e.delivery(name); d != nil && !d.ended.Load() {
			return e.dir.SetOnlineStopped(name, true) // it may not have its cursor yet
		}
		return setOnlineStopped(e.dir, name, true)
	})
}

// StartOnline undoes StopOnline.
func (e *Engine) StartOnline(name string) error {
	return e.administer(name, func() error { return setOnlineStopped(e.dir, name, false) })
}

// setOnlineStopped refuses an unknown name, which is likely a typing mistake.
func setOnlineStopped(dir datadir.Dir, name string, stopped bool) error {
	if _, err := metastore.Store(dir).Consumer(name); err != nil && !dir.OnlineStopped(name) {
		return err
	}
	return dir.SetOnlineStopped(name, stopped)
}

// PositionAt returns the position after which come the changes appended at or
// after t. If some of those may have been deleted, it returns ErrTrimmed.
func (e *Engine) PositionAt(t time.Time) (p Position, err error) {
	err = e.others.run(context.Background(), func(ctx context.Context) error {
		p, err = cursor.PositionAt(ctx, e.log, t)
		return err
	})
	return p, err
}
