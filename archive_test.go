package walrill

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/deadletter"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/archive"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/sources"
)

// A site is one archive and its machines, in simulated time.
type site struct {
	*testing.T
	store *simbucket.Bucket
	opts  Options
}

const testLease = 6 * time.Second

func atSite(t *testing.T, test func(*site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(&site{t, simbucket.New(1), Options{SegmentSize: minSegmentSize, Logger: quiet(), Archive: Archive{
			Lease: testLease, limits: archive.Limits{PieceBytes: 16 << 10, InlineBytes: 4 << 10, ObjectBytes: 32 << 10, MergeEntries: 4},
		}}})
	})
}

// A host is an engine with its own way to the store.
type host struct {
	*Engine
	path   string
	client *simbucket.Bucket
}

func (s *site) tryOpen(dir string, how func(context.Context, string, Options) (*Engine, error)) (h host, err error) {
	opts := s.opts
	h.path, h.client = dir, s.store.Client()
	opts.Archive.Bucket = h.client
	if h.Engine, err = how(s.Context(), dir, opts); err == nil {
		s.Cleanup(func() { _ = h.Close() })
	}
	return h, err
}

func (s *site) openAt(dir string) host {
	s.Helper()
	h, err := s.tryOpen(dir, OpenContext)
	must(s.T, err)
	return h
}

func (s *site) openNew() host { return s.openAt(memoryDir(s.T)) }

func (s *site) reader() Archive { return Archive{Bucket: s.store, Lease: testLease} }

// crash ends a host without a word to the store.
func (h host) crash() {
	h.client.SetFaults(simbucket.Outage)
	_ = h.Close()
}

// fill appends rows that do not compress, and waits until the archive has each fifty.
func (h host) fill(t *testing.T, from, to int) (positions []Position) {
	t.Helper()
	noise := rand.NewChaCha8([32]byte{byte(from)})
	for n := from; n < to; n++ {
		c := row(n)
		_, _ = noise.Read(c.After)
		p, err := h.Append(t.Context(), c)
		if must(t, err); n%50 == 49 || n == to-1 {
			must(t, h.Sync(t.Context()))
		}
		positions = append(positions, p)
	}
	return positions
}

func (s *site) objects(folder string) (names []string) {
	for o, err := range s.store.List(s.Context(), folder, "") {
		must(s.T, err)
		names = append(names, o.Name)
	}
	return names
}

func (s *site) archivedKeys(after Position) []string {
	s.Helper()
	events, err := collect(s.reader().Replay(s.Context(), after))
	must(s.T, err)
	return keysOf(events)
}

// rowsThenIdle is a source of the rows from the last in its state up to a number. It
// then records its position every second.
func rowsThenIdle(upTo int, released *atomic.Int64) sources.Func {
	return func(ctx context.Context, log sources.Log) error {
		var n int
		_, _ = fmt.Sscan(string(log.State()["next"]), &n)
		for idle := 0; ; {
			b := sources.Batch{Put: sources.State{"idle": fmt.Append(nil, idle)}}
			if n < upTo {
				b = sources.Batch{Changes: []Change{row(n)}, Put: sources.State{"next": fmt.Append(nil, n+1)}}
			}
			end, err := log.Commit(ctx, b)
			if err != nil {
				return err
			}
			if n++; n < upTo {
				continue
			}
			if err := retry.Sleep(ctx, time.Second); err != nil {
				return err
			}
			if idle++; log.Durable() >= end {
				released.Store(int64(upTo))
			}
		}
	}
}

func captureFrom(t *testing.T, e *Engine, s Source) call {
	return start(t, func(ctx context.Context) error { return e.Capture(ctx, "db", s) })
}

func TestAnEmptyDirectoryGoesOnFromTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		t, first, got := s.T, s.openNew(), new(recorder)
		captureFrom(t, first.Engine, rowsThenIdle(300, new(atomic.Int64)))
		consume(t, first.Engine, "c", got)
		time.Sleep(testLease)
		before := replayAll(t, first.Engine, 0)
		unarchived := appendRows(t, first.Engine, 1000, 1001)[0]
		first.crash()

		began := time.Now()
		second := s.openNew()
		if waited := time.Since(began); waited > testLease {
			t.Errorf("the takeover took %s", waited)
		}
		captureFrom(t, second.Engine, rowsThenIdle(400, new(atomic.Int64)))
		consume(t, second.Engine, "c", got)
		time.Sleep(2 * time.Second)
		wantRows(t, got.keys(), 0, 400)
		after := replayAll(t, second.Engine, 0)
		if !slices.EqualFunc(before, after[:300], func(a, b Event) bool { return a.Cursor() == b.Cursor() }) || after[300].Position <= unarchived {
			t.Errorf("positions have changed, or %d is reused", unarchived)
		}
	})
}

