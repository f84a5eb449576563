package couchsink

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/internal/tablemap"
)

// Two tables that shared a range of ids would overwrite each other, and one's
// truncate would delete the other's documents. So each range has an owner:
//
//	_local/walrill-owner          a whole database: one table's documents, or rows
//	_local/walrill-owner-TABLE:   in a database of rows, the ids with that prefix
const ownerID = "walrill-owner"

// An owner is whose a range of ids is. The zero value is nobody.
type owner struct {
	Rows   bool   `json:"rows,omitempty"` // its ranges have owners of their own
	Log    string `json:"log,omitempty"`  // empty for a host's table, which hosts may share
	Source string `json:"source,omitempty"`
	Table  string `json:"table,omitempty"`
}

func (o owner) String() string {
	if o.Rows {
		return "rows of tables"
	}
	return tablemap.Describe(o.Source, o.Table)
}

// An ownerDoc is an owner, and where its consumer keeps its cursor.
type ownerDoc struct {
	owner
	Consumer       string `json:"consumer"`
	CursorDatabase string `json:"cursor_database"`
}

// A localDoc is the address of a _local document.
type localDoc struct{ db, id string }

// claim makes sure that r's database exists, and that its ids are for e's table.
func (s *Sink) claim(ctx context.Context, r route, e *event.Event) error {
	if e.Op == event.Truncate {
		// A _local document has no revisions, so of two first claims at one
		// moment both may have passed. The loser must not delete anything.
		clear(s.owners)
	}
	want := owner{Source: e.Source, Table: e.Table}
	if e.Source != "" {
		want.Log = e.History.Log()
	}
	if r.prefix == "" {
		return s.own(ctx, localDoc{r.db, ownerID}, want)
	}
	if err := s.own(ctx, localDoc{r.db, ownerID}, owner{Rows: true}); err != nil {
		return err
	}
	return s.own(ctx, localDoc{r.db, ownerID + "-" + r.prefix}, want)
}

func (s *Sink) own(ctx context.Context, at localDoc, want owner) error {
	if has, known := s.owners[at]; known && has == want {
		s.filled[at.db] = true
		return nil
	}
	var has ownerDoc
	if err := s.client.GetLocal(ctx, at.db, at.id, &has); err != nil {
		return err
	}
	if has.owner != want || has.Consumer == "" {
		if err := s.refuseOther(ctx, at, has, want); err != nil {
			return err
		}
		if err := s.putOwner(ctx, at, ownerDoc{want, s.name, s.cursorDB}); err != nil {
			return err
		}
	}
	s.owners[at], s.filled[at.db] = want, true
	return nil
}

// refuseOther fails unless want may take the place of has. The same table and
// source in a new data directory may, once the old one's cursor is gone.
func (s *Sink) refuseOther(ctx context.Context, at localDoc, has ownerDoc, want owner) error {
	if has.Consumer == "" {
		return nil
	}
	const remedy = "give each a database of its own, or delete the document"
	if want.Log = has.Log; has.owner != want {
		return consumer.Fatal(fmt.Errorf("it holds %s, and cannot also hold %s; %s _local/%s to hand it over", has.owner, want, remedy, at.id))
	}
	var theirs cursorDoc
	if err := s.client.GetLocal(ctx, has.CursorDatabase, cursorID(has.Consumer), &theirs); err != nil {
		return fmt.Errorf("reading the cursor of its owner, in %q: %w", has.CursorDatabase, err)
	}
	if history, _, err := theirs.Cursor.Split(); err == nil && history.Log() == has.Log {
		return consumer.Fatal(fmt.Errorf("it holds %s from another data directory, and cannot also hold this one's; %s _local/%s in %q to hand it over",
			has.owner, remedy, cursorID(has.Consumer), has.CursorDatabase))
	}
	return nil
}

// putOwner creates the database if need be.
func (s *Sink) putOwner(ctx context.Context, at localDoc, doc ownerDoc) error {
	err := s.client.PutLocal(ctx, at.db, at.id, doc)
	if couch.Status(err) != http.StatusNotFound {
		return err
	}
	if s.filled[at.db] {
		return consumer.Fatal(errors.New("it was deleted, and the changes to come would not bring its documents back; create it, then ask for a snapshot of its tables"))
	}
	if err := s.create(ctx, at.db); err != nil {
		return err
	}
	return s.client.PutLocal(ctx, at.db, at.id, doc)
}
