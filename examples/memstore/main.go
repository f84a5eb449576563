// Memstore is an in-memory store whose write-ahead log is also its change feed.
// Snapshots let the log be deleted behind it, and a consumer that joins later is
// filled from the store.
//
//	go run ./examples/memstore DIR           # as often as you like
//	go run ./examples/memstore DIR replica   # with the late consumer
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: memstore DIR [replica]")
	}
	counters, err := run(os.Args[1], 10_000, len(os.Args) > 2)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(counters)
}

func run(dir string, adds int, replicate bool) (map[string]int, error) {
	eng, err := walrill.Open(filepath.Join(dir, "log"), walrill.Options{SegmentSize: 64 << 10, RetainBytes: -1})
	if err != nil {
		return nil, err
	}
	defer eng.Close()
	group, ctx := errgroup.WithContext(context.Background())
	s, err := openStore(ctx, eng, filepath.Join(dir, "store.json"))
	if err != nil {
		return nil, err
	}
	if replicate {
		r, err := openReplica(ctx, s, filepath.Join(dir, "replica.json"))
		if err != nil {
			return nil, err
		}
		group.Go(func() error { return eng.Consume(ctx, "replica", r) })
	}
	group.Go(func() error {
		if err := count(ctx, s, adds); err != nil {
			return err
		}
		if replicate {
			if err := eng.Wait(ctx, "replica", eng.End()); err != nil {
				return err
			}
		}
		return eng.Shutdown(context.Background())
	})
	err = group.Wait()
	return s.Counters, err
}

// count goes on adding 1 to each of three counters in turn.
func count(ctx context.Context, s *store, adds int) error {
	n := s.Counters["0"] + s.Counters["1"] + s.Counters["2"]
	for range adds {
		if err := s.add(ctx, fmt.Sprint(n%3), 1); err != nil {
			return err
		}
		if n++; n%100 == 0 {
			if err := s.snapshot(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
