// Package capture is the engine's side of the source contract. It runs each
// source, restarts it after an error, writes its commits, and keeps its state.
//
// A source's state lives in the log: each frame carries the puts and deletes
// that go with its changes. The metastore holds a checkpoint of the state as
// of a durable position, and Open applies the frames after that.
//
// With an archive, a source is told that a commit is durable only once that has it.
//
// Keys that start with a zero byte are the engine's own, and hidden from the source:
// the requests that it has taken on, and each table as its DDL events last had it.
package capture
