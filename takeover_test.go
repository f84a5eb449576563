package walrill

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/archive"
	"github.com/walrill/walrill/internal/testing/history"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/internal/testing/simdisk"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
)

const (
	writersPerSeed = 4
	simulatedLease = 900 * time.Millisecond
)

// TestTakeovers has one writer after another run producers, a source and consumers on
// one archive, behind a faulty network and in simulated time. Each ends in its own
// way: its machine is gone, it loses its power, it closes, or it is cut off and comes
// back after the next has taken over. The seed fixes the faults and the workload; the
// scheduler is left free.
func TestTakeovers(t *testing.T) {
	for seed := range uint64(testenv.Rounds(200, 10_000)) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			root := memoryDir(t)
			synctest.Test(t, func(t *testing.T) { newSuccession(t, root, seed).run() })
		})
	}
}

// A succession is the life of one archive.
type succession struct {
	t       *testing.T
	ctx     context.Context
	root    string
	rng     *rand.Rand
	store   *simbucket.Bucket
	archive Archive
	history *history.History

	spare     []*machine // with directories of earlier writers
	machines  int
	producers uint32
	recorded  Position
	inherited uint64 // the archive's end when the last writer took over

	mu     sync.Mutex
	stored Cursor // at the exactly-once target
}

type machine struct {
	disk *simdisk.Disk
	dir  string
}

// A reign is one writer.
type reign struct {
	*succession
	*machine
	e      *Engine
	epoch  uint64
	client *simbucket.Bucket
	mount  *simdisk.Mount

	cancel            context.CancelFunc
	producing, others sync.WaitGroup
}

var simulatedFaults = simbucket.Faults{Delay: 20 * time.Millisecond, Fail: 0.04, Lose: 0.04, Late: 0.04, Repeat: 0.04, Lateness: 3 * time.Second}

func newSuccession(t *testing.T, root string, seed uint64) *succession {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	rng := rand.New(rand.NewPCG(seed, 0))
	s := &succession{t: t, ctx: ctx, root: root, rng: rng, store: simbucket.New(seed), history: history.New()}
	s.archive = Archive{
		Interval: 100 * time.Millisecond, Lease: simulatedLease, RetainFor: [...]time.Duration{time.Second, time.Hour}[rng.IntN(2)],
		limits: archive.Limits{PieceBytes: 16 << 10, InlineBytes: 256 << rng.IntN(5), ObjectBytes: 512 << rng.IntN(6), MergeEntries: 2 + rng.IntN(8)},
	}
	return s
}

func (s *succession) run() {
	var home *machine // of a writer that starts again
	var old *reign    // cut off
	var thaw func()
	for range writersPerSeed {
		r := s.begin(home, old == nil || s.rng.IntN(2) == 0)
		if home = nil; s.t.Failed() {
			break
		}
		r.work()
		if old != nil {
			s.sleep(simulatedLease << (2 * s.rng.IntN(2))) // perhaps until what followed it is merged and deleted
			old.comeBack(thaw)
			old = nil
		}
		if s.rng.IntN(4) == 0 {
			s.sleep(simulatedLease / 2)
			r.client.SetFaults(simbucket.Outage)
			s.sleep(2 * simulatedLease)
			r.client.SetFaults(simulatedFaults)
		}
		s.sleep(simulatedLease)
		switch s.rng.IntN(6) {
		case 0: // the machine is gone
			r.die(simdisk.Kill)
		case 1:
			r.die([...]simdisk.Fault{simdisk.Kill, simdisk.PowerCut}[s.rng.IntN(2)])
			home = r.machine
		case 2:
			r.die(simdisk.PowerCut)
			s.spare = append(s.spare, r.machine)
		case 3:
			r.close()
			s.spare = append(s.spare, r.machine)
		default:
			old, thaw = r, r.cutOff()
			r.producing.Wait()
		}
	}
	r := s.begin(home, true)
	if old != nil {
		old.comeBack(thaw)
	}
	r.finish()
}

func (s *succession) sleep(most time.Duration) { time.Sleep(time.Duration(s.rng.Int64N(int64(most)))) }

// aged is a store whose clock has jumped, so that every lease seems to have lapsed.
type aged struct{ bucket.Bucket }

func (a aged) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	body, o, err := a.Bucket.Get(ctx, name, offset, length)
	if strings.HasPrefix(name, "probe/") {
		o.Created = o.Created.Add(time.Hour)
	}
	return body, o, err
}

