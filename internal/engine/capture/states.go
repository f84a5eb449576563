package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// states is every source's state.
type states struct {
	log *wal.Log
	db  *metastore.StateDB

	// mu is held around the append of a frame that changes a state, so that the
	// order here is the log's, and a checkpoint misses no frame before it.
	mu      sync.Mutex
	current metastore.States
	// A change waits in unsynced until its frame is durable, and is then folded into
	// unsaved, where a nil value deletes. So only the last sync's worth is kept apart.
	unsynced []stateChange
	encoded  []byte // theirs, end to end
	unsaved  metastore.States

	saving sync.Mutex
	failed metastore.States // what the last checkpoint could not save
	saved  atomic.Uint64
}

type stateChange struct {
	source string
	end    uint64 // of its frame
	size   int
}

func openStates(log *wal.Log, dir datadir.Dir) (*states, error) {
	db, current, saved, err := metastore.Store(dir).OpenStates()
	if err != nil {
		return nil, err
	}
	s := &states{log: log, db: db, current: current, unsaved: metastore.States{}, failed: metastore.States{}}
	s.saved.Store(uint64(saved))
	if err = s.catchUp(); err == nil {
		err = s.checkpoint()
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return s, nil
}

// catchUp applies the frames after the checkpoint.
func (s *states) catchUp() error {
	const mismatch = "%w: sources/state.db does not match the log (%w); restore the whole directory from one copy"
	if saved, end := s.saved.Load(), s.log.Written(); saved > end {
		return fmt.Errorf(mismatch, format.ErrCorrupt, fmt.Errorf("it is at position %d, and the log ends at %d", saved, end))
	}
	r := s.log.Reader(s.saved.Load())
	defer r.Close()
	var d record.Decoder
	for {
		span, err := r.Read(1 << 20)
		if errors.Is(err, wal.ErrTrimmed) {
			return fmt.Errorf(mismatch, format.ErrCorrupt, err)
		}
		if err != nil || span.Empty() {
			return err
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			if _, err = d.Open(payload, span.Start, r); err == nil {
				err = s.apply(d.Header.Source, d.Header.State, end)
			}
			if err != nil {
				return err
			}
			span.Skip(end)
		}
	}
}

// commit runs write, which appends a frame with this change of state.
func (s *states) commit(source string, change []byte, write func() (uint64, error)) (uint64, error) {
	if len(change) == 0 {
		return write()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	end, err := write()
	if err != nil {
		return 0, err
	}
	return end, s.apply(source, change, end)
}

func (s *states) apply(source string, change []byte, end uint64) error {
	if len(change) == 0 {
		return nil
	}
	state := stateIn(s.current, source)
	err := record.WalkState(change, func(key, value []byte) {
		if value == nil {
			delete(state, string(key))
		} else {
			put(state, key, value)
		}
	})
	if err == nil {
		s.unsynced, s.encoded = append(s.unsynced, stateChange{source, end, len(change)}), append(s.encoded, change...)
		s.fold(s.log.Durable())
	}
	return err
}

// fold moves the changes up to a position from unsynced to unsaved.
func (s *states) fold(durable uint64) {
	n, at := 0, 0
	for ; n < len(s.unsynced) && s.unsynced[n].end <= durable; n++ {
		c := s.unsynced[n]
		state := stateIn(s.unsaved, c.source)
		_ = record.WalkState(s.encoded[at:at+c.size], func(key, value []byte) { put(state, key, value) }) // apply has read it
		at += c.size
	}
	s.unsynced, s.encoded = slices.Delete(s.unsynced, 0, n), slices.Delete(s.encoded, 0, at)
}

func stateIn(all metastore.States, source string) map[string][]byte {
	if all[source] == nil {
		all[source] = map[string][]byte{}
	}
	return all[source]
}

// put copies a value, over the old one if it can: a position comes with every commit.
func put(state map[string][]byte, key, value []byte) {
	if old := state[string(key)]; len(old) == len(value) && len(value) > 0 {
		copy(old, value)
	} else {
		state[string(key)] = bytes.Clone(value)
	}
}

// of returns a copy of a source's state.
func (s *states) of(source string) map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := make(map[string][]byte, len(s.current[source]))
	for key, value := range s.current[source] {
		state[key] = bytes.Clone(value)
	}
	return state
}

// get returns a copy of one value of a source's state.
func (s *states) get(source, key string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.current[source][key])
}

// drop forgets a source that is not running. The checkpoint first goes past
// its last frame, or the next Open would apply that again.
func (s *states) drop(ctx context.Context, source string) error {
	if err := s.log.WaitDurable(ctx, s.log.Written()); err != nil {
		return err
	}
	if err := s.checkpoint(); err != nil {
		return err
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := s.db.Save(metastore.States{source: nil}, event.Position(s.saved.Load())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.current, source)
	return nil
}

// checkpoint saves the states as of the durable position.
func (s *states) checkpoint() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	durable := s.log.Durable()
	if s.fold(durable); len(s.unsynced) == 0 {
		s.unsynced, s.encoded = nil, nil // which a burst may have made large
	}
	changes := s.failed
	for source, state := range s.unsaved {
		maps.Copy(stateIn(changes, source), state)
	}
	clear(s.unsaved)
	s.mu.Unlock()
	if durable == s.saved.Load() {
		return nil
	}
	if err := s.db.Save(changes, event.Position(durable)); err != nil {
		return err
	}
	clear(changes)
	s.saved.Store(durable)
	return nil
}
