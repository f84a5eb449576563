package main

import (
	"context"

	"github.com/walrill/walrill"
)

// A replica is a consumer that joins late, when the log's beginning is gone.
// It is filled from the store, and follows the log from there.
type replica struct {
	path string
	image
}

func openReplica(ctx context.Context, from *store, path string) (*replica, error) {
	m, found, err := loadImage(path)
	if err == nil && !found {
		if err = from.export(ctx, path, "replica"); err == nil {
			m, _, err = loadImage(path)
		}
	}
	if err != nil {
		return nil, err
	}
	// Again on every start, in case the last was killed before it made the cursor.
	return &replica{path, m}, from.eng.SetCursor("replica", m.Position)
}

// OnEvents may see events again after a failed Flush, which apply ignores.
func (r *replica) OnEvents(_ context.Context, events []walrill.Event) error {
	for _, e := range events {
		if err := r.apply(e.Change, e.Position); err != nil {
			return walrill.Permanent(err)
		}
	}
	return nil
}

// Flush is what lets the cursor move.
func (r *replica) Flush(context.Context) error { return r.save(r.path) }
