// Package webhook posts batches of events to an HTTP endpoint, in order and at
// least once.
//
// A request's body is a JSON array of the format's lines. It carries the
// Standard Webhooks headers webhook-id, webhook-timestamp and, given a secret,
// webhook-signature, and the id again as Idempotency-Key.
//
// While the process lives, a request that failed is sent again with the same
// id and the same body. After a restart the batches may be cut differently, so
// a receiver that must see nothing twice also remembers the last position.
//
// A 2xx answer is success. No answer, 408, 429 and 5xx are retried, not before
// Retry-After. A 413 halves the batch. Any other answer ends delivery, and so
// does a redirect, which is never followed.
package webhook
