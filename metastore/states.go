package metastore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
)

const (
	statesMagic format.Magic = "WALRSRC\n"

	statePrefix = "source/" // of each source's bucket
)

// States are keys and their values, by source. As a change, a nil value
// deletes its key, and a nil map its source.
type States map[string]map[string][]byte

// A StateDB is the checkpoint of every source's state. Only the host opens it.
type StateDB struct{ db *database }

// OpenStates returns the checkpoint, its states, and the position up to which
// they include the log's frames. It fails while a host has the directory open.
func (s Store) OpenStates() (_ *StateDB, states States, through event.Position, err error) {
	db, err := openDatabase(s.dir().FS(), s.dir().Path(datadir.Sources, "state.db"))
	if err != nil {
		return nil, nil, 0, err
	}
	d := &StateDB{db}
	if states, through, err = d.Load(); err != nil {
		db.close()
		return nil, nil, 0, err
	}
	return d, states, through, nil
}

// Load returns the states, and the position up to which they include the log's frames.
func (d *StateDB) Load() (states States, through event.Position, err error) {
	states = States{}
	err = d.db.view(statesMagic, func(tx *bolt.Tx, root []byte) error {
		if root != nil {
			through = event.Position(binary.LittleEndian.Uint64(root))
		}
		return tx.ForEach(func(bucketName []byte, bucket *bolt.Bucket) error {
			name, ok := strings.CutPrefix(string(bucketName), statePrefix)
			if !ok {
				return nil
			}
			states[name] = map[string][]byte{}
			return bucket.ForEach(func(key, value []byte) error {
				states[name][string(key)] = append([]byte{}, value...)
				return nil
			})
		})
	})
	return states, through, err
}

// Save applies the changes of the frames up to a position, which is durable.
func (d *StateDB) Save(changes States, through event.Position) error {
	return d.db.update(statesMagic, binary.LittleEndian.AppendUint64(nil, uint64(through)), func(tx *bolt.Tx) error {
		for name, change := range changes {
			if change == nil {
				if err := tx.DeleteBucket([]byte(statePrefix + name)); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
					return err
				}
				continue
			}
			bucket, err := tx.CreateBucketIfNotExists([]byte(statePrefix + name))
			if err != nil {
				return err
			}
			// In order, or bbolt's inserts into one node take quadratic time.
			for _, key := range slices.Sorted(maps.Keys(change)) {
				if value := change[key]; value != nil {
					err = bucket.Put([]byte(key), bytes.Clone(value))
				} else {
					err = bucket.Delete([]byte(key))
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Close closes the database.
func (d *StateDB) Close() { d.db.close() }
