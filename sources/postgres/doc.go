// Package postgres captures the changes of a PostgreSQL database, version 14
// or later, by logical replication with pgoutput.
//
//	err := eng.Capture(ctx, "shop", postgres.New(postgres.Config{URL: url}))
//
// # The invariant
//
// The state holds one LSN, the position. The log holds every change before it and
// no other, and the state's jobs say which rows it still lacks. Each commit keeps
// that true, so a kill between any two loses nothing.
//
// The slot is confirmed only up to a position that is durable in the state. So
// a slot that is ahead of the state proves that changes were missed. The state
// also names the last commit, which tells a restored server from a restarted one.
//
// # Files
//
//	config.go       the settings
//	source.go       Run: open, copy for the first time, then stream
//	check.go        what stands in the way of capturing a server or a table
//	managed.go      the remedies on RDS, Cloud SQL and Azure
//	history.go      whether the saved position can still be streamed from
//	slot.go         making, confirming and dropping slots
//	failover.go     what a standby needs to be promoted with the slot
//	epoch.go        ending the sessions of a writer that has lost its archive
//	stream.go       the replication loop; transaction.go and relation.go serve it
//	pace.go         reading a backlog in large pieces
//	identify.go     which column is which in the stream; name.go does that for tables
//	probe.go        looks at the database that the stream must pass
//	catalog.go      the catalog scan, and the publication; look.go spares the idle ones
//	definition.go   indexes, types, defaults and partitions
//	reconcile.go    what a scan leads to; shape.go finds what the stream missed
//	announce.go     the events about tables
//	hold.go         tables that cannot be captured
//	job.go          the copies that are due; request.go takes them from the user
//	pass.go         doing them; snapshot.go reads the rows, and collect.go commits them
//	rows.go         the query that reads them
//	overlay.go      keeping a copy right while the stream goes on
//	lineage.go      the former names of tables and columns
//	filter.go       conditions
//	state.go        what is saved; upgrade.go reads what older releases saved
//	types.go        a table's columns, and its rows as JSON
//	key.go, vet.go  ranges of keys; rows that are too large
//	scan.go         reading tables for verify
//	conn.go         connections and the server's errors
//	internal/wire   decoding pgoutput
package postgres
