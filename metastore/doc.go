// Package metastore keeps what a data directory holds besides its log: each
// consumer's cursor with its online and stop records, and each source's state.
//
//	consumers/NAME.db      the cursor and records (bbolt)
//	consumers/NAME.status  a copy of them that any process may read
//	consumers/NAME.stop    an operator has stopped online delivery
//	sources/state.db       every source's state, as of one position (bbolt)
//	sources/status         what the sources were last doing
//	sources/NAME@ID        a snapshot request that waits to be taken on
//	locks/                 empty files that are locked and never removed
//
// bbolt locks its file against all other processes, so each consumer has its
// own, opened only under its delivery lock. That lock is the right to deliver.
// The kernel frees it when its holder dies, and no timeout can make two holders.
//
// Retention goes by the status files. One never says more than the database
// does: it is written after a cursor moves on, and before a cursor moves back.
package metastore
