package couchsink

import (
	"context"
	"errors"
	"net/http"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
)

// refuseLoop fails if events would go to the database that they came from.
// There a truncate would delete the originals, and a late event undo a write.
//
// One server has many addresses, so it compares the shard files, which are
// named in the seq that ends each of the source's commits.
func (s *Sink) refuseLoop(ctx context.Context, events []event.Event) error {
	for i := range events {
		e := &events[i]
		if s.cloned || e.Place.Name == "" || !isDocument(e) || s.apart[e.Table] {
			continue
		}
		db := s.database(e.Table)
		info, err := s.client.Info(ctx, db)
		if err != nil && couch.Status(err) != http.StatusNotFound {
			return inDatabase(db, err)
		}
		if info.UpdateSeq.SharesFile(couch.Seq(e.Place.Name)) {
			return inDatabase(db, consumer.Fatal(errors.New(
				"it would be copied onto itself; name another database or server, or set cloned=true if this one is a copy of the source's files")))
		}
		s.apart[e.Table] = true
	}
	return nil
}
