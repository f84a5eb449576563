package parquetsink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

const (
	ledgerFolder, recordSuffix = "_walrill/", ".json"

	recordVersion  = 1
	maxRecordBytes = 64 << 10
)

var (
	errFenced   = consumer.Fatal(errors.New("another writer has taken it over; give each consumer a folder of its own"))
	errVanished = errors.New("its folder " + ledgerFolder + " has been emptied")
)

// A record says who writes, and how far all tables have been published.
type record struct {
	Version  int          `json:"version"`
	Writer   string       `json:"writer"` // new with each claim
	Consumer string       `json:"consumer,omitempty"`
	Cursor   event.Cursor `json:"cursor"`
}

// A ledger is one writer's view of the records. The one with the highest number
// counts, and is never deleted.
type ledger struct {
	bucket   bucket.Bucket
	consumer string

	number uint64 // of our last record; 0 before the first claim
	last   record
	unsure bool // a record that failed may yet appear
}

// claim makes this the writer, and reports whether it had been that all along.
func (l *ledger) claim(ctx context.Context, log string) (unbroken bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for {
		numbers, err := l.list(ctx)
		if err != nil {
			return false, err
		}
		n := newest(numbers)
		was, err := l.read(ctx, n)
		if err == nil && n != 0 && n == l.number && was == l.last && !l.unsure {
			return true, nil
		}
		if err == nil {
			err = l.admit(was, log)
		}
		if err == nil {
			err = l.add(ctx, n+1, record{recordVersion, rand.Text(), cmp.Or(l.consumer, was.Consumer), was.Cursor})
		}
		// Of two that claim at once, the later is the writer.
		if !errors.Is(err, errFenced) && !errors.Is(err, bucket.ErrNotFound) {
			return false, err
		}
	}
}

// admit refuses to take over what is another's, before that one is fenced.
func (l *ledger) admit(was record, log string) error {
	history, _, err := was.Cursor.Split()
	switch {
	case err != nil:
		return nil // nobody has got anywhere
	case log != "" && history.Log() != log:
		return errOtherLog(history.Log(), log)
	case l.consumer != "" && was.Consumer != "" && l.consumer != was.Consumer:
		return consumer.Fatal(fmt.Errorf("consumer %q writes there; give this one that name to go on in its place, or a folder of its own", was.Consumer))
	}
	return nil
}

// check fails if somebody else has become the writer.
func (l *ledger) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	numbers, err := l.list(ctx)
	return cmp.Or(err, isNewest(l.number, numbers))
}

func isNewest(n uint64, numbers []uint64) error {
	switch {
	case newest(numbers) > n:
		return errFenced
	case newest(numbers) < n:
		return errVanished
	}
	return nil
}

// save stores a cursor.
func (l *ledger) save(ctx context.Context, cursor event.Cursor) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r := l.last
	r.Cursor = cursor
	return l.add(ctx, l.number+1, r)
}

func (l *ledger) add(ctx context.Context, n uint64, r record) error {
	text, _ := json.Marshal(r) // numbers and text always marshal
	l.unsure = true
	err := l.bucket.Create(ctx, numbered(ledgerFolder, n, recordSuffix), io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text))))
	if errors.Is(err, bucket.ErrExists) {
		var found record
		if found, err = l.read(ctx, n); errors.Is(err, bucket.ErrNotFound) || err == nil && found != r {
			err = errFenced
		}
	}
	if err != nil {
		return err
	}
	// The number may have been free only because a later writer has deleted its record.
	numbers, err := l.list(ctx)
	if err := cmp.Or(err, isNewest(n, numbers)); err != nil {
		return err
	}
	l.number, l.last, l.unsure = n, r, false
	for _, old := range numbers[:len(numbers)-1] {
		_ = l.bucket.Delete(ctx, numbered(ledgerFolder, old, recordSuffix)) // the next save tries again
	}
	return nil
}

func (l *ledger) list(ctx context.Context) (numbers []uint64, err error) {
	for object, err := range l.bucket.List(ctx, ledgerFolder, "") {
		if err != nil {
			return nil, err
		}
		if n, ok := numberOf(object.Name, ledgerFolder, recordSuffix); ok {
			numbers = append(numbers, n)
		}
	}
	return numbers, nil
}

// peek returns the newest record, which a writer at work may replace meanwhile.
func (l *ledger) peek(ctx context.Context) (record, error) {
	for missed := uint64(0); ; {
		numbers, err := l.list(ctx)
		if err != nil {
			return record{}, err
		}
		r, err := l.read(ctx, newest(numbers))
		if !errors.Is(err, bucket.ErrNotFound) || newest(numbers) == missed {
			return r, err
		}
		missed = newest(numbers)
	}
}

func newest(numbers []uint64) uint64 {
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1]
}

// read returns record n. Record 0 is the empty one before the first.
func (l *ledger) read(ctx context.Context, n uint64) (r record, err error) {
	if n == 0 {
		return r, nil
	}
	name := numbered(ledgerFolder, n, recordSuffix)
	body, _, err := l.bucket.Get(ctx, name, 0, maxRecordBytes)
	if err != nil {
		return r, err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	switch {
	case err != nil:
		return r, err
	case json.Unmarshal(text, &r) != nil || r.Version < 1:
		return r, consumer.Fatal(fmt.Errorf("%s is damaged; remove it, and what the files already hold is left out when it comes again", name))
	case r.Version > recordVersion:
		return r, consumer.Fatal(fmt.Errorf("%s has format %d and this release reads %d; upgrade Walrill", name, r.Version, recordVersion))
	}
	return r, nil
}
