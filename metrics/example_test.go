package metrics_test

import (
	"fmt"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/metrics"
)

func Example() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	engine, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		panic(err)
	}
	defer engine.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(engine.Stats, metrics.Options{}))

	families, err := registry.Gather()
	if err != nil {
		panic(err)
	}
	fmt.Println(families[0].GetName(), families[0].GetMetric()[0].GetGauge().GetValue())
	// Output: walrill_host_alive 1
}
