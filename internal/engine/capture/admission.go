package capture

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/walrill/walrill/internal/base/trial"
)

// An admission holds a source that is on trial at its first write. A source makes
// sure of its database before it logs anything, so by then it has passed its checks.
type admission struct {
	trial *trial.Trial
	done  atomic.Bool

	mu   sync.Mutex
	owed func() error // what was put off until then
}

// onAdmission calls save before the first write: at once, unless the source is on trial.
func (s *session) onAdmission(save func() error) error {
	a := &s.admission
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.trial.Pending() {
		return save()
	}
	a.owed = save
	return nil
}

func (s *session) admit(ctx context.Context) error {
	a := &s.admission
	if a.done.Load() {
		return nil
	}
	if err := a.trial.Pass(ctx); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.owed != nil {
		if err := a.owed(); err != nil {
			return err
		}
		a.owed = nil
	}
	a.done.Store(true)
	return nil
}

// forgetTrial shows a source as it was before, if its run was never admitted.
func (h *Hub) forgetTrial(t *trial.Trial, name string, before *runner) {
	if !t.Pending() {
		return
	}
	if r := h.runner(name); before == nil && r != nil {
		r.meter.Stop()
	}
	h.mu.Lock()
	if h.runners[name] = before; before == nil {
		delete(h.runners, name)
	}
	h.mu.Unlock()
	_ = h.Publish() // the housekeeper tries again, and reports
}
