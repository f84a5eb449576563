// Package event defines what flows through Walrill: a [Change] as a producer
// writes it, an [Event] as a consumer sees it, the [Schema] of its row, and
// its [Position].
//
// The package does no I/O and starts no goroutine. Most programs use the
// aliases in the root package and never import it.
//
// # Rows
//
// A host's Key, Before and After are any bytes. A source's are JSON objects
// described by a Schema; [Type] says how each kind of column is written.
package event
