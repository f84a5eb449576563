package walrill

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources"
)

// outlastPolls gives a worker that stands by several looks at whether to deliver.
func outlastPolls() { time.Sleep(100 * time.Millisecond) }

func TestNobodyDeliversWhilePaused(t *testing.T) {
	dir, ctx := t.TempDir(), bounded(t)
	e, target := open(t, dir, Options{}), new(store)
	wantErr(t, e.PauseConsumer("c"), ErrUnknownConsumer)
	host := consume(t, e, "c", target)
	awaitMode(t, e, "c", ModeOnline)
	must(t, e.Wait(ctx, "c", appendRows(t, e, 0, 10)[9]))
	backup(t, dir, "c", target)

	must(t, openDir(t, dir).PauseConsumer("c"))
	awaitMode(t, e, "c", ModeStopped)
	appendRows(t, e, 10, 20)
	must(t, e.Shutdown(ctx))
	must(t, host.wait())
	eventually(t, "the backup stands by", func() bool { return e.dir.Locked("c", datadir.Standby) })
	outlastPolls()
	wantErr(t, openDir(t, dir).RemoveConsumer("c"), ErrBusy) // the backup would start it from the beginning

	e = open(t, dir, Options{})
	consume(t, e, "c", target)
	eventually(t, "the host waits for it", func() bool { return e.dir.Locked("c", datadir.Claim) })
	must(t, e.StopOnline("c"))
	eventually(t, "the host leaves it to the backup", func() bool { return !e.dir.Locked("c", datadir.Claim) })
	outlastPolls()
	if s := consumerStats(e.Stats(), "c"); s.Mode != ModeStopped || !s.Paused {
		t.Fatalf("after a restart the status is %+v", s)
	}
	wantRows(t, target.flushed(), 0, 10)

	must(t, e.ResumeConsumer("c"))
	must(t, e.Wait(ctx, "c", Newest))
	wantRows(t, target.flushed(), 0, 20)
	wantModes(t, e, "c", ModeOnline, ModeStopped, ModeBackup)
}

func TestAPauseHoldsAFollower(t *testing.T) {
	dir := t.TempDir()
	e, r := open(t, dir, Options{}), new(recorder)
	start(t, func(ctx context.Context) error { return Follow(ctx, dir, "c", r, WithLogger(quiet())) })
	must(t, e.Wait(bounded(t), "c", appendRows(t, e, 0, 10)[9]))
	must(t, e.PauseConsumer("c"))
	awaitMode(t, e, "c", ModeStopped)
	appendRows(t, e, 10, 20)
	outlastPolls()
	wantRows(t, r.keys(), 0, 10)
	wantErr(t, e.RemoveConsumer("c"), ErrBusy)
	must(t, e.ResumeConsumer("c"))
	must(t, e.Wait(bounded(t), "c", Newest))
	wantRows(t, r.keys(), 0, 20)
}

func TestADismissalFinishesTheBatchInFlight(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	ends := appendRows(t, e, 0, 10)
	dismissed, dismiss := context.WithCancel(t.Context())
	r := &recorder{before: func([]Event) error {
		dismiss()
		outlastPolls()
		return nil
	}}
	must(t, e.Consume(cdcworker.WithDismissal(bounded(t), dismissed), "c", r, BatchEvents(2)))
	if n := len(r.keys()); n == 10 || consumerStats(e.Stats(), "c").Position != ends[n-1] {
		t.Fatalf("it got %d rows, and its status is %+v", n, consumerStats(e.Stats(), "c"))
	}

	dismissed, dismiss = context.WithCancel(t.Context())
	down := &recorder{before: func([]Event) error {
		dismiss()
		return errors.New("down")
	}}
	must(t, e.Consume(cdcworker.WithDismissal(bounded(t), dismissed), "c", down, RetryPause(time.Hour)))
}

// tryOnly runs call until it has passed its trial, and cancels it there.
func tryOnly(t *testing.T, call func(context.Context) error) {
	t.Helper()
	tried := trial.New()
	running := start(t, func(ctx context.Context) error { return call(trial.With(ctx, tried)) })
	select {
	case <-tried.Passed():
	case <-bounded(t).Done():
		t.Fatalf("it has not passed: %v", running.stop())
	}
	wantErr(t, running.stop(), context.Canceled)
}

func TestATrialLeavesNoTrace(t *testing.T) {
	e, ctx, target := open(t, t.TempDir(), Options{}), bounded(t), new(store)
	must(t, e.Capture(ctx, "s", counting(10, nil)))
	must(t, e.Consume(ctx, "c", target, UntilEnd()))
	was := consumerStats(e.Stats(), "c")

	tryOnly(t, func(ctx context.Context) error { return e.Consume(ctx, "c", new(store)) })
	tryOnly(t, func(ctx context.Context) error {
		return e.Capture(ctx, "s", sources.ExcludeColumns(counting(20, nil), "other.*"))
	})
	renamed, err := wrap.RenameTables(target, map[string]string{"t": "u"})
	must(t, err)
	wantErr(t, e.Consume(trial.With(ctx, trial.New()), "c", renamed), ErrWrappersChanged) // this source does no refills

	if now := consumerStats(e.Stats(), "c"); now.Position != was.Position || now.Error != "" || sourceStats(e).Phase != sources.PhaseFinished {
		t.Fatalf("the consumer is now %+v, and the source %+v", now, sourceStats(e))
	}
	must(t, e.Capture(ctx, "s", counting(11, nil)))
	must(t, e.Consume(ctx, "c", target, UntilEnd()))
	wantRows(t, target.flushed(), 0, 11)
}
