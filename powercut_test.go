package walrill

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/testing/history"
	"github.com/walrill/walrill/internal/testing/simdisk"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

// cutsPerSeed is how many power cuts one directory lives through. Kills and
// I/O errors come on top.
const cutsPerSeed = 10

// TestPowerCuts runs producers, a source, consumers, a follower, retention and
// compression on a simulated disk, and strikes at a random operation, in recovery too. The
// seed fixes the faults and the workload; the scheduler is left free.
func TestPowerCuts(t *testing.T) {
	for seed := range uint64(testenv.Rounds(8, 100_000/cutsPerSeed)) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			root := memoryDir(t)
			s := &simulation{
				t: t, rng: rand.New(rand.NewPCG(seed, 0)), disk: simdisk.New(root, seed),
				dir: filepath.Join(root, "data"), history: history.New(),
			}
			for cuts := 0; cuts < cutsPerSeed && !t.Failed(); {
				if s.life() == simdisk.PowerCut {
					cuts++
				}
			}
			s.lastLife()
		})
	}
}

// memoryDir keeps bbolt's real syncs cheap.
func memoryDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "walrill")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

type simulation struct {
	t       *testing.T
	rng     *rand.Rand
	disk    *simdisk.Disk
	dir     string
	history *history.History

	producers uint32
	stored    Cursor // by the exactly-once consumer, which no fault reaches
	early     bool   // what is in the cache may hold LogOnly appends

	mount *simdisk.Mount
}

// life is one process, from Open to a fault. It returns the fault that ended it.
func (s *simulation) life() simdisk.Fault {
	rng := s.rng
	s.mount = s.disk.Mount()
	end := [...]simdisk.Fault{simdisk.PowerCut, simdisk.PowerCut, simdisk.Kill}[rng.IntN(3)]
	fault, op, n := end, "", 1+rng.IntN([...]int{40, 200, 600}[rng.IntN(3)])
	if rng.IntN(3) == 0 {
		op, n = [...]string{"write", "sync", "link", "allocate", "rename", "syncdir", "remove", "native"}[rng.IntN(8)], 1+rng.IntN(12)
	}
	if rng.IntN(4) == 0 {
		fault = simdisk.IOError
	}
	opts := Options{
		Durability: Durability(rng.IntN(2)), SegmentSize: minSegmentSize << rng.IntN(2),
		OnlineBuffer: 1 << (10 + rng.IntN(12)), RetainBytes: -1, Logger: quiet(), fs: s.mount,
	}
	if rng.IntN(2) == 0 {
		opts.MaxDiskBytes = 8 * opts.SegmentSize
	}
	s.mount.Plan(fault, op, n)
	defer func() {
		s.mount.Strike(end)
		s.history.Crashed("plain")
		s.history.Crashed("follower")
		if open := s.mount.Handles(); open != 0 {
			s.t.Errorf("%d files and mappings were left open", open)
		}
	}()

	// If a sync fails under a follower's hands, nobody notes which pages were dropped.
	followed := fault != simdisk.IOError && s.producers > 0
	if followed && rng.IntN(3) == 0 {
		// Before any recovery. On a dead disk it would retry until it is stopped.
		follower := start(s.t, func(ctx context.Context) error { return s.follow(ctx, UntilEnd()) })
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_ = follower.wait() // stop returns it again
		}()
		select {
		case <-ended:
		case <-s.mount.Struck():
		}
		s.expect(follower.stop())
	}
	e := s.open(opts)
	if e == nil {
		return end
	}
	s.early = opts.Durability == LogOnly
	s.work(e, followed)
	if rng.IntN(4) > 0 {
		s.mount.Strike(end)
	}
	s.expect(e.Close())
	return end
}

// expect fails the test on an error that no fault explains.
func (s *simulation) expect(err error) {
	s.t.Helper()
	select {
	case <-s.mount.Struck():
	default:
		if err != nil && !s.mount.Dead() && !errors.Is(err, context.Canceled) {
			s.t.Errorf("with no fault: %v", err)
		}
	}
	for _, never := range []error{ErrCorrupt, ErrTrimmed, ErrBadCursor} {
		if errors.Is(err, never) && !s.mount.Dead() {
			s.t.Errorf("no fault may cause this: %v", err)
		}
	}
}

// open recovers the log and records it. It returns nil if a fault struck.
func (s *simulation) open(opts Options) *Engine {
	e, err := Open(s.dir, opts)
	if s.expect(err); err != nil {
		return nil
	}
	s.early = false
	for _, name := range []string{"plain", "exact", "follower"} {
		if s.producers == 0 && err == nil {
			err = e.SetCursor(name, 0)
		}
	}
	if err == nil {
		err = s.record(e)
	}
	if s.expect(err); err != nil {
		_ = e.Close()
		return nil
	}
	return e
}

