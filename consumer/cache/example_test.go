package cache_test

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/consumer/cache"
	"github.com/walrill/walrill/event"
)

func Example() {
	names := map[int64]string{}
	c, err := cache.New(cache.Config[int64, string]{
		Load: func(_ context.Context, id int64) (string, error) { return names[id], nil },
	})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	// Cache.Run has the engine deliver such changes.
	ctx := context.Background()
	for _, name := range []string{"first", "second"} {
		names[7] = name
		change := event.Change{Op: event.Update, Table: "users", Key: []byte(`{"id":7}`)}
		if err := c.OnEvents(ctx, []event.Event{{Change: change}}); err != nil {
			panic(err)
		}
		fmt.Println(c.Get(ctx, 7))
	}
	// Output:
	// first <nil>
	// second <nil>
}
