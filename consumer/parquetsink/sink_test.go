package parquetsink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/testing/buckettest"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var (
	history = event.NewHistory("log", "run", 0)
	noon    = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	items   = &event.Schema{Key: []string{"id"}, Columns: []event.Column{{Name: "id", Type: event.Int}, {Name: "name"}}}
)

func insert(position int, table string) event.Event {
	return event.Event{
		Change:   event.Change{Op: event.Insert, Table: table, Schema: items, After: fmt.Appendf(nil, `{"id":%d,"name":"x"}`, position)},
		Position: event.Position(position), History: history, Time: noon, TxEnd: true,
	}
}

// deliver is one run of a consumer that is given events whatever its cursor.
func deliver(ctx context.Context, config Config, events ...event.Event) error {
	s := New(config)
	defer s.Close()
	if _, err := s.Resume(contract.WithLogID(ctx, events[0].History.Log())); err != nil {
		return err
	}
	if err := s.OnEvents(ctx, events); err != nil {
		return err
	}
	return s.Flush(ctx)
}

// stored returns the positions in each file, by the file's name.
func stored(ctx context.Context, b bucket.Bucket) (map[string][]event.Position, error) {
	files := map[string][]event.Position{}
	for object, err := range b.List(ctx, "", "") {
		if err != nil {
			return nil, err
		}
		if path.Ext(object.Name) != fileSuffix {
			continue
		}
		body, _, err := b.Get(ctx, object.Name, 0, -1)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(body)
		if err := errors.Join(err, body.Close()); err != nil {
			return nil, err
		}
		rows, err := parquet.Read[struct {
			Position int64 `parquet:"_position"`
		}](bytes.NewReader(data), object.Size)
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			files[object.Name] = append(files[object.Name], event.Position(r.Position))
		}
	}
	return files, nil
}

// wantOnce checks that b holds just events, and returns the number of its files.
func wantOnce(t *testing.T, b bucket.Bucket, events []event.Event) int {
	t.Helper()
	files, err := stored(t.Context(), b)
	must(t, err)
	left := map[event.Position]string{}
	for _, e := range events {
		left[e.Position] = tableName{e.Source, e.Table}.partition(e.Time.Unix() / secondsPerDay)
	}
	for name, positions := range files {
		for _, p := range positions {
			if left[p] != path.Dir(name)+"/" {
				t.Fatalf("%s has position %d, which is elsewhere too or belongs elsewhere", name, p)
			}
			delete(left, p)
		}
	}
	if len(left) > 0 {
		t.Fatalf("%d of %d changes are missing", len(left), len(events))
	}
	return len(files)
}

func TestContract(t *testing.T) {
	consumertest.Run(t, consumertest.Suite{
		ExactlyOnce: true, Fences: true, Without: consumertest.KeyChanges, // which have two rows
		Open: func(t *testing.T) consumertest.Target {
			store := simbucket.New(1)
			client := store.Client()
			return consumertest.Target{
				New: func() consumer.Consumer { return New(Config{Bucket: client}) },
				Events: func() (events []event.Event, err error) {
					files, err := stored(t.Context(), store)
					for _, positions := range files {
						for _, p := range positions {
							events = append(events, event.Event{Position: p})
						}
					}
					slices.SortFunc(events, func(a, b event.Event) int { return cmp.Compare(a.Position, b.Position) })
					return events, err
				},
				Outage: func() func() {
					client.SetFaults(simbucket.Outage)
					return func() { client.SetFaults(simbucket.Faults{}) }
				},
			}
		},
	})
}

// A mortal is a bucket whose client is killed after some of its writes.
type mortal struct {
	bucket.Bucket
	writes atomic.Int64
	kill   context.CancelFunc
}

func (m *mortal) Create(ctx context.Context, name string, content *io.SectionReader) error {
	err := m.Bucket.Create(ctx, name, content)
	if m.writes.Add(-1) == 0 {
		m.kill()
	}
	return err
}

// Two writers take the bucket from each other, over a network that loses, repeats
// and delays their requests. They die after any write, and cut their files differently.
func TestEachChangeOnceWhateverFails(t *testing.T) {
	const lateness = 20 * time.Millisecond
	wider := &event.Schema{Columns: append(slices.Clone(items.Columns), event.Column{Name: "more"})}
	for seed := range uint64(testenv.Rounds(8, 200)) {
		r, store := rand.New(rand.NewPCG(seed, 0)), simbucket.New(seed)
		var log []event.Event
		for i := 1; i <= 100; i++ {
			e := insert(i, fmt.Sprint("t", r.IntN(4)))
			e.Time = noon.Add(12*time.Hour + time.Duration(i-50+r.IntN(6))*time.Second) // midnight comes more than once
			if i > 70 {
				e.Schema = wider
			}
			log = append(log, e)
		}
		var writers sync.WaitGroup
		for writer := range uint64(2) {
			writers.Go(func() {
				r, client := rand.New(rand.NewPCG(seed, writer+1)), store.Client()
				client.SetFaults(simbucket.Faults{Delay: 100 * time.Microsecond, Fail: 0.01, Lose: 0.02, Late: 0.04, Repeat: 0.04, Lateness: lateness})
				for range 12 {
					life, kill := context.WithCancel(t.Context())
					b := &mortal{Bucket: client, kill: kill}
					b.writes.Store(int64(1 + r.IntN(15)))
					s := New(Config{Bucket: b, RollBytes: int64(100 + r.IntN(1000))})
					s.probed = true
					if err := run(life, s, log, r); consumer.IsPermanent(err) && !errors.Is(err, errFenced) {
						t.Errorf("seed %d: %v", seed, err)
					}
					kill()
					time.Sleep(time.Duration(r.Int64N(int64(lateness))))
				}
			})
		}
		writers.Wait()
		time.Sleep(lateness)
		must(t, run(t.Context(), New(Config{Bucket: store}), log, r))
		wantOnce(t, store, log)
	}
}

