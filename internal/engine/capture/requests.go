package capture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/refill"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/sources"
)

const (
	// handledKey is the engine's own key in a source's state. It lists the
	// requests that are taken on, and whose files may still exist.
	handledKey  = "\x00handled"
	requestPoll = 250 * time.Millisecond
)

// ErrSnapshotRefused reports a snapshot request that a source cannot carry out.
var ErrSnapshotRefused = errors.New("the snapshot request is refused")

var errNoRefills = fmt.Errorf("%w: this source cannot send its rows to one consumer alone", ErrSnapshotRefused)

// normalize fills in the action, and refuses what no source can do.
func normalize(r *sources.Request) error {
	switch r.Action {
	case "":
		r.Action = sources.ActionStart
	case sources.ActionStart, sources.ActionStop, sources.ActionPause, sources.ActionResume:
	default:
		return fmt.Errorf("%w: %q is not start, stop, pause or resume", ErrSnapshotRefused, r.Action)
	}
	if r.Consumer != "" && (r.Incremental || len(r.Where) > 0) {
		return fmt.Errorf("%w: a refill of one consumer has whole tables, so it is not incremental and takes no condition", ErrSnapshotRefused)
	}
	// It would count as no condition, and have the whole table loaded again.
	for table, condition := range r.Where {
		if strings.TrimSpace(condition) == "" {
			return fmt.Errorf("%w: the condition for %s is empty", ErrSnapshotRefused, table)
		}
	}
	return nil
}

func accept(source sources.Source, r sources.Request) error {
	s, ok := source.(sources.Snapshotter)
	if !ok {
		return fmt.Errorf("%w: this source takes none", ErrSnapshotRefused)
	}
	if r.Consumer != "" && !sources.CanRefill(s) {
		return errNoRefills
	}
	if err := s.Accept(r); err != nil {
		return fmt.Errorf("%w: %w", ErrSnapshotRefused, err)
	}
	return nil
}

func encodeIDs(ids []string) []byte { return []byte(strings.Join(ids, " ")) }

// requests carries the request files of one source to it. A request is taken
// on by a commit, and its file goes once that commit is durable.
type requests struct {
	runner *runner
	bell   wake.Bell

	mu        sync.Mutex
	offered   []string                // in this run, and not yet handled
	orders    map[string]refill.Order // the same, with the tables' names at the offer
	handled   []string
	handledAt uint64
}

// reset starts a run, from a state that is durable.
func (q *requests) reset() {
	handled := strings.Fields(string(q.runner.hub.states.of(q.runner.name)[handledKey]))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.offered, q.orders, q.handled, q.handledAt = nil, map[string]refill.Order{}, handled, 0
}

// upTo returns what handled will be once the request with this ID is. A table that
// was renamed since the offer may have been missed, and so is asked for again.
func (q *requests) upTo(id string) ([]string, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.offered[:slices.Index(q.offered, id)+1]
	for _, id := range taken {
		o := q.orders[id]
		delete(q.orders, id)
		maps.DeleteFunc(o.ByID, func(table, name string) bool { return q.runner.tableName(table, name) == name })
		if o.Tables = nil; len(o.ByID) > 0 {
			if err := refill.Post(q.runner.hub.dir, o); err != nil {
				return nil, err
			}
		}
	}
	return slices.Concat(q.handled, taken), nil
}

func (q *requests) handle(ids []string, at uint64) {
	q.mu.Lock()
	q.handled, q.handledAt = ids, at
	q.offered = slices.DeleteFunc(q.offered, func(id string) bool { return slices.Contains(ids, id) })
	q.mu.Unlock()
	q.bell.Ring()
	q.runner.askAgain()
}

// allHandled reports whether no request waits to be taken on.
func (q *requests) allHandled() bool {
	ids, _ := q.runner.hub.dir.Requests(q.runner.name)
	q.mu.Lock()
	defer q.mu.Unlock()
	return !slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(q.handled, id) })
}

// offer sends the source each request once, until ctx ends.
func (q *requests) offer(ctx context.Context, s *session) {
	var next sources.Request
	for {
		if err := q.sweep(ctx); err != nil && ctx.Err() == nil {
			q.runner.logger.Warn("cannot remove a snapshot request", "error", err)
		}
		if next.ID == "" {
			next = q.next(ctx, s)
		}
		offers := s.offers
		if next.ID == "" {
			offers = nil
		}
		select {
		case offers <- next:
			next = sources.Request{}
		case <-q.bell:
		case <-time.After(retry.UntilBeat(requestPoll)):
		case <-ctx.Done():
			return
		}
	}
}

// next returns the oldest request that has not been offered, or one with no ID.
func (q *requests) next(ctx context.Context, s *session) sources.Request {
	r := q.runner
	ids, _ := r.hub.dir.Requests(r.name) // looked at again shortly
	for _, id := range ids {
		q.mu.Lock()
		seen := slices.Contains(q.offered, id) || slices.Contains(q.handled, id)
		q.mu.Unlock()
		if seen {
			continue
		}
		o, err := datadir.LoadRequest[refill.Order](r.hub.dir, r.name, id)
		if o.ID = id; o.Withdrawal != nil {
			// What follows waits for it: that may be a refill of the same tables.
			if done, _ := s.withdraw(ctx, o); !done { // the source's next commit meets the same failure
				break
			}
			continue
		}
		for _, table := range slices.Sorted(maps.Keys(o.ByID)) {
			o.ByID[table] = r.tableName(table, o.ByID[table])
			o.Tables = append(o.Tables, o.ByID[table])
		}
		if err == nil {
			err = normalize(&o.Request)
		}
		if err == nil {
			err = accept(r.source, o.Request)
		}
		if err != nil {
			q.drop(o, err)
			continue
		}
		q.mu.Lock()
		q.offered, q.orders[id] = append(q.offered, id), o
		q.mu.Unlock()
		return o.Request
	}
	return sources.Request{}
}

// drop gives up an order. A consumer that needs it is marked first.
func (q *requests) drop(o refill.Order, cause error) {
	r, dir := q.runner, q.runner.hub.dir
	var err error
	if o.Needed {
		err = dir.SetUnfilled(o.Consumer, fmt.Sprintf("it lacks rows of source %q: %s. Have them sent to every consumer, stop this one, and say that it is done: %s && %s", r.name, cause,
			suggest.Command("snapshot", "--dir", dir.Path(), "--source", r.name), suggest.Command("consumer", "accept", "--dir", dir.Path(), "--name", o.Consumer)))
	}
	if err == nil {
		err = dir.RemoveRequest(r.name, o.ID)
	}
	r.logger.Error("a snapshot request is dropped", "error", errors.Join(cause, err))
	r.update(func() { r.noteError(cause) })
}

// sweep removes the files of the requests that are durably handled.
func (q *requests) sweep(ctx context.Context) error {
	r := q.runner
	q.mu.Lock()
	handled, at := q.handled, q.handledAt
	q.mu.Unlock()
	if err := r.hub.log.WaitKept(ctx, at); err != nil {
		return err
	}
	for _, id := range handled {
		if err := r.hub.dir.RemoveRequest(r.name, id); err != nil {
			return err
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.handled = slices.DeleteFunc(slices.Clone(q.handled), func(id string) bool { return slices.Contains(handled, id) })
	return nil
}
