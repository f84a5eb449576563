package postgres

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// The first snapshot is when a slot holds most back, and no stream runs yet.
func TestBacklogGrowsWhileASnapshotStandsStill(t *testing.T) {
	db := newDatabase(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	c := db.capture(Config{})
	stuck, released := make(chan struct{}), make(chan struct{})
	reach, release := sync.OnceFunc(func() { close(stuck) }), sync.OnceFunc(func() { close(released) })
	defer release()
	c.backlogInterval = 50 * time.Millisecond
	c.beforeCommit = func(b sources.Batch) error {
		if len(b.Changes) > 0 && b.Changes[0].Op == event.Read {
			reach()
			<-released
		}
		return nil
	}
	c.start()
	<-stuck
	backlog := func() *sources.Backlog { return c.engine.Stats().Sources[0].Backlog }
	first := backlog()
	if first == nil || first.Unit != sources.BacklogBytes || first.Limit != 0 {
		t.Fatalf("at the start, the backlog is %+v", first)
	}
	const written = 4 << 20
	db.exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 4 << 20))")
	eventually(t, "the WAL that was written since counts", func() bool { return backlog().Size >= first.Size+written })

	release()
	c.catchUp()
	if c.stop(); backlog() != nil {
		t.Errorf("a source that nobody runs still shows %+v", backlog())
	}
}

// Nothing reads the slot then, and it may be days until somebody acts.
func TestBacklogGrowsAfterTheSourceHasFailedForGood(t *testing.T) {
	db := newDatabase(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	c := db.capture(Config{})
	refused := errors.New("refused")
	c.backlogInterval = 50 * time.Millisecond
	c.beforeCommit = func(b sources.Batch) error {
		if len(b.Changes) > 0 && b.Changes[0].Op == event.Read {
			return sources.Permanent(refused)
		}
		return nil
	}
	if err := c.start().result(); !errors.Is(err, refused) {
		t.Fatal(err)
	}
	first := c.engine.Stats().Sources[0]
	if first.Phase != sources.PhaseFailed || first.Backlog == nil {
		t.Fatalf("got %+v", first)
	}
	db.exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 4 << 20))")
	eventually(t, "the WAL that was written since counts", func() bool {
		return c.engine.Stats().Sources[0].Backlog.Size >= first.Backlog.Size+4<<20
	})
}
