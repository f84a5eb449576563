package peers

import (
	"context"
	"errors"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/pb"
)

// Badger delivers through Subscribe, with no conflict checks, compression,
// compaction or metrics, and with large memtables.
func Badger(c Config) (Feed, error) {
	db, err := badger.Open(badger.DefaultOptions(c.Dir).WithSyncWrites(c.Sync).WithLogger(nil).
		WithDetectConflicts(false).WithCompression(options.None).WithBlockCacheSize(0).WithMetricsEnabled(false).
		WithMemTableSize(256 << 20).WithNumCompactors(0).WithNumLevelZeroTablesStall(1 << 20))
	if err != nil {
		return nil, err
	}
	ctx, unsubscribe := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		done <- db.Subscribe(ctx, func(list *badger.KVList) error {
			for _, kv := range list.Kv {
				if len(kv.Key) == KeySize { // and not Badger's own mark of a commit
					c.Deliver(kv.Key, kv.Value)
				}
			}
			return nil
		}, []pb.Match{{}})
	}()
	return feed{
		write: c.grouped(func(batch []byte) error {
			return db.Update(func(tx *badger.Txn) error {
				for record := range Records(batch) {
					if err := tx.Set(record[:KeySize], record[KeySize:]); err != nil {
						return err
					}
				}
				return nil
			})
		}),
		close: func() error {
			unsubscribe()
			if err := <-done; !errors.Is(err, context.Canceled) {
				return errors.Join(err, db.Close())
			}
			return db.Close()
		},
	}, nil
}