// begin starts a writer on m, or else on any machine, and records the log.
func (s *succession) begin(m *machine, trusted bool) *reign {
	if m == nil && len(s.spare) > 0 && s.rng.IntN(2) == 0 {
		m, s.spare = s.spare[0], s.spare[1:]
	} else if m == nil {
		s.machines++
		root := filepath.Join(s.root, fmt.Sprint(s.machines))
		must(s.t, os.Mkdir(root, 0o700))
		m = &machine{simdisk.New(root, s.rng.Uint64()), filepath.Join(root, "data")}
	}
	r := &reign{succession: s, machine: m, client: s.store.Client()}
	r.client.SetFaults(simulatedFaults)
	opts := Options{Durability: Durability(s.rng.IntN(3)), SegmentSize: minSegmentSize, RetainBytes: -1, Archive: s.archive, Logger: quiet()}
	if opts.Archive.Bucket = r.client; !trusted {
		opts.Archive.Bucket = aged{r.client}
	}
	for r.e == nil {
		r.mount = m.disk.Mount()
		if s.rng.IntN(6) == 0 {
			r.mount.Plan(simdisk.PowerCut, "", 1+s.rng.IntN(80)) // while it claims or restores
		}
		opts.fs = r.mount
		e, err := Standby(s.ctx, m.dir, opts)
		r.mount.Plan(0, "", 0)
		switch {
		case !r.mount.Dead():
			must(s.t, err)
			r.e = e
		case err == nil:
			_ = e.Close()
		}
	}
	r.epoch, s.inherited = r.e.archive.Epoch(), r.e.log.Kept()
	s.history.TookOver(r.epoch, trusted, "plain")
	if s.producers == 0 {
		must(s.t, errors.Join(r.e.SetCursor("plain", 0), r.e.SetCursor("exact", 0)))
	}
	r.record(r.e.Replay)
	// This cursor keeps what is not yet recorded.
	must(s.t, errors.Join(r.e.SetCursor("history", s.recorded), r.e.log.Settle(s.ctx)))
	return r
}

func (s *succession) record(replay func(context.Context, Position) iter.Seq2[Event, error]) {
	events, err := collect(replay(s.ctx, s.recorded))
	for errors.Is(err, ErrArchiveUnavailable) {
		events, err = collect(replay(s.ctx, s.recorded))
	}
	must(s.t, err)
	s.history.Logged(s.recorded, s.entries(events))
	if len(events) > 0 {
		s.recorded = events[len(events)-1].Position
	}
}

func (s *succession) entries(events []Event) []history.Entry {
	entries, err := history.Entries(events)
	if err != nil {
		s.t.Error(err)
	}
	return entries
}

func (r *reign) work() {
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(r.ctx)
	for range 1 + r.rng.IntN(2) {
		r.producers++
		id, pause := history.ID{Producer: r.producers}, time.Duration(r.rng.IntN(100))*time.Millisecond
		r.producing.Go(func() { r.produce(ctx, id, pause) })
	}
	r.others.Go(func() { r.expect(r.e.Capture(ctx, "source", sources.Func(r.capture))) })
	r.others.Go(func() { r.expect(r.e.Consume(ctx, "plain", r.plain())) })
	r.others.Go(func() { r.expect(r.e.Consume(ctx, "exact", &session{succession: r.succession})) })
}

// expect fails the test on an error that no fault explains.
func (r *reign) expect(err error) {
	if err != nil && !r.mount.Dead() && !errors.Is(err, context.Canceled) && !errors.Is(err, ErrDeposed) && !errors.Is(err, ErrClosed) &&
		// A deposed writer may find that the target is past the end of its log.
		(!errors.Is(err, ErrBadCursor) || r.e.archive.Epoch() == r.latestEpoch()) {
		r.t.Errorf("with no fault: %v", err)
	}
}

func (s *succession) latestEpoch() uint64 {
	stats, _ := Archive{Bucket: s.store}.Stats(s.ctx)
	return stats.Epoch
}

func (r *reign) produce(ctx context.Context, id history.ID, pause time.Duration) {
	for ; id.Seq < 15 && retry.Sleep(ctx, pause) == nil; id.Seq++ {
		r.history.Tried(id)
		patience, cancel := context.WithTimeout(ctx, simulatedLease/2)
		position, err := r.e.Append(patience, id.Changes()...)
		if cancel(); err != nil {
			if !errors.Is(err, ErrUnknownOutcome) {
				r.expect(err)
			}
			return
		}
		r.history.Acked(id, position, false)
		if r.e.opts.Durability == Archived {
			r.history.Acked(id, position, true)
		}
	}
}

