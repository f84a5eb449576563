// Package vertica captures the changes of Vertica tables. It runs only SELECTs.
//
//	err := eng.Capture(ctx, "dw", vertica.New(vertica.Config{URL: "vertica://app:secret@db:5433/dw"}))
//
// It has met only a simulator, never a real server: see docs/sources/vertica.md.
//
// # Method
//
// Vertica has no log to read. But each commit closes an epoch, each row carries
// the epoch that made it, and AT EPOCH n reads the past. So a table's position
// (state.go) is an epoch P, with the count and the checksums of its rows at P.
//
// The server counts and sums a table by hash bucket of its key (buckets.go).
// Those sums size the chunks that are read, and each chunk must add up to them:
// TRUNCATE and the partition functions rewrite the past without any error.
//
// A snapshot reads the table at one pinned epoch, which becomes its position.
// From there each poll commits a window, the net change up to the latest epoch:
//
//	epoch   9               9          12          15
//	        |-- snapshot ---|- window -|-- window -|---->
//
// # Files
//
//	config.go    the settings; condition.go checks their SQL
//	check.go     Check; source.go has Run, Tables and Scan
//	catalog.go   the server's tables and clock; table.go applies the settings to one
//	run.go       one Run: rounds of requests, snapshots and polls
//	snapshot.go  the copy of a table; request.go has those on request
//	refill.go    a copy for one consumer, between windows
//	ddl.go       tables and columns that come, go, or change their names
//	stream.go    a poll; window.go works out one table's changes, with an example
//	state.go     what is saved
//	history.go   a database that was restored or replaced
//	hold.go      a table that is held back while the others go on
//	types.go     values as JSON; column.go selects them, and read.go reads rows
//	pool.go      sessions
//
// # Invariants
//
//   - What the log holds of a table adds up to its position, but for rows that
//     the settings left out of its snapshot.
//   - A window enters the log whole, with its end, or not at all. No consumer
//     sees a row of a window whose end is not saved.
//   - A snapshot (snapshot.go) commits its buckets in order, each with the
//     number of the next.
//   - No position has a duplicate or NULL key.
//   - A table's former names (lineage.go) are saved before a row is read under
//     a new one, and no excluded column is read or summed (exclude.go).
package vertica
