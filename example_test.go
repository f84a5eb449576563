package walrill_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

func Example() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}

	index := walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("indexing %s %s: %s\n", e.Table, e.Key, e.After)
		}
		return nil
	})
	work := func(ctx context.Context) error {
		pos, err := eng.Append(ctx, walrill.Change{Op: walrill.Insert, Table: "orders", Key: []byte("7"), After: []byte("a teapot")})
		if err != nil {
			return err
		}
		if err := eng.Wait(ctx, "search", pos); err != nil {
			return err
		}
		fmt.Println("it can be found")
		return nil
	}
	if err := eng.Run(context.Background(), walrill.Consuming("search", index), walrill.Main(work)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// indexing orders 7: a teapot
	// it can be found
}

// A source commits its place together with its changes, so its next run adds
// only what is new. The packages under sources do this for databases.
func ExampleEngine_Capture() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	var guests []string
	book := sources.Func(func(ctx context.Context, to sources.Log) error {
		done, err := strconv.Atoi(cmp.Or(string(to.State()["done"]), "0")) // nothing is there at first
		if err != nil {
			return sources.Permanent(err)
		}
		batch := sources.Batch{Put: sources.State{"done": fmt.Append(nil, len(guests))}}
		for _, guest := range guests[done:] {
			batch.Changes = append(batch.Changes, walrill.Change{Op: walrill.Insert, Table: "guests", Key: []byte(guest)})
		}
		_, err = to.Commit(ctx, batch)
		return err // a source that goes on would wait for more here
	})
	ctx := context.Background()
	for _, guest := range []string{"first", "second"} {
		guests = append(guests, guest)
		if err := eng.Capture(ctx, "book", book); err != nil {
			log.Fatal(err)
		}
	}

	for e, err := range eng.Replay(ctx, 0) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s %s\n", e.Source, e.Op, e.Key)
	}
	// Output:
	// book: insert first
	// book: insert second
}

// A follower needs only the directory. Here the host is gone, and a job that
// runs now and then takes what it has not yet seen.
func ExampleFollow() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx := context.Background()
	export := walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("exporting %s\n", e.Key)
		}
		return nil
	})

	for _, day := range []string{"Monday", "Tuesday"} {
		eng, err := walrill.Open(dir, walrill.Options{})
		if err != nil {
			log.Fatal(err)
		}
		if _, err := eng.Append(ctx, walrill.Change{Op: walrill.Insert, Table: "days", Key: []byte(day)}); err != nil {
			log.Fatal(err)
		}
		if err := eng.Close(); err != nil {
			log.Fatal(err)
		}

		if err := walrill.Follow(ctx, dir, "lake", export, walrill.UntilEnd()); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// exporting Monday
	// exporting Tuesday
}

// The sources under sources send such events by themselves. Here the host does.
func ExampleSchemaChanges() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	ctx := context.Background()
	renamed := &walrill.SchemaChange{Steps: []walrill.Step{{Kind: walrill.ColumnRenamed, Column: "sum", Was: "total"}}}
	if _, err := eng.Append(ctx,
		walrill.Change{Op: walrill.DDL, Table: "orders", Schema: &walrill.Schema{Name: "orders"}, DDL: renamed},
		walrill.Change{Op: walrill.Insert, Table: "orders", After: []byte(`{"sum":12}`)},
	); err != nil {
		log.Fatal(err)
	}
	show := walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			if e.Op != walrill.DDL {
				fmt.Printf("%s %s: %s\n", e.Op, e.Table, e.After)
				continue
			}
			for _, step := range e.DDL.Steps {
				fmt.Printf("%s %s: %s is now %s\n", step.Kind, e.Table, step.Was, step.Column)
			}
		}
		return nil
	})
	fmt.Println(eng.Consume(ctx, "asks", show, walrill.SchemaChanges(), walrill.UntilEnd()))
	fmt.Println(eng.Consume(ctx, "does-not", show, walrill.UntilEnd()))
	// Output:
	// column_renamed orders: total is now sum
	// insert orders: {"sum":12}
	// <nil>
	// insert orders: {"sum":12}
	// <nil>
}
