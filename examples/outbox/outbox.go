package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"

	bolt "go.etcd.io/bbolt"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

const outboxBucket = "outbox"

// An outbox is a bucket of changes, written in the application's own
// transactions, and the source that moves them to the log.
type outbox struct {
	db      *bolt.DB
	written chan struct{}
}

func newOutbox(db *bolt.DB) *outbox { return &outbox{db, make(chan struct{}, 1)} }

// add has changes enter the log if, and only if, tx commits.
func (o *outbox) add(tx *bolt.Tx, changes ...walrill.Change) error {
	bucket, err := tx.CreateBucketIfNotExists([]byte(outboxBucket))
	if err != nil {
		return err
	}
	seq, err := bucket.NextSequence()
	if err != nil {
		return err
	}
	entry, err := json.Marshal(changes)
	if err != nil {
		return err
	}
	tx.OnCommit(func() {
		select {
		case o.written <- struct{}{}:
		default:
		}
	})
	return bucket.Put(binary.BigEndian.AppendUint64(nil, seq), entry)
}

// Run implements walrill.Source. Its state is the key of the last entry logged.
func (o *outbox) Run(ctx context.Context, log sources.Log) error {
	logged := log.State()["logged"]
	for {
		mark := log.Mark()
		batches, err := o.read(logged)
		if err != nil {
			return err
		}
		var end walrill.Position
		for _, b := range batches {
			if end, err = log.Commit(ctx, b); err != nil {
				return err
			}
			logged = b.Put["logged"]
		}
		if len(batches) > 0 {
			// The outbox lets go only of what a power cut cannot take from the log.
			if err := log.WaitDurable(ctx, end); err != nil {
				return err
			}
			if err := o.forget(logged); err != nil {
				return err
			}
		}
		if len(batches) == readAtOnce {
			continue
		}
		log.Reached(mark)
		select {
		case <-o.written:
		case <-log.Waiting():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

const readAtOnce = 1000

// read returns a batch for each of the next entries after a key.
func (o *outbox) read(after []byte) (batches []sources.Batch, err error) {
	err = o.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte(outboxBucket))
		if bucket == nil {
			return nil
		}
		c := bucket.Cursor()
		for key, entry := c.Seek(after); key != nil && len(batches) < readAtOnce; key, entry = c.Next() {
			if bytes.Equal(key, after) {
				continue
			}
			b := sources.Batch{Put: sources.State{"logged": bytes.Clone(key)}}
			if err := json.Unmarshal(entry, &b.Changes); err != nil {
				return walrill.Permanent(err)
			}
			batches = append(batches, b)
		}
		return nil
	})
	return batches, err
}

func (o *outbox) forget(upTo []byte) error {
	return o.db.Update(func(tx *bolt.Tx) error {
		c := tx.Bucket([]byte(outboxBucket)).Cursor()
		for key, _ := c.First(); key != nil && bytes.Compare(key, upTo) <= 0; key, _ = c.First() {
			if err := c.Delete(); err != nil {
				return err
			}
		}
		return nil
	})
}
