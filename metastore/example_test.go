package metastore_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/metastore"
)

// Any process may read the cursors and records, with the host alive or dead.
func Example() {
	dir, err := os.MkdirTemp("", "metastore")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	ignore := walrill.ConsumerFunc(func(context.Context, []walrill.Event) error { return nil })
	if err := eng.Consume(context.Background(), "search", ignore, walrill.UntilEnd()); err != nil {
		log.Fatal(err)
	}

	c, err := metastore.At(dir).Consumer("search")
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range c.Records {
		fmt.Printf("%s record at %d: %s\n", r.Kind, r.Position, r.Reason)
	}
	// Output:
	// online record at 0: it caught up
	// stop record at 0: it reached its stop position
}
