package filesink_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/walrill/walrill/consumer/filesink"
	"github.com/walrill/walrill/event"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "shop.jsonl")
	sink := filesink.New(filesink.Config{Path: path})
	defer sink.Close()

	// Engine.Consume makes these calls.
	ctx := context.Background()
	events := []event.Event{{
		Position: 4096, Source: "shop", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), TxEnd: true,
		Change: event.Change{Op: event.Insert, Table: "orders", Key: []byte(`{"id":7}`), After: []byte(`{"id":7}`)},
	}}
	if err := sink.OnEvents(ctx, events); err != nil {
		panic(err)
	}
	if err := sink.Flush(ctx); err != nil {
		panic(err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		panic(err)
	}
	fmt.Print(string(text))
	// Output:
	// {"position":4096,"op":"insert","source":"shop","table":"orders","time":"2026-01-02T03:04:05Z","key":{"id":7},"after":{"id":7}}
}
