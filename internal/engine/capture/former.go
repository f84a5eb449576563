package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
)

// emptiedKey is the engine's key in a source's state for the tables that it has
// emptied, until the source has copied them or been asked to.
const emptiedKey = "\x00emptied"

// succeedFormer lets a source start under the name of one that was removed. Its
// first snapshot would land on top of the old rows in every copy, so those go
// first. Nothing says that it is the same database, so that takes consent.
func (s *session) succeedFormer(ctx context.Context) error {
	dir := s.hub.dir
	if !dir.Former(s.name) {
		return nil
	}
	consumers, err := metastore.Store(dir).Consumers()
	if err != nil {
		return err
	}
	// A source that cannot list its tables has to send truncates itself.
	scanner, lists := s.source.(sources.Scanner)
	if lists && slices.ContainsFunc(consumers, func(c metastore.Consumer) bool { return c.Resumes }) {
		if !s.MayReload() {
			return retry.Permanent(fmt.Errorf("%w: a source of this name was removed, and targets still have its rows", sources.ErrHistoryLost))
		}
		if err := s.truncateAll(ctx, scanner); err != nil {
			return err
		}
	}
	return dir.SetFormer(s.name, false)
}

// truncateAll durably empties the tables that the source selects.
func (s *session) truncateAll(ctx context.Context, scanner sources.Scanner) error {
	tables, err := scanner.Tables(ctx)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	var b sources.Batch
	names := map[string]bool{}
	for _, t := range tables {
		b.Changes, names[t.Name] = append(b.Changes, event.Change{Op: event.Truncate, Table: t.Name, Schema: t.Schema}), true
	}
	list, _ := json.Marshal(names) // plain data, which cannot fail
	end, err := (&tx{session: s, own: sources.State{emptiedKey: list}}).Commit(ctx, b)
	if err != nil {
		return err
	}
	return s.WaitDurable(ctx, end)
}

// emptied is those of the tables that this run has not begun to copy.
type emptied struct {
	watched atomic.Bool
	asked   atomic.Bool // for them, and the request may not have been taken on
	mu      sync.Mutex
	tables  map[string]bool
}

func (e *emptied) load(list []byte) { e.watched.Store(json.Unmarshal(list, &e.tables) == nil) }

func (e *emptied) see(changes []event.Change) {
	if !e.watched.Load() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for i := range changes {
		if c := &changes[i]; c.For == "" && (c.Op == event.Read || c.Op == event.Loaded) {
			delete(e.tables, c.Table)
		}
	}
}

// awaitsEmptied reports whether a source that says it has caught up may still owe
// the rows of emptied tables.
func (s *session) awaitsEmptied() bool {
	switch e := &s.emptied; {
	case s.refillEmptied():
		e.asked.Store(true)
	case !e.asked.Load():
		return false
	case s.requests.allHandled():
		e.asked.Store(false)
		s.askAgain() // for a mark that is later than that
	}
	return true
}

// refillEmptied is for a source that has caught up. If it has left emptied tables
// uncopied, as under snapshot=never, it is asked for them and true is reported.
func (s *session) refillEmptied() (asked bool) {
	e := &s.emptied
	if !e.watched.Load() || s.snapshot().Phase == sources.PhaseSnapshot || !e.watched.Swap(false) {
		return false
	}
	e.mu.Lock()
	request := sources.Request{Tables: slices.Sorted(maps.Keys(e.tables))}
	e.mu.Unlock()
	var err error
	if len(request.Tables) > 0 {
		err = s.hub.Request(s.name, request)
		asked = err == nil
	}
	if errors.Is(err, ErrSnapshotRefused) {
		err = s.Notify(s.ctx, event.Warning, fmt.Sprintf("the tables %q were emptied at every target, and this source has sent no rows of them", request.Tables))
	}
	if err == nil {
		_, err = (&tx{session: s, own: sources.State{emptiedKey: nil}}).Commit(s.ctx, sources.Batch{})
	}
	e.watched.Store(err != nil) // for the next time that it has caught up
	return asked
}
