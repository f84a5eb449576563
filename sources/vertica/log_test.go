package vertica

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/testing/verticasim"
	"github.com/walrill/walrill/internal/testing/verticatest"
	"github.com/walrill/walrill/sources"
)

const patience = 2 * time.Minute

var errCrash = errors.New("the host has crashed")

// A memoryLog is a log that a test can read and crash at a chosen commit.
type memoryLog struct {
	sources.Log // the rest is not called

	clock    atomic.Int64
	waiting  chan struct{}
	requests chan sources.Request
	moved    chan struct{} // reached has

	mu       sync.Mutex
	state    sources.State
	changes  []event.Change // as a consumer sees them that asks for no more
	all      []event.Change
	notices  []string
	reached  sources.Mark
	held     map[string]error
	excluded []string // columns, under any of their names
	consent  bool
	longest  int // if set, the most bytes in a row
	crashIn  int // commits; 0 for never, and negative once it has crashed
}

func newMemoryLog() *memoryLog {
	return &memoryLog{
		state: sources.State{}, held: map[string]error{}, waiting: make(chan struct{}, 1), moved: make(chan struct{}, 1), requests: make(chan sources.Request, 4),
	}
}

func (l *memoryLog) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (l *memoryLog) Name() string                     { return "test" }
func (l *memoryLog) Logger() *slog.Logger             { return slog.New(slog.DiscardHandler) }
func (l *memoryLog) Mark() sources.Mark               { return sources.Mark(l.clock.Add(1)) }
func (l *memoryLog) Waiting() <-chan struct{}         { return l.waiting }
func (l *memoryLog) Requests() <-chan sources.Request { return l.requests }
func (l *memoryLog) Report(sources.Progress)          {}
func (l *memoryLog) Attempt() int                     { return 1 }
func (l *memoryLog) Begin() sources.Tx                { return &memoryTx{log: l} }

func (l *memoryLog) ReportSnapshots(iter.Seq[sources.TableSnapshot]) {}

func (l *memoryLog) MayReload() bool { return l.consent }

func (l *memoryLog) HoldBack(table string, cause error) {
	l.locked(func() {
		if l.held[table] = cause; cause == nil {
			delete(l.held, table)
		}
	})
}

func (l *memoryLog) Excludes(_ string, s *event.Schema, column string) bool {
	return slices.ContainsFunc(l.excluded, func(name string) bool {
		return name == column || s.Column(column) != nil && slices.Contains(s.Column(column).Formerly, name)
	})
}

func (l *memoryLog) Vet(c *event.Change) error {
	if l.longest > 0 && len(c.After) > l.longest {
		return event.ErrTooLarge
	}
	return nil
}

func (l *memoryLog) State() (state sources.State) {
	l.locked(func() { state = maps.Clone(l.state) })
	return state
}

func (l *memoryLog) Reached(m sources.Mark) {
	l.locked(func() { l.reached = m })
	signal(l.moved)
}

func (l *memoryLog) Notify(_ context.Context, _ event.NoticeKind, text string) error {
	l.locked(func() { l.notices = append(l.notices, text) })
	return nil
}

func (l *memoryLog) Commit(_ context.Context, b sources.Batch) (event.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.crashIn == 1 || l.crashIn < 0 {
		l.crashIn = -1
		return 0, errCrash
	}
	l.crashIn = max(l.crashIn-1, 0)
	for _, c := range b.Changes {
		if l.all = append(l.all, c); !c.Op.OfTable() && c.For == "" {
			l.changes = append(l.changes, c)
		}
	}
	for _, key := range b.Delete {
		delete(l.state, key)
	}
	maps.Copy(l.state, b.Put)
	return 1, nil
}

type memoryTx struct {
	sources.Tx
	log     *memoryLog
	changes []event.Change
}

func (tx *memoryTx) Abort() {}

func (tx *memoryTx) Add(_ context.Context, changes ...event.Change) error {
	for _, c := range changes {
		tx.changes = append(tx.changes, c.Clone())
	}
	return nil
}

func (tx *memoryTx) Commit(ctx context.Context, last sources.Batch) (event.Position, error) {
	last.Changes = append(tx.changes, last.Changes...)
	return tx.log.Commit(ctx, last)
}

// A fixture is a schema, and a log that sources fill from it.
type fixture struct {
	*verticatest.DB
	t     *testing.T
	log   *memoryLog
	query string // the source's parameters
	ended chan error
	stop  func()
}

