package peers

import (
	"encoding/binary"
	"errors"
	"path/filepath"

	"go.etcd.io/bbolt"
)

const outboxBucket = "outbox"

type outbox struct{ *bbolt.DB }

// Bbolt is an outbox table: keys in sequence, full pages, no free list on
// disk, and a mapping large enough never to be moved.
func Bbolt(c Config) (Feed, error) {
	db, err := bbolt.Open(filepath.Join(c.Dir, "outbox.db"), 0o600, &bbolt.Options{
		NoSync: !c.Sync, NoGrowSync: !c.Sync, NoFreelistSync: true,
		FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30,
	})
	if err != nil {
		return nil, err
	}
	if err := db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte(outboxBucket))
		return err
	}); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return c.tailed(outbox{db}), nil
}

func (o outbox) put(n uint64, batch []byte) error {
	return o.Update(func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(outboxBucket))
		b.FillPercent = 1
		var key [8]byte
		for record := range Records(batch) {
			binary.BigEndian.PutUint64(key[:], n)
			if err := b.Put(key[:], record); err != nil {
				return err
			}
			n++
		}
		return nil
	})
}

func (o outbox) scan(first, last uint64, visit func([]byte)) error {
	return o.View(func(tx *bbolt.Tx) error {
		c := tx.Bucket([]byte(outboxBucket)).Cursor()
		key, record := c.Seek(binary.BigEndian.AppendUint64(nil, first))
		for ; key != nil && binary.BigEndian.Uint64(key) <= last; key, record = c.Next() {
			visit(record)
		}
		return nil
	})
}
