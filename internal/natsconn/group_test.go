package natsconn_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/walrill/walrill/internal/apply"
	"github.com/walrill/walrill/internal/brokertest"
	"github.com/walrill/walrill/internal/natsconn"
)

func TestRequestEndsWithItsConnection(t *testing.T) {
	n := brokertest.StartNATS(t)
	_, err := n.JetStream.CreateStream(t.Context(), jetstream.StreamConfig{Name: n.Prefix})
	brokertest.Must(t, err)
	g, err := natsconn.NewGroup(n.URL+"&request_timeout=2m", "g")
	brokertest.Must(t, err)
	defer g.Close()
	_, err = g.Lanes(t.Context())
	brokertest.Must(t, err)

	n.Stall()
	time.AfterFunc(100*time.Millisecond, func() { n.Outage() })
	if err := g.Commit(t.Context(), map[string]apply.Progress{"a": {}}); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}