func TestAnOutageHoldsAllBackAndLosesNothing(t *testing.T) {
	for _, d := range []Durability{Fsync, LogOnly} {
		t.Run(d.String(), func(t *testing.T) {
			atSite(t, func(s *site) {
				s.opts.Durability, s.opts.RetainBytes = d, -1
				t, h, hosted, beside := s.T, s.openNew(), new(recorder), new(recorder)
				consume(t, h.Engine, "hosted", hosted)
				start(t, func(ctx context.Context) error { return Follow(ctx, h.path, "beside", beside, WithLogger(quiet())) })
				proceed, durable := make(chan struct{}), make(chan func() bool, 1)
				captureFrom(t, h.Engine, sources.Func(func(ctx context.Context, log sources.Log) error {
					<-proceed
					end, err := log.Commit(ctx, sources.Batch{Changes: []Change{row(0)}})
					durable <- func() bool { return log.Durable() >= end }
					<-ctx.Done()
					return err
				}))
				time.Sleep(2 * time.Second)
				h.client.SetFaults(simbucket.Outage)
				close(proceed)
				released := <-durable
				appendRows(t, h.Engine, 1, 200)
				time.Sleep(2 * testLease)
				if n := len(hosted.keys()) + len(beside.keys()); n > 0 || released() {
					t.Fatalf("the archive has nothing, and %d rows were delivered; the source was released: %t", n, released())
				}
				other, err := openDir(t, h.path).Stats()
				must(t, err)
				for _, a := range []*ArchiveStats{h.Stats().Archive, other.Archive} {
					if !strings.Contains(a.Error, "unavailable") || a.LagBytes < 200_000 || a.LagSeconds < testLease.Seconds() {
						t.Errorf("the outage shows as %+v", a)
					}
				}

				h.client.SetFaults(simbucket.Faults{})
				time.Sleep(3 * time.Second)
				wantRows(t, hosted.keys(), 0, 200)
				wantRows(t, beside.keys(), 0, 200)
				if a := h.Stats().Archive; !released() || a.Error != "" || a.LagBytes != 0 {
					t.Errorf("afterwards it shows as %+v; the source was released: %t", a, released())
				}
			})
		})
	}
}

func TestAStandbyLeavesTheWriterTimeAfterAnOutage(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, opts, client := s.T, s.openNew(), s.opts, s.store.Client()
		opts.Archive.Bucket = client
		standby := start(t, func(ctx context.Context) error {
			e, err := Standby(ctx, memoryDir(t), opts)
			if err == nil {
				_ = e.Close()
			}
			return err
		})
		time.Sleep(time.Second)
		h.client.SetFaults(simbucket.Outage)
		client.SetFaults(simbucket.Outage)
		time.Sleep(3 * testLease)
		client.SetFaults(simbucket.Faults{})
		time.Sleep(testLease / 2)
		h.client.SetFaults(simbucket.Faults{})
		h.fill(t, 0, 1)
		wantErr(t, standby.stop(), context.Canceled)
	})
}

func TestArchivedAppendsWait(t *testing.T) {
	atSite(t, func(s *site) {
		s.opts.Durability = Archived
		t, h := s.T, s.openNew()
		appendRows(t, h.Engine, 0, 3)
		wantRows(t, s.archivedKeys(0), 0, 3)
		h.client.SetFaults(simbucket.Outage)
		_, err := h.Append(bounded(t), row(3))
		wantErr(t, err, ErrUnknownOutcome)
		waiting := start(t, func(ctx context.Context) error {
			_, err := h.Append(ctx, row(4))
			return err
		})
		synctest.Wait()
		wantErr(t, h.Close(), ErrArchiveUnavailable)
		wantErr(t, waiting.wait(), ErrClosed)
		must(t, s.openAt(h.path).Close())
		wantRows(t, s.archivedKeys(0), 0, 5)
	})
}

func TestTheCapWaitsForTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		s.opts.MaxDiskBytes = 4 * minSegmentSize
		t, h := s.T, s.openNew()
		appendRows(t, h.Engine, 0, 1000)
		h.client.SetFaults(simbucket.Outage)
		n := 1000
		for ; ; n++ {
			if _, err := h.Append(t.Context(), row(n)); err != nil {
				if wantErr(t, err, ErrFull); !strings.Contains(err.Error(), "its archive holds it back") {
					t.Error(err)
				}
				break
			}
		}
		h.client.SetFaults(simbucket.Faults{})
		wantRows(t, keysOf(replayAll(t, h.Engine, 0)), 0, n)
	})
}

