// Package history is the workload of the fault tests, and the one checker of
// what they record: that the log is complete, ordered and atomic, and that each
// consumer saw just that, with no phantom and no repeat unless after a crash.
package history

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/walrill/walrill/event"
)

// A History is a record of one directory's life. It is safe for concurrent use.
type History struct {
	mu        sync.Mutex
	problems  []error
	log       []Entry
	tried     map[uint32]uint32 // how many appends each producer began
	acks      []ack
	consumers map[string][]step
	// shown is the furthest position handed out, and floor is what that was
	// when the log was last read after a restart.
	shown, floor event.Position
	writers
}

type ack struct {
	id       ID
	position event.Position
	safe     bool
}

// A step is a batch, or with no entries a crash of the consumer's deliverer.
type step struct {
	entries []Entry
	early   bool
}

// New returns an empty history.
func New() *History {
	return &History{tried: map[uint32]uint32{}, consumers: map[string][]step{}}
}

func (h *History) failf(format string, args ...any) {
	if len(h.problems) < 10 {
		h.problems = append(h.problems, fmt.Errorf(format, args...))
	}
}

// Tried records that an append, and so each before it, has begun.
func (h *History) Tried(id ID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tried[id.Producer] = max(h.tried[id.Producer], id.Seq+1)
}

// Acked records the position returned for an append. It is safe if no fault
// that follows may take it.
func (h *History) Acked(id ID, position event.Position, safe bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !safe && position <= h.floor {
		h.failf("reused: %+v got position %d, and an earlier run handed out %d", id, position, h.floor)
	}
	h.acks = append(h.acks, ack{id, position, safe})
	h.shown = max(h.shown, position)
}

// Delivered records a batch. It is early if a power cut may take the host's
// appends in it.
func (h *History) Delivered(consumer string, entries []Entry, early bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(entries) == 0 {
		h.failf("%s got an empty batch", consumer)
		return
	}
	h.consumers[consumer] = append(h.consumers[consumer], step{entries, early})
	h.shown = max(h.shown, entries[len(entries)-1].Position)
}

// Crashed records that the consumer's deliverer ended without saving its cursor.
func (h *History) Crashed(consumer string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consumers[consumer] = append(h.consumers[consumer], step{})
}

// Logged records the whole log after a position, read while nothing is
// appended and all is durable.
func (h *History) Logged(after event.Position, entries []Entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	known := h.log[h.after(after):]
	if len(entries) < len(known) || !slices.Equal(entries[:len(known)], known) {
		h.failf("changed: the log after %d had %d events, and no longer starts with them", after, len(known))
		return
	}
	fresh := entries[len(known):]
	if len(fresh) > 0 && fresh[0].Position <= h.floor {
		h.failf("reused: %+v, and an earlier run handed out %d", fresh[0], h.floor)
	}
	h.log, h.floor = append(h.log, fresh...), h.shown
}

// after returns the index of the log's first entry after a position.
func (h *History) after(p event.Position) int {
	return sort.Search(len(h.log), func(i int) bool { return h.log[i].Position > p })
}

// Len returns the number of events in the log.
func (h *History) Len() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.log)
}

// SourceProducer is the producer that a source's appends have.
const SourceProducer = 0

// Check returns what is wrong. The log has been recorded to its end, and the
// consumers named have been run to there.
func (h *History) Check(consumers ...string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checkLog()
	h.checkWriters()
	for _, a := range h.acks {
		i := h.after(a.position) - 1
		if a.safe && (i < 0 || h.log[i].Position != a.position || h.log[i].ID != a.id || !h.log[i].last()) {
			h.failf("lost: %+v was acknowledged at %d", a.id, a.position)
		}
	}
	for _, name := range consumers {
		h.checkConsumer(name)
	}
	return errors.Join(h.problems...)
}

func (h *History) checkLog() {
	if !whole(h.log) {
		h.failf("torn: the log holds part of an append")
	}
	next := map[uint32]uint32{}
	for i, e := range h.log {
		if i > 0 && e.Position <= h.log[i-1].Position {
			h.failf("disordered: %+v follows %+v", e, h.log[i-1])
		}
		if e.Index > 0 {
			continue
		}
		if e.Seq != next[e.Producer] {
			h.failf("disordered, lost or doubled: %+v stands where append %d should", e, next[e.Producer])
		}
		if e.Seq >= h.tried[e.Producer] {
			h.failf("phantom: %+v was never appended", e)
		}
		next[e.Producer] = e.Seq + 1
	}
}

// whole reports whether entries are whole appends.
func whole(entries []Entry) bool {
	open := false
	for i, e := range entries {
		if open && (e.ID != entries[i-1].ID || e.Index != entries[i-1].Index+1) || !open && e.Index != 0 {
			return false
		}
		open = !e.last()
	}
	return !open
}

func (h *History) checkConsumer(name string) {
	next, furthest, crashed := 0, 0, false // indexes into the log
	for _, s := range h.consumers[name] {
		if s.entries == nil {
			crashed = true
			continue
		}
		if !whole(s.entries) {
			h.failf("torn: %s got part of an append, in the batch from %+v", name, s.entries[0])
		}
		for _, e := range s.entries {
			i := h.after(e.Position) - 1
			switch {
			case i < 0 || h.log[i] != e:
				if !s.early || e.Producer == SourceProducer {
					h.failf("phantom: %s got %+v, which the log does not have", name, e)
				}
				continue
			case i > furthest || i > next && !crashed:
				h.failf("skipped: %s got %+v in place of %+v", name, e, h.log[next])
			case i < next && !crashed:
				h.failf("repeated: %s got %+v again, with no crash", name, e)
			}
			next, furthest, crashed = i+1, max(furthest, i+1), false
		}
	}
	if furthest != len(h.log) {
		h.failf("incomplete: %s got %d of %d events", name, furthest, len(h.log))
	}
}
