package peers

import "github.com/tidwall/wal"

type tidwallStore struct {
	*wal.Log
	batch wal.Batch
}

// Tidwall is tidwall/wal with an entry for each record, and reads that do not copy.
func Tidwall(c Config) (Feed, error) {
	log, err := wal.Open(c.Dir, &wal.Options{NoSync: !c.Sync, NoCopy: true})
	if err != nil {
		return nil, err
	}
	return c.tailed(&tidwallStore{Log: log}), nil
}

func (s *tidwallStore) put(n uint64, batch []byte) error {
	for record := range Records(batch) {
		s.batch.Write(n, record)
		n++
	}
	return s.WriteBatch(&s.batch) // which empties it
}

func (s *tidwallStore) scan(first, last uint64, visit func([]byte)) error {
	for n := first; n <= last; n++ {
		record, err := s.Read(n)
		if err != nil {
			return err
		}
		visit(record)
	}
	return nil
}
