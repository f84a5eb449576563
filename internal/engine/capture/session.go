package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

// fullPoll is how often a paused source looks for room.
const fullPoll = 50 * time.Millisecond

var errSessionOver = errors.New("the call of Run that this log belongs to has returned")

// A session is the sources.Log of one call of Run.
type session struct {
	contract.Seal
	*runner
	number    int // among the attempts
	ctx       context.Context
	offers    chan sources.Request
	connected atomic.Bool
	told      atomic.Uint64 // the most that the source has been told is durable
	emptied   emptied
	admission admission

	dictionary record.Dictionary

	// open is held shared by each write, so that none outlives the session and
	// changes the state under the next.
	open   sync.RWMutex
	over   bool
	spools sync.Map // the transactions that have one
}

// end cleans up after Run has returned and s.ctx has ended.
func (s *session) end() {
	s.open.Lock()
	s.over = true
	s.open.Unlock()
	for t := range s.spools.Range {
		t.(*tx).dropSpool()
	}
	if s.connected.Load() {
		// If there is no room, the next Capture says it.
		_ = s.submitNotice(s.ctx, event.Disconnected, "")
	}
}

// stamp completes the header of a record that is about to be written.
func (s *session) stamp(h *record.Header) *record.Header {
	h.Time, h.Source = time.Now().UnixNano(), s.name
	return h
}

func (s *session) submitNotice(ctx context.Context, kind event.NoticeKind, text string) error {
	var e record.Encoder
	e.Finish(s.stamp(&record.Header{Notice: kind, Text: text}))
	_, err := s.hub.log.Submit(ctx, e.Size(), e.Put)
	return err
}

// write runs op, once the source is admitted.
func (s *session) write(ctx context.Context, op func() error) error {
	if err := s.admit(ctx); err != nil {
		return err
	}
	return s.persist(ctx, op)
}

// persist runs op, and pauses for as long as the log is full.
func (s *session) persist(ctx context.Context, op func() error) error {
	s.open.RLock()
	defer s.open.RUnlock()
	if s.over {
		return retry.Permanent(errSessionOver)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := op()
	if !errors.Is(err, wal.ErrFull) {
		return err
	}
	if err = s.hub.keeper.Retry(ctx, err, 0, op); !errors.Is(err, wal.ErrFull) {
		return err
	}
	s.logger.Warn("the source pauses", "error", err)
	s.update(func() { s.paused++; s.noteError(err); s.fallBehind() })
	defer s.update(func() { s.paused-- })
	for errors.Is(err, wal.ErrFull) {
		if ended := errors.Join(retry.Sleep(ctx, fullPoll), s.ctx.Err()); ended != nil {
			return ended
		}
		err = s.hub.keeper.Retry(ctx, err, 0, op)
	}
	return err
}

func (s *session) Name() string                     { return s.name }
func (s *session) ID() string                       { return s.hub.log.ID() }
func (s *session) Logger() *slog.Logger             { return s.logger }
func (s *session) Attempt() int                     { return s.number }
func (s *session) Mark() sources.Mark               { return s.mark() }
func (s *session) Waiting() <-chan struct{}         { return s.waiting }
func (s *session) Requests() <-chan sources.Request { return s.offers }
func (s *session) Begin() sources.Tx                { return &tx{session: s, spillAt: inMemory} }
func (s *session) Vet(c *event.Change) error        { return record.Vet(c) }
func (s *session) MayReload() bool                  { return s.mayReload.Load() }

func (s *session) Excludes(string, *event.Schema, string) bool { return false }

func (s *session) State() sources.State {
	state := s.hub.states.of(s.name)
	maps.DeleteFunc(state, func(key string, _ []byte) bool { return key[0] == 0 }) // the engine's own
	return state
}

// Durable stands still while the lease has lapsed, as another writer may have the database.
func (s *session) Durable() event.Position {
	if kept := s.hub.log.Kept(); s.hub.log.Leased() {
		s.tell(kept)
	}
	return event.Position(s.told.Load())
}

func (s *session) tell(durable uint64) {
	for told := s.told.Load(); told < durable && !s.told.CompareAndSwap(told, durable); {
		told = s.told.Load()
	}
}

func (s *session) WaitDurable(ctx context.Context, p event.Position) error {
	if err := s.hub.secure(ctx, uint64(p)); err != nil {
		return err
	}
	s.tell(uint64(p))
	return nil
}

func (s *session) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	if err := record.Check(b.Changes); err != nil {
		for i := range b.Changes {
			err = cmp.Or(record.Vet(&b.Changes[i]), err) // which says more, if one row is at fault
		}
		return 0, retry.Permanent(err)
	}
	t := wholeTxs.Get().(*tx)
	t.session = s
	end, err := t.Commit(ctx, b)
	if t.spool == nil { // or the session's end may still be at it
		*t = tx{}
		wholeTxs.Put(t)
	}
	return end, err
}

func (s *session) Notify(ctx context.Context, kind event.NoticeKind, text string) error {
	if kind <= event.Gap {
		return retry.Permanent(fmt.Errorf("%w: a source cannot write a notice of kind %s", event.ErrInvalidChange, kind))
	}
	if kind == event.Warning {
		s.logger.Warn(text)
	}
	write := s.persist // a source may have something to say before its checks are done
	if kind == event.Connected {
		write = s.write
	}
	return write(ctx, func() error { return s.submitNotice(ctx, kind, fmt.Sprintf("%.4000s", text)) })
}

func (s *session) Reached(m sources.Mark) {
	if !s.connected.Swap(true) {
		_ = s.Notify(s.ctx, event.Connected, "") // the next commit meets the same failure
	}
	if s.admit(s.ctx) != nil {
		return
	}
	s.spendConsent()
	if s.awaitsEmptied() {
		return
	}
	s.update(func() {
		s.reached = max(s.reached, m)
		s.lag, s.behindSince = 0, time.Time{}
		s.progressed()
	})
}

func (s *session) Report(p sources.Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.Phase != sources.PhaseSnapshot {
		p.Phase = sources.PhaseStreaming
	}
	if s.ctx.Err() == nil {
		s.status.Progress = p
	}
}

func (s *session) UsesSlot(name string) {
	s.update(func() { s.status.Slot = name })
	_ = s.hub.Publish() // the housekeeper tries again, and reports
}
