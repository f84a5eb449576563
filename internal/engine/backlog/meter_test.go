package backlog

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources"
)

func TestAWatchOutlivesItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Meter
		var calls atomic.Int64
		// watch stands for a Run that returns at once.
		watch := func(err error) {
			m.Watch(slog.New(slog.DiscardHandler), 0, func(context.Context) (sources.Backlog, error) {
				return sources.Backlog{Size: calls.Add(1)}, err
			})
		}
		expect := func(when string, wantCalls int64, shown bool) {
			t.Helper()
			time.Sleep(keeps + time.Second)
			if b := m.Last(); calls.Load() != wantCalls || (b != nil) != shown || shown && b.Size != wantCalls {
				t.Fatalf("%s: %d calls, and the figure is %+v", when, calls.Load(), b)
			}
		}
		watch(nil)
		expect("after the Run", 4, true)
		watch(errors.New("connection refused"))
		expect("with no answer", 8, false)
		watch(retry.Permanent(errors.New("wrong password")))
		expect("after a refusal, which could lock the account", 9, false)
		watch(nil)
		expect("after the next Run", 13, true)
		if m.Stop(); m.Last() != nil {
			t.Fatal("a meter that is stopped has a figure")
		}
		expect("after Stop", 13, false)
	})
}
