// Package live keeps a table of a database in memory, as a map of your own structs.
//
//	prices := live.New[string, Price](live.Config{Source: "shop", Table: "prices"})
//	err := eng.Run(ctx, walrill.Capturing("shop", source), prices, walrill.Main(serve))
//
// Meanwhile, on any goroutine:
//
//	err := prices.Sync(ctx) // it has all that the database held at the call
//	price, found, err := prices.Get("tea")
//
// A reader sees the table as one of the database's transactions left it: never half
// filled, half reloaded or half changed. It takes no lock, and holds nobody up. When the
// table is not being kept current, each read says so.
//
// # How
//
// table.go is the reader's side, and run.go a consumer with FillAtStart. That feeds
// a replica, in replica.go, which finds the table by its name through every schema change,
// and a load, in load.go, which has its rows since they were last sent. They lie in a trie
// that is copied on write, in rows.go, so to publish a transaction is to store a pointer.
//
// Whatever could make the rows differ from those of a fresh start ends in a refill.
package live
