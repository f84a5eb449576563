// Package walrill is an embedded change data capture engine.
//
// A program opens a directory, appends its own changes or captures a
// database's, and any number of named consumers get every change, in order,
// through crashes:
//
//	eng, err := walrill.Open(dir, walrill.Options{})
//	...
//	pos, err := eng.Append(ctx, walrill.Change{Op: walrill.Insert, Table: "orders", Key: k, After: v})
//	...
//	err = eng.Consume(ctx, "search", walrill.ConsumerFunc(index))
//
// [Engine.Run] runs several sources and consumers, and shuts them down in order.
//
// One process at a time has a directory open: the host. Others may deliver
// from it, with [Backup] and [Follow], and look after it, with [OpenDir],
// whether the host is alive or not.
//
// An event's bytes are valid until the call that delivered it returns.
// [Event.Clone] keeps them.
//
// The library has no globals, opens no listener, speaks only through its
// logger, and never ends the process.
package walrill
