package cdcworker

import (
	"time"

	"github.com/walrill/walrill/event"
)

// FlushAt makes a deliverer a contract.Pacer.
func (d *deliverer) FlushAt(due time.Time) {
	d.t.due.Store(&due)
	d.t.mu.Lock()
	defer d.t.mu.Unlock()
	d.t.state.Gathers = max(d.t.state.Gathers, time.Until(due).Round(time.Second))
}

// Hurry says that somebody waits for p, so its flush is not put off. Of several who
// wait the first counts, and the others ask again as the consumer makes progress.
func (w *Worker) Hurry(p event.Position) {
	handled, _ := w.Handled()
	for was := w.awaited.Load(); handled < p && (was <= uint64(handled) || uint64(p) < was); was = w.awaited.Load() {
		w.awaited.CompareAndSwap(was, uint64(p))
	}
	if t := w.turn.Load(); t != nil && t.due.Load() != nil {
		t.feed.reader.Interrupt()
	}
}

// putOff returns how much longer the consumer wants its next flush put off. One
// that has been failing must first show that it can flush.
func (t *turn) putOff() time.Duration {
	due, awaited := t.due.Load(), t.awaited.Load()
	if due == nil || t.attempts > 0 || t.handled.Load() < awaited && awaited <= t.delivered.Load() {
		return 0
	}
	return time.Until(*due)
}

// flushDue reports whether to flush after a batch that began at now.
func (t *turn) flushDue(now time.Time) bool {
	if t.due.Load() != nil {
		return t.putOff() <= 0
	}
	return t.unflushed.IsZero() || now.Sub(t.unflushed) >= t.cfg.FlushInterval || t.resumes && t.feed.segment != t.anchored
}

// waitAtMost waits for more of the log.
func (t *turn) waitAtMost(d time.Duration) {
	defer time.AfterFunc(d, t.feed.reader.Interrupt).Stop()
	t.feed.reader.Wait()
}