// run delivers log from s's cursor, as the engine would.
func run(ctx context.Context, s *Sink, log []event.Event, r *rand.Rand) error {
	cursor, err := s.Resume(ctx)
	_, position, _ := cursor.Split()
	for log = log[position:]; err == nil && len(log) > 0; {
		n := min(1+r.IntN(25), len(log))
		if err = s.OnEvents(ctx, log[:n]); err == nil {
			err = s.Flush(ctx)
		}
		log = log[n:]
	}
	return err
}

func TestOnS3(t *testing.T) {
	config := Config{URL: "parquet+" + buckettest.S3(t)}
	log := []event.Event{insert(1, "a"), insert(2, "Größe *"), insert(3, "a"), insert(4, "Größe *")}
	must(t, deliver(t.Context(), config, log[:3]...))
	must(t, deliver(t.Context(), config, log...))
	wantOnce(t, New(config).config.Bucket, log)
}

func TestWhatComesAgainFillsOnlyWhatWasRemoved(t *testing.T) {
	dir := t.TempDir()
	s := New(Config{URL: "parquet:" + dir})
	log := []event.Event{insert(1, "a"), insert(2, "b"), insert(3, "a")}
	must(t, errors.Join(s.OnEvents(t.Context(), log), s.Flush(t.Context()), os.RemoveAll(dir+"/a")))
	must(t, errors.Join(s.OnEvents(t.Context(), log), s.Flush(t.Context())))
	wantOnce(t, bucket.Dir(dir), log)

	must(t, os.RemoveAll(dir+"/"+ledgerFolder))
	log = append(log, insert(4, "b"))
	if err := errors.Join(s.OnEvents(t.Context(), log[3:]), s.Flush(t.Context())); !errors.Is(err, errVanished) {
		t.Fatalf("with its records gone: %v", err)
	}
	must(t, deliver(t.Context(), Config{URL: "parquet:" + dir}, log...))
	wantOnce(t, bucket.Dir(dir), log)
}

