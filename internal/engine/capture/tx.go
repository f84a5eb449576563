package capture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

const (
	// A transaction is spooled once it is past inMemory, in frames of spoolFrame.
	inMemory   = 4 << 20
	spoolFrame = 256 << 10

	maxStateKey = 1024
)

var errTxOver = errors.New("the transaction is already committed or aborted")

// encoders is shared by all engines, but holds nothing that tells them apart.
var encoders = sync.Pool{New: func() any { return new(encoder) }}

// wholeTxs serves the transactions that a source commits in one call, and never holds.
var wholeTxs = sync.Pool{New: func() any { return new(tx) }}

// An encoder is the memory for a transaction's records.
type encoder struct {
	record.Encoder
	state []byte
	draft tally.Draft
}

// A tx collects a source's transaction. It becomes one frame if it is small,
// and else a segment of its own.
type tx struct {
	contract.Seal
	session *session
	spillAt int // 0 keeps it in one frame
	encoder *encoder
	spool   *wal.Spool
	spooled int64 // the changes in it
	// ended says that the spool's last frame, unless amended, ends the transaction.
	ended   bool
	changes int
	when    time.Time // it committed in the database
	over    bool
	own     sources.State // the engine's own keys; nil deletes one
}

func (t *tx) Add(ctx context.Context, changes ...event.Change) error {
	if err := t.add(ctx, changes); err != nil || !t.encoder.Borrows() {
		return err
	}
	// A huge row goes to the disk from the caller's bytes, so before anybody knows
	// whether it is the last.
	if err := t.spill(ctx, record.Header{}); err != nil {
		t.Abort()
		return err
	}
	t.ended, t.spillAt = true, spoolFrame
	return nil
}

func (t *tx) add(ctx context.Context, changes []event.Change) error {
	if t.over {
		return retry.Permanent(errTxOver)
	}
	if t.encoder == nil {
		t.encoder = encoders.Get().(*encoder)
	}
	for i := range changes {
		if err := record.Vet(&changes[i]); err != nil {
			t.Abort()
			return retry.Permanent(err)
		}
		// Before the change, so that the frame which ends it has one to say so.
		if t.ended || t.spillAt > 0 && t.encoder.Len() >= t.spillAt {
			if err := t.continueWith(ctx, &changes[i]); err != nil {
				t.Abort()
				return err
			}
		}
		t.encoder.Add(&changes[i])
		t.encoder.draft.Add(&changes[i])
		if changes[i].Op == event.DDL {
			t.noteTable(&changes[i])
		}
		if tx := changes[i].Tx; tx != nil {
			t.when = tx.Time
		}
	}
	t.changes += len(changes)
	t.session.emptied.see(changes)
	return nil
}

// continueWith closes a frame of the spool, which says that next follows.
func (t *tx) continueWith(ctx context.Context, next *event.Change) error {
	h, amend := record.Header{Continues: true, Veiled: next.For != "" || next.Op.OfTable()}, t.ended
	if t.ended, t.spillAt = false, spoolFrame; !amend {
		return t.spill(ctx, h)
	}
	return t.session.write(ctx, func() error {
		return t.spool.Amend(func(first byte) byte { return record.Continued(first, &h) })
	})
}

// spill moves the encoder's record to the spool.
func (t *tx) spill(ctx context.Context, h record.Header) error {
	s := t.session
	t.encoder.Finish(s.stamp(&h))
	defer t.encoder.Reset()
	return s.write(ctx, func() (err error) {
		if t.spool == nil {
			if t.spool, err = s.hub.log.Spool(); err != nil {
				return err
			}
			s.spools.Store(t, nil)
			s.receiving(t.when)
		}
		if t.encoder.Borrows() {
			err = t.spool.AppendParts(t.encoder.Size(), t.encoder.Parts)
		} else {
			err = t.spool.Append(t.encoder.Size(), t.encoder.Put)
		}
		if errors.Is(err, wal.ErrTooLarge) {
			return retry.Permanent(fmt.Errorf("%w: %w", event.ErrTooLarge, err))
		} else if err == nil {
			t.spooled += int64(t.encoder.Count())
			s.arriving.Add(int64(t.encoder.Count()))
		}
		return err
	})
}

func (t *tx) Commit(ctx context.Context, last sources.Batch) (event.Position, error) {
	defer t.Abort()
	s := t.session
	if err := t.add(ctx, last.Changes); err != nil {
		return 0, err
	}
	if err := checkKeys(last); err != nil {
		return 0, retry.Permanent(err)
	}
	last = t.withOwn(last)
	var handled []string
	if last.Handled != "" {
		var err error
		if handled, err = s.requests.upTo(last.Handled); err != nil {
			return 0, err
		}
		put := sources.State{handledKey: encodeIDs(handled)}
		maps.Copy(put, last.Put)
		last.Put = put
	}
	t.encoder.state = record.AppendState(t.encoder.state[:0], last.Put, last.Delete)
	h := record.Header{State: t.encoder.state}
	if t.changes == 0 && len(h.State) == 0 {
		return event.Position(s.hub.log.Written()), nil
	}
	end, err := t.enter(ctx, h)
	if err != nil {
		return 0, err
	}
	if t.changes > 0 {
		s.committed(t.changes, &t.encoder.draft, t.when)
	}
	if handled != nil {
		s.requests.handle(handled, end)
	}
	return event.Position(end), nil
}

// enter puts the transaction into the log.
func (t *tx) enter(ctx context.Context, h record.Header) (end uint64, err error) {
	s, log, e := t.session, t.session.hub.log, &t.encoder.Encoder
	write := func() (uint64, error) {
		return s.dictionary.Write(log, e, s.stamp(&h), func(near uint64) (uint64, error) {
			return log.SubmitNear(ctx, near, e.Size(), e.Put)
		})
	}
	if t.spool != nil || !log.Fits(e.Len()+len(h.State)) {
		if err := t.spill(ctx, h); err != nil {
			return 0, err
		}
		// The long sync comes first, while no other source waits.
		if err := s.write(ctx, func() error { return t.spool.Sync() }); err != nil {
			return 0, err
		}
		write = func() (uint64, error) { return t.spool.Commit(ctx) }
	}
	err = s.write(ctx, func() (err error) {
		end, err = s.hub.states.commit(s.name, h.State, write)
		return err
	})
	return end, err
}

func (t *tx) Abort() {
	t.over = true
	if e := t.encoder; e != nil && e.Cap()+cap(e.state) <= 2*inMemory {
		e.Reset()
		e.draft.Reset()
		encoders.Put(e)
	}
	t.encoder = nil
	if t.spool != nil {
		t.dropSpool()
	}
}

// dropSpool is also called by the session, for a source that forgot to abort.
func (t *tx) dropSpool() {
	if _, mine := t.session.spools.LoadAndDelete(t); mine {
		t.spool.Abort()
		t.session.arriving.Add(-t.spooled)
	}
}

func checkKeys(b sources.Batch) error {
	check := func(key string) error {
		if key == "" || len(key) > maxStateKey || key[0] == 0 {
			return fmt.Errorf("%w: state key %.60q must be 1 to %d bytes long and not start with a zero byte",
				event.ErrInvalidChange, key, maxStateKey)
		}
		return nil
	}
	for key := range b.Put {
		if err := check(key); err != nil {
			return err
		}
	}
	for _, key := range b.Delete {
		if err := check(key); err != nil {
			return err
		}
	}
	return nil
}
