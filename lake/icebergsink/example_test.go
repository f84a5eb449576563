package icebergsink_test

import (
	"context"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/lake/icebergsink"
)

func Example() {
	ctx := context.Background()
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := icebergsink.New(icebergsink.Config{URL: "iceberg:lake", Name: "lake"})
	defer sink.Close()
	if err := eng.Consume(ctx, "lake", sink); err != nil {
		log.Print(err)
	}
}
