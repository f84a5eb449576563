package icebergsink

import (
	"log/slog"
	"math/rand/v2"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"

	"github.com/walrill/walrill/event"
)

// BenchmarkSink takes pgbench's accounts as one load, and then updates a twentieth of them.
// Give the number of rows as -benchtime=20000000x.
func BenchmarkSink(b *testing.B) {
	for _, keys := range []string{"serial", "random"} {
		b.Run(keys, func(b *testing.B) {
			sink := New(Config{URL: "iceberg:" + b.TempDir(), Name: "bench", Logger: slog.New(slog.DiscardHandler)})
			defer sink.Close()
			number := func(name string) event.Column { return event.Column{Name: name, Type: event.Int, Precision: 32} }
			table := newRelation("accounts", []string{"aid"}, number("aid"), number("bid"), number("abalance"), event.Column{Name: "filler"})
			rest := `,"bid":1,"abalance":0,"filler":"` + strings.Repeat(" ", 84) + `"}`
			heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			var position event.Position
			var peak uint64
			batch := make([]event.Event, 1000)
			feed := func(op event.Op, rows int, row func(int) int) {
				for done := 0; done < rows; done += len(batch) {
					events := batch[:min(len(batch), rows-done)]
					for i := range events {
						e, id := &events[i], int32(row(done+i))
						if keys == "random" {
							id *= 1597334677
						}
						key := strconv.AppendInt(append(e.Key[:0], `{"aid":`...), int64(id), 10)
						e.After, e.Key = append(append(e.After[:0], key...), rest...), append(key, '}')
						position++
						e.Op, e.Source, e.Table, e.Schema, e.Position, e.History = op, "shop", "public.accounts", table.Schema, position, "log.run.0"
					}
					if err := sink.OnEvents(b.Context(), events); err != nil {
						b.Fatal(err)
					}
					metrics.Read(heap)
					peak = max(peak, heap[0].Value.Uint64())
				}
				if err := sink.Flush(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportAllocs()
			feed(event.Read, b.N, func(i int) int { return i })
			loaded, updates := b.Elapsed(), b.N/20+1
			feed(event.Update, updates, func(int) int { return rand.IntN(b.N) })
			b.ReportMetric(float64(b.N)/loaded.Seconds(), "rows/s")
			b.ReportMetric(float64(updates)/(b.Elapsed()-loaded).Seconds(), "updates/s")
			b.ReportMetric(float64(peak>>20), "heap-MiB")
		})
	}
}
