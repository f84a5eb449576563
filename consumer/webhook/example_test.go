package webhook_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/walrill/walrill/consumer/webhook"
	"github.com/walrill/walrill/event"
)

func Example() {
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(err)
		}
		fmt.Println(string(body))
	}))
	defer endpoint.Close()
	sink := webhook.New(webhook.Config{URL: endpoint.URL})
	defer sink.Close()

	// Engine.Consume makes this call.
	events := []event.Event{{
		Position: 4096, Source: "shop", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), TxEnd: true,
		Change: event.Change{Op: event.Insert, Table: "orders", Key: []byte(`{"id":7}`), After: []byte(`{"id":7}`)},
	}}
	if err := sink.OnEvents(context.Background(), events); err != nil {
		panic(err)
	}
	// Output:
	// [{"position":4096,"op":"insert","source":"shop","table":"orders","time":"2026-01-02T03:04:05Z","key":{"id":7},"after":{"id":7}}]
}
