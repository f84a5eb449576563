package couchsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/sources"
)

// A Sink is a [consumer.Consumer] and a [consumer.Resumer].
type Sink struct {
	endpoint *couch.Endpoint
	cursorDB string
	cursorID string
	cloned   bool
	invalid  error

	client *couch.Client
	owners map[string]owner // of the databases that are known to exist
	filled map[string]bool  // the databases that have had documents from this consumer
	apart  map[string]bool  // the tables that were found not to be their own target
}

// A cursorDoc is the document _local/walrill-cursor-NAME.
type cursorDoc struct {
	Cursor event.Cursor `json:"cursor"`
	// Databases are those that the cursor speaks for.
	Databases []string `json:"databases,omitempty"`
}

// New returns a sink. It does no I/O; a bad Config is reported by every method.
func New(config Config) *Sink {
	s := &Sink{cursorID: "walrill-cursor-" + config.Name, owners: map[string]owner{}, filled: map[string]bool{}, apart: map[string]bool{}}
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
	if err != nil {
		return fmt.Errorf("couchdb destination %s: %w", s.endpoint.Server(), err)
	}
	return nil
}

// Resume returns the stored cursor.
func (s *Sink) Resume(ctx context.Context) (event.Cursor, error) {
	var stored cursorDoc
	err := s.do(func() error {
		return inDatabase(s.cursorDB, s.client.GetLocal(ctx, s.cursorDB, s.cursorID, &stored))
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
	if err := s.claim(ctx, r.db, r.owner); err != nil {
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
	err := s.client.PutLocal(ctx, s.cursorDB, s.cursorID, doc)
	// A database that has held our documents and is gone has lost them, so it
	// is not quietly made again.
	if _, ours := s.owners[s.cursorDB]; couch.Status(err) == http.StatusNotFound && !ours {
		if err = s.create(ctx, s.cursorDB); err == nil {
			err = s.client.PutLocal(ctx, s.cursorDB, s.cursorID, doc)
		}
	}
	return inDatabase(s.cursorDB, err)
}

// An owner is the document _local/walrill-owner. It keeps two tables whose ids
// could clash out of one database, where each would overwrite the other.
type owner struct {
	Holds string `json:"holds"`
}

const ownerID = "walrill-owner"

// claim makes sure that db exists and is for want.
func (s *Sink) claim(ctx context.Context, db string, want owner) error {
	has, known := s.owners[db]
	if !known {
		if err := s.client.GetLocal(ctx, db, ownerID, &has); err != nil {
			return err
		}
		if has == (owner{}) {
			has = want
			err := s.client.PutLocal(ctx, db, ownerID, has)
			if couch.Status(err) == http.StatusNotFound {
				if s.filled[db] {
					return consumer.Permanent(errors.New("it was deleted, and the changes to come would not bring its documents back; create it, then ask for a snapshot of its tables"))
				}
				if err = s.create(ctx, db); err == nil {
					err = s.client.PutLocal(ctx, db, ownerID, has)
				}
			}
			if err != nil {
				return err
			}
		}
		s.owners[db] = has
	}
	if has != want {
		delete(s.owners, db)
		return consumer.Permanent(fmt.Errorf("it holds %s, and cannot also hold %s; give each its own database (a URL with none does), or delete the document _local/%s to hand it over",
			has.Holds, want.Holds, ownerID))
	}
	s.filled[db] = true
	return nil
}

func (s *Sink) create(ctx context.Context, db string) error {
	if err := s.client.Create(ctx, db); err != nil {
		return fmt.Errorf("creating it, which only an admin may: %w", err)
	}
	return nil
}

// Check tests the login and the access. It writes nothing.
func (s *Sink) Check(ctx context.Context) (report sources.Report, err error) {
	note := func(severity sources.Severity, text, remedy string) {
		report.Findings = append(report.Findings, sources.Finding{Severity: severity, Text: text, Remedy: remedy})
	}
	err = s.do(func() error {
		server, err := s.client.Server(ctx)
		if err != nil {
			return err
		}
		note(sources.OK, fmt.Sprintf("connected to CouchDB %s at %s", server.Version, s.endpoint.Server()), "")
		db := s.endpoint.Database
		if db == "" {
			db = s.cursorDB
		}
		switch _, err := s.client.Info(ctx, db); {
		case err == nil:
			note(sources.OK, fmt.Sprintf("database %q is open to this user", db), "")
		case couch.Status(err) == http.StatusForbidden:
			note(sources.Problem, inDatabase(db, err).Error(), "")
		case couch.Status(err) != http.StatusNotFound:
			return inDatabase(db, err)
		default:
			// Listing the databases is for admins, as creating one is.
			if _, err := s.client.Databases(ctx); consumer.IsPermanent(err) {
				note(sources.Problem, fmt.Sprintf("database %q does not exist, and this user cannot create it", db), "create it, or log in as an admin")
			} else if err != nil {
				return err
			} else {
				note(sources.OK, fmt.Sprintf("database %q will be created", db), "")
			}
		}
		return nil
	})
	return report, err
}

// Close drops the connections.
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
