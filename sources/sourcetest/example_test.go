package sourcetest_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/sourcetest"
)

// An outbox is a database of one table, which lists its changes.
type outbox struct {
	mu      sync.Mutex
	rows    map[int64]string
	changes []event.Change
}

func (*outbox) Tables() []string  { return []string{"t"} }
func (*outbox) Addr() string      { return "" }
func (*outbox) URL(string) string { return "" }

func (o *outbox) Dump(context.Context, string) (map[int64]string, error) {
	return maps.Clone(o.rows), nil
}

func (o *outbox) Apply(_ context.Context, writes []sourcetest.Write) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range writes {
		c := event.Change{Op: w.Op, Table: w.Table, Key: fmt.Appendf(nil, `{"id":%d}`, w.ID)}
		if delete(o.rows, w.ID); w.Op != event.Delete {
			o.rows[w.ID], c.After = w.Value, fmt.Appendf(nil, `{"id":%d,"v":%q}`, w.ID, w.Value)
		}
		o.changes = append(o.changes, c)
	}
	return nil
}

// Run is the source under test.
func (o *outbox) Run(ctx context.Context, log sources.Log) error {
	for {
		sent, err := strconv.Atoi(cmp.Or(string(log.State()["sent"]), "0"))
		if err != nil {
			return sources.Permanent(err)
		}
		mark := log.Mark()
		o.mu.Lock()
		all := o.changes
		o.mu.Unlock()
		if _, err := log.Commit(ctx, sources.Batch{Changes: all[sent:], Put: sources.State{"sent": []byte(strconv.Itoa(len(all)))}}); err != nil {
			return err
		}
		log.Reached(mark)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-log.Waiting():
		}
	}
}

func outboxSuite() sourcetest.Suite {
	var db *outbox
	return sourcetest.Suite{
		Open: func(*testing.T) sourcetest.Database {
			db = &outbox{rows: map[int64]string{}}
			return db
		},
		NewSource:    func(string) sources.Source { return db },
		Transactions: true,
		Histories:    1,
	}
}

func Example() {
	testContract := func(t *testing.T) { outboxSuite().Run(t) }
	_ = testContract // in a package of yours this is func TestContract
}
