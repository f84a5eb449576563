// Package sources is the contract between the engine and whatever feeds it
// from a database. Each subpackage is one database.
//
// A [Source] keeps no file of its own. It commits each [Batch] of changes
// together with the [State] that it needs to go on after them, so after any
// crash the state it gets back matches the changes in the log exactly.
//
//   - A snapshot with parallel readers commits from many goroutines, each
//     chunk under a state key of its own.
//   - A transaction of any size goes through [Log.Begin], and enters the log
//     whole or not at all.
//   - A database that wants acknowledgements is told of a commit only once
//     [Log.Durable] has passed its position.
//
// Reconnecting is the engine's job: Run returns the error, and is called
// again after a pause.
package sources
