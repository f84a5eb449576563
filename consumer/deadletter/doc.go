// Package deadletter lets delivery go on past an event that fails for good.
//
// When the consumer that [Wrap] guards returns a permanent error, its batch is
// halved until the one event at fault is found. That is kept in a [Box] with
// its error, durably, before the cursor moves on; all the others are delivered,
// in order. A transaction that holds such an event is therefore applied in
// parts. Errors that can be retried, those marked consumer.Fatal, gaps and
// panics set nothing aside.
//
// A Box is a directory with one JSON file for each letter. Any process may list
// and retry it while the consumer runs.
package deadletter
