package icebergsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

// hurry is the time left to a flush below which it does no upkeep, as at a stop.
const hurry = 10 * time.Second

// An upkeep is what outlasts a session, since a failure to tend a table ends that.
type upkeep struct {
	failed map[string]string // the last error, by the table's UUID
	round  time.Time         // when all tables were last looked at
}

// tend follows a flush. It takes one table at a time, which bounds its memory. It reports
// whether the session may go on.
func (s *session) tend(ctx context.Context) (sound bool) {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < hurry || s.inventory.ice == nil {
		return true
	}
	sound = true
	failed := map[string]string{}
	note := func(id string, name catalog.Name, err error) {
		if err == nil {
			return
		}
		if sound = false; ctx.Err() == nil {
			failed[id] = err.Error()
			s.Logger.Warn("all changes are committed, but the upkeep of a table failed; it will be tried again", "table", name.String(), "error", err)
		}
	}
	all := time.Since(s.upkeep.round) >= s.CommitInterval
	if all {
		s.upkeep.round = time.Now()
	}
	for _, t := range s.tables {
		cause, again := s.upkeep.failed[t.UUID]
		switch {
		case t.ice == nil || t.loss != "" && !t.Dropped:
		case t.untended || all && (again || t.state.Hiding):
			note(t.UUID, t.Name, t.tend(ctx))
		case all:
			note(t.UUID, t.Name, t.rest(ctx))
		case again:
			failed[t.UUID] = cause
		}
	}
	s.forgetGone()
	var err error
	if all && sound {
		err = s.settleNames(ctx)
	}
	if err == nil {
		err = s.inventory.ice.Sweep(ctx)
	}
	note(s.inventory.ice.ID(), s.inventoryName(), err)
	s.upkeep.failed = failed
	s.report(ctx)
	return sound
}

// tend compacts, and deletes the files and indexes that nothing needs.
func (t *table) tend(ctx context.Context) error {
	if t.untended = false; t.Hold != nil {
		return nil
	}
	if t.content == nil {
		if err := t.begin(ctx); err != nil {
			return fmt.Errorf("reading it: %w", err)
		}
	}
	files := t.content.Untidy()
	if t.state.Hiding {
		files = slices.Clone(t.content.Files)
	}
	if len(files) > 0 || t.state.Hiding {
		if err := t.compact(ctx, files); err != nil {
			return fmt.Errorf("compacting it: %w", err)
		}
	}
	t.begun, t.untended = false, false
	keep := map[string]bool{}
	for _, f := range t.content.Files {
		keep[t.indexName(f)] = true
	}
	maps.DeleteFunc(t.indexes, func(name string, _ *keyindex.Index) bool { return !keep[name] })
	if err := t.indexDir().Prune(keep); err != nil {
		return err
	}
	if err := t.ice.Sweep(ctx); err != nil {
		return err
	}
	return t.rest(ctx)
}

// rest is the upkeep that a table needs even with no commit.
func (t *table) rest(ctx context.Context) error {
	if t.Dropped {
		t.discard()
		if err := os.RemoveAll(string(t.indexDir())); err != nil {
			return err
		}
		if _, err := t.ice.Refresh(ctx); errors.Is(err, catalog.ErrNoTable) { // as status advises
			t.ice = nil
			return nil
		} else if err != nil {
			return err
		}
	}
	return t.ice.Rest(ctx, t.settings.SnapshotRetention)
}

func (t *table) compact(ctx context.Context, files []*icetable.DataFile) error {
	l := t.currentLayout()
	err := l.scan(ctx, t.ice, files, func() error {
		if len(l.Key) == 0 {
			return t.writeRow(ctx, keyindex.Key{})
		}
		return t.writeRow(ctx, l.keyOfWhole())
	})
	if err != nil {
		return err
	}
	t.content.Remove(files)
	t.state.Hiding = false
	return t.commitFiles(ctx, true)
}
