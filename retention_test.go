package walrill

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
)

func segmentFiles(t *testing.T, dir string) []string {
	sealed, err := filepath.Glob(filepath.Join(dir, "cdc", "*.seg"))
	must(t, err)
	open, err := filepath.Glob(filepath.Join(dir, "wal", "*.seg"))
	must(t, err)
	return append(sealed, open...)
}

// tidy does at once what the engine does by itself twice a second.
func tidy(t *testing.T, e *Engine) Stats {
	t.Helper()
	must(t, e.log.ShelveSealed(t.Context()))
	must(t, e.tidy(t.Context()))
	return e.Stats()
}

func TestOnlyWhatAllHaveReadIsDeleted(t *testing.T) {
	dir, ctx := t.TempDir(), bounded(t)
	e := open(t, dir, Options{Durability: LogOnly, RetainBytes: -1})
	at := appendRows(t, e, 0, 1000)
	if s := tidy(t, e); s.Oldest != 0 {
		t.Fatalf("with no consumer the log starts at %d", s.Oldest)
	}
	must(t, e.SetCursor("slow", at[499]))
	must(t, e.Consume(ctx, "quick", new(recorder), UntilEnd()))
	s := tidy(t, e)
	if s.Oldest > at[499] || s.Oldest < at[400] || len(segmentFiles(t, dir)) != s.Segments {
		t.Fatalf("with a cursor at %d the status is %+v", at[499], s)
	}
	wantRows(t, keysOf(replayAll(t, e, at[499])), 500, 1000)

	// A deleted position is an error, never a jump.
	_, err := collect(e.Replay(ctx, 0))
	wantErr(t, err, ErrTrimmed)
	_, err = collect(openDir(t, dir).Replay(ctx, at[10]))
	wantErr(t, err, ErrTrimmed)
	_, err = e.PositionAt(time.Now().Add(-time.Hour))
	wantErr(t, err, ErrTrimmed)
	wantErr(t, e.SetCursor("slow", at[10]), ErrTrimmed)
	wantErr(t, e.Consume(ctx, "late", new(recorder)), ErrTrimmed)
	wantErr(t, e.Consume(ctx, "late", new(resumingStore)), ErrTrimmed)
	if got := e.Stats().Consumers; len(got) != 2 {
		t.Fatalf("a refused consumer was kept: %+v", got)
	}
	late := new(recorder)
	must(t, e.Consume(ctx, "late", late, StartAt(Oldest), UntilEnd()))
	wantRows(t, late.keys(), 1000-len(late.keys()), 1000)

	must(t, openDir(t, dir).RemoveConsumer("slow"))
	eventually(t, "the rest is deleted unasked", func() bool { return e.Stats().Oldest > at[900] })
}

func TestARowNeedsNoEarlierSegmentForItsSchema(t *testing.T) {
	const segment, rows = 1 << 20, 400 // enough for two homes that serve for good
	e := open(t, t.TempDir(), Options{Durability: LogOnly, SegmentSize: segment})
	described := Change{Op: Insert, Table: "t", Schema: &Schema{Name: strings.Repeat("t", 50)}, After: make([]byte, 1000)}
	var ends []Position
	for range rows {
		end, err := e.Append(t.Context(), described)
		must(t, err)
		ends = append(ends, end)
	}
	if first, last := ends[0], ends[rows-1]-ends[rows-2]; last >= first {
		t.Fatalf("the first row takes %d bytes and the last %d, so it refers to none", first, last)
	}
	// Others fill the segment, so the writer of these rows does not see it end.
	_, err := e.Append(t.Context(), Change{Op: Insert, After: make([]byte, segment-1000)})
	must(t, err)
	_, err = e.Append(t.Context(), Change{Op: Insert, After: make([]byte, 2000)})
	must(t, err)
	start := e.End()
	for range 3 {
		_, err = e.Append(t.Context(), described)
		must(t, err)
	}
	if got := replayAll(t, e, start); len(got) != 3 || got[2].Schema == nil {
		t.Fatalf("got %d rows, or no schema", len(got))
	}
}

