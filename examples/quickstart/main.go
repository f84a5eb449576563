// Quickstart is the README's example: it appends a change and consumes it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/walrill/walrill"
)

func main() {
	ctx := context.Background()
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	order := walrill.Change{Op: walrill.Insert, Table: "orders", Key: []byte("7"), After: []byte(`{"total":12.5}`)}
	if _, err := eng.Append(ctx, order); err != nil {
		log.Fatal(err)
	}

	show := walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("%s %s %s %s\n", e.Op, e.Table, e.Key, e.After)
		}
		return nil
	})
	// Without UntilEnd, Consume goes on delivering as changes arrive.
	if err := eng.Consume(ctx, "printer", show, walrill.UntilEnd()); err != nil {
		log.Fatal(err)
	}
}
