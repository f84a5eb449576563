// Package parquetsink keeps the history of changes as Parquet files, in a folder
// or a bucket. Each change is in exactly one file, and a file appears whole or not
// at all.
//
//	SOURCE/TABLE/change_day=2006-01-02/POSITION.parquet
//	_walrill/SEQUENCE.json
//
// # Exactly once
//
// No store can add many files at once, so the files themselves say what has been
// written. Those of one table and day, a partition, are made one after another.
// Each is named by the position of its first change, and its footer has the cursor
// of its last. A writer leaves out whatever the partition's newest file has reached.
//
// So any two writers of a partition want the same name next, and only one can
// create it. The other looks again. That covers a crash between two files, a reply
// that was lost, a write that arrives late and a writer that was thought dead.
//
// The newest record in _walrill has the cursor up to which all partitions are
// complete, and names the writer. Whoever adds a record fences the one before.
//
// # Memory
//
// To encode a row group costs megabytes, so only a few are under way at once. Rows wait
// as they came, in a draft, and those that exceed a fixed budget wait in one temporary
// file. Each row group is encoded when it is whole, and the last when its file is published.
//
// sink.go takes events, draft.go and spool.go hold them, layout.go and encode.go
// turn them into a file, publish.go stores it, and ledger.go keeps the records.
package parquetsink
