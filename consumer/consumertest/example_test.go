package consumertest_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/event"
)

func ExampleRun() {
	// In a package of yours, this is a test function.
	_ = func(t *testing.T) {
		consumertest.Run(t, consumertest.Suite{
			Open: func(*testing.T) consumertest.Target {
				var out bytes.Buffer
				return consumertest.Target{
					New:    func() consumer.Consumer { return consumer.NewWriter(&out, nil) },
					Events: func() ([]event.Event, error) { return consumertest.ParseJSON(out.Bytes()) },
				}
			},
		})
	}
}

func ExampleParseJSON() {
	events, err := consumertest.ParseJSON([]byte(`{"position":4096,"op":"delete","table":"orders","key":{"id":7}}` + "\n"))
	if err != nil {
		panic(err)
	}
	fmt.Println(events[0].Position, events[0].Op, string(events[0].Key))
	// Output: 4096 delete {"id":7}
}
