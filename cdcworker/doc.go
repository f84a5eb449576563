// Package cdcworker delivers a log to one consumer: it turns records into
// events, cuts batches, retries, checkpoints and changes mode. The root
// package's Consume, Backup and Follow each run a worker.
//
// It is one of the engine's own parts: its API is no promise, and may change in
// any release. Programs use package walrill.
//
// The same [Worker] runs in the host, in a backup process and in a follower.
// What it should be doing is decided by a pure function, in machine.go. While
// it holds the right to deliver, which is its turn, it has two
// goroutines: the caller's calls the consumer, and a supervisor checkpoints and
// watches for reasons to change mode, so that neither waits for the other. The
// worker's [Crew] wakes the supervisor, and lets it sleep while nothing happens.
//
// audience.go decides which events a consumer gets. refill.go is what its
// destination may ask of the worker, and wrappers.go what follows from other filters.
// archive.go holds calls back while a lease has lapsed.
// pace.go lets a destination put its flushes off.
// replace.go lets a running process put one worker in the place of another.
// fill.go is for a consumer that starts each turn with nothing.
//
// A turn keeps three positions in order:
//
//	saved <= handled <= delivered
//
// Delivered is past the last call that returned nil, handled is past the last
// flush, and saved is in the metastore. An error takes delivery back to
// handled, and a crash to saved.
package cdcworker
