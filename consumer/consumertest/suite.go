package consumertest

import (
	"cmp"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

// A Suite describes a destination and what it promises.
type Suite struct {
	// Open makes an empty target. It is called once per subtest.
	Open func(t *testing.T) Target

	// ExactlyOnce promises that no event takes effect twice.
	ExactlyOnce bool
	// Atomic promises that no part of a transaction shows before the whole.
	Atomic bool
	// Fences promises that once a consumer has resumed, the one before it can
	// no longer change the target, though it is alive and has unflushed work.
	Fences bool
	// Order is the order that Target.Events keeps.
	Order Order

	// Tables names the tables: public.items and public.notes by default.
	Tables []string
	// KeylessTable, if set, names one more, which has no key and only inserts.
	// There a target that keeps rows shows its duplicates.
	KeylessTable string
	// Without leaves out the changes that the destination cannot take.
	Without Feature

	Transactions int           // per subtest; 40 by default
	Rounds       int           // seeds per scenario; 1 by default
	Seed         uint64        // the first seed
	Timeout      time.Duration // per subtest; two minutes by default
}

// A Target is one place that consumers write to. It needs New, and Events or
// Rows.
type Target struct {
	// New returns a consumer as a process that has just started would make it.
	// One that is an io.Closer is closed when the suite kills it, and at the
	// end, so Close must not flush.
	New func() consumer.Consumer

	// Events returns what a target that keeps the sequence holds, oldest first.
	// Each needs its Position. If its Op is set, its Op, Table, Key, Before
	// and After are compared too. [ParseJSON] reads the json format.
	Events func() ([]event.Event, error)
	// Rows returns what a target that keeps rows holds of a table, as JSON
	// objects in any order, and none if the table does not exist yet. Fields
	// besides id, name and n are ignored, and an absent one is NULL.
	Rows func(table string) ([][]byte, error)

	// Outage, if set, makes the target unreachable until restore is called. A
	// call to the consumer may be in flight.
	Outage func() (restore func())
}

// Order is the scope within which a target keeps events in the log's order.
type Order uint8

// The orders.
const (
	OrderTotal    Order = iota // all events
	OrderPerTable              // those of one table
	OrderPerKey                // those of one row
)

// Feature is a set of kinds of change.
type Feature uint8

// The features.
const (
	Truncates        Feature = 1 << iota
	KeyChanges               // updates with another key in Before
	UnchangedColumns         // updates that leave out name and list it in Unchanged
)

type scenario struct {
	name   string
	faults []fault
}

func (s Suite) scenarios() []scenario {
	all := []scenario{
		{"Deliver", nil},
		{"Kill", []fault{(*driver).kill}},
		{"Cancel", []fault{(*driver).cancel}},
		{"Handover", []fault{(*driver).handover}},
		{"Outage", []fault{(*driver).outage}},
	}
	if s.Fences {
		all = append(all, scenario{"Fence", []fault{(*driver).fence}})
	}
	mixed := scenario{name: "Mixed"}
	for _, sc := range all {
		mixed.faults = append(mixed.faults, sc.faults...)
	}
	return append(all, mixed)
}

// Run runs each scenario as a subtest. A failure comes with its seed and the
// calls that led to it.
func Run(t *testing.T, s Suite) {
	t.Helper()
	for _, sc := range s.scenarios() {
		for round := range uint64(max(s.Rounds, 1)) {
			t.Run(sc.name, func(t *testing.T) {
				target := s.Open(t)
				if target.New == nil || target.Events == nil && target.Rows == nil {
					t.Fatal("consumertest: a Target needs New, and Events or Rows")
				}
				if sc.name == "Outage" && target.Outage == nil {
					t.Skip("the Target has no Outage")
				}
				if err := s.play(t.Context(), target, sc, s.Seed+round); err != nil {
					t.Fatalf("seed %d: %v", s.Seed+round, err)
				}
			})
		}
	}
}

func (s Suite) withDefaults() Suite {
	if len(s.Tables) == 0 {
		s.Tables = []string{"public.items", "public.notes"}
	}
	s.Transactions = cmp.Or(s.Transactions, 40)
	s.Timeout = cmp.Or(s.Timeout, 2*time.Minute)
	return s
}
