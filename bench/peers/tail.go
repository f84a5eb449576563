package peers

import (
	"errors"
	"sync/atomic"
)

// A store numbers its records from 1, and has no feed of its own.
type store interface {
	// put stores a batch whose first record has the given number.
	put(first uint64, batch []byte) error
	// scan visits the records from first to last.
	scan(first, last uint64, visit func(record []byte)) error
	Close() error
}

// tailed makes a Feed of s, with a reader that each write wakes. That is the
// best that an outbox can do: most of them poll.
func (c Config) tailed(s store) Feed {
	var written atomic.Uint64
	wake, done := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		var read uint64
		for range wake {
			if last := written.Load(); last > read {
				if err := s.scan(read+1, last, c.deliverAll); err != nil {
					done <- err
					return
				}
				read = last
			}
		}
		done <- nil
	}()
	return feed{
		write: c.grouped(func(batch []byte) error {
			if err := s.put(written.Load()+1, batch); err != nil {
				return err
			}
			written.Add(uint64(len(batch) / RecordSize))
			if c.Deliver != nil {
				select {
				case wake <- struct{}{}:
				default:
				}
			}
			return nil
		}),
		close: func() error {
			close(wake)
			return errors.Join(<-done, s.Close())
		},
	}
}
