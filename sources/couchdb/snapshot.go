package couchdb

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/couch"
	"github.com/walrill/walrill/internal/sourcekit"
)

// snapshot works on the current snapshot: to its end, or for one page if it
// is incremental.
//
// Its rows need not be of one moment, nor in order. The checkpoint's Seq was
// taken before them and stands still meanwhile, so each document that changes
// is sent again after them.
func (f *feed) snapshot(ctx context.Context) error {
	s := f.at.active()
	if mine, err := f.awaitTurn(ctx, s); !mine {
		return err
	}
	defer func() { <-f.turn }()
	if s.Listed == "" {
		if err := f.begin(ctx, s); err != nil {
			return err
		}
	}
	designs, err := countDesigns(ctx, f.client, f.db)
	if err != nil {
		return err
	}
	rows, total := s.Rows, f.info.Docs-designs
	f.showSnapshot(rows, total)

	r := f.newReader(s)
	r.emit = func(changes []event.Change, final bool) error {
		if !s.Attached { // whose last row cannot be told
			sourcekit.Chunk{
				Incremental: s.Incremental, StartsTable: rows == 0, EndsTable: final,
				FirstTable: !s.Incremental && f.tracker.firstRows(), LastTable: !s.Incremental && final && f.isLast(ctx),
			}.Mark(changes)
		}
		for i := range changes {
			changes[i].Place.Offset, changes[i].For = f.at.Seq.Count(), s.Consumer
		}
		changes[len(changes)-1].Place.Name = string(f.at.Seq)
		if err := f.commit(changes); err != nil {
			return err
		}
		rows += int64(len(changes))
		f.showSnapshot(rows, total)
		return nil
	}
	r.passed = func(l *listing) error {
		s.Listed, s.Rows = l.Next, s.Rows+l.docs
		if s.Whole {
			for _, w := range l.witnesses {
				f.at.Witnesses.add(couch.Row{ID: w.ID, Rev: w.Rev})
			}
		}
		if l.Last {
			f.log.Logger().Info("snapshot done", "database", f.db, "rows", s.Rows)
			return f.finish()
		}
		return f.save(nil)
	}
	err = r.read(ctx, s.Listed, s.Incremental)
	if !s.Whole && s.Selector != "" && couch.Status(err) == http.StatusBadRequest && !isLoss(err) {
		// A request is kept until it is done, so a bad one would stop the source for good.
		if err := f.log.Notify(ctx, event.Warning, fmt.Sprintf("the snapshot of database %q was dropped, because the server refuses its selector: %v", f.db, err)); err != nil {
			return err
		}
		return f.finish()
	}
	return err
}

// isLast reports whether no database that waits for its turn has a document.
func (f *feed) isLast(ctx context.Context) bool {
	return !slices.ContainsFunc(f.tracker.blockedBesides(f.db), func(db string) bool {
		info, err := f.client.Info(ctx, db) // its own feed reports an error
		designs, _ := countDesigns(ctx, f.client, db)
		return err == nil && info.Docs > designs || err != nil && !isMissing(err)
	})
}

// awaitTurn waits until no other database is being copied. An incremental
// snapshot soon gives up, to read its changes and try again.
func (f *feed) awaitTurn(ctx context.Context, s *snapshot) (bool, error) {
	var impatient <-chan time.Time
	if s.Incremental {
		impatient = time.After(min(f.config.PollTimeout, time.Second))
	}
	select {
	case f.turn <- struct{}{}:
		return true, nil
	case <-impatient:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// begin commits the start of s.
func (f *feed) begin(ctx context.Context, s *snapshot) error {
	if s.Whole {
		// The wait for a turn may have been long.
		if err := f.inspect(ctx); err != nil {
			return err
		}
		// A reload goes on from where the feed was, and so swallows no change.
		if !s.Truncate || f.at.Seq == "" {
			f.at.Seq = f.info.UpdateSeq
		}
	}
	// A mistyped selector must fail before the table is emptied.
	if err := trySelector(ctx, f.client, f.db, f.at.Selector, f.info.UpdateSeq); err != nil {
		return err
	}
	if err := f.infer(ctx); err != nil {
		return err
	}
	if s.Truncate {
		if err := f.dryRun(ctx, s); err != nil {
			return err
		}
	}
	changes := f.introduce(s.Consumer)
	if s.Truncate {
		reload := f.truncate()
		reload.Snapshot, reload.For = event.SnapshotReload, s.Consumer
		changes = append(changes, reload)
	}
	s.Listed = couch.Beginning
	return f.save(changes)
}

// introduce announces the database to a consumer or, if it is new, to all.
func (f *feed) introduce(consumer string) []event.Change {
	if !f.at.New && consumer == "" {
		return nil
	}
	created := sourcekit.Created(f.db, f.schema, nil)
	if !f.at.New {
		created.For = consumer
	}
	f.at.New = false
	return []event.Change{created}
}

// dryRun reads what s will, and logs nothing. Targets must not be emptied for
// a reload that an obstacle then stops, and only reading finds one.
func (f *feed) dryRun(ctx context.Context, s *snapshot) error {
	r := f.newReader(s)
	r.emit = func([]event.Change, bool) error { return nil }
	r.passed = func(*listing) error { return nil }
	return r.read(ctx, couch.Beginning, false)
}

func (f *feed) newReader(s *snapshot) *reader {
	return &reader{format: f.format(), config: &f.config, info: f.info, selector: allOf(f.at.Selector, s.Selector), attached: s.Attached}
}

func (f *feed) truncate() event.Change {
	return event.Change{Op: event.Truncate, Table: f.db, Schema: f.schema, Place: event.Place{Offset: f.at.Seq.Count(), Name: string(f.at.Seq)}}
}

// finish commits the end of the current snapshot.
func (f *feed) finish() error {
	var changes []event.Change
	if s := f.at.Snapshots[0]; s.Whole || s.Truncate {
		changes = append(changes, sourcekit.Loaded(f.db, f.schema, s.Consumer))
	}
	f.at.Snapshots = f.at.Snapshots[1:]
	if err := f.save(changes); err != nil {
		return err
	}
	f.tracker.update(f.db, func(s *feedStatus) {
		s.follow(&f.at)
		s.total = s.done
	})
	return nil
}

func (f *feed) showSnapshot(done, total int64) {
	f.tracker.update(f.db, func(s *feedStatus) {
		s.follow(&f.at)
		s.done, s.total, s.seq = done, total, f.at.Seq
	})
}

// trySelector asks the server whether it understands a selector.
func trySelector(ctx context.Context, client *couch.Client, db, selector string, end couch.Seq) error {
	if selector == "" {
		return nil
	}
	_, err := client.Changes(ctx, db, couch.Query{Since: end, Limit: 1, Selector: selector}, func(couch.Row) error { return nil })
	if err != nil {
		return fmt.Errorf("trying the selector: %w", err)
	}
	return nil
}
