package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/bench/peers"
)

// A record's key is its producer's number and a counter. Its value starts
// with one of these kinds, and then the time at which it was sent.
const (
	plainRecord byte = iota
	timedRecord
	firstRecord // shows that the consumer is listening
	lastRecord  // shows that it has seen everything
)

// A tally is the callback's work: it counts records and adds up their counters.
type tally struct {
	count, sum uint64
	epoch      time.Time
	lags       []time.Duration
	first      chan struct{}
	last       chan struct{}
	_          [64]byte // keeps each consumer's counts on a cache line of their own
}

func newTally() *tally {
	return &tally{epoch: time.Now(), first: make(chan struct{}, 1), last: make(chan struct{})}
}

func (t *tally) see(key, value []byte) {
	switch value[0] {
	case timedRecord:
		t.lags = append(t.lags, time.Since(t.epoch)-time.Duration(binary.LittleEndian.Uint64(value[1:])))
		fallthrough
	case plainRecord:
		t.count++
		t.sum += binary.BigEndian.Uint64(key[8:])
	case firstRecord:
		select {
		case t.first <- struct{}{}:
		default:
		}
	case lastRecord:
		close(t.last)
	}
}

// A recordSender is one producer.
type recordSender struct {
	batch  []byte
	append func() error
	sent   uint64
	_      [64]byte
}

func newRecordSender(f peers.Feed, id, records int, kind byte) *recordSender {
	batch := make([]byte, records*peers.RecordSize)
	for i := range batch {
		batch[i] = byte(i)
	}
	for record := range peers.Records(batch) {
		binary.BigEndian.PutUint64(record, uint64(id))
		record[peers.KeySize] = kind
	}
	return &recordSender{batch: batch, append: f.Producer(batch)}
}

func (s *recordSender) send() error {
	for at := 8; at < len(s.batch); at += peers.RecordSize {
		s.sent++
		binary.BigEndian.PutUint64(s.batch[at:], s.sent)
	}
	return s.append()
}

// A feedLoad drives one feed, and checks that each tally gets all of it.
type feedLoad struct {
	feed    peers.Feed
	tallies []*tally
	senders []*recordSender
}

// start returns once every consumer is listening.
func (l *feedLoad) start(ctx context.Context, c peers.Config, kind byte) error {
	for id := range c.Producers {
		l.senders = append(l.senders, newRecordSender(l.feed, id, c.Batch, kind))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	hello := newRecordSender(l.feed, c.Producers, 1, firstRecord)
	for waiting := l.tallies; len(waiting) > 0; {
		if err := hello.send(); err != nil {
			return err
		}
		select {
		case <-waiting[0].first:
			waiting = waiting[1:]
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the consumer never started: %w", ctx.Err())
		}
	}
	return nil
}

// flood has every producer append as fast as it can for d.
func (l *feedLoad) flood(ctx context.Context, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	var stop atomic.Bool
	context.AfterFunc(ctx, func() { stop.Store(true) })
	var producers errgroup.Group
	for _, s := range l.senders {
		producers.Go(func() (err error) {
			for err == nil && !stop.Load() {
				err = s.send()
			}
			return err
		})
	}
	return producers.Wait()
}

// pace has the one producer append a timed batch each millisecond for d.
func (l *feedLoad) pace(ctx context.Context, d time.Duration) error {
	s, t := l.senders[0], l.tallies[0]
	start := time.Now()
	for due := time.Duration(0); due < d && ctx.Err() == nil; due += time.Millisecond {
		time.Sleep(due - time.Since(start))
		now := uint64(time.Since(t.epoch))
		for record := range peers.Records(s.batch) {
			binary.LittleEndian.PutUint64(record[peers.KeySize+1:], now)
		}
		if err := s.send(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *feedLoad) sent() (count, sum uint64) {
	for _, s := range l.senders {
		count += s.sent
		sum += s.sent * (s.sent + 1) / 2
	}
	return count, sum
}

// drain returns once every consumer has seen all that was sent.
func (l *feedLoad) drain(ctx context.Context) error {
	if err := newRecordSender(l.feed, len(l.senders)+1, 1, lastRecord).send(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	count, sum := l.sent()
	for _, t := range l.tallies {
		select {
		case <-t.last:
		case <-ctx.Done():
			return fmt.Errorf("the consumer never finished: %w", ctx.Err())
		}
		if t.count != count || t.sum != sum {
			return fmt.Errorf("sent %d records that add up to %d, but the callback saw %d that add up to %d", count, sum, t.count, t.sum)
		}
	}
	return nil
}

// A floodResult is what a flood did, and what it cost until the consumers
// had seen it all.
type floodResult struct {
	harness.Usage
	events    int
	appending time.Duration // until the last append returned
}

func (l *feedLoad) measureFlood(ctx context.Context, c peers.Config, d time.Duration) (res floodResult, err error) {
	if err := l.start(ctx, c, plainRecord); err != nil {
		return res, err
	}
	res.Usage, err = harness.Time(func() error {
		start := time.Now()
		if err := l.flood(ctx, d); err != nil {
			return err
		}
		res.appending = time.Since(start)
		return l.drain(ctx)
	})
	count, _ := l.sent()
	res.events = int(count)
	return res, errors.Join(err, ctx.Err())
}

// measureLags returns the lag of each event, in rising order.
func (l *feedLoad) measureLags(ctx context.Context, c peers.Config, d time.Duration) ([]time.Duration, error) {
	t := l.tallies[0]
	t.lags = make([]time.Duration, 0, int(d/time.Millisecond+1)*c.Batch)
	if err := l.start(ctx, c, timedRecord); err != nil {
		return nil, err
	}
	if err := l.pace(ctx, d); err != nil {
		return nil, err
	}
	if err := l.drain(ctx); err != nil {
		return nil, err
	}
	slices.Sort(t.lags)
	return t.lags, nil
}
