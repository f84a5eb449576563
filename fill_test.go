package walrill

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/sources"
)

func TestEachStartIsFilledAfresh(t *testing.T) {
	dir := t.TempDir()
	for range 3 {
		e, s := open(t, dir, Options{}), newShop("a", "b")
		s.serve(t, e)
		s.commit(t, rowOf(Update, s.tables[0], ""))
		r := new(recorder)
		consume(t, e, "memory", r, FillAtStart("shop"))
		must(t, e.WaitFilled(bounded(t), "memory"))
		wantStory(t, r.events(), "truncate a, read a, truncate b, read b")

		s.commit(t, rowOf(Delete, s.tables[1], ""))
		must(t, e.Wait(bounded(t), "memory", Newest))
		wantStory(t, r.events()[4:], "delete b")
		must(t, e.Close())
	}
}

func TestAFilledConsumerGetsOnlyItsSources(t *testing.T) {
	e, s, other := open(t, t.TempDir(), Options{}), newShop("a", "b"), newShop("c")
	appendRows(t, e, 0, 3)
	s.serve(t, e)
	r := new(recorder)
	consume(t, e, "memory", wrap.Select(r, wrap.Selection{OnlyTables: sources.Tables{"a", "c*", row(0).Table + "*"}}), FillAtStart("shop"))
	must(t, e.WaitFilled(bounded(t), "memory"))

	appendRows(t, e, 3, 6)
	start(t, func(ctx context.Context) error { return e.Capture(ctx, "other", other) })
	other.commit(t, rowOf(Update, other.tables[0], ""))
	s.commit(t, rowOf(Update, s.tables[0], ""))
	must(t, e.Wait(bounded(t), "memory", Newest))
	wantStory(t, r.events(), "truncate a, read a, update a")
}

func TestAFillWaitsForItsSource(t *testing.T) {
	e, s := open(t, t.TempDir(), Options{}), newShop("a")
	s.noCopy = true
	written := appendRows(t, e, 0, 1)[0]
	r := new(recorder)
	once := consume(t, e, "memory", r, FillAtStart("shop"), UntilEnd())
	awaitMode(t, e, "memory", ModeOnline)

	soon, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantErr(t, e.Wait(soon, "memory", written), context.DeadlineExceeded)
	if err := e.WaitFilled(soon, "memory"); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "no Capture") {
		t.Fatalf("WaitFilled: %v", err)
	}
	s.serve(t, e)
	must(t, once.wait())
	wantStory(t, r.events(), "truncate a, read a")
}

func TestAFillFollowsAnOperatorsStop(t *testing.T) {
	e, s := open(t, t.TempDir(), Options{}), newShop("a")
	s.serve(t, e)
	r := new(recorder)
	consume(t, e, "memory", r, FillAtStart("shop"))
	must(t, e.WaitFilled(bounded(t), "memory"))
	must(t, e.StopOnline("memory"))
	awaitMode(t, e, "memory", ModeStopped)
	s.commit(t, rowOf(Update, s.tables[0], ""))
	must(t, e.StartOnline("memory"))
	must(t, e.WaitFilled(bounded(t), "memory"))
	wantStory(t, r.events(), "truncate a, read a, truncate a, read a")
}

