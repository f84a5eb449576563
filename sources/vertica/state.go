package vertica

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/internal/verticadb"
	"github.com/walrill/walrill/sources"
)

// The keys of the source's state.
const (
	startedKey  = "started" // the first run has pinned its tables
	tablePrefix = "table/"  // then a table's folded name; the value is its position
)

type stage string

const (
	unseen    stage = ""
	outdated  stage = "outdated"  // must be emptied and copied again
	copying   stage = "copying"   // Epoch is pinned; the log holds the rows before Next
	following stage = "following" // the log holds the table as of Epoch
)

// A position says what the log holds of one table.
type position struct {
	Stage stage `json:"stage"`
	Shape shape `json:"shape"`
	Epoch int64 `json:"epoch"`

	// The table's totals at Epoch.
	Rows     int64  `json:"rows"`
	Versions uint64 `json:"versions"`
	Content  uint64 `json:"content"`

	Next    bookmark `json:"next,omitzero"`
	Reread  reread   `json:"reread,omitzero"`
	Missing bool     `json:"missing,omitempty"` // the table has gone, and consumers were told
}

func (p position) versions() tally { return tally{p.Rows, p.Versions} }
func (p position) content() tally  { return tally{p.Rows, p.Content} }

// A bookmark is how far a snapshot has come.
type bookmark struct {
	Ranges []string `json:"ranges,omitempty"` // the conditions of those not finished
	Bucket int64    `json:"bucket,omitempty"` // within the first of them
	Rows   int64    `json:"rows,omitempty"`   // sent so far
}

// positions are keyed by a table's folded name.
type positions map[string]position

func (t *table) id() string { return verticadb.Fold(t.name) }

func loadPositions(state sources.State) (positions, error) {
	all := positions{}
	for key, value := range state {
		if name, ok := strings.CutPrefix(key, tablePrefix); ok {
			var p position
			if err := json.Unmarshal(value, &p); err != nil {
				return nil, sources.Permanent(fmt.Errorf("the saved position of table %s is not this source's: %w", name, err))
			}
			all[name] = p
		}
	}
	return all, nil
}

// A committer is a sources.Log or a sources.Tx.
type committer interface {
	Commit(context.Context, sources.Batch) (event.Position, error)
}

// save commits b together with the positions that have moved.
func (r *run) save(ctx context.Context, to committer, moved positions, b sources.Batch) error {
	b.Put = sourcekit.Merge(b.Put, nil)
	for name, p := range moved {
		b.Put[tablePrefix+name], _ = json.Marshal(p) // plain data cannot fail
	}
	if _, err := to.Commit(ctx, b); err != nil {
		return err
	}
	for name, p := range moved {
		r.positions[name] = p
	}
	return nil
}
