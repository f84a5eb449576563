package typed_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/walrill/walrill/consumer/typed"
	"github.com/walrill/walrill/event"
)

func Example() {
	type Order struct {
		ID    int64       `json:"id"`
		Total json.Number `json:"total"`
	}
	c := typed.Consumer(typed.On("orders", func(_ context.Context, change typed.Change[Order]) error {
		fmt.Println(change.Op, change.After.ID, change.After.Total)
		return nil
	}))

	events := []event.Event{{Change: event.Change{Op: event.Insert, Table: "public.orders", After: []byte(`{"id":7,"total":12.50}`)}}}
	if err := c.OnEvents(context.Background(), events); err != nil {
		log.Fatal(err)
	}
	// Output: insert 7 12.50
}