func TestAnIdleLogOnlyRenewsItsLease(t *testing.T) {
	atSite(t, func(s *site) {
		s.opts.Archive = Archive{}
		t, h := s.T, s.openNew()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var released atomic.Int64
		go func() { _ = h.Capture(ctx, "db", rowsThenIdle(1, &released)) }()
		go func() { _ = h.Consume(ctx, "c", new(recorder)) }()
		time.Sleep(5 * time.Second)
		was, archived := h.client.Counts(), h.Stats().Archive.Position
		time.Sleep(time.Minute)
		now := h.client.Counts()
		if requests := now.Creates + now.Gets + now.Lists - was.Creates - was.Gets - was.Lists; requests > 6 {
			t.Errorf("a minute took %d requests: from %+v to %+v", requests, was, now)
		}
		if a := h.Stats().Archive; a.Position <= archived || a.LagSeconds > 1 {
			t.Errorf("the source's position does not ride along: %+v", a)
		}
		began := time.Now()
		if replayAll(t, h.Engine, 0); time.Since(began) > time.Second {
			t.Errorf("a replay waited %s for records without events", time.Since(began))
		}
	})
}

func TestWhoWaitsForTheLease(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		h.fill(t, 0, 1)
		_, err := s.tryOpen(memoryDir(t), OpenContext)
		wantErr(t, err, ErrArchiveBusy)
		_, err = s.tryOpen(h.path, Standby)
		wantErr(t, err, ErrLocked)
		copied := memoryDir(t)
		must(t, os.CopyFS(copied, os.DirFS(h.path)))
		_, err = s.tryOpen(copied, OpenContext)
		wantErr(t, err, ErrArchiveBusy)

		atOnce := func(what, dir string) {
			began := time.Now()
			if h = s.openAt(dir); time.Since(began) > 0 {
				t.Errorf("%s waited %s", what, time.Since(began))
			}
		}
		h.crash()
		atOnce("a restart", h.path)
		must(t, h.Close())
		atOnce("the successor of one that closed", memoryDir(t))
		h.crash()
		time.Sleep(2 * testLease)
		atOnce("the successor of one that is long dead", memoryDir(t))
		wantRows(t, keysOf(replayAll(t, h.Engine, 0)), 0, 1)
	})
}

// stalling is a store that holds back the first entry that it is asked to make.
type stalling struct {
	bucket.Bucket
	once    *atomic.Bool
	arrived chan<- struct{}
	proceed <-chan struct{}
}

func (b stalling) Create(ctx context.Context, name string, content *io.SectionReader) error {
	if strings.HasPrefix(name, "log/") && !b.once.Swap(true) {
		close(b.arrived)
		<-b.proceed
		ctx = context.WithoutCancel(ctx)
	}
	return b.Bucket.Create(ctx, name, content)
}

func TestDeletingEntriesOpensNoFence(t *testing.T) {
	atSite(t, func(s *site) {
		t, old := s.T, s.openNew()
		old.fill(t, 0, 1)
		old.client.SetFaults(simbucket.Outage)
		lost := appendRows(t, old.Engine, 1000, 1001)[0]
		h := s.openNew()

		// This one finds the lease lapsed by a wrong clock, and is suspended as it claims.
		arrived, proceed, opts := make(chan struct{}), make(chan struct{}), s.opts
		opts.Archive.Bucket = aged{stalling{s.store.Client(), new(atomic.Bool), arrived, proceed}}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		late, resume := make(chan *Engine, 1), sync.OnceFunc(func() { close(proceed) })
		defer resume()
		go func() {
			e, _ := OpenContext(ctx, memoryDir(t), opts)
			late <- e
		}()
		<-arrived
		next := len(s.objects("log/"))
		h.fill(t, 1, 500)
		time.Sleep(5 * testLease)
		if kept := s.objects("log/"); len(kept) > 10 || len(s.objects("checkpoints/")) == 0 {
			t.Fatalf("nothing was merged since there were %d entries: %q", next, kept)
		}

		old.client.SetFaults(simbucket.Faults{})
		wantErr(t, old.Sync(bounded(t)), ErrDeposed)
		resume()
		e := <-late // its claim took a deleted entry's name, so it has had to claim again
		if e == nil {
			t.Fatal("the late contender failed")
		}
		defer e.Close()
		wantRows(t, keysOf(replayAll(t, e, 0)), 0, 500)
		must(t, e.Close())
		wantRows(t, s.archivedKeys(0), 0, 500)

		// The old directory is replaced, and its append is kept aside.
		wantErr(t, old.Close(), ErrDeposed)
		wantRows(t, keysOf(replayAll(t, s.openAt(old.path).Engine, 0)), 0, 500)
		aside, _ := filepath.Glob(filepath.Join(old.path, "deposed", "*"))
		if len(aside) != 1 {
			t.Fatalf("set aside: %q", aside)
		}
		if events, err := collect(openDir(t, aside[0]).Replay(t.Context(), 0)); err != nil || len(events) != 2 || events[1].Position != lost {
			t.Errorf("what was set aside has %q (%v)", keysOf(events), err)
		}
	})
}