func TestOthersAreRefusedAndFenceNobody(t *testing.T) {
	b := simbucket.New(1)
	owner := New(Config{Bucket: b, Name: "ours"})
	must(t, errors.Join(owner.OnEvents(t.Context(), []event.Event{insert(5, "a")}), owner.Flush(t.Context())))
	refused := func(name, want string, h event.History) {
		t.Helper()
		e := insert(3, "a")
		e.History, e.Time = h, noon.Add(time.Second)
		if err := deliver(t.Context(), Config{Bucket: b, Name: name}, e); !consumer.IsFatal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("theirs", `consumer "ours" writes there`, history)
	refused("ours", "history of log log", event.NewHistory("other", "run", 0))
	must(t, errors.Join(owner.OnEvents(t.Context(), []event.Event{insert(6, "a")}), owner.Flush(t.Context())))

	refused("ours", "restore from a copy", event.NewHistory("log", "restored", 1))
	if err := errors.Join(owner.OnEvents(t.Context(), []event.Event{insert(7, "a")}), owner.Flush(t.Context())); !errors.Is(err, errFenced) {
		t.Errorf("after a takeover: %v", err)
	}
	wantOnce(t, b, []event.Event{insert(5, "a"), insert(6, "a")})
	must(t, b.Create(t.Context(), numbered("a/change_day=2026-03-01/", 9, fileSuffix), buckettest.Content("no")))
	refused("ours", "Walrill did not write it", history)
}

// A heapWatcher is a bucket that keeps nothing, and looks at the heap now and then.
type heapWatcher struct {
	bucket.Bucket
	files, most atomic.Int64
}

func (w *heapWatcher) Create(ctx context.Context, name string, content *io.SectionReader) error {
	if path.Ext(name) != fileSuffix {
		return w.Bucket.Create(ctx, name, content)
	}
	if w.files.Add(1)%1000 == 1 {
		w.most.Store(max(w.most.Load(), liveHeap()))
	}
	return nil
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestThousandsOfTablesTakeLittleMemory(t *testing.T) {
	const tables, rounds = 2000, 12
	w := &heapWatcher{Bucket: simbucket.New(1)}
	s, before := New(Config{Bucket: w, SpoolDir: t.TempDir()}), liveHeap()
	image := []byte(`{"id":1,"name":"` + strings.Repeat("x", 4000) + `"}`)
	for i := range tables * rounds {
		e := insert(i+1, fmt.Sprint("t", i%tables))
		e.After = image
		must(t, s.OnEvents(t.Context(), []event.Event{e}))
	}
	if held := liveHeap() - before; held > 2*memoryBytes {
		t.Errorf("%d MB of rows take %d MB", tables*rounds*len(image)>>20, held>>20)
	}
	must(t, s.Flush(t.Context()))
	if w.files.Load() != tables || w.most.Load()-before > 8*memoryBytes {
		t.Errorf("it made %d files, in %d MB", w.files.Load(), (w.most.Load()-before)>>20)
	}
}

func TestFilesRollBySize(t *testing.T) {
	dir, spool := t.TempDir(), t.TempDir()
	config := Config{URL: "parquet:" + dir + "?roll_bytes=36MiB", SpoolDir: spool}
	image := []byte(`{"id":1,"name":"` + strings.Repeat("x", 40_000) + `"}`)
	var log []event.Event
	for i := range 1000 {
		log = append(log, insert(i+1, "a"))
		log[i].After = image
	}
	// The first row group of the second run has nothing to add.
	must(t, deliver(t.Context(), config, log[:500]...))
	must(t, deliver(t.Context(), config, log...))
	if files := wantOnce(t, bucket.Dir(dir), log); files != 3 {
		t.Errorf("%d files, want 3", files)
	}
	if left, _ := os.ReadDir(spool); len(left) > 0 {
		t.Errorf("%s is left", left[0].Name())
	}
}

// Large files are encoded as their rows come, before it is known which of those are wanted.
func TestLargeFilesSideBySide(t *testing.T) {
	b := bucket.Dir(t.TempDir())
	config := Config{Bucket: b, SpoolDir: t.TempDir()}
	image := []byte(`{"id":1,"name":"` + strings.Repeat("x", groupBytes/32) + `"}`)
	var log []event.Event
	for i := range 120 {
		log = append(log, insert(i+1, []string{"begun", "new", "new"}[i%3]))
		log[i].After = image
	}
	must(t, deliver(t.Context(), config, log[0]))

	dropped := New(config)
	must(t, errors.Join(dropped.OnEvents(t.Context(), log), dropped.Close()))
	for range 2 { // and then with nothing to add
		must(t, deliver(t.Context(), config, log...))
		if files := wantOnce(t, b, log); files != 3 {
			t.Errorf("%d files, want 3", files)
		}
	}
}

func TestAnyNameMakesAFolderOfItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, name := range []string{
		"public.orders", "public.Orders", "", ".", "..", "../x", "/etc", "a/b", "a_b", `a\b`, "_walrill", ".drafts", "a*", "a[1]", "k=v", "a%2Fb", "a.", "-a",
		"\x00", "\xff", "é", "e\u0301", strings.Repeat("é", 200), "x" + strings.Repeat("é", 200),
	} {
		folder := folderName(name)
		if seen[strings.ToLower(folder)] || len(folder) > 120 || strings.ContainsAny(folder, "/\\*?[]=%\x00\ufffd") || strings.ContainsAny(folder[:1], "._-") {
			t.Errorf("%q is in %q", name, folder)
		}
		seen[strings.ToLower(folder)] = true
	}
	// Stored files are found by these.
	if got := (tableName{"shop", "public.User"}).partition(20_513); got != "shop/public.User~6c04d7c7abfd/change_day=2026-03-01/" {
		t.Errorf("the partition is %s", got)
	}
}

func TestMistakesInTheURL(t *testing.T) {
	for url, want := range map[string]string{
		"parquet:": "parquet:DIR", "parquet:s3://k:secret@b/p": "parquet+s3://", "parquet:out.parquet": "name their folder",
		"parquet:x?roll_size=1": "unknown parameter", "parquet:x?roll_interval=soon": "roll_interval", "": "URL or Bucket",
	} {
		if err := (Config{URL: url}).Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

// An overtaken bucket lets a writer commit before its first Get.
type overtaken struct {
	bucket.Bucket
	commit func()
}

func (o overtaken) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	o.commit()
	return o.Bucket.Get(ctx, name, offset, length)
}

func TestCheckBesideAWriter(t *testing.T) {
	writer := Config{Bucket: bucket.Dir(t.TempDir()), Name: "lake"}
	must(t, deliver(t.Context(), writer, insert(1, "t")))
	checker := writer
	checker.Bucket = overtaken{writer.Bucket, sync.OnceFunc(func() { must(t, deliver(t.Context(), writer, insert(2, "t"))) })}
	if report, err := New(checker).Check(t.Context()); err != nil || report.Err() != nil {
		t.Errorf("check found %+v, %v", report, err)
	}
}
