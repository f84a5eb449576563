package peers

import (
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
)

type raftStore struct {
	*raftwal.WAL
	entries []*raft.Log
}

// RaftWAL is hashicorp/raft-wal with an entry for each record. It always syncs.
func RaftWAL(c Config) (Feed, error) {
	log, err := raftwal.Open(c.Dir, raftwal.WithLogger(hclog.NewNullLogger()))
	if err != nil {
		return nil, err
	}
	return c.tailed(&raftStore{WAL: log}), nil
}

func (s *raftStore) put(first uint64, batch []byte) error {
	n := 0
	for record := range Records(batch) {
		if n == len(s.entries) {
			s.entries = append(s.entries, new(raft.Log))
		}
		s.entries[n].Index, s.entries[n].Data = first+uint64(n), record
		n++
	}
	return s.StoreLogs(s.entries[:n])
}

func (s *raftStore) scan(first, last uint64, visit func([]byte)) error {
	var entry raft.Log
	for n := first; n <= last; n++ {
		if err := s.GetLog(n, &entry); err != nil {
			return err
		}
		visit(entry.Data)
	}
	return nil
}
