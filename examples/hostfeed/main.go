// Hostfeed gives a service a change feed of its own writes. It appends orders,
// and a consumer hears of each as a struct. After a restart the consumer goes
// on where it stopped.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/typed"
)

type order struct {
	ID    int    `json:"id"`
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

func main() {
	dir, err := os.MkdirTemp("", "hostfeed")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	err = errors.Join(
		serve(ctx, dir, order{1, "kettle", 2450}, order{2, "teapot", 1800}),
		serve(ctx, dir, order{3, "tea", 420}),
		os.RemoveAll(dir),
	)
	if err != nil {
		log.Fatal(err)
	}
}

// serve is one run of the service.
func serve(ctx context.Context, dir string, orders ...order) error {
	fmt.Println("started")
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		return err
	}
	mailer := typed.Consumer(typed.On("orders", func(_ context.Context, c typed.Change[order]) error {
		fmt.Printf("receipt for order %d: %s, %d cents\n", c.After.ID, c.After.Item, c.After.Cents)
		return nil
	}))
	return eng.Run(ctx,
		walrill.Consuming("mailer", mailer),
		walrill.Main(func(ctx context.Context) error { return place(ctx, eng, orders) }),
	)
}

func place(ctx context.Context, eng *walrill.Engine, orders []order) error {
	for _, o := range orders {
		row, err := json.Marshal(o)
		if err != nil {
			return err
		}
		// When Append returns, the order is on disk.
		position, err := eng.Append(ctx, walrill.Change{
			Op: walrill.Insert, Table: "orders", Key: fmt.Appendf(nil, `{"id":%d}`, o.ID), After: row,
		})
		if err != nil {
			return err
		}
		// A service need not wait. One that does reads its own writes.
		if err := eng.Wait(ctx, "mailer", position); err != nil {
			return err
		}
	}
	return nil
}
