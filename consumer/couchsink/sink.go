package couchsink

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
)

// A Sink is a [consumer.Consumer] and a [consumer.Resumer]. It is for one
// goroutine at a time.
type Sink struct {
	endpoint *couch.Endpoint
	cursorDB string
	name     string
	cloned   bool
	invalid  error

	client *couch.Client
	owners map[localDoc]owner // as last read or written
	filled map[string]bool    // the databases that have had documents from this consumer
	apart  map[string]bool    // the tables that were found not to be their own target
	stored bool               // this sink has written a cursor
}

// A cursorDoc is the document _local/walrill-cursor-NAME.
type cursorDoc struct {
	Cursor event.Cursor `json:"cursor"`
	// Databases are those that the cursor speaks for.
	Databases []string `json:"databases,omitempty"`
}

func cursorID(consumer string) string { return "walrill-cursor-" + consumer }

// New returns a sink. It does no I/O; a bad Config is reported by every method.
func New(config Config) *Sink {
	s := &Sink{name: config.Name, owners: map[localDoc]owner{}, filled: map[string]bool{}, apart: map[string]bool{}}
	s.endpoint, s.invalid = config.resolve()
	s.cursorDB, s.cloned = config.CursorDatabase, config.Cloned
	return s
}

// do runs work with the client open, and names the server in its error.
func (s *Sink) do(work func() error) (err error) {
	if s.invalid != nil {
		return s.invalid
	}
	if s.client == nil {
		s.client, err = s.endpoint.Open()
	}
	if err == nil {
		err = work()
	}
	if status := couch.Status(err); status == http.StatusUnauthorized || status == http.StatusForbidden {
		err = consumer.Fatal(err) // no event is to blame
	}
	if err != nil {
		return fmt.Errorf("couchdb destination %s: %w", s.endpoint.Server(), err)
	}
	return nil
}

// Resume returns the stored cursor.
func (s *Sink) Resume(ctx context.Context) (event.Cursor, error) {
	var stored cursorDoc
	err := s.do(func() error {
		return inDatabase(s.cursorDB, s.client.GetLocal(ctx, s.cursorDB, cursorID(s.name), &stored))
	})
	if err == nil {
		clear(s.filled)
		for _, db := range stored.Databases {
			s.filled[db] = true
		}
	}
	return stored.Cursor, err
}

// OnEvents writes the documents, and then the cursor.
func (s *Sink) OnEvents(ctx context.Context, events []event.Event) error {
	return s.do(func() error {
		if err := s.refuseLoop(ctx, events); err != nil {
			return err
		}
		var p plan
		for i := range events {
			if err := s.take(ctx, &p, &events[i]); err != nil {
				return err
			}
		}
		return s.commit(ctx, &p)
	})
}

// take adds e to p, or applies it if it cannot wait.
func (s *Sink) take(ctx context.Context, p *plan, e *event.Event) error {
	r, err := s.route(e)
	if err != nil {
		return consumer.Permanent(fmt.Errorf("%s on %q at position %d: %w", e.Op, e.Table, e.Position, err))
	}
	if err := s.claim(ctx, r, e); err != nil {
		return inDatabase(r.db, err)
	}
	switch {
	case e.Op == event.Truncate:
		if err := s.commit(ctx, p); err != nil {
			return err
		}
		p.cursor = e.Cursor()
		return inDatabase(r.db, s.truncate(ctx, r.db, r.prefix))
	case r.oldID != "" && r.edit.keeps():
		// The new document takes values from the old. Done again after a
		// later event has reused the old id, it would take the wrong ones, so
		// it stands between two cursors.
		if err := s.commit(ctx, p); err != nil {
			return err
		}
		if err := s.move(ctx, r); err != nil {
			return inDatabase(r.db, err)
		}
		p.cursor = e.Cursor()
		return s.commit(ctx, p)
	case r.oldID != "":
		p.add(r.db, r.oldID, edit{delete: true})
	}
	p.add(r.db, r.id, r.edit)
	p.cursor = e.Cursor()
	return nil
}

// commit carries out p and empties it.
func (s *Sink) commit(ctx context.Context, p *plan) error {
	if p.cursor == "" {
		return nil
	}
	for db, edits := range p.edits {
		if err := s.write(ctx, db, edits); err != nil {
			return inDatabase(db, err)
		}
	}
	doc := cursorDoc{p.cursor, slices.Sorted(maps.Keys(s.filled))}
	*p = plan{}
	err := s.client.PutLocal(ctx, s.cursorDB, cursorID(s.name), doc)
	// A database that has held our documents and is gone has lost them, so it
	// is not quietly made again.
	if couch.Status(err) == http.StatusNotFound && !s.filled[s.cursorDB] {
		if err = s.create(ctx, s.cursorDB); err == nil {
			err = s.client.PutLocal(ctx, s.cursorDB, cursorID(s.name), doc)
		}
	}
	if err == nil && !s.stored {
		// Without a cursor this log looked abandoned, and another may have taken its place.
		s.stored = true
		clear(s.owners)
	}
	return inDatabase(s.cursorDB, err)
}

func (s *Sink) create(ctx context.Context, db string) error {
	if err := s.client.Create(ctx, db); err != nil {
		return fmt.Errorf("creating it, which only an admin may: %w", err)
	}
	return nil
}

// Close drops the connections. The sink can be used again.
func (s *Sink) Close() error {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
	return nil
}

func inDatabase(db string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %q: %w", db, err)
}
