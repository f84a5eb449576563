package pgsink_test

import (
	"context"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/pgsink"
)

func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := pgsink.New(pgsink.Config{
		Name:         "replica",
		URL:          "postgres://app@replica/shop",
		TargetTables: map[string]string{"orders": "sales.orders"},
	})
	defer sink.Close()
	log.Print(eng.Consume(context.Background(), "replica", sink))
}
