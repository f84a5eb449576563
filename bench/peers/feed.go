package peers

import (
	"iter"
	"slices"
)

// A record is a key and then a value. A batch is records end to end.
const (
	KeySize    = 16
	ValueSize  = 100
	RecordSize = KeySize + ValueSize
)

// Config describes the job.
type Config struct {
	Dir       string
	Sync      bool // an append returns once it would survive a power cut
	Producers int
	Batch     int // the most records in an append
	// Deliver is the callback. It is called from one goroutine at a time, and
	// keeps nothing. A peer with no feed of its own may be given nil, and then
	// only appends.
	Deliver func(key, value []byte)
}

// A Feed carries records from producers to a callback.
type Feed interface {
	// Producer returns a function, for one goroutine, that appends whatever
	// batch holds at the time.
	Producer(batch []byte) func() error
	Close() error
}

// An Opener starts a Feed.
type Opener func(Config) (Feed, error)

// Records splits a batch.
func Records(batch []byte) iter.Seq[[]byte] { return slices.Chunk(batch, RecordSize) }

func (c Config) deliverAll(batch []byte) {
	for ; len(batch) > 0; batch = batch[RecordSize:] {
		c.Deliver(batch[:KeySize], batch[KeySize:RecordSize])
	}
}

// feed is a Feed made of two functions.
type feed struct {
	write func(batch []byte) error
	close func() error
}

func (f feed) Producer(batch []byte) func() error { return func() error { return f.write(batch) } }
func (f feed) Close() error                       { return f.close() }