func TestReplayThatIsOvertakenSaysSo(t *testing.T) {
	e := open(t, t.TempDir(), Options{Durability: LogOnly, RetainBytes: -1})
	appendRows(t, e, 0, 500)
	var got []string
	for ev, err := range e.Replay(bounded(t), 0) {
		if err != nil {
			wantErr(t, err, ErrTrimmed)
			wantRows(t, got, 0, len(got))
			return
		}
		if got = append(got, string(ev.Key)); len(got) == 1 {
			must(t, e.SetCursor("c", Newest))
			tidy(t, e)
		}
	}
	t.Fatal("the replay ended with no error")
}

func TestRetainKeepsMore(t *testing.T) {
	for name, c := range map[string]struct {
		opts        Options
		least, most int64
	}{
		"default": {Options{}, 1_000_000, 2_000_000},
		"bytes":   {Options{RetainBytes: 300_000}, 250_000, 400_000},
		"age":     {Options{RetainBytes: -1, RetainFor: time.Hour}, 1_000_000, 2_000_000},
		"cap":     {Options{RetainFor: time.Hour, MaxDiskBytes: 8 * minSegmentSize}, 250_000, 500_000},
	} {
		c.opts.Durability = LogOnly
		e := open(t, t.TempDir(), c.opts)
		consume(t, e, "c", new(recorder))
		for n := 0; n < 1000; n += 100 {
			must(t, e.Wait(bounded(t), "c", appendRows(t, e, n, n+100)[99]))
		}
		e.checkpoint()
		if s := tidy(t, e); int64(s.End-s.Oldest) < c.least || int64(s.End-s.Oldest) > c.most {
			t.Errorf("%s: %d bytes are kept, want %d to %d", name, s.End-s.Oldest, c.least, c.most)
		}
	}
}

// fill appends rows until the log is full, and returns their number.
func fill(t *testing.T, e *Engine, from int) (int, error) {
	for n := from; n < from+100_000; n++ {
		if _, err := e.Append(t.Context(), row(n)); err != nil {
			wantErr(t, err, ErrFull)
			return n, err
		}
	}
	t.Fatal("the log never filled")
	return 0, nil
}

func TestTheCapRefusesAndDropsNothing(t *testing.T) {
	inBothDurabilities(t, func(t *testing.T, opts Options) {
		opts.MaxDiskBytes = 6 * minSegmentSize
		dir := t.TempDir()
		e := open(t, dir, opts)
		must(t, e.SetCursor("sleeper", 0))
		consume(t, e, "quick", new(recorder))
		n, _ := fill(t, e, 0)
		must(t, e.Wait(bounded(t), "quick", Newest))
		n, err := fill(t, e, n)
		if !strings.Contains(err.Error(), `"sleeper"`) || !strings.Contains(e.Stats().Error, `"sleeper"`) {
			t.Errorf("the error does not name the consumer: %v", err)
		}
		eventually(t, "other processes see why", func() bool {
			s, err := openDir(t, dir).Stats()
			return err == nil && strings.Contains(s.Error, `"sleeper"`)
		})
		_, err = e.Append(t.Context(), Change{Op: Insert, After: make([]byte, opts.MaxDiskBytes)})
		wantErr(t, err, ErrTooLarge)
		must(t, e.Close())
		if s, err := openDir(t, dir).Stats(); err != nil || s.MaxDiskBytes != opts.MaxDiskBytes || s.OnlineBuffer == 0 || s.Error != "" {
			t.Errorf("with no host the stats are %+v (%v)", s, err)
		}
		var used int64
		for path, size := range tree(t, dir) {
			if strings.HasSuffix(path, ".seg") {
				used += size
			}
		}
		if used > opts.MaxDiskBytes || used < opts.MaxDiskBytes/2 {
			t.Errorf("the segments take %d bytes under a cap of %d", used, opts.MaxDiskBytes)
		}

		e = open(t, dir, opts) // a full log opens
		r := new(recorder)
		must(t, e.Consume(bounded(t), "sleeper", r, UntilEnd()))
		must(t, e.Consume(bounded(t), "quick", new(recorder), UntilEnd()))
		wantRows(t, r.keys(), 0, n)
		appendRows(t, e, n, n+150) // with no wait for housekeeping
	})
}

