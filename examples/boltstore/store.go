package main

import (
	"context"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/walrill/walrill"
)

const (
	balancesBucket = "balances"
	metaBucket     = "meta"
	cursorKey      = "cursor"
)

// A store keeps a balance for each account. Adding is not idempotent, so it
// needs each event exactly once: it saves the cursor in the same transaction.
type store struct{ db *bolt.DB }

func openStore(path string) (store, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return store{}, err
	}
	return store{db}, db.Update(func(tx *bolt.Tx) error {
		if _, err := tx.CreateBucketIfNotExists([]byte(balancesBucket)); err != nil {
			return err
		}
		_, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
		return err
	})
}

// Resume tells the engine where the last committed transaction ended.
func (s store) Resume(context.Context) (cursor walrill.Cursor, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		cursor = walrill.Cursor(tx.Bucket([]byte(metaBucket)).Get([]byte(cursorKey)))
		return nil
	})
	return cursor, err
}

func (s store) OnEvents(_ context.Context, events []walrill.Event) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		balances := tx.Bucket([]byte(balancesBucket))
		for _, e := range events {
			if err := balances.Put(e.Key, encode(decode(balances.Get(e.Key))+decode(e.After))); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(cursorKey), []byte(events[len(events)-1].Cursor()))
	})
}

func (s store) balances() (map[string]int64, error) {
	all := map[string]int64{}
	return all, s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(balancesBucket)).ForEach(func(account, balance []byte) error {
			all[string(account)] = decode(balance)
			return nil
		})
	})
}

func encode(amount int64) []byte { return binary.AppendVarint(nil, amount) }

func decode(b []byte) int64 {
	amount, _ := binary.Varint(b) // a missing balance is 0
	return amount
}
