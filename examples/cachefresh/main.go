// Cachefresh keeps a read-through cache fresh from a change feed. The store
// here is a map that reports its own writes. For a database, run Capture and
// set the cache's Source in place of the Append.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/cache"
	"github.com/walrill/walrill/sources"
)

type store struct {
	feed   *walrill.Engine
	mu     sync.Mutex
	prices map[string]int
}

func (s *store) price(_ context.Context, item string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.prices[item], nil
}

// setPrice holds the lock across both steps, so that a load which follows the
// change cannot find the old price.
func (s *store) setPrice(ctx context.Context, item string, cents int) (walrill.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	position, err := s.feed.Append(ctx, walrill.Change{Op: walrill.Update, Table: "prices", Key: []byte(item)})
	if err == nil {
		s.prices[item] = cents
	}
	return position, err
}

func main() {
	dir, err := os.MkdirTemp("", "cachefresh")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string) error {
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		return err
	}
	defer eng.Close()
	db := &store{feed: eng, prices: map[string]int{}}

	prices, err := cache.New(cache.Config[string, int]{Tables: sources.Tables{"prices"}, Load: db.price})
	if err != nil {
		return err
	}
	defer prices.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- prices.Run(ctx, eng, "price-cache") }()

	for _, cents := range []int{420, 450, 399} {
		position, err := db.setPrice(ctx, "tea", cents)
		if err != nil {
			return err
		}
		// From here on, no Get returns an older price.
		if err := eng.Wait(ctx, "price-cache", position); err != nil {
			return err
		}
		got, err := prices.Get(ctx, "tea")
		if err != nil {
			return err
		}
		fmt.Println("tea costs", got)
	}
	return errors.Join(eng.Shutdown(ctx), <-stopped)
}