func TestAFullDiskPasses(t *testing.T) {
	inBothDurabilities(t, func(t *testing.T, opts Options) {
		disk, dir := simulated(t)
		opts.fs = disk.Mount()
		e := open(t, dir, opts)
		disk.SetFull(true)
		n, _ := fill(t, e, 0)
		if e.Stats().Error == "" {
			t.Error("the status does not say that the disk is full")
		}
		disk.SetFull(false)
		appendRows(t, e, n, n+10)
		if s := e.Stats(); s.Error != "" {
			t.Errorf("appends succeed, and the status says %q", s.Error)
		}
		wantRows(t, keysOf(replayAll(t, e, 0)), 0, n+10)
	})
}

func TestMakingACursorCannotRaceADeletion(t *testing.T) {
	dir := t.TempDir()
	e, d := open(t, dir, Options{Durability: LogOnly, RetainBytes: -1}), openDir(t, dir)
	for range 40 {
		oldest := e.Stats().Oldest
		appendRows(t, e, 0, 150)
		must(t, e.SetCursor("front", Newest))
		must(t, e.log.ShelveSealed(t.Context()))
		must(t, e.sources.Checkpoint())
		var wg sync.WaitGroup
		wg.Go(func() {
			time.Sleep(time.Duration(oldest%7) * 100 * time.Microsecond)
			_ = e.keeper.Tidy(context.Background())
		})
		err := d.SetCursor("new", oldest)
		wg.Wait()
		if errors.Is(err, ErrTrimmed) {
			continue
		}
		if must(t, err); e.Stats().Oldest > oldest {
			t.Fatalf("a cursor was made at %d, and the log starts at %d", oldest, e.Stats().Oldest)
		}
		must(t, d.RemoveConsumer("new"))
	}
}

func TestAFullDiskFreesItself(t *testing.T) {
	disk, dir := simulated(t)
	e := open(t, dir, Options{fs: disk.Mount(), RetainBytes: -1})
	at := appendRows(t, e, 0, 500)
	must(t, e.SetCursor("c", 0))
	disk.SetFull(true)
	consume(t, e, "c", new(recorder))
	eventually(t, "what it has read is deleted", func() bool { return e.Stats().Oldest > at[400] })
}

// racyListing is a file system whose listings miss each file that is being
// replaced by a rename, as POSIX allows and btrfs does.
type racyListing struct {
	vfs.OS
	replaced string
}

func (f racyListing) List(dir string) ([]string, error) {
	names, err := f.OS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return name == f.replaced }), err
}

func TestAConsumerHoldsTheLogWhileItsStatusIsReplaced(t *testing.T) {
	e := open(t, t.TempDir(), Options{Durability: LogOnly, RetainBytes: -1, fs: racyListing{replaced: "slow.status"}})
	must(t, e.SetCursor("slow", 0))
	appendRows(t, e, 0, 200)
	must(t, e.SetCursor("quick", Newest))
	if s := tidy(t, e); s.Oldest != 0 {
		t.Fatalf("all up to %d is deleted, and unread", s.Oldest)
	}
}

func TestOtherProgramsFilesAreNoConsumers(t *testing.T) {
	dir := t.TempDir()
	e := open(t, dir, Options{Durability: LogOnly, RetainBytes: -1})
	appendRows(t, e, 0, 200)
	must(t, e.SetCursor("c", Newest))
	must(t, os.WriteFile(filepath.Join(dir, "consumers", "._c.status"), []byte("a file manager's"), 0o600))
	if s := tidy(t, e); s.Oldest == 0 || len(s.Consumers) != 1 {
		t.Fatalf("the log starts at %d, with the consumers %+v", s.Oldest, s.Consumers)
	}
}