func TestAFilledConsumerHoldsTheLogOnlyWhileItRuns(t *testing.T) {
	dir, opts := t.TempDir(), Options{RetainBytes: -1}
	e, s := open(t, dir, opts), newShop("a")
	s.serve(t, e)
	must(t, e.Consume(bounded(t), "memory", new(recorder), FillAtStart("shop"), UntilEnd()))
	must(t, e.Consume(bounded(t), "changed", new(recorder), FillAtStart("shop"), UntilEnd()))
	left := e.End()
	appendRows(t, e, 0, 300)
	if stats := tidy(t, e); stats.Oldest <= left || stats.Consumers[0].LagBytes > 0 {
		t.Fatalf("they stopped at %d, and the status is %+v", left, stats)
	}
	wantErr(t, e.Consume(bounded(t), "changed", new(recorder), UntilEnd()), ErrTrimmed)
	must(t, e.Close())

	e = open(t, dir, opts)
	soon, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantErr(t, e.Wait(soon, "memory", left), context.DeadlineExceeded)
	s.serve(t, e)
	stuck, release := make(chan struct{}), make(chan struct{})
	r := new(recorder)
	r.before = func([]Event) error {
		select {
		case stuck <- struct{}{}:
			<-release
		case <-release:
		}
		return nil
	}
	began := e.End()
	consume(t, e, "memory", r, FillAtStart("shop"))
	<-stuck
	appendRows(t, e, 300, 600)
	if oldest := tidy(t, e).Oldest; oldest > began {
		t.Errorf("it runs from %d on, and the log starts at %d", began, oldest)
	}
	close(release)
	must(t, e.WaitFilled(bounded(t), "memory"))
	wantStory(t, r.events(), "truncate a, read a")
}

func TestAFillTellsOfItsOwnHeldTables(t *testing.T) {
	e, s := open(t, t.TempDir(), Options{}), newShop("a")
	s.serve(t, e)
	s.work <- func(log sources.Log) { log.HoldBack("b", errors.New("no privilege")) }
	consume(t, e, "all", new(recorder), FillAtStart("shop"))
	consume(t, e, "some", wrap.Select(new(recorder), wrap.Selection{OnlyTables: sources.Tables{"a"}}), FillAtStart("shop"))
	wantErr(t, e.WaitFilled(bounded(t), "all"), sources.ErrHeldBack)
	must(t, e.WaitFilled(bounded(t), "some"))
	consume(t, e, "typo", wrap.Select(new(recorder), wrap.Selection{OnlyTables: sources.Tables{"a", "z"}}), FillAtStart("shop"))
	wantErr(t, e.WaitFilled(bounded(t), "typo"), sources.ErrHeldBack)
}

type cursorKeeper struct{ recorder }

func (*cursorKeeper) Resume(context.Context) (Cursor, error) { return "", nil }

func TestAFillThatCannotBeIsAnError(t *testing.T) {
	dir, errLogin := t.TempDir(), errors.New("wrong password")
	e, s := open(t, dir, Options{}), newShop("a")
	s.plain = true
	s.serve(t, e)
	broken := sources.Func(func(context.Context, sources.Log) error { return sources.Permanent(errLogin) })
	wantErr(t, e.Capture(bounded(t), "broken", refilling{broken}), errLogin)

	fill := func(c consumer.Consumer, opts ...ConsumeOption) error {
		return e.Consume(bounded(t), "memory", c, opts...)
	}
	wantErr(t, fill(new(recorder), FillAtStart("shop", "never-started")), ErrSnapshotRefused)
	wantErr(t, e.WaitFilled(bounded(t), "memory"), ErrSnapshotRefused)
	wantErr(t, fill(new(recorder), FillAtStart("broken")), errLogin)
	wantErr(t, fill(new(recorder), FillAtStart()), ErrInvalidOption)
	wantErr(t, fill(new(recorder), FillAtStart("")), ErrInvalidName)
	wantErr(t, fill(new(recorder), FillAtStart("shop"), StartAt(Oldest)), ErrInvalidOption)
	wantErr(t, fill(new(cursorKeeper), FillAtStart("shop")), ErrInvalidOption)
	wantErr(t, fill(wrap.Select(new(recorder), wrap.Selection{OnlyOps: []Op{Insert}}), FillAtStart("shop")), ErrInvalidOption)
	wantErr(t, Follow(bounded(t), dir, "follower", new(recorder), FillAtStart("shop")), ErrInvalidOption)

	consume(t, e, "plain", new(recorder))
	wantErr(t, e.WaitFilled(bounded(t), "plain"), ErrInvalidOption)
}

// refilling says of a source that it does refills.
type refilling struct{ Source }

func (refilling) Accept(SnapshotRequest) error { return nil }
func (refilling) CanRefill() bool              { return true }
