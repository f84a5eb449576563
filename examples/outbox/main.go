// Outbox gives a bbolt database a change feed. The application writes each
// change to an outbox in its own transaction, and Walrill captures that.
//
//	go run ./examples/outbox DIR
//
// Kill it at any time and run it again: the feed has each order exactly once.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: outbox DIR")
	}
	orders, err := run(os.Args[1], 1000)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("the database has %d orders; see its feed with: walrill tail --dir %s\n", orders, filepath.Join(os.Args[1], "log"))
}

// run places more orders, and returns how many the database then has.
func run(dir string, more int) (orders uint64, err error) {
	eng, err := walrill.Open(filepath.Join(dir, "log"), walrill.Options{})
	if err != nil {
		return 0, err
	}
	defer eng.Close()
	db, err := bolt.Open(filepath.Join(dir, "shop.db"), 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	defer db.Close()

	box := newOutbox(db)
	group, ctx := errgroup.WithContext(context.Background())
	group.Go(func() error { return eng.Capture(ctx, "shop", box) })
	group.Go(func() (err error) {
		for range more {
			if orders, err = placeOrder(db, box); err != nil {
				return err
			}
		}
		if _, err := eng.WaitSource(ctx, "shop"); err != nil {
			return err
		}
		return eng.Shutdown(context.Background())
	})
	err = group.Wait()
	return orders, err
}

func placeOrder(db *bolt.DB, box *outbox) (id uint64, err error) {
	err = db.Update(func(tx *bolt.Tx) error {
		orders, err := tx.CreateBucketIfNotExists([]byte("orders"))
		if err != nil {
			return err
		}
		if id, err = orders.NextSequence(); err != nil {
			return err
		}
		key, row := fmt.Append(nil, id), fmt.Appendf(nil, `{"id":%d}`, id)
		if err := orders.Put(key, row); err != nil {
			return err
		}
		return box.add(tx, walrill.Change{Op: walrill.Insert, Table: "orders", Key: key, After: row})
	})
	return id, err
}
