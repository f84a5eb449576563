package sources_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// list captures rows, and keeps the number that it has sent as its state.
func list(rows ...string) sources.Func {
	return func(ctx context.Context, log sources.Log) error {
		sent, err := strconv.Atoi(cmp.Or(string(log.State()["sent"]), "0")) // nothing is there on the first run
		if err != nil {
			return sources.Permanent(err)
		}
		for ; sent < len(rows); sent++ {
			_, err := log.Commit(ctx, sources.Batch{
				Changes: []event.Change{{Op: event.Insert, Table: "users", After: []byte(rows[sent])}},
				Put:     sources.State{"sent": []byte(strconv.Itoa(sent + 1))},
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// capture runs each source in turn under one name, and prints the log.
func capture(runs ...sources.Source) error {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		return err
	}
	defer eng.Close()
	for _, source := range runs {
		if err := eng.Capture(ctx, "list", source); err != nil {
			return err
		}
	}
	if err := eng.Sync(ctx); err != nil {
		return err
	}
	for e, err := range eng.Replay(ctx, 0) {
		if err != nil {
			return err
		}
		fmt.Printf("%s %s %s\n", e.Op, e.Table, e.After)
	}
	return nil
}

// The state commits with the changes, so a second run sends only what is new.
func Example() {
	if err := capture(list(`{"id":1}`), list(`{"id":1}`, `{"id":2}`)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// insert users {"id":1}
	// insert users {"id":2}
}

func ExampleExcludeColumns() {
	if err := capture(sources.ExcludeColumns(list(`{"id":1,"ssn":"000-00-0000"}`), "users.ssn")); err != nil {
		log.Fatal(err)
	}
	// Output: insert users {"id":1}
}

func ExampleTables_Match() {
	tables := sources.ParseTables("orders, crm.*")
	fmt.Println(tables.Match("public.orders"), tables.Match("crm.people"), tables.Match("public.people"))
	// Output: true true false
}
