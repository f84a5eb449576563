package natssink_test

import (
	"context"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/natssink"
)

func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := natssink.New(natssink.Config{
		Name: "nats",
		URL:  "nats://localhost:4222?prefix=shop&max_age=7d",
	})
	defer sink.Close()
	log.Print(eng.Consume(context.Background(), "nats", sink))
}