func TestABackupDeliversOnlyWithinTheLease(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		must(t, h.SetCursor("c", 0))
		h.fill(t, 0, 100)
		appendRows(t, h.Engine, 100, 101)
		h.crash()
		slow := &recorder{before: func([]Event) error { time.Sleep(100 * time.Millisecond); return nil }}
		start(t, func(ctx context.Context) error {
			return Backup(ctx, h.path, "c", slow, WithLogger(quiet()), BatchEvents(1))
		})
		beside := new(recorder)
		time.Sleep(3 * testLease)
		must(t, Follow(bounded(t), h.path, "beside", beside, UntilEnd(), WithLogger(quiet())))
		wantRows(t, beside.keys(), 0, 100)
		if n := len(slow.keys()); n > 60 {
			t.Fatalf("the backup delivered %d rows, some after the lease", n)
		}
		s.openAt(h.path)
		time.Sleep(15 * time.Second)
		wantRows(t, slow.keys(), 0, 101)
	})
}

func TestDirectoriesThatDoNotBelong(t *testing.T) {
	atSite(t, func(s *site) {
		t, dir := s.T, memoryDir(s.T)
		e := open(t, dir, Options{})
		appendRows(t, e, 0, 200)
		must(t, e.Close())
		h := s.openAt(dir) // an archive for a directory that had none
		h.fill(t, 200, 210)
		must(t, h.Close())
		wantRows(t, s.archivedKeys(0), 0, 210)

		_, err := Open(dir, Options{})
		wantErr(t, err, ErrWrongArchive)
		_, err = Open(dir, Options{Archive: Archive{Bucket: simbucket.New(2)}})
		wantErr(t, err, ErrWrongArchive)
		another := memoryDir(t)
		must(t, open(t, another, Options{}).Close())
		_, err = s.tryOpen(another, Standby)
		wantErr(t, err, ErrWrongArchive)
		must(t, open(t, another, Options{}).Close())

		// One that has left can come back, unless the archive has gone on without it.
		leave := func(n int) {
			must(t, os.Remove(filepath.Join(dir, "ARCHIVE")))
			e = open(t, dir, Options{})
			appendRows(t, e, n, n+1)
			must(t, e.Close())
		}
		leave(210)
		must(t, s.openAt(dir).Close())
		leave(1000)
		h = s.openNew()
		h.fill(t, 211, 212)
		must(t, h.Close())
		_, err = s.tryOpen(dir, OpenContext)
		wantErr(t, err, ErrWrongArchive)
		wantRows(t, s.archivedKeys(0), 0, 212)

		_, err = Archive{Bucket: simbucket.New(3)}.Stats(t.Context())
		wantErr(t, err, ErrNotLog)
		wantErr(t, Options{Durability: Archived}.Validate(), ErrInvalidOption)
		wantErr(t, Options{Archive: Archive{Bucket: s.store, Lease: time.Millisecond}}.Validate(), ErrInvalidOption)
	})
}

func TestADirectoryThatWentBackIsReplaced(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, backup := s.T, s.openNew(), memoryDir(s.T)
		h.fill(t, 0, 10)
		must(t, os.CopyFS(backup, os.DirFS(h.path)))
		h.fill(t, 10, 20)
		h.crash()
		must(t, errors.Join(os.RemoveAll(h.path), os.Rename(backup, h.path)))
		began := time.Now()
		if h = s.openAt(h.path); time.Since(began) < testLease/2 {
			t.Error("it took the last writer for dead, though that ran on another copy")
		}
		h.fill(t, 20, 30)
		wantRows(t, keysOf(replayAll(t, h.Engine, 0)), 0, 30)
	})
}

