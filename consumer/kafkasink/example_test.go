package kafkasink_test

import (
	"context"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/debezium"
	"github.com/walrill/walrill/consumer/kafkasink"
)

func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := kafkasink.New(kafkasink.Config{
		Name:   "kafka",
		URL:    "kafka://broker:9092?prefix=shop",
		Format: debezium.New(debezium.Config{Wrapper: debezium.WrapperNone}),
	})
	defer sink.Close()
	log.Print(eng.Consume(context.Background(), "kafka", sink))
}
