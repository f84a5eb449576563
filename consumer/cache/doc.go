// Package cache is a typed read-through cache that the change feed keeps fresh.
//
//	users, err := cache.New(cache.Config[int64, User]{
//		Source: "shop", Tables: sources.Tables{"users"}, Load: loadUser,
//	})
//	...
//	err = eng.Run(ctx, walrill.Capturing("shop", source), users.Task("user-cache"), walrill.Main(serve))
//
// Meanwhile, on any goroutine:
//
//	user, err := users.Get(ctx, 7)
//
// Once a change has been delivered, no Get that starts later returns the value
// from before it, provided that Load sees every change that is in the log.
// While the feed cannot be trusted, every Get goes to Load.
//
// # How
//
// Ristretto applies a Set later, so a Del cannot be relied on to come last.
// Nothing here depends on its order. Each key hashes to a counter that a change
// advances; a value is stored with the count read before its load began, and
// is served only while that count stands. Keys that share a counter cost each
// other a miss, and never a wrong value.
package cache