func TestARestoreFetchesWhatIsNeededAndTheRestIsReplayed(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		positions := h.fill(t, 0, 1000)
		middle := time.Now()
		time.Sleep(time.Second)
		positions = append(positions, h.fill(t, 1000, 2000)...)
		must(t, h.SetCursor("behind", positions[1899]))
		must(t, h.Close())

		h = s.openNew()
		if received := h.client.Counts().Received; received > 400_000 {
			t.Errorf("for 100 rows of 2,000 it fetched %d bytes", received)
		}
		local, err := collect(openDir(t, h.path).Replay(t.Context(), positions[1899]))
		must(t, err)
		wantRows(t, keysOf(local), 1900, 2000)
		if p, err := h.PositionAt(middle.Add(time.Millisecond)); err != nil || p != positions[999] {
			t.Errorf("the middle is at %d (%v), want %d", p, err, positions[999])
		}
		must(t, openDir(t, h.path).SetCursor("reset", positions[9]))
		got := new(recorder)
		h.client.SetFaults(simbucket.Outage)
		time.AfterFunc(3*time.Second, func() { h.client.SetFaults(simbucket.Faults{}) })
		must(t, h.Consume(bounded(t), "reset", got, UntilEnd()))
		wantRows(t, got.keys(), 10, 2000)
	})
}

func TestLagCountsWhatIsOnlyInTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		h.fill(t, 0, 100)
		h.crash()
		h = s.openNew()
		h.fill(t, 100, 200)
		must(t, h.Close())
		time.Sleep(10 * time.Second)
		h = s.openNew()
		must(t, h.SetCursor("c", 0))
		if c := consumerStats(h.Stats(), "c"); h.Stats().Segments > 0 || c.LagBytes < 200_000 || c.LagBytes > 220_000 || c.LagSeconds < 10 {
			t.Errorf("200 rows behind, it shows as %+v", c)
		}
	})
}

func TestRestoreAsOf(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		c := captureFrom(t, h.Engine, rowsThenIdle(100, new(atomic.Int64)))
		time.Sleep(10 * time.Second)
		_ = c.stop()
		pair, err := h.Append(t.Context(), row(100), row(101))
		must(t, err)
		captureFrom(t, h.Engine, rowsThenIdle(500, new(atomic.Int64)))
		consume(t, h.Engine, "c", new(recorder))
		time.Sleep(10 * time.Second)
		events := replayAll(t, h.Engine, 0)

		for upTo, want := range map[Position]int{events[49].Position: 50, events[100].Position: 100, pair: 102, events[400].Position: 401, Newest: 502} {
			dir := memoryDir(t)
			end, err := s.reader().Restore(t.Context(), dir, upTo)
			must(t, err)
			_, err = s.reader().Restore(t.Context(), dir, upTo)
			wantErr(t, err, ErrNotLog)
			e := open(t, dir, Options{})
			if got := replayAll(t, e, 0); len(got) != want || end != e.End() {
				t.Errorf("up to %d it has %d rows, and ends at %d and not %d; want %d rows", upTo, len(got), e.End(), end, want)
			}
			wantErr(t, e.Capture(t.Context(), "db", sources.Func(func(context.Context, sources.Log) error { return nil })), ErrCopy)
			_, err = e.WaitSource(t.Context(), "db")
			wantErr(t, err, ErrCopy)
			must(t, os.Remove(filepath.Join(dir, "COPY")))
			c := captureFrom(t, e, rowsThenIdle(500, new(atomic.Int64)))
			time.Sleep(time.Second)
			_ = c.stop()
			wantRows(t, keysOf(slices.DeleteFunc(replayAll(t, e, 0), func(e Event) bool { return e.Source == "" })), 0, 500)
		}
		_, err = s.reader().Restore(t.Context(), memoryDir(t), h.End()+1000)
		wantErr(t, err, ErrBadPosition)
	})
}

func TestExpirySparesWhatIsUnread(t *testing.T) {
	atSite(t, func(s *site) {
		s.opts.Archive.RetainFor, s.opts.RetainBytes = 20*time.Second, -1
		t, h := s.T, s.openNew()
		must(t, h.SetCursor("c", 0))
		var positions []Position
		for n := 0; n < 1000; n += 100 {
			positions = append(positions, h.fill(t, n, n+100)...)
			time.Sleep(time.Second)
		}
		must(t, h.SetCursor("c", positions[499]))
		time.Sleep(5 * time.Second)
		wantRows(t, s.archivedKeys(0), 0, 1000)
		objects := len(s.objects("data/"))

		time.Sleep(time.Minute)
		wantRows(t, s.archivedKeys(positions[499]), 500, 1000)
		_, err := collect(s.reader().Replay(t.Context(), positions[99]))
		wantErr(t, err, ErrTrimmed)
		if left := len(s.objects("data/")); left >= objects {
			t.Errorf("%d of %d data objects are left", left, objects)
		}
		stats, err := s.reader().Stats(t.Context())
		must(t, err)
		_, err = s.reader().Restore(t.Context(), memoryDir(t), positions[499])
		if kept := s.archivedKeys(Oldest); err != nil || len(kept) < 500 || stats.Oldest > positions[499] {
			t.Errorf("it starts at %d with %d rows, and a restore fails with %v", stats.Oldest, len(kept), err)
		}
	})
}

