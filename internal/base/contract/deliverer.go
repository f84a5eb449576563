package contract

import (
	"context"

	"github.com/walrill/walrill/event"
)

// A Deliverer is whoever calls a destination, as the destination sees it. Its
// methods are safe for concurrent use.
type Deliverer interface {
	// Refill asks for all rows of a table, for this consumer alone. They come later
	// in the log, as a reload. The request is durable once Refill returns nil, and
	// asking again before the reload begins does no harm. It returns
	// errors.ErrUnsupported if nobody can send them, as for a host's own table.
	Refill(t TableRef) error
	// Report replaces what status shows of the destination's tables.
	Report(t TableReport)
}

// A TableRef names a source's table.
type TableRef struct {
	Source string `json:"source"`
	Table  string `json:"table"`        // as the destination's events have it
	ID     string `json:"id,omitempty"` // event.Schema.ID, which no wrapper changes
}

// RefOf returns the table of e.
func RefOf(e *event.Event) TableRef {
	t := TableRef{Source: e.Source, Table: e.Table}
	if e.Schema != nil {
		t.ID = e.Schema.ID
	}
	return t
}

// A TableReport lists what an operator should know of a destination's tables.
type TableReport struct {
	// Held tables are not kept up to date until somebody acts: the consumer is not
	// ready, and a run that ends fails.
	Held []TableNote `json:"held,omitempty"`
	// Reloading tables show their old rows until the new ones are all there. A run
	// that is to end when it has caught up waits for them.
	Reloading []TableNote `json:"reloading,omitempty"`
	// Parked tables and columns were dropped at the source, and are kept aside.
	Parked []TableNote `json:"parked,omitempty"`
	// Untended tables are up to date, but their compaction or cleanup has failed.
	Untended []TableNote `json:"untended,omitempty"`
}

// A TableNote is one line of a TableReport.
type TableNote struct {
	Table string `json:"table"`          // in the destination's words
	Text  string `json:"text,omitempty"` // the cause, with the remedy
}

type delivererKey struct{}

// WithDeliverer offers d through the context of every call of a consumer.
func WithDeliverer(ctx context.Context, d Deliverer) context.Context {
	return context.WithValue(ctx, delivererKey{}, d)
}

// DelivererOf returns the caller's Deliverer, or nil if it offers none.
func DelivererOf(ctx context.Context) Deliverer {
	d, _ := ctx.Value(delivererKey{}).(Deliverer)
	return d
}
