// Package mysql captures the changes of MySQL 8.0 and MariaDB 10.5 or later.
//
//	err := eng.Capture(ctx, "shop", mysql.New(mysql.Config{URL: "mysql://cdc:secret@db/shop"}))
//
// The source reads the row binlog as a replica does, and writes nothing to the
// server. It logs each change once, whatever is killed when.
//
// One goroutine owns the stream, the frontier and the log. The others only
// read from the server.
//
// After every commit consumers know each table by the name and the columns of its
// next row. They have exactly its rows at the stream's position, less those that a
// copy is still to bring. A table that cannot be captured is held back until it can
// be copied again.
//
// # Files
//
//	source.go, config.go, scan.go  the package's face; outline.go: what a cutover asks
//	check.go      the set-up; managed.go: on hosted servers; unfit.go: values that others refuse
//	run.go        one session: its start, and the loop that owns all else
//	state.go      the saved keys, and the next commit
//	catalog.go    the server and its tables; tables.go: which need a copy; held.go: which are held back
//	stream.go     transactions; rows.go: their changes; replay.go: XA and savepoints; condition.go: where
//	ddl.go        statements; rename.go; shadow.go: online migrations; temporary.go
//	types.go      a table's shape and IDs; look.go: when the catalog counts; lineage.go: former names
//	snapshot.go   the frontier and watermarks; jobs.go, split.go, window.go: their parts
//	view.go       copies in one piece; pour.go: beside the stream
//	refresh.go    making up for cascades; cascade.go: finding them
//
// Under internal, binlog reads events, myrow decodes rows and maps their types,
// mystmt reads statements, and history tells one server from another.
package mysql
