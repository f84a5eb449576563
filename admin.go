package walrill

import (
	"context"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/metastore"
)

// administer runs an operation on the consumer or source of this name.
func (e *Engine) administer(name string, op func() error) error {
	if err := metastore.CheckName(name); err != nil {
		return err
	}
	return e.others.run(context.Background(), func(context.Context) error { return op() })
}

// SetCursor makes or moves the cursor of a consumer that is not running, to
// just after a position, Oldest or Newest. The cursor holds the log back, so
// it also serves a host that never consumes but replays. It overrules the
// cursor that a Resumer has stored.
func (e *Engine) SetCursor(name string, after Position) error {
	return e.administer(name, func() error { return cdcworker.SetCursor(e.log, e.meta, name, after) })
}

// RemoveConsumer forgets a consumer that is not running, and frees the part of
// the log that it held.
func (e *Engine) RemoveConsumer(name string) error {
	return e.administer(name, func() error { return cdcworker.RemoveConsumer(e.meta, name) })
}

// StopOnline has the host leave a consumer to a backup process, within a
// moment of the batch in flight. That holds across restarts, until StartOnline.
// The host's Consume stays blocked meanwhile.
func (e *Engine) StopOnline(name string) error {
	return e.administer(name, func() error {
		if d := e.delivery(name); d != nil && !d.ended.Load() {
			return e.meta.SetOnlineStopped(name, true) // it may not have its cursor yet
		}
		return setOnlineStopped(e.meta, name, true)
	})
}

// StartOnline undoes StopOnline.
func (e *Engine) StartOnline(name string) error {
	return e.administer(name, func() error { return setOnlineStopped(e.meta, name, false) })
}

// setOnlineStopped refuses an unknown name, which is likely a typing mistake.
func setOnlineStopped(meta metastore.Store, name string, stopped bool) error {
	if _, err := meta.Consumer(name); err != nil && !meta.OnlineStopped(name) {
		return err
	}
	return meta.SetOnlineStopped(name, stopped)
}

// PositionAt returns the position after which come the changes appended at or
// after t. If some of those may have been deleted, it returns ErrTrimmed.
func (e *Engine) PositionAt(t time.Time) (p Position, err error) {
	err = e.others.run(context.Background(), func(context.Context) error {
		p, err = cdcworker.PositionAt(e.log, t)
		return err
	})
	return p, err
}
