// Package metrics exports a Walrill engine's stats to Prometheus.
//
//	prometheus.MustRegister(metrics.NewCollector(engine.Stats, metrics.Options{}))
//
// The collector keeps no state and starts no goroutine: each scrape takes one
// picture. To tell two engines in one registry apart, register each through
// [prometheus.WrapRegistererWith].
package metrics
