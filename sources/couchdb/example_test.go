package couchdb_test

import (
	"context"
	"fmt"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources/couchdb"
)

// Print the open orders, and then each change to them.
func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	source := couchdb.New(couchdb.Config{
		URL:      "couchdb://walrill:secret@localhost:5984/orders",
		Selector: `{"status":"open"}`,
	})
	go func() {
		defer stop()
		log.Print(eng.Capture(ctx, "orders", source))
	}()
	log.Print(eng.Consume(ctx, "print", walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("%s %s %s\n", e.Op, e.Key, e.After)
		}
		return nil
	})))
}

func ExampleConfig_Validate() {
	fmt.Println(couchdb.Config{URL: "couchdb://localhost/orders?selector=open"}.Validate())
	// Output: couchdb: the selector "open" is not a JSON object such as {"type":"order"}
}
