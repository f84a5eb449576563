package sqlite

import (
	"context"
	"testing"

	"github.com/walrill/walrill/sources"
)

func TestBacklogCountsTheOutbox(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INTEGER PRIMARY KEY)")
	if err := f.catchUp(); err != nil {
		t.Fatal(err)
	}
	f.exec("INSERT INTO t VALUES (1), (2), (3)")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	log := &backlogLog{stop: stop}
	_ = f.engine.Capture(ctx, "app", sources.Func(func(ctx context.Context, engine sources.Log) error { // until the log stops it
		log.Log = engine
		return f.source().Run(ctx, log)
	}))
	if want := (sources.Backlog{Size: 3, Unit: sources.BacklogRows}); log.first != want {
		t.Errorf("got %+v, want %+v", log.first, want)
	}
}

// A backlogLog ends its Capture at the first report.
type backlogLog struct {
	sources.Log
	stop  context.CancelFunc
	first sources.Backlog
}

func (l *backlogLog) ReportBacklog(b sources.Backlog) {
	if l.stop(); l.first.Unit == "" {
		l.first = b
	}
}
