package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

func ExampleWriter() {
	events := []event.Event{{
		Position: 4096, Source: "shop", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), TxEnd: true,
		Change: event.Change{Op: event.Insert, Table: "orders", Key: []byte(`{"id":7}`), After: []byte(`{"id":7,"total":12.50}`)},
	}}
	if err := consumer.NewWriter(os.Stdout, consumer.JSON{}).OnEvents(context.Background(), events); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {"position":4096,"op":"insert","source":"shop","table":"orders","time":"2026-01-02T03:04:05Z","key":{"id":7},"after":{"id":7,"total":12.50}}
}

// Neither error is retried. Only the first may become a dead letter.
func ExampleFatal() {
	for _, err := range []error{
		consumer.Permanent(errors.New("the row has no price")),
		consumer.Fatal(errors.New("the password is wrong")),
	} {
		fmt.Println(consumer.IsPermanent(err), consumer.IsFatal(err))
	}
	// Output:
	// true false
	// true true
}