func TestTheDirectorysOtherFilesAreRestored(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		for _, name := range []string{"kept", "removed"} {
			c := start(t, func(ctx context.Context) error { return h.Capture(ctx, name, rowsThenIdle(1, new(atomic.Int64))) })
			time.Sleep(2 * time.Second)
			_ = c.stop()
		}
		must(t, errors.Join(h.SetCursor("c", Newest), h.StopOnline("c"), h.RemoveSource("removed"), h.Snapshot("later", SnapshotRequest{})))
		must(t, h.dir.SaveExclusions("kept", datadir.Exclusions{Patterns: []string{"*.secret"}}))
		time.Sleep(2 * time.Second)

		// The letter is in the archive before the destination gets the next event.
		h.fill(t, 1, 3)
		var crashed atomic.Bool
		picky := &recorder{before: func(events []Event) error {
			if slices.Contains(keysOf(events), "1") {
				return consumer.Permanent(errors.New("refused"))
			}
			if slices.Contains(keysOf(events), "2") && !crashed.Swap(true) {
				h.client.SetFaults(simbucket.Outage)
			}
			return nil
		}}
		box := func(dir string) deadletter.Box {
			return deadletter.Box(filepath.Join(dir, datadir.DeadLetters, "picky"))
		}
		must(t, h.Consume(bounded(t), "picky", deadletter.Wrap(picky, deadletter.Config{Box: box(h.path), Logger: quiet()}), UntilEnd()))
		h.crash()

		h = s.openNew()
		stats := h.Stats()
		x, _, err := h.dir.Exclusions("kept")
		requests, _ := h.dir.Requests("later")
		letters, _ := box(h.path).Len()
		if err != nil || len(x.Patterns) != 1 || len(requests) != 1 || letters != 1 || !h.appended.Load() ||
			!consumerStats(stats, "c").OnlineStopped || len(stats.Sources) != 1 || stats.Sources[0].Name != "kept" {
			t.Errorf("exclusions %v (%v), requests %q, %d letters, and %+v", x, err, requests, letters, stats)
		}
	})
}

func TestFollowingWithNoDirectory(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, got := s.T, s.openNew(), new(recorder)
		follow := func(name string) call {
			return start(t, func(ctx context.Context) error { return s.reader().Follow(ctx, name, got, WithLogger(quiet())) })
		}
		var tailed atomic.Int64
		tail := s.store.Client()
		start(t, func(ctx context.Context) error {
			for e, err := range (Archive{Bucket: tail}).Tail(ctx, 0) {
				if err != nil || string(e.Key) != fmt.Sprint(tailed.Load()) {
					return err
				}
				tailed.Add(1)
			}
			return nil
		})
		first := follow("c")
		h.fill(t, 0, 100)
		time.Sleep(2 * time.Second)
		wantErr(t, follow("c").wait(), ErrBusy)
		wantErr(t, first.stop(), context.Canceled)
		must(t, h.SetCursor("hosted", Newest))

		// The entries that the tail wants next are merged and deleted meanwhile.
		tail.SetFaults(simbucket.Outage)
		h.fill(t, 100, 600)
		time.Sleep(3 * testLease)
		tail.SetFaults(simbucket.Faults{})
		follow("c")
		time.Sleep(2 * testLease)
		wantRows(t, got.keys(), 0, 600)
		if tailed.Load() != 600 {
			t.Errorf("the tail got %d rows", tailed.Load())
		}
		wantErr(t, follow("hosted").wait(), ErrBusy)

		// Its wrappers are kept with its cursor, and the remedy names no directory.
		until := []ConsumeOption{UntilEnd(), WithLogger(quiet())}
		must(t, s.reader().Follow(bounded(t), "wrapped", wrap.Select(new(recorder), wrap.Selection{OnlyTables: []string{"other"}}), until...))
		err := s.reader().Follow(bounded(t), "wrapped", new(recorder), until...)
		if wantErr(t, err, ErrWrappersChanged); strings.Contains(err.Error(), "--dir") {
			t.Error(err)
		}
	})
}

func TestAHugeFrameIsShippedInPieces(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, huge := s.T, s.openNew(), row(0)
		huge.After = make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(huge.After)
		_, err := h.Append(t.Context(), huge)
		must(t, errors.Join(err, h.SetCursor("c", 0), h.Close()))
		for o := range s.store.List(t.Context(), "", "") {
			if o.Size > 64<<10 {
				t.Errorf("%s has %d bytes", o.Name, o.Size)
			}
		}
		remote, err := collect(s.reader().Replay(t.Context(), 0))
		must(t, err)
		for _, events := range [][]Event{remote, replayAll(t, s.openNew().Engine, 0)} {
			if len(events) != 1 || !bytes.Equal(events[0].After, huge.After) {
				t.Errorf("it came back as %d other events", len(events))
			}
		}
	})
}

func TestDamageAndTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		t, dir := s.T, memoryDir(s.T)
		e := open(t, dir, Options{})
		positions := appendRows(t, e, 0, 200)
		must(t, e.Close())
		f, err := os.OpenFile(filepath.Join(dir, "cdc", "0000000000000000.seg"), os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt([]byte("x"), int64(positions[9])+64+100)
		must(t, errors.Join(err, f.Close()))

		// Damage on the disk is not shipped, and a repair's gap is.
		h := s.openAt(dir)
		wantErr(t, h.Sync(bounded(t)), ErrCorrupt)
		wantErr(t, h.Close(), ErrCorrupt)
		_, err = s.tryOpen(memoryDir(t), OpenContext)
		wantErr(t, err, ErrNotLog)
		_, err = openDir(t, dir).Repair(t.Context())
		must(t, err)
		h = s.openAt(dir)
		h.fill(t, 200, 300)
		must(t, errors.Join(h.SetCursor("c", 0), h.Close()))
		h = s.openNew()
		for _, replay := range []func(context.Context, Position) iter.Seq2[Event, error]{s.reader().Replay, h.Replay} {
			events, err := collect(replay(t.Context(), 0))
			wantErr(t, err, ErrGap)
			wantRows(t, keysOf(events), 0, 10)
			events, err = collect(replay(t.Context(), positions[10]))
			must(t, err)
			wantRows(t, keysOf(events), 11, 300)
		}

		// Damage in the store is loud.
		name := s.objects("data/")[0]
		must(t, s.store.Delete(t.Context(), name))
		_, err = collect(s.reader().Replay(t.Context(), positions[10]))
		wantErr(t, err, ErrCorrupt)
		must(t, s.store.Create(t.Context(), name, io.NewSectionReader(bytes.NewReader(make([]byte, 1<<20)), 0, 1<<20)))
		_, err = s.reader().Restore(t.Context(), memoryDir(t), Newest)
		wantErr(t, err, ErrCorrupt)
	})
}

func TestOneOfSeveralStandbysTakesOver(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, writers := s.T, s.openNew(), make(chan host, 3)
		h.fill(t, 0, 10)
		for range cap(writers) {
			dir, client, opts := memoryDir(t), s.store.Client(), s.opts
			client.SetFaults(simulatedFaults)
			opts.Archive.Bucket = client
			start(t, func(ctx context.Context) error {
				e, err := Standby(ctx, dir, opts)
				if err == nil {
					writers <- host{e, dir, client}
				}
				return err
			})
		}
		for n := 1; n <= cap(writers); n++ {
			h.crash()
			h = <-writers
			if time.Sleep(3 * testLease); len(writers) > 0 {
				t.Error("two have taken over")
			}
			h.fill(t, 10*n, 10*n+10)
		}
		must(t, h.Close())
		wantRows(t, s.archivedKeys(0), 0, 40)
	})
}

func TestARestoredCopyAndTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		positions := h.fill(t, 0, 100)
		must(t, h.Close())
		restore := func(upTo Position) string {
			dir := memoryDir(t)
			_, err := s.reader().Restore(t.Context(), dir, upTo)
			must(t, err)
			return dir
		}

		// None takes the archive while it is marked.
		_, err := s.tryOpen(restore(Newest), Standby)
		wantErr(t, err, ErrCopy)

		// An earlier one cannot take it back, however far it has got by itself.
		early := restore(positions[49])
		must(t, os.Remove(filepath.Join(early, "COPY")))
		for range 2 {
			_, err := s.tryOpen(early, Standby)
			wantErr(t, err, ErrWrongArchive)
			e := open(t, early, Options{})
			appendRows(t, e, 1000, 1100)
			must(t, e.Close())
		}

		// One that was cut short is no directory, until it is made again.
		cut := memoryDir(t)
		s.store.SetFaults(simbucket.Faults{Delay: time.Second})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for _, err := os.Stat(filepath.Join(cut, "ARCHIVE")); err != nil; _, err = os.Stat(filepath.Join(cut, "ARCHIVE")) {
				time.Sleep(time.Millisecond)
			}
			cancel()
		}()
		_, err = s.reader().Restore(ctx, cut, Newest)
		wantErr(t, err, context.Canceled)
		s.store.SetFaults(simbucket.Faults{})
		_, err = Open(cut, Options{})
		wantErr(t, err, ErrWrongArchive)
		tie, err := os.ReadFile(filepath.Join(cut, "ARCHIVE"))
		must(t, err)
		for range 2 { // the second time it lacked only its last step
			must(t, os.WriteFile(filepath.Join(cut, "ARCHIVE"), tie, 0o600))
			_, err = s.reader().Restore(t.Context(), cut, Newest)
			must(t, err)
		}
		// Given the archive instead, it becomes the writer, and is no copy.
		must(t, os.WriteFile(filepath.Join(cut, "ARCHIVE"), tie, 0o600))
		h = s.openAt(cut)
		h.fill(t, 100, 110)
		wantRows(t, s.archivedKeys(0), 0, 110)
		must(t, h.Capture(t.Context(), "db", sources.Func(func(context.Context, sources.Log) error { return nil })))
		must(t, h.Close())

		// A whole one goes on with the archive once its mark is deleted.
		whole := restore(Newest)
		must(t, os.Remove(filepath.Join(whole, "COPY")))
		s.openAt(whole).fill(t, 110, 120)
		wantRows(t, s.archivedKeys(0), 0, 120)
	})
}

