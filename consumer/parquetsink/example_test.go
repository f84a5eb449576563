package parquetsink_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/parquetsink"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	eng, err := walrill.Open(filepath.Join(dir, "data"), walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	if _, err := eng.Append(ctx, walrill.Change{Op: walrill.Insert, Table: "orders", After: []byte(`{"id":1}`)}); err != nil {
		log.Fatal(err)
	}

	sink := parquetsink.New(parquetsink.Config{URL: "parquet:" + dir + "/lake"})
	defer sink.Close()
	if err := eng.Consume(ctx, "lake", sink, walrill.UntilEnd()); err != nil {
		log.Fatal(err)
	}
	files, err := filepath.Glob(dir + "/lake/orders/*/*.parquet")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(files), "file")
	// Output: 1 file
}
