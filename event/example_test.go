package event_test

import (
	"fmt"
	"log"

	"github.com/walrill/walrill/event"
)

// A schema gives a row's values their Go types, and no digit is lost.
func ExampleChange_Row() {
	change := event.Change{
		Op: event.Insert, Table: "public.orders",
		After: []byte(`{"id":9007199254740993,"total":12.50,"placed":"2026-01-02"}`),
		Schema: &event.Schema{Name: "orders", Key: []string{"id"}, Columns: []event.Column{
			{Name: "id", Type: event.Int},
			{Name: "total", Type: event.Decimal},
			{Name: "placed", Type: event.Date},
		}},
	}
	row, err := change.Row()
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range change.Schema.Columns {
		fmt.Printf("%s: %T %[2]v\n", c.Name, row[c.Name])
	}
	// Output:
	// id: int64 9007199254740993
	// total: json.Number 12.50
	// placed: time.Time 2026-01-02 00:00:00 +0000 UTC
}
