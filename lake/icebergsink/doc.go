// Package icebergsink keeps an Apache Iceberg table equal to each table of a source.
// Its catalog is a SQLite file in a directory, or a REST service over S3.
//
// # The path of a change
//
//	event ─▶ its table ─▶ buffer ─▶ spill ─▶ data file      the last row of each key
//	                                  └────▶ key index ─▶ deletes   the row that it replaces
//
//	Flush ─▶ each table, with its own cursor ─▶ the inventory, with the consumer's ─▶ upkeep
//
// A catalog commits one table at a time. So after a crash some tables may be ahead
// of the consumer's cursor, and each leaves out the events that it has had.
//
//	config.go     what the user chose, and where a table goes
//	sink.go       the consumer, which has a session or opens one
//	session.go    which table an event means, and a flush
//	inventory.go  the consumer's cursor and list of tables
//	names.go      creating, taking over, renaming and parking
//	table.go      a table's state, reloads and commits
//	shape.go      its columns, followed by their ids
//	layout.go     a shape's rows and keys, as Parquet values
//	conform.go    documents and a host's rows, brought into a shape
//	buffer.go     changes in memory; spill.go, their net effect on the files
//	files.go      data files with their indexes
//	upkeep.go     compaction and cleanup, and their failures
//	check.go      check; mirror.go and audit.go, the tables read back for verify
//
// # Invariants
//
//   - A table's rows and its cursor commit together, between a source's transactions.
//   - The inventory commits after all tables, and before any is renamed.
//   - A table that cannot be exact takes no change until it is loaded again.
//   - An error ends the session, and with it all that was not committed.
package icebergsink
