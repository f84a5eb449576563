// Boltstore keeps a bbolt database equal to a feed, with each event applied
// exactly once. The host appends first, and its store is a consumer.
//
//	go run ./examples/boltstore DIR
//
// Kill it at any time and run it again: the balances always add up to 0.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: boltstore DIR")
	}
	balances, err := run(os.Args[1], 10_000)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(balances)
}

func run(dir string, transfers int) (map[string]int64, error) {
	eng, err := walrill.Open(filepath.Join(dir, "log"), walrill.Options{})
	if err != nil {
		return nil, err
	}
	defer eng.Close()
	s, err := openStore(filepath.Join(dir, "balances.db"))
	if err != nil {
		return nil, err
	}
	defer s.db.Close()

	group, ctx := errgroup.WithContext(context.Background())
	group.Go(func() error { return eng.Consume(ctx, "balances", s) })
	group.Go(func() error {
		for range transfers {
			// One append is atomic, so no reader sees half of a transfer.
			amount := rand.Int64N(100)
			if _, err := eng.Append(ctx, entry(-amount), entry(amount)); err != nil {
				return err
			}
		}
		if err := eng.Wait(ctx, "balances", eng.End()); err != nil {
			return err
		}
		return eng.Shutdown(context.Background())
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return s.balances()
}

func entry(amount int64) walrill.Change {
	return walrill.Change{Op: walrill.Insert, Table: "entries", Key: fmt.Append(nil, "account", rand.IntN(5)), After: encode(amount)}
}
