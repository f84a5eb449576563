package walrill

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/sources"
)

func TestRunDeliversWhatAShortMainAppends(t *testing.T) {
	for range 10 {
		e, r := open(t, t.TempDir(), Options{}), new(recorder)
		must(t, e.Run(bounded(t), Main(func(ctx context.Context) error {
			_, err := e.Append(ctx, row(0))
			return err
		}), Consuming("c", r), Capturing("idle", sources.Func(idle))))
		wantRows(t, r.keys(), 0, 1)
		_, err := e.Append(t.Context(), row(1))
		wantErr(t, err, ErrClosed)
	}
}

func idle(ctx context.Context, _ sources.Log) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestRunShutsDownInOrder(t *testing.T) {
	e, s := open(t, t.TempDir(), Options{}), newShop("a")
	slow := &recorder{before: func([]Event) error { time.Sleep(20 * time.Millisecond); return nil }}
	ctx, stop := context.WithCancel(bounded(t))
	must(t, e.Run(ctx, Capturing("shop", s), Consuming("c", slow, BatchEvents(1)), Main(func(ctx context.Context) error {
		stop()
		<-ctx.Done()
		// As a request in flight does, after the signal.
		_, waitErr := e.WaitSource(bounded(t), "shop")
		_, appendErr := e.Append(bounded(t), Change{Op: Insert, Table: "last"})
		return errors.Join(waitErr, appendErr)
	})))
	wantStory(t, slow.events(), "read a, insert last")
}

func TestAJobThatIsCutShortIsNotDone(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	soon, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantErr(t, e.Run(soon, Capturing("shop", sources.Func(idle)), Main(func(ctx context.Context) error {
		_, err := e.WaitSource(ctx, "shop")
		return err
	})), context.DeadlineExceeded)

	waits, returns := Main(func(ctx context.Context) error { return idle(ctx, nil) }), Main(func(context.Context) error { return nil })
	must(t, open(t, t.TempDir(), Options{}).Run(bounded(t), waits, returns))
}

func TestRunEndsAtAFailure(t *testing.T) {
	errBroken := errors.New("it is broken")
	for name, broken := range map[string]Task{
		"source":   Capturing("broken", sources.Func(func(context.Context, sources.Log) error { return Permanent(errBroken) })),
		"consumer": Consuming("broken", &recorder{before: func([]Event) error { return Permanent(errBroken) }}),
		"main":     Main(func(context.Context) error { return errBroken }),
	} {
		e, r := open(t, t.TempDir(), Options{}), new(recorder)
		appendRows(t, e, 0, 3)
		err := e.Run(bounded(t), broken, Consuming("sound", r), Capturing("idle", sources.Func(idle)),
			Main(func(ctx context.Context) error { return idle(ctx, nil) }))
		if !errors.Is(err, errBroken) || strings.Count(err.Error(), errBroken.Error()) != 1 || errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", name, err)
		}
		wantRows(t, r.keys(), 0, 3)
	}
}

func TestRunEndsWithItsTasks(t *testing.T) {
	ctx := bounded(t)
	must(t, open(t, t.TempDir(), Options{}).Run(ctx, Consuming("c", new(recorder), UntilEnd())))
	must(t, open(t, t.TempDir(), Options{}).Run(ctx))
	wantErr(t, open(t, t.TempDir(), Options{}).Run(ctx, Main(nil)), ErrInvalidOption)
	wantErr(t, open(t, t.TempDir(), Options{}).Run(ctx, Consuming("c", new(recorder)), Consuming("c", new(recorder))), ErrBusy)
	must(t, ctx.Err())
}

func TestRunLeavesAConsumerThatCannotFinish(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	appendRows(t, e, 0, 1)
	ctx, stop := context.WithCancel(bounded(t))
	down := &recorder{before: func([]Event) error { stop(); return errors.New("the target is down") }}
	err := e.run(ctx, 200*time.Millisecond, []Task{Consuming("c", down)})
	if err == nil || errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "next start") {
		t.Fatal(err)
	}
}
