package peers

import (
	"encoding/binary"
	"errors"
	"math"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

type pebbleStore struct {
	*pebble.DB
	options *pebble.WriteOptions
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func openPebble(c Config) (pebbleStore, error) {
	options := &pebble.Options{
		MemTableSize: 256 << 20, MemTableStopWritesThreshold: 4,
		DisableAutomaticCompactions: true, L0StopWritesThreshold: math.MaxInt32,
		Logger: quietPebble{pebble.DefaultLogger},
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	db, err := pebble.Open(c.Dir, options)
	return pebbleStore{db, &pebble.WriteOptions{Sync: c.Sync}}, err
}

// Pebble has keys in sequence, large memtables and group commit in front.
// Unsynced, a commit returns before its bytes have reached the kernel.
func Pebble(c Config) (Feed, error) {
	s, err := openPebble(c)
	if err != nil {
		return nil, err
	}
	return c.tailed(s), nil
}

// PebblePipeline leaves grouping to Pebble's own commit pipeline. Records are
// then not committed in the order of their numbers, so it only appends.
func PebblePipeline(c Config) (Feed, error) {
	if c.Deliver != nil || c.Producers == 1 {
		return nil, errors.ErrUnsupported
	}
	s, err := openPebble(c)
	if err != nil {
		return nil, err
	}
	var taken atomic.Uint64
	return feed{close: s.Close, write: func(batch []byte) error {
		n := uint64(len(batch) / RecordSize)
		return s.put(taken.Add(n)-n+1, batch)
	}}, nil
}

func (s pebbleStore) put(n uint64, batch []byte) error {
	b := s.NewBatch()
	for record := range Records(batch) {
		op := b.SetDeferred(8, RecordSize)
		binary.BigEndian.PutUint64(op.Key, n)
		copy(op.Value, record)
		if err := op.Finish(); err != nil {
			return errors.Join(err, b.Close())
		}
		n++
	}
	return errors.Join(b.Commit(s.options), b.Close())
}

func (s pebbleStore) scan(first, last uint64, visit func([]byte)) error {
	it, err := s.NewIter(&pebble.IterOptions{
		LowerBound: binary.BigEndian.AppendUint64(nil, first),
		UpperBound: binary.BigEndian.AppendUint64(nil, last+1),
	})
	if err != nil {
		return err
	}
	for ok := it.First(); ok; ok = it.Next() {
		visit(it.Value())
	}
	return it.Close()
}
