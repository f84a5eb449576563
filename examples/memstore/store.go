package main

import (
	"context"
	"maps"
	"strconv"
	"sync"

	"github.com/walrill/walrill"
)

// A store lives in memory and uses the log as its own write-ahead log.
type store struct {
	eng  *walrill.Engine
	path string // of its snapshot

	mu sync.Mutex
	image
}

// openStore loads the last snapshot, and replays the log after it.
func openStore(ctx context.Context, eng *walrill.Engine, path string) (*store, error) {
	snapshot, _, err := loadImage(path)
	if err != nil {
		return nil, err
	}
	// The cursor keeps what the snapshot lacks, whatever other consumers do.
	if err := eng.SetCursor("store", snapshot.Position); err != nil {
		return nil, err
	}
	s := &store{eng: eng, path: path, image: snapshot}
	for e, err := range eng.Replay(ctx, snapshot.Position) {
		if err == nil {
			err = s.apply(e.Change, e.Position)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// add logs the change first, and only then applies it.
func (s *store) add(ctx context.Context, counter string, amount int) error {
	change := walrill.Change{Op: walrill.Update, Table: "counters", Key: []byte(counter), After: []byte(strconv.Itoa(amount))}
	s.mu.Lock()
	defer s.mu.Unlock()
	position, err := s.eng.Append(ctx, change)
	if err != nil {
		return err
	}
	return s.apply(change, position)
}

// export saves a copy of the store at path, and puts the named cursor there.
// The store's own cursor keeps the log after the copy in between.
func (s *store) export(ctx context.Context, path, cursor string) error {
	s.mu.Lock()
	m := image{s.Position, maps.Clone(s.Counters)}
	s.mu.Unlock()
	// Under LogOnly, the copy must not hold what a power cut takes from the log.
	if err := s.eng.Sync(ctx); err != nil {
		return err
	}
	if err := m.save(path); err != nil {
		return err
	}
	return s.eng.SetCursor(cursor, m.Position)
}

// snapshot lets the log before it go.
func (s *store) snapshot(ctx context.Context) error { return s.export(ctx, s.path, "store") }
