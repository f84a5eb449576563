package sourcetest

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
)

// An origin says which write made a value, and in which transaction. Both
// count from 1.
type origin struct{ write, tx int }

// A workload writes to a database at random.
type workload struct {
	db     Database
	suite  Suite
	random *rand.Rand

	live    map[string][]int64 // the keys in each table
	origins map[string]origin  // by value
	last    origin
}

// transact applies n writes, or n inserts.
func (w *workload) transact(ctx context.Context, n int, insertOnly bool) error {
	w.last.tx++
	writes := make([]Write, n)
	for i := range writes {
		writes[i] = w.next(insertOnly)
	}
	if err := w.db.Apply(ctx, writes); err != nil {
		return fmt.Errorf("Apply(%v): %w", writes, err)
	}
	return nil
}

func (w *workload) next(insertOnly bool) Write {
	tables := w.db.Tables()
	write := Write{Table: tables[w.random.IntN(len(tables))]}
	w.last.write++
	value := fmt.Sprintf("v%d-%s", w.last.write, strings.Repeat("x", w.random.IntN(150)))
	w.origins[value] = w.last

	keys, roll := w.live[write.Table], w.random.IntN(10)
	if insertOnly || len(keys) == 0 || roll < 3 {
		id := w.freeKey(keys)
		w.live[write.Table] = append(keys, id)
		write.Op, write.ID, write.NewID, write.Value = event.Insert, id, id, value
		return write
	}
	i := w.random.IntN(len(keys))
	write.ID, write.NewID = keys[i], keys[i]
	if roll < 6 {
		write.Op, w.live[write.Table] = event.Delete, slices.Delete(keys, i, i+1)
		return write
	}
	if roll == 6 && w.suite.KeyChanges {
		keys[i] = w.freeKey(keys)
	}
	write.Op, write.NewID, write.Value = event.Update, keys[i], value
	return write
}

// freeKey draws from a small range, so that deleted keys come back and new
// ones fall on both sides of wherever a snapshot stands.
func (w *workload) freeKey(taken []int64) int64 {
	for {
		if id := 1 + w.random.Int64N(int64(2*max(len(taken), w.suite.Rows))); !slices.Contains(taken, id) {
			return id
		}
	}
}

// refresh reads the keys again, after somebody else has written.
func (w *workload) refresh(ctx context.Context) error {
	for _, table := range w.db.Tables() {
		rows, err := w.db.Dump(ctx, table)
		if err != nil {
			return fmt.Errorf("Dump(%s): %w", table, err)
		}
		w.live[table] = slices.Sorted(maps.Keys(rows))
	}
	return nil
}