func TestAPauseAndARemovalOutliveTheMachine(t *testing.T) {
	atSite(t, func(s *site) {
		s.opts.Archive.RetainFor = time.Second
		t, h := s.T, s.openNew()
		must(t, errors.Join(h.SetCursor("paused", 0), h.SetCursor("removed", 0), h.dir.SetPaused("paused", true)))
		h.fill(t, 0, 500)
		must(t, h.RemoveConsumer("removed"))
		time.Sleep(time.Minute)
		h.crash()
		h = s.openNew()
		if all := h.Stats().Consumers; len(all) != 1 || all[0].Name != "paused" || !h.dir.Paused("paused") {
			t.Errorf("the consumers are %+v", all)
		}
		wantRows(t, keysOf(replayAll(t, h.Engine, 0)), 0, 500)
	})
}

func TestADamagedCursorStaysInTheArchive(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		position := h.fill(t, 0, 10)[4]
		must(t, errors.Join(h.SetCursor("c", position), h.Close()))
		must(t, os.WriteFile(filepath.Join(h.path, datadir.Consumers, "c.status"), []byte("damage"), 0o600))
		h = s.openAt(h.path)
		h.fill(t, 10, 20)
		h.crash()
		if c := consumerStats(s.openNew().Stats(), "c"); c.Position != position {
			t.Errorf("it came back as %+v", c)
		}
	})
}

func TestCheckingAMaskFetchesNoHistory(t *testing.T) {
	atSite(t, func(s *site) {
		t, h := s.T, s.openNew()
		h.fill(t, 0, 1000)
		must(t, h.Close())
		h = s.openNew()
		was := h.client.Counts().Received
		masked := wrap.Select(new(recorder), wrap.Selection{SkipTables: []string{"secrets"}})
		must(t, h.Consume(bounded(t), "c", masked, StartAt(Newest), UntilEnd()))
		if received := h.client.Counts().Received - was; received > 100_000 {
			t.Errorf("for a consumer at the end it fetched %d bytes", received)
		}
	})
}

func TestAnArchiveThatWentBackReplacesNothing(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, right, old := s.T, s.openNew(), s.store, simbucket.New(2)
		h.fill(t, 0, 10)
		must(t, h.Close())
		for _, name := range s.objects("") {
			body, _, err := right.Get(t.Context(), name, 0, -1)
			must(t, err)
			content, err := io.ReadAll(body)
			must(t, errors.Join(err, old.Create(t.Context(), name, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))))
		}
		dir := h.path
		h = s.openAt(dir)
		h.fill(t, 10, 20)
		must(t, h.Close())

		s.store = old
		_, err := s.tryOpen(dir, Standby)
		wantErr(t, err, ErrWrongArchive)
		h = s.openNew() // and once it has gone further, in its own way
		h.fill(t, 1000, 1100)
		must(t, h.Close())
		_, err = s.tryOpen(dir, Standby)
		wantErr(t, err, ErrWrongArchive)

		s.store = right
		events, err := collect(openDir(t, dir).Replay(t.Context(), 0))
		must(t, err)
		wantRows(t, keysOf(events), 0, 20)
		s.openAt(dir)
	})
}

func TestTextWithNoRepeatsIsCompressed(t *testing.T) {
	atSite(t, func(s *site) {
		t, h, c, noise := s.T, s.openNew(), row(0), make([]byte, 100_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		c.After = hex.AppendEncode(nil, noise)
		_, err := h.Append(t.Context(), c)
		must(t, errors.Join(err, h.Close()))
		if sent := h.client.Counts().Sent; sent > 130_000 {
			t.Errorf("200,000 hex digits took %d bytes", sent)
		}
	})
}
