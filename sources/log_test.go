package sources_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

func open(t *testing.T, opts walrill.Options) *walrill.Engine {
	t.Helper()
	eng, err := walrill.Open(t.TempDir(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { eng.Close() })
	return eng
}

func TestEachCaptureCountsItsAttempts(t *testing.T) {
	eng := open(t, walrill.Options{Logger: slog.New(slog.DiscardHandler)})
	var attempts []int
	source := sources.Func(func(_ context.Context, log sources.Log) error {
		if attempts = append(attempts, log.Attempt()); len(attempts) == 1 {
			return errors.New("the connection broke")
		}
		return nil
	})
	err := errors.Join(eng.Capture(t.Context(), "db", source), eng.Capture(t.Context(), "db", source))
	if want := []int{1, 2, 1}; err != nil || !slices.Equal(attempts, want) {
		t.Errorf("got %v, %v; want %v", attempts, err, want)
	}
}

func TestWarningsReachTheLogger(t *testing.T) {
	var logged bytes.Buffer
	eng := open(t, walrill.Options{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	err := eng.Capture(t.Context(), "db", sources.Func(func(ctx context.Context, log sources.Log) error {
		return errors.Join(log.Notify(ctx, event.Heartbeat, "beat"), sources.LossReload.Lost(ctx, log, "purged"))
	}))
	if err := errors.Join(err, eng.Close()); err != nil {
		t.Fatal(err)
	}
	if text := logged.String(); strings.Count(text, "purged") != 1 || strings.Contains(text, "beat") {
		t.Errorf("logged %q", text)
	}
}

func TestEmptyConditionIsRefused(t *testing.T) {
	err := open(t, walrill.Options{}).Snapshot("db", sources.Request{Where: map[string]string{"t": " "}})
	if !errors.Is(err, walrill.ErrSnapshotRefused) {
		t.Errorf("got %v", err)
	}
}
