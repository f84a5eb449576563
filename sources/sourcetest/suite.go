package sourcetest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// A Database is a set of tables, empty at first, that one history has to
// itself. Each has an integer key "id" and a text column "v" for up to 200
// bytes. Its methods are called from one goroutine, and must not connect
// through the address given to URL.
type Database interface {
	// Tables returns the tables' names as events carry them.
	Tables() []string
	// Apply commits the writes in order, as one transaction if it can.
	Apply(ctx context.Context, writes []Write) error
	// Dump returns a table's v by id.
	Dump(ctx context.Context, table string) (map[int64]string, error)
	// Addr returns the server's host:port, or "" if there is no network.
	Addr() string
	// URL returns what Suite.NewSource needs to capture the tables by way of
	// addr. Chunks of a few rows let more faults strike inside the snapshot.
	URL(addr string) string
}

// A Disturber is a Database with faults of its own, such as a truncate or a
// restart. The suite calls Disturb now and then, between writes.
type Disturber interface {
	// Disturb may change rows, but gives no key a value that it had before.
	Disturb(ctx context.Context, random *rand.Rand) error
}

// A Write changes one row. An Insert's row is absent, and any other's present.
type Write struct {
	Op    event.Op // Insert, Update or Delete
	Table string
	ID    int64  // the row's key before the write; an Insert's new key
	NewID int64  // its key afterwards, which differs only with Suite.KeyChanges
	Value string // the new v: letters, digits and dashes, never used before
}

// A Suite says how to test one source. Open and NewSource are required.
type Suite struct {
	// Open makes a history's database, and removes it with t.Cleanup.
	Open func(t *testing.T) Database
	// NewSource makes a source, once for each life of its host.
	NewSource func(url string) sources.Source

	KeyColumn    string // the key's name in events, "id" if empty; a number or its digits as a string
	Transactions bool   // Apply is atomic, and the source must keep it so
	KeyChanges   bool   // an Update may change the key
	Repeats      bool   // the database may send a change again; only the result counts
	// Requests are snapshot requests to make at random moments.
	Requests []sources.Request

	// Kill runs each life in a process of its own and ends it with SIGKILL.
	// TestMain must call [Child]. Otherwise a life is an engine in this
	// process, which is much cheaper.
	Kill bool

	Seed      uint64 // of the first history; the others count up from it
	Histories int    // 3 if zero
	Lives     int    // deaths in a history; 6 if zero
	Steps     int    // the most writes and faults in a life; 20 if zero
	Rows      int    // rows written before the first life; 60 if zero
}

// Run plays the histories, and stops at the first that fails.
func (s Suite) Run(t *testing.T) {
	t.Helper()
	if s.Open == nil || s.NewSource == nil {
		t.Fatal("sourcetest: a Suite needs Open and NewSource")
	}
	s.KeyColumn = cmp.Or(s.KeyColumn, "id")
	s.Lives, s.Steps, s.Rows = cmp.Or(s.Lives, 6), cmp.Or(s.Steps, 20), cmp.Or(s.Rows, 60)
	var total tally
	for i := range cmp.Or(s.Histories, 3) {
		seed := s.Seed + uint64(i)
		passed := t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			if err := play(t, s, seed, &total); err != nil {
				t.Fatal(err)
			}
		})
		if !passed {
			return
		}
	}
	t.Logf("%d writes, %d comparisons, %d cuts, %d deaths (%d in a snapshot)",
		total.writes, total.comparisons, total.cuts, total.deaths, total.snapshotDeaths)
}

// A tally counts what the histories did.
type tally struct{ writes, comparisons, cuts, deaths, snapshotDeaths int }