// record adds the log to the history. Its cursor keeps what is not yet recorded, but
// what lies before that may be deleted under a slow replay, which then starts again.
func (s *simulation) record(e *Engine) error {
	for {
		oldest := e.Stats().Oldest
		events, err := collect(e.Replay(bounded(s.t), oldest))
		if err == nil {
			s.history.Logged(oldest, s.entries(events))
			return e.SetCursor("history", Newest)
		}
		now := e.Stats()
		if !errors.Is(err, ErrTrimmed) || now.Oldest == oldest || now.Oldest > consumerStats(now, "history").Position {
			return err
		}
		s.t.Log("the replay starts again")
	}
}

func (s *simulation) entries(events []Event) []history.Entry {
	entries, err := history.Entries(events)
	if err != nil {
		s.t.Error(err)
	}
	return entries
}

// work runs the workload until the fault, or until the producers are done.
func (s *simulation) work(e *Engine, followed bool) {
	ctx, cancel := context.WithCancel(bounded(s.t))
	var producers, others sync.WaitGroup
	for range 1 + s.rng.IntN(4) {
		s.producers++
		producer, syncEvery := s.producers, uint32(1+s.rng.IntN(100))
		producers.Go(func() { s.produce(ctx, e, producer, syncEvery) })
	}
	if s.rng.IntN(3) > 0 {
		others.Go(func() { s.expect(e.Capture(ctx, "source", sources.Func(s.capture))) })
	}
	others.Go(func() { s.expect(e.Consume(ctx, "plain", s.consumer("plain"))) })
	others.Go(func() { s.expect(e.Consume(ctx, "exact", exact{s})) })
	if followed {
		others.Go(func() { s.expect(s.follow(ctx)) })
	}
	if s.rng.IntN(3) > 0 {
		others.Go(func() { s.expect(s.compress(ctx, e)) })
	}
	idle := make(chan struct{})
	go func() {
		producers.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-s.mount.Struck():
	}
	cancel()
	<-idle
	others.Wait()
}

// compress takes each segment as soon as it is sealed.
func (s *simulation) compress(ctx context.Context, e *Engine) (err error) {
	for err == nil {
		if err = e.log.Compress(ctx, wal.CompressOptions{Before: time.Now()}); err == nil {
			err = retry.Sleep(ctx, time.Millisecond)
		}
	}
	return err
}

func (s *simulation) produce(ctx context.Context, e *Engine, producer, syncEvery uint32) {
	for id := (history.ID{Producer: producer}); id.Seq < 150; id.Seq++ {
		s.history.Tried(id)
		position, err := e.Append(ctx, id.Changes()...)
		if err != nil {
			if !errors.Is(err, ErrFull) {
				s.expect(err)
			}
			return
		}
		s.history.Acked(id, position, false)
		if e.opts.Durability == Fsync || id.Seq%syncEvery == 0 && e.Sync(ctx) == nil {
			s.history.Acked(id, position, true)
		}
	}
}

// capture is a source whose database is the endless sequence of one producer.
func (s *simulation) capture(ctx context.Context, log sources.Log) error {
	id := history.ID{Producer: history.SourceProducer}
	if next := log.State()["next"]; next != nil {
		id.Seq = binary.BigEndian.Uint32(next)
	}
	for range 100 {
		s.history.Tried(id)
		next := sources.State{"next": binary.BigEndian.AppendUint32(nil, id.Seq+1)}
		position, err := log.Commit(ctx, sources.Batch{Changes: id.Changes(), Put: next})
		if err != nil {
			return err
		}
		if id.Seq%20 == 0 && log.WaitDurable(ctx, position) == nil {
			s.history.Acked(id, position, true)
		}
		id.Seq++
	}
	return nil
}

func (s *simulation) consumer(name string) ConsumerFunc {
	return func(_ context.Context, events []Event) error {
		if s.mount.Dead() {
			return simdisk.ErrDead
		}
		// A follower syncs first, so it sees no phantom in either durability.
		s.history.Delivered(name, s.entries(events), s.early && name != "follower")
		return nil
	}
}

func (s *simulation) follow(ctx context.Context, opts ...ConsumeOption) error {
	return deliverBeside(ctx, s.mount, cdcworker.RoleFollower, s.dir, "follower", s.consumer("follower"), append(opts, WithLogger(quiet())))
}

type exact struct{ *simulation }

func (c exact) Resume(context.Context) (Cursor, error) { return c.stored, nil }

func (c exact) OnEvents(ctx context.Context, events []Event) error {
	err := c.consumer("exact")(ctx, events)
	if err == nil {
		c.stored = events[len(events)-1].Cursor()
	}
	return err
}

// lastLife has no fault. It lets every consumer finish, and checks the history.
func (s *simulation) lastLife() {
	t, ctx := s.t, bounded(s.t)
	s.mount = s.disk.Mount()
	e := s.open(Options{SegmentSize: minSegmentSize, Logger: quiet(), fs: s.mount})
	if e == nil {
		return
	}
	defer func() { must(t, e.Close()) }()
	must(t, e.Consume(ctx, "plain", s.consumer("plain"), UntilEnd()))
	must(t, e.Consume(ctx, "exact", exact{s}, UntilEnd()))
	must(t, s.follow(ctx, UntilEnd()))
	must(t, s.history.Check("plain", "exact", "follower"))
}
