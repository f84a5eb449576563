package walrill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/sources"
)

// slowUplink is a store that takes a second for each data object.
type slowUplink struct{ bucket.Bucket }

func (b slowUplink) Create(ctx context.Context, name string, content *io.SectionReader) error {
	if strings.HasPrefix(name, "data/") {
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return b.Bucket.Create(ctx, name, content)
}

func (s *site) openSlow(dir string) host {
	s.Helper()
	h, err := s.tryOpen(dir, func(ctx context.Context, dir string, opts Options) (*Engine, error) {
		opts.Archive.Bucket = slowUplink{opts.Archive.Bucket}
		return OpenContext(ctx, dir, opts)
	})
	must(s.T, err)
	return h
}

// backlogRows take about twenty seconds through a slowUplink.
const backlogRows = 3000

// captureBacklog has a source commit rows that do not compress, each with its state.
func captureBacklog(t *testing.T, e *Engine, name string, started func()) {
	t.Helper()
	noise := rand.NewChaCha8([32]byte{})
	ctx, cancel := context.WithCancel(t.Context())
	wantErr(t, e.Capture(ctx, name, sources.Func(func(ctx context.Context, log sources.Log) (err error) {
		defer cancel() // or its end would wait for the archive
		started()
		for n := 0; n < backlogRows && err == nil; n++ {
			c := row(n)
			_, _ = noise.Read(c.After)
			_, err = log.Commit(ctx, sources.Batch{Changes: []Change{c}, Put: sources.State{"next": fmt.Append(nil, n+1)}})
		}
		return cmp.Or(err, context.Canceled)
	})), context.Canceled)
}

func wholeState(t *testing.T, e *Engine, name string) (state sources.State) {
	t.Helper()
	must(t, e.Capture(t.Context(), name, sources.Func(func(_ context.Context, log sources.Log) error {
		state = log.State()
		return nil
	})))
	return state
}

func TestABacklogIsCommittedInSteps(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, got := s.T, s.openNew(), new(recorder)
		captureBacklog(t, h.Engine, "db", func() { h.client.SetFaults(simbucket.Outage) })
		h.crash()
		h = s.openSlow(h.path)
		consume(t, h.Engine, "c", got)
		time.Sleep(12 * time.Second)
		h.crash()
		delivered := len(got.keys())
		if delivered == 0 || delivered == backlogRows {
			t.Fatalf("halfway through the backlog %d rows were delivered", delivered)
		}

		// The source goes on from the step that the archive has, and not from the disk's state.
		h = s.openNew()
		captureFrom(t, h.Engine, rowsThenIdle(backlogRows, new(atomic.Int64)))
		time.Sleep(5 * time.Second)
		wantRows(t, keysOf(replayAll(t, h.Engine, 0)), 0, backlogRows)
	})
}

func TestAStepKeepsARemovalWithItsStates(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		c := captureFrom(t, h.Engine, rowsThenIdle(1, new(atomic.Int64)))
		time.Sleep(2 * time.Second)
		_ = c.stop()
		captureBacklog(t, h.Engine, "other", func() { h.client.SetFaults(simbucket.Outage) })
		must(t, h.RemoveSource("db"))
		h.crash()
		h = s.openSlow(h.path)
		for was := len(s.archivedKeys(0)); len(s.archivedKeys(0)) == was; {
			time.Sleep(time.Second)
		}
		h.crash()
		if state := wholeState(t, s.openNew().Engine, "db"); len(state) > 0 {
			t.Errorf("the source is back with the state %q", state)
		}
	})
}

func TestAFirstUploadOutlivesRestarts(t *testing.T) {
	atSite(t, func(s *site) {
		t, dir := s.T, memoryDir(s.T)
		e := open(t, dir, Options{SegmentSize: minSegmentSize})
		captureBacklog(t, e, "db", func() {})
		early := replayAll(t, e, 0)[9].Position
		must(t, e.Close())

		for lives := 1; ; lives++ {
			h := s.openSlow(dir)
			time.Sleep(9 * time.Second)
			kept := h.log.Kept()
			h.crash()
			if _, err := s.reader().Stats(t.Context()); err == nil && lives > 1 {
				break
			} else if !errors.Is(err, ErrNotLog) || kept > 0 || lives == 6 {
				t.Fatalf("after %d lives %d counts as kept, and the archive answers %v", lives, kept, err)
			}
		}
		wantRows(t, s.archivedKeys(0), 0, backlogRows)
		if next := string(wholeState(t, s.openNew().Engine, "db")["next"]); next != fmt.Sprint(backlogRows) {
			t.Errorf("the source goes on at %q", next)
		}
		then := memoryDir(t)
		_, err := s.reader().Restore(t.Context(), then, early)
		must(t, err)
		must(t, os.Remove(filepath.Join(then, "COPY")))
		if next := string(wholeState(t, open(t, then, Options{}), "db")["next"]); next != "10" {
			t.Errorf("as of its tenth row the source goes on at %q", next)
		}
	})
}
