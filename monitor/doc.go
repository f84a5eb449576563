// Package monitor serves a Walrill engine's status over HTTP.
//
//	/         a page that shows the pipeline live
//	/status   the stats, and what needs attention, as JSON
//	/metrics  for Prometheus; ?tables=N bounds the tables that have series
//	/healthz  200 while the process answers
//	/readyz   200, or 503 and the reasons while anything is stuck
//
// The handler only reads, shows no row data, and loads nothing from elsewhere.
// It asks for no login: listen on loopback, or put it behind your own.
package monitor
