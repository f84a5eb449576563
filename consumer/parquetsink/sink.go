package parquetsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
)

const (
	// A draft's rows go to the spool at tailBytes, and those of all at memoryBytes.
	tailBytes   = 1 << 20
	memoryBytes = 16 << 20
	// All is published when the spool has spoolRolls times RollBytes, or at maxDrafts.
	spoolRolls = 4
	maxDrafts  = 50_000
)

// A Sink is a consumer that writes Parquet files. They appear at a flush, which it
// has the engine put off for RollInterval, or when they are full.
type Sink struct {
	config  Config
	invalid error
	ledger  ledger
	probed  bool

	tables   map[tableName]*table
	drafts   int
	inMemory int // the room that the drafts' tails take
	spool    spool
	queue    queue

	// These are of what was delivered since the last flush.
	due      time.Time
	history  event.History
	position event.Position
}

// New returns a Sink. It does no I/O.
func New(config Config) *Sink {
	config, err := config.resolve()
	return &Sink{
		config: config, invalid: consumer.Fatal(err), ledger: ledger{bucket: config.Bucket, consumer: config.Name},
		tables: map[tableName]*table{}, spool: spool{dir: config.SpoolDir},
	}
}

// Resume fences any other writer, and returns the cursor of the last flush.
func (s *Sink) Resume(ctx context.Context) (event.Cursor, error) {
	if s.invalid != nil {
		return "", s.invalid
	}
	if err := s.probe(ctx); err != nil {
		return "", s.fail(err)
	}
	unbroken, err := s.ledger.claim(ctx, contract.LogID(ctx))
	if err != nil {
		return "", s.fail(err)
	}
	if !unbroken || s.position != 0 {
		s.drop()
	}
	return s.ledger.last.Cursor, nil
}

// OnEvents adds events to their tables' next files.
func (s *Sink) OnEvents(ctx context.Context, events []event.Event) error {
	if s.ledger.number == 0 {
		if _, err := s.Resume(ctx); err != nil {
			return err
		}
	}
	if s.position == 0 {
		s.due = time.Now().Add(s.config.RollInterval)
	}
	var t *table
	for i := range events {
		e := &events[i]
		if e.Position <= s.position {
			return s.fail(consumer.Fatal(fmt.Errorf("position %d came after %d; a wrapper must keep the events' positions and their order", e.Position, s.position)))
		}
		s.history, s.position = e.History, e.Position
		if !e.Op.Valid() {
			continue
		}
		if name := (tableName{e.Source, e.Table}); t == nil || t.name != name {
			if t = s.tables[name]; t == nil {
				t = &table{name: name}
				s.tables[name] = t
			}
		}
		if err := s.add(ctx, t, e); err != nil {
			return s.fail(err)
		}
	}
	contract.FlushAt(ctx, s.due)
	return nil
}

func (s *Sink) add(ctx context.Context, t *table, e *event.Event) error {
	at := e.Time
	if e.Tx != nil && !e.Tx.Time.IsZero() {
		at = e.Tx.Time
	}
	d := s.draftFor(t, e, at.Unix()/secondsPerDay)
	size, room := len(d.tail), cap(d.tail)
	d.tail, d.last = appendEvent(d.tail, e, at), stamp{e.Position, e.Time}
	d.size += int64(len(d.tail) - size)
	t.size += int64(len(d.tail) - size)
	s.inMemory += cap(d.tail) - room

	switch {
	case t.size >= s.config.RollBytes:
		return s.publish(ctx, t)
	case s.spool.size/spoolRolls >= s.config.RollBytes, s.drafts >= maxDrafts:
		return s.publishAll(ctx)
	case s.inMemory >= memoryBytes:
		return s.spill()
	case len(d.tail) >= tailBytes:
		return s.setAside(ctx, d)
	}
	return nil
}

// setAside moves d's rows out of memory, and starts on its file if that will be large.
func (s *Sink) setAside(ctx context.Context, d *draft) error {
	if err := s.spool.take(d); err != nil || d.size < groupBytes {
		return err
	}
	if d.ahead == nil {
		d.ahead = s.newEncoder(d, 0)
	}
	return d.ahead.advance(ctx)
}

func (s *Sink) draftFor(t *table, e *event.Event, day int64) *draft {
	if n := len(t.drafts); n > 0 {
		if d := t.drafts[n-1]; d.day == day && d.history == e.History && sameShape(d.schema, e.Schema) {
			d.schema = e.Schema // which the next event is quicker to compare with
			return d
		}
	}
	d := &draft{day: day, schema: e.Schema, history: e.History, first: stamp{e.Position, e.Time}}
	t.drafts = append(t.drafts, d)
	s.drafts++
	return d
}

// spill moves all rows out of memory.
func (s *Sink) spill() error {
	for _, t := range s.tables {
		for _, d := range t.drafts {
			if err := s.spool.take(d); err != nil {
				return err
			}
			d.tail = nil
		}
	}
	s.inMemory = 0
	return nil
}

func (s *Sink) publishAll(ctx context.Context) error {
	return s.publish(ctx, slices.DeleteFunc(slices.Collect(maps.Values(s.tables)), func(t *table) bool { return len(t.drafts) == 0 })...)
}

// Flush publishes all that was delivered, and then stores its cursor.
func (s *Sink) Flush(ctx context.Context) error {
	if s.position == 0 {
		return nil
	}
	if err := s.publishAll(ctx); err != nil {
		return s.fail(err)
	}
	if err := s.ledger.save(ctx, s.history.At(s.position)); err != nil {
		return s.fail(err)
	}
	if s.position = 0; len(s.tables) > maxDrafts {
		clear(s.tables)
	}
	return nil
}

func (s *Sink) fail(err error) error {
	s.drop()
	err = fmt.Errorf("parquet %s: %w", s.place(), err)
	if errors.Is(err, bucket.ErrRefused) {
		return consumer.Fatal(err)
	}
	return err
}

// drop forgets what is unpublished, and all that is known of the files.
func (s *Sink) drop() {
	s.queue.abandon()
	for _, t := range s.tables {
		for _, d := range t.drafts {
			d.discard()
		}
	}
	clear(s.tables)
	s.spool.discard()
	s.drafts, s.inMemory, s.position = 0, 0, 0
}

// Close drops what is unpublished, which the next run gets again.
func (s *Sink) Close() error {
	s.drop()
	return nil
}
