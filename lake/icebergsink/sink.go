package icebergsink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/lake/internal/icetable"
)

// A Sink is a consumer that writes Iceberg tables, for one goroutine at a time.
type Sink struct {
	settings *settings
	invalid  error
	log      string         // that last asked for the cursor
	lake     *icetable.Lake // nil until it is needed
	session  *session       // nil until it is needed, and after an error
	upkeep   upkeep
}

// New returns a sink, and does no I/O. If config is invalid, every method says so.
func New(config Config) *Sink {
	settings, err := config.resolve()
	return &Sink{settings: settings, invalid: consumer.Fatal(err)}
}

// Resume drops what is not committed, and returns the stored cursor.
func (s *Sink) Resume(ctx context.Context) (event.Cursor, error) {
	if s.log = contract.LogID(ctx); s.session != nil && !s.session.isCurrent(ctx, s.log) {
		s.drop()
	}
	if err := s.begin(ctx); err != nil {
		return "", s.fail(ctx, err)
	}
	s.session.report(ctx)
	return s.session.inventory.Cursor, nil
}

// OnEvents adds events to the next commit.
func (s *Sink) OnEvents(ctx context.Context, events []event.Event) error {
	err := s.begin(ctx)
	if err == nil {
		err = s.session.apply(ctx, events)
	}
	return s.fail(ctx, err)
}

// OnNotice stops at a gap. Heartbeats bring the flushes that look after idle tables.
func (*Sink) OnNotice(_ context.Context, n event.Notice) error { return consumer.IgnoreNotice(n) }

// FollowsSchema asks for the events about tables.
func (*Sink) FollowsSchema() bool { return true }

// Flush commits each table that has changed, and then the cursor.
func (s *Sink) Flush(ctx context.Context) error {
	if s.session == nil && (len(s.upkeep.failed) == 0 || time.Since(s.upkeep.round) < s.settings.CommitInterval) {
		return nil
	}
	err := s.begin(ctx)
	if err == nil {
		err = s.session.flush(ctx)
	}
	if err == nil && !s.session.tend(ctx) {
		_ = s.Close()
	}
	return s.fail(ctx, err)
}

// Close drops what is not committed, and lets go of the catalog.
func (s *Sink) Close() error {
	s.drop()
	lake := s.lake
	if s.lake = nil; lake == nil {
		return nil
	}
	return errors.Join(lake.Catalog.Close(), lake.Files.Close())
}

func (s *Sink) connect(ctx context.Context) error {
	if s.invalid != nil || s.lake != nil {
		return s.invalid
	}
	lake, err := s.settings.open(ctx)
	if err == nil {
		s.lake = lake
	}
	return err
}

func (s *Sink) begin(ctx context.Context) (err error) {
	if err = s.connect(ctx); err == nil && s.session == nil {
		s.session, err = openSession(ctx, s.settings, s.lake, s.log, &s.upkeep)
	}
	return err
}

func (s *Sink) drop() {
	if s.session != nil {
		s.session.close()
		s.session = nil
	}
}

// fail starts afresh after an error. It keeps nil.
func (s *Sink) fail(ctx context.Context, err error) error {
	if err != nil {
		_ = s.Close()
	}
	return explain(ctx, err)
}

// explain makes an error fit to be returned to the engine. It keeps nil.
func explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, bucket.ErrRefused), consumer.IsPermanent(err):
		// No event may be set aside, since none could be applied after its table's cursor has passed it.
		err = consumer.Fatal(err)
	case errors.Is(err, bucket.ErrNotFound):
		err = fmt.Errorf("%w; if that file is gone for good, drop its table from the catalog, and Walrill will load it again", err)
	case ctx.Err() != nil:
		err = ctx.Err()
	}
	return fmt.Errorf("iceberg: %w", err)
}

// halt returns an error that no retry cures.
func halt(format string, args ...any) error { return consumer.Fatal(fmt.Errorf(format, args...)) }
