package peers

// channelRecords is the channel's capacity: enough that a producer seldom
// blocks, and few enough to stay in the cache.
const channelRecords = 4096

// Channel is a buffered Go channel, which keeps nothing and so marks the speed
// of memory. Single records travel by value. Batches are copied into buffers
// that the consumer hands back.
func Channel(c Config) (Feed, error) {
	if c.Batch > 1 {
		return batchChannel(c), nil
	}
	records, done := make(chan [RecordSize]byte, channelRecords), make(chan error)
	go func() {
		defer close(done)
		var record [RecordSize]byte // declared once, since it escapes
		for record = range records {
			c.Deliver(record[:KeySize], record[KeySize:])
		}
	}()
	return feed{
		write: func(record []byte) error { records <- [RecordSize]byte(record); return nil },
		close: func() error { close(records); return <-done },
	}, nil
}

func batchChannel(c Config) Feed {
	buffers := channelRecords/c.Batch + c.Producers
	full, free, done := make(chan []byte, buffers), make(chan []byte, buffers), make(chan error)
	for range buffers {
		free <- make([]byte, 0, c.Batch*RecordSize)
	}
	go func() {
		defer close(done)
		for batch := range full {
			c.deliverAll(batch)
			free <- batch[:0]
		}
	}()
	return feed{
		write: func(batch []byte) error { full <- append(<-free, batch...); return nil },
		close: func() error { close(full); return <-done },
	}
}