func newFixture(t *testing.T, server *verticatest.Server, query string, statements ...string) *fixture {
	t.Helper()
	f := &fixture{DB: server.Open(t), t: t, log: newMemoryLog(), query: query, stop: func() {}}
	f.Exec(statements...)
	t.Cleanup(func() { f.stop() })
	return f
}

func simulator(t *testing.T) *verticatest.Server {
	return verticatest.Simulator(t, verticasim.Options{})
}

// config polls only when the test waits, unless the query says otherwise.
func (f *fixture) config() Config {
	query := "poll_interval=1h&audit_interval=1h&" + f.query
	if !strings.Contains(query, "tables=") {
		query += "&tables=$.*"
	}
	return Config{URL: f.URL(f.Addr(), query)}
}

func (f *fixture) start(c Config) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	source := New(c)
	if f.log.longest > 0 {
		source.settings.safeRowBytes = int64(f.log.longest / jsonGrowth)
	}
	f.log.locked(func() { clear(f.log.held) })
	go func() { ended <- source.Run(ctx, f.log); close(ended) }()
	f.ended, f.stop = ended, func() { cancel(); <-ended; f.ended = nil }
}

// catchUp starts a source unless one runs, and waits until it has all that the
// database holds, or has ended.
func (f *fixture) catchUp() error {
	mark := f.log.Mark()
	if f.ended == nil {
		f.start(f.config())
	} else {
		signal(f.log.waiting)
	}
	for timeout := time.After(patience); ; {
		select {
		case err := <-f.ended:
			f.stop()
			return err
		case <-timeout:
			f.t.Fatal("the source does not catch up")
		case <-f.log.moved:
			done := false
			if f.log.locked(func() { done = f.log.reached > mark }); done {
				return nil
			}
		}
	}
}

// take returns the changes and the notices since the last call.
func (f *fixture) take() (changes []event.Change, notices string) {
	f.log.locked(func() {
		changes, notices = f.log.changes, strings.Join(f.log.notices, "\n")
		f.log.changes, f.log.notices = nil, nil
	})
	return changes, notices
}

func (f *fixture) next() []event.Change {
	f.t.Helper()
	if err := f.catchUp(); err != nil {
		f.t.Fatal(err)
	}
	changes, _ := f.take()
	return changes
}

// expect catches up and compares the changes, in any order but for a truncate,
// and the notices, which must hold notice or else be none.
func (f *fixture) expect(notice string, want ...string) {
	f.t.Helper()
	if err := f.catchUp(); err != nil {
		f.t.Fatal(err)
	}
	changes, notices := f.take()
	var got []string
	for i, c := range changes {
		text := strings.TrimSpace(fmt.Sprintf("%s %s", c.Op, c.After))
		if c.Op == event.Delete {
			text += " " + string(c.Key)
		}
		if c.Op == event.Truncate && i > 0 && changes[i-1].Table == c.Table {
			text += " after a row"
		}
		got = append(got, text)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		f.t.Errorf("changes:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if !strings.Contains(notices, notice) || notice == "" && notices != "" {
		f.t.Errorf("notices %q, want %q", notices, notice)
	}
}

// expectHeld wants only the given table held back, or none for "", and returns the cause.
func (f *fixture) expectHeld(table string, parts ...string) (cause string) {
	f.t.Helper()
	var held map[string]error
	f.log.locked(func() { held = maps.Clone(f.log.held) })
	if err := held[f.Expand(table)]; err != nil {
		cause = err.Error()
	}
	if len(held) != min(len(table), 1) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(cause, f.Expand(part)) }) {
		f.t.Fatalf("held back: %v, want %q with %q", held, table, parts)
	}
	return cause
}

// before runs statements once, just before the source's nth query that holds text.
func (f *fixture) before(text string, nth int64, statements ...string) {
	var seen atomic.Int64
	f.Sim.SetHooks(verticasim.Hooks{Before: func(_ context.Context, sql string) error {
		if strings.Contains(sql, text) && seen.Add(1) == nth {
			return f.Try(statements...)
		}
		return nil
	}})
}

func wantError(t *testing.T, err error, permanent bool, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
	if retry.IsPermanent(err) != permanent {
		t.Errorf("error %q: permanent is %t", err, !permanent)
	}
}

// numbered returns lines for COPY: the numbers from 1 to n, each with a text.
func numbered(n int, text string) (lines []byte) {
	for id := range n {
		lines = fmt.Appendf(lines, "%d|%s\n", id+1, text)
	}
	return lines
}
