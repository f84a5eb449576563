package history

import "github.com/walrill/walrill/event"

// With an archive a log has one writer after another, each with a higher epoch. The
// machine of one may be gone, and one that was only cut off may come back.

// writers is that part of a History.
type writers struct {
	epoch uint64
	// trusted says that the last takeover waited for the lease, by clocks that were right.
	trusted bool
	strays  []Entry // delivered by deposed writers
	fenced  []ack   // accepted by them
}

// TookOver records that a writer has opened the log, and the one before can add
// nothing to it. The consumers named go on from cursors that may be old.
func (h *History) TookOver(epoch uint64, trusted bool, consumers ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if epoch <= h.epoch {
		h.failf("forked: a writer got epoch %d after one got %d", epoch, h.epoch)
	}
	h.epoch, h.trusted = epoch, trusted
	for _, name := range consumers {
		h.consumers[name] = append(h.consumers[name], step{})
	}
}

// DeliveredBy is Delivered for a consumer that stores no cursor. A deposed writer may
// call it only if a clock was wrong, and then only with what the log has.
func (h *History) DeliveredBy(epoch uint64, consumer string, entries []Entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case epoch == h.epoch:
		h.consumers[consumer] = append(h.consumers[consumer], step{entries: entries})
	case h.trusted:
		h.failf("deposed: writer %d gave %s %+v after writer %d took over", epoch, consumer, entries[0], h.epoch)
	default:
		h.strays = append(h.strays, entries...)
	}
}

// Fenced records the position returned for an append that began after its writer
// was deposed. The log must have nothing there, nor the append anywhere.
func (h *History) Fenced(id ID, position event.Position) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fenced = append(h.fenced, ack{id: id, position: position})
}

func (h *History) checkWriters() {
	at := func(p event.Position) (Entry, bool) {
		if i := h.after(p) - 1; i >= 0 && h.log[i].Position == p {
			return h.log[i], true
		}
		return Entry{}, false
	}
	for _, e := range h.strays {
		if logged, _ := at(e.Position); logged != e {
			h.failf("phantom: a deposed writer delivered %+v, which the log does not have", e)
		}
	}
	for _, a := range h.fenced {
		if logged, there := at(a.position); there {
			h.failf("unfenced or reused: a deposed writer gave %+v the position of %+v", a.id, logged)
		}
	}
	for _, a := range h.acks {
		if logged, there := at(a.position); there && logged.ID != a.id {
			h.failf("reused: %+v was acknowledged at the position of %+v", a.id, logged)
		}
	}
}
