// Package simbucket is object storage in memory, behind a network that a seed
// makes faulty. A request may
//
//   - take time on its way there and back;
//   - fail before it arrives;
//   - take effect and lose its reply, or for a read a part of it;
//   - fail, and take effect later, as does a write whose context ends on the way;
//   - be sent twice, so that a write loses to itself.
//
// The store itself keeps its contract. It starts no goroutine and waits only on
// timers and channels, so it works under testing/synctest.
package simbucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/iotest"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
)

// ErrFault is every error of the network.
var ErrFault = errors.New("simulated fault of the network")

// Faults says how bad a client's network is. The shares add up to 1 at most.
type Faults struct {
	Delay    time.Duration // the longest that each way takes
	Fail     float64       // the share of requests that never arrive
	Lose     float64       // that take effect and fail
	Late     float64       // that fail and, if they are writes, take effect within Lateness
	Repeat   float64       // that arrive twice, and get the second reply
	Lateness time.Duration
}

var (
	// Rough has some of every fault.
	Rough = Faults{Delay: 40 * time.Millisecond, Fail: 0.04, Lose: 0.04, Late: 0.04, Repeat: 0.04, Lateness: 30 * time.Second}
	// Outage lets no request through.
	Outage = Faults{Fail: 1}
)

// Counts are the requests that a client has made, failed ones too, and the
// bytes that it has moved. A list takes a request for each thousand objects.
type Counts struct{ Creates, Gets, Lists, Deletes, Sent, Received int64 }

const pageSize = 1000

// A Bucket is one client of a store.
type Bucket struct {
	*store
	faults Faults
	counts Counts
	thawed chan struct{} // nil unless frozen
}

// store's mutex guards its clients too.
type store struct {
	mu      sync.Mutex
	random  *rand.Rand
	objects []object    // by name
	late    []lateWrite // by time
}

type object struct {
	bucket.Object
	data []byte
}

type lateWrite struct {
	at    time.Time
	apply func() error
}

// New returns a client, with no faults, of an empty store.
func New(seed uint64) *Bucket {
	return &Bucket{store: &store{random: rand.New(rand.NewPCG(seed, 0))}}
}

// Client returns another client of b's store, with no faults and its own counts.
func (b *Bucket) Client() *Bucket { return &Bucket{store: b.store} }

// SetFaults applies to the requests that this client starts from now on.
func (b *Bucket) SetFaults(f Faults) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.faults = f
}

// Freeze holds this client's requests and replies where they are, until thaw is
// called or their contexts end.
func (b *Bucket) Freeze() (thaw func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	thawed := make(chan struct{})
	b.thawed = thawed
	return sync.OnceFunc(func() { close(thawed) })
}

// Counts returns this client's.
func (b *Bucket) Counts() Counts {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.counts
}

func (b *Bucket) String() string { return "sim:" }

// Create implements [bucket.Bucket].
func (b *Bucket) Create(ctx context.Context, name string, content *io.SectionReader) error {
	data := make([]byte, content.Size())
	if _, err := io.ReadFull(io.NewSectionReader(content, 0, content.Size()), data); err != nil {
		return err
	}
	return b.request(ctx, &b.counts.Creates, func() error {
		b.counts.Sent += int64(len(data))
		i, taken := b.find(name)
		if taken {
			return fmt.Errorf("%s: %w", name, bucket.ErrExists)
		}
		b.objects = slices.Insert(b.objects, i, object{bucket.Object{Name: name, Size: int64(len(data)), Created: time.Now()}, data})
		return nil
	})
}

// Delete implements [bucket.Bucket].
func (b *Bucket) Delete(ctx context.Context, name string) error {
	return b.request(ctx, &b.counts.Deletes, func() error {
		if i, found := b.find(name); found {
			b.objects = slices.Delete(b.objects, i, i+1)
		}
		return nil
	})
}

// Get implements [bucket.Bucket].
func (b *Bucket) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	var body io.Reader
	var whole bucket.Object
	err := b.request(ctx, &b.counts.Gets, func() error {
		i, found := b.find(name)
		if !found {
			return fmt.Errorf("%s: %w", name, bucket.ErrNotFound)
		}
		whole = b.objects[i].Object
		data := b.objects[i].data[min(offset, whole.Size):]
		if length >= 0 {
			data = data[:min(length, int64(len(data)))]
		}
		b.counts.Received += int64(len(data))
		body = bytes.NewReader(data)
		if b.random.Float64() < b.faults.Lose {
			body = io.MultiReader(bytes.NewReader(data[:len(data)/2]), iotest.ErrReader(ErrFault))
		}
		return nil
	})
	if err != nil {
		return nil, bucket.Object{}, err
	}
	return io.NopCloser(body), whole, nil
}

// List implements [bucket.Bucket].
func (b *Bucket) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		for from := max(prefix, after+"\x00"); ; {
			var page []bucket.Object
			err := b.request(ctx, &b.counts.Lists, func() error {
				page = nil
				for i, _ := b.find(from); i < len(b.objects) && len(page) < pageSize && strings.HasPrefix(b.objects[i].Name, prefix); i++ {
					page = append(page, b.objects[i].Object)
				}
				return nil
			})
			if err != nil {
				yield(bucket.Object{}, err)
				return
			}
			for _, o := range page {
				if !yield(o, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
			from = page[pageSize-1].Name + "\x00"
		}
	}
}

func (s *store) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.objects, name, func(o object, name string) int { return strings.Compare(o.Name, name) })
}

// request carries apply to the store, which runs it under the mutex, and its result back.
func (b *Bucket) request(ctx context.Context, count *int64, apply func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	*count++
	f, luck := b.faults, b.random.Float64()
	there, back, lateness := b.upTo(f.Delay), b.upTo(f.Delay), b.upTo(f.Lateness)
	b.mu.Unlock()
	struck := func(share float64) bool {
		hit := 0 <= luck && luck < share
		luck -= share
		return hit
	}
	fail, lose, late, repeat := struck(f.Fail), struck(f.Lose), struck(f.Late), struck(f.Repeat)

	err := b.travel(ctx, there)
	b.mu.Lock()
	b.catchUp()
	switch {
	case fail:
		err = errors.Join(ErrFault, err)
	case late || err != nil:
		if count == &b.counts.Creates || count == &b.counts.Deletes {
			b.late = append(b.late, lateWrite{time.Now().Add(lateness), apply})
			slices.SortStableFunc(b.late, func(a, b lateWrite) int { return a.at.Compare(b.at) })
		}
		err = errors.Join(ErrFault, err)
	case lose:
		_, err = apply(), ErrFault
	case repeat:
		_, err = apply(), apply()
	default:
		err = apply()
	}
	b.mu.Unlock()
	if ended := b.travel(ctx, back); ended != nil {
		return ended
	}
	return err
}

// catchUp applies the late writes that are due. Nobody can tell that they
// waited for the next request.
func (s *store) catchUp() {
	for len(s.late) > 0 && !s.late[0].at.After(time.Now()) {
		_ = s.late[0].apply()
		s.late = s.late[1:]
	}
}

func (s *store) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d) + 1))
}

func (b *Bucket) travel(ctx context.Context, d time.Duration) error {
	if d > 0 {
		if err := retry.Sleep(ctx, d); err != nil {
			return err
		}
	}
	b.mu.Lock()
	thawed := b.thawed
	b.mu.Unlock()
	if thawed != nil {
		select {
		case <-thawed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
