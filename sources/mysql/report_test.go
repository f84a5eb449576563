package mysql_test

import (
	"sync"
	"testing"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

func TestBacklogGrowsWhileTheStreamStandsStill(t *testing.T) {
	onBoth(t, func(t *testing.T, db *database) {
		db.exec("CREATE TABLE t (id int PRIMARY KEY, v longtext)", "INSERT INTO t VALUES (0, '')")
		c := db.newCapture("")
		stuck, released := make(chan struct{}), make(chan struct{})
		reach, release := sync.OnceFunc(func() { close(stuck) }), sync.OnceFunc(func() { close(released) })
		defer release()
		c.backlogInterval = 50 * time.Millisecond
		c.committed = func(b sources.Batch) {
			if len(b.Changes) > 0 && b.Changes[0].Op == event.Read {
				reach()
				<-released
			}
		}
		c.start()
		<-stuck
		backlog := func() *sources.Backlog { return c.engine.Stats().Sources[0].Backlog }
		if first := backlog(); first == nil || first.Unit != sources.BacklogBytes {
			t.Fatalf("at the start, the backlog is %+v", first)
		}
		const row = 1 << 20
		db.exec("INSERT INTO t VALUES (1, repeat('x', 1 << 20))", "INSERT INTO t VALUES (2, repeat('x', 1 << 20))")
		eventually(t, "both rows count", func() bool { return backlog().Size >= 2*row })
		release()
		eventually(t, "they have been read", func() bool { return backlog().Size < row })
	})
}
