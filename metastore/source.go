package metastore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/format"
	"github.com/walrill/walrill/internal/vfs"
)

const (
	statesMagic  format.Magic = "WALRSRC\n"
	statusMagic  format.Magic = "WALRSTA\n"
	requestMagic format.Magic = "WALRREQ\n"

	statePrefix = "source/" // of each source's bucket
)

// States are keys and their values, by source. As a change, a nil value
// deletes its key.
type States map[string]map[string][]byte

// A StateDB is the checkpoint of every source's state. Only the host opens it.
type StateDB struct{ db *database }

// OpenStates returns the checkpoint, its states, and the position up to which
// they include the log's frames.
func (s Store) OpenStates() (_ *StateDB, states States, through event.Position, err error) {
	db, err := openDatabase(s.fs, s.path(sourcesDir, "state.db"))
	if err != nil {
		return nil, nil, 0, err
	}
	states = States{}
	err = db.view(statesMagic, func(tx *bolt.Tx, root []byte) error {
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
	if err != nil {
		db.close()
		return nil, nil, 0, err
	}
	return &StateDB{db}, states, through, nil
}

// Save applies the changes of the frames up to a position, which is durable.
func (d *StateDB) Save(changes States, through event.Position) error {
	return d.db.update(statesMagic, binary.LittleEndian.AppendUint64(nil, uint64(through)), func(tx *bolt.Tx) error {
		for name, change := range changes {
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

// PublishSources saves what the sources are doing, for other processes.
func PublishSources[T any](s Store, statuses []T) error {
	return format.Save(s.fs, s.path(sourcesDir, "status"), statusMagic, statuses)
}

// PublishedSources returns what PublishSources last saved.
func PublishedSources[T any](s Store) ([]T, error) {
	statuses, err := format.Load[[]T](s.fs, s.path(sourcesDir, "status"), statusMagic)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return statuses, err
}

// PostRequest leaves a request for a source, under a new ID.
func PostRequest[T any](s Store, source string, request T) error {
	id := fmt.Sprintf("%016x%08x", time.Now().UnixNano(), rand.Uint32())
	return format.Save(s.fs, s.path(sourcesDir, source+"@"+id), requestMagic, request)
}

// LoadRequest reads one of a source's requests.
func LoadRequest[T any](s Store, source, id string) (T, error) {
	return format.Load[T](s.fs, s.path(sourcesDir, source+"@"+id), requestMagic)
}

// Requests returns the IDs of a source's requests, oldest first.
func (s Store) Requests(source string) ([]string, error) {
	files, err := s.list(sourcesDir)
	var ids []string
	for _, file := range files {
		if id, ok := strings.CutPrefix(file, source+"@"); ok && !strings.HasSuffix(id, vfs.TempSuffix) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// RemoveRequest forgets a request, durably.
func (s Store) RemoveRequest(source, id string) error { return s.remove(sourcesDir, source+"@"+id) }