// capture is a source whose database lets go of whatever it is told is durable.
func (r *reign) capture(ctx context.Context, log sources.Log) error {
	id := history.ID{Producer: history.SourceProducer}
	if next := log.State()["next"]; next != nil {
		id.Seq = binary.BigEndian.Uint32(next)
	}
	positions := map[history.ID]Position{}
	for n := 0; retry.Sleep(ctx, 60*time.Millisecond) == nil; n++ {
		for id, position := range positions {
			if position <= log.Durable() {
				r.history.Acked(id, position, true)
				delete(positions, id)
			}
		}
		b := sources.Batch{Put: sources.State{"idle": fmt.Append(nil, n)}}
		if n%4 != 3 && n < 40 {
			r.history.Tried(id)
			b = sources.Batch{Changes: id.Changes(), Put: sources.State{"next": binary.BigEndian.AppendUint32(nil, id.Seq+1)}}
		}
		position, err := log.Commit(ctx, b)
		if err != nil {
			return err
		}
		if b.Changes != nil {
			positions[id] = position
			id.Seq++
		}
	}
	return ctx.Err()
}

// plain is a slow consumer, so that a writer is deposed with events in hand.
func (r *reign) plain() ConsumerFunc {
	return func(ctx context.Context, events []Event) error {
		if r.mount.Dead() {
			return simdisk.ErrDead
		}
		r.history.DeliveredBy(r.epoch, "plain", r.entries(events))
		_ = retry.Sleep(ctx, time.Duration(len(events))*150*time.Millisecond)
		return nil
	}
}

// A session is one writer's connection to the exactly-once target, which moves
// its cursor only from where that writer last saw it.
type session struct {
	*succession
	seen Cursor
}

func (c *session) Resume(context.Context) (Cursor, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen = c.stored
	return c.seen, nil
}

func (c *session) OnEvents(_ context.Context, events []Event) error {
	time.Sleep(30 * time.Millisecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stored != c.seen {
		return errors.New("another writer has moved the cursor")
	}
	c.history.Delivered("exact", c.entries(events), false)
	c.stored = events[len(events)-1].Cursor()
	c.seen = c.stored
	return nil
}

func (r *reign) stop() error {
	r.cancel()
	r.producing.Wait()
	r.others.Wait()
	err := r.e.Close()
	if open := r.mount.Handles(); open != 0 {
		r.t.Errorf("%d files and mappings were left open", open)
	}
	return err
}

func (r *reign) close() {
	if err := r.stop(); !errors.Is(err, ErrArchiveUnavailable) {
		must(r.t, err)
	}
}

func (r *reign) die(fault simdisk.Fault) {
	r.client.SetFaults(simbucket.Outage)
	r.mount.Strike(fault)
	_ = r.stop()
}

// cutOff has a writer's requests hang, or fail.
func (r *reign) cutOff() (thaw func()) {
	if r.rng.IntN(2) == 0 {
		return r.client.Freeze()
	}
	r.client.SetFaults(simbucket.Outage)
	return func() { r.client.SetFaults(simulatedFaults) }
}

// comeBack has a writer append and reach the store again, after the next has taken over.
func (r *reign) comeBack(thaw func()) {
	r.producers++
	id := history.ID{Producer: r.producers} // never Tried, so a phantom if the log gets it
	patience, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	if position, err := r.e.Append(patience, id.Changes()...); err == nil {
		r.history.Fenced(id, position)
	}
	thaw()
	select {
	case <-r.e.Deposed():
	case <-time.After(20 * simulatedLease):
		r.t.Error("the old writer never learned that it is deposed")
	}
	if kept := r.e.log.Kept(); kept > r.inherited {
		r.t.Errorf("the old writer takes all up to %d for archived, and the next took over at %d", kept, r.inherited)
	}
	_, err := r.e.Append(r.ctx, id.Changes()...)
	if closeErr := r.stop(); !errors.Is(err, ErrDeposed) || !errors.Is(closeErr, ErrDeposed) {
		r.t.Errorf("a deposed writer's Append returned %v, and its Close %v", err, closeErr)
	}
	r.spare = append(r.spare, r.machine)
}

// finish lets every consumer handle the log, reads the archive alone, and checks the history.
func (r *reign) finish() {
	t, e := r.t, r.e
	fast := ConsumerFunc(func(_ context.Context, events []Event) error {
		r.history.DeliveredBy(r.epoch, "plain", r.entries(events))
		return nil
	})
	err := errors.Join(e.Consume(r.ctx, "plain", fast, UntilEnd()), e.Consume(r.ctx, "exact", &session{succession: r.succession}, UntilEnd()))
	r.client.SetFaults(simbucket.Faults{})
	must(t, errors.Join(err, e.Close()))

	a := Archive{Bucket: r.store}
	stats, err := a.Stats(r.ctx)
	must(t, err)
	if r.archive.RetainFor == time.Hour && stats.Oldest != 0 {
		t.Errorf("the archive starts at %d before its time", stats.Oldest)
	}
	r.recorded = stats.Oldest
	r.record(a.Replay)
	must(t, r.history.Check("plain", "exact"))
}
