package walrill

import (
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// PauseConsumer has nobody deliver to a consumer: not the host, a backup process or
// a follower. That holds across restarts, until ResumeConsumer, and its events wait
// in the log. Calls of Consume, Backup and Follow stay blocked meanwhile.
//
// It returns at once. The batch in flight is finished, and then Stats shows ModeStopped.
func (e *Engine) PauseConsumer(name string) error {
	return e.administer(name, func() error { return setPaused(e.dir, name, true) })
}

// ResumeConsumer undoes PauseConsumer. It leaves a StopOnline as it is.
func (e *Engine) ResumeConsumer(name string) error {
	return e.administer(name, func() error { return setPaused(e.dir, name, false) })
}

// PauseConsumer is [Engine.PauseConsumer].
func (d *Dir) PauseConsumer(name string) error {
	return d.administer(name, func(*wal.View) error { return setPaused(d.dir, name, true) })
}

// ResumeConsumer is [Engine.ResumeConsumer].
func (d *Dir) ResumeConsumer(name string) error {
	return d.administer(name, func(*wal.View) error { return setPaused(d.dir, name, false) })
}

// setPaused refuses an unknown name, which is likely a typing mistake. A consumer
// that the host runs may not have its cursor yet.
func setPaused(dir datadir.Dir, name string, paused bool) error {
	if _, err := metastore.Store(dir).Consumer(name); err != nil && !dir.Paused(name) && !dir.Hosted(name) {
		return err
	}
	return dir.SetPaused(name, paused)
}
