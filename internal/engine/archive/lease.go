package archive

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
)

// errEnded is why a lease ends that was not lost.
var errEnded = errors.New("the archive is closed")

// A lease is the right to make a chain's entries. It renews itself and tidies the
// chain, until it is ended or lost.
type lease struct {
	*catalog
	writing store  // patient
	claim   uint64 // the number of its first entry

	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	turn  chan struct{}             // held to make an entry
	began atomic.Pointer[time.Time] // the first try of the last entry
	hooks atomic.Pointer[hooks]

	mu     sync.Mutex
	tidied tidied // for the next entry to say
}

// hooks let a lease's owner take part in each entry.
type hooks struct {
	before func(*head)
	after  func()
}

func newLease(c *catalog, began time.Time) *lease {
	l := &lease{catalog: c, writing: c.patiently(), claim: c.picture().Seq, turn: make(chan struct{}, 1)}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.began.Store(&began)
	l.hooks.Store(&hooks{func(*head) {}, func() {}})
	l.running.Go(l.renew)
	return l
}

// until returns when the lease lapses. A contender counts from later, and waits a
// tenth longer for the sake of clocks that run apart.
func (l *lease) until() time.Time { return l.began.Load().Add(l.Lease - l.Lease/10) }

// due returns when the owner should make the next entry, with whatever can ride along.
func (l *lease) due() time.Time { return l.began.Load().Add(l.Lease / 3) }

// renew makes an empty entry when the owner is busy with something long.
func (l *lease) renew() {
	late := func() time.Duration { return time.Until(l.began.Load().Add(l.Lease / 2)) }
	for retry.Sleep(l.ctx, late()) == nil {
		if l.takeTurn() != nil {
			return
		}
		if late() <= 0 {
			_ = l.appendInTurn(new(object), func(*head) {}) // it fails only with the lease
		}
		<-l.turn
	}
}

func (l *lease) takeTurn() error {
	select {
	case l.turn <- struct{}{}:
		return nil
	case <-l.ctx.Done():
		return context.Cause(l.ctx)
	}
}

// append makes e the next entry, with a head that fill completes. It tries for as
// long as the lease lasts, so no two entries are ever sent for one number.
func (l *lease) append(e *object, fill func(*head)) error {
	if err := l.takeTurn(); err != nil {
		return err
	}
	defer func() { <-l.turn }()
	return l.appendInTurn(e, fill)
}

func (l *lease) appendInTurn(e *object, fill func(*head)) error {
	if err := context.Cause(l.ctx); err != nil {
		return err
	}
	p, hooks, began := l.picture(), l.hooks.Load(), time.Now()
	e.head = p.next()
	e.Time = began.UTC()
	l.mu.Lock()
	l.tidied.say(&e.head)
	l.mu.Unlock()
	hooks.before(&e.head)
	fill(&e.head)
	won, err := l.writing.commit(l.ctx, e)
	if err == nil && !won {
		err = fmt.Errorf("%w %s; this one has stopped, and can come back as a standby", ErrDeposed, l.Bucket)
	}
	if err != nil {
		l.stop(err)
		return context.Cause(l.ctx)
	}
	l.now.Store(p.with(e))
	if e.Released {
		l.stop(errEnded)
	}
	l.began.Store(&began)
	hooks.after()
	return nil
}

// awaitRenewal returns once the lease is in force. A writer that has been
// suspended so learns that it is deposed before it uploads anything.
func (l *lease) awaitRenewal() error {
	if time.Now().Before(l.until()) {
		return context.Cause(l.ctx)
	}
	return l.append(new(object), func(*head) {})
}

// end runs last, which should make an entry that releases the lease, for as long
// as patience. Then it stops all that the lease does.
func (l *lease) end(patience time.Duration, last func() error) error {
	defer time.AfterFunc(patience, func() {
		cause := l.outage()
		if cause == nil {
			cause = fmt.Errorf("it took more than %s", patience)
		}
		l.stop(fmt.Errorf("the last upload to the archive is left for the next start: %w", cause))
	}).Stop()
	err := last()
	l.stop(errEnded)
	l.running.Wait()
	return err
}

// closePatience is how long a writer that closes waits for its last entry.
const closePatience = 5 * time.Second

// release frees the lease, and adds nothing.
func (l *lease) release() error {
	return l.end(closePatience, func() error { return l.append(new(object), func(h *head) { h.Released = true }) })
}

// pace calls round every interval, sooner if somebody calls, and when a renewal is
// due, until the lease ends or closing is closed.
func (l *lease) pace(calls, closing <-chan struct{}, round func()) {
	timer := time.NewTimer(l.Interval)
	defer timer.Stop()
	for last := time.Now(); ; {
		// A renewal that is overdue has just failed.
		timer.Reset(min(time.Until(last.Add(l.Interval)), max(time.Until(l.due()), l.Lease/100)))
		for waiting, calls := true, calls; waiting; {
			select {
			case <-calls:
				calls = nil
				timer.Reset(min(time.Until(last.Add(l.Interval/10)), max(time.Until(l.due()), l.Lease/100)))
			case <-timer.C:
				waiting = false
			case <-closing:
				return
			case <-l.ctx.Done():
				return
			}
		}
		last = time.Now()
		round()
	}
}
