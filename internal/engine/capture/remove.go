package capture

import (
	"context"
	"errors"
	"slices"

	"github.com/walrill/walrill/internal/engine/datadir"
)

// Only the host can open the states, so a removal is a file that any process
// may leave while it holds the source's lock. From then on the source counts as
// gone. The host drops the state before it next runs a source, and deletes the
// file last, so a crash at any step only has the rest done again.

// Remove forgets a source that is not running.
func (h *Hub) Remove(ctx context.Context, name string) error {
	if err := find(h.Statuses(), name); err != nil {
		return err
	}
	if err := postRemoval(h.dir, name); err != nil {
		return err
	}
	return h.FinishRemovals(ctx)
}

// Remove forgets a source that is not running, from any process.
func Remove(dir datadir.Dir, name string) error {
	if err := findPublished(dir, name); err != nil {
		return err
	}
	return postRemoval(dir, name)
}

func postRemoval(dir datadir.Dir, name string) error {
	lock, err := dir.LockSource(name)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	// Now, since a request that comes later is for the next source of this name.
	ids, err := dir.Requests(name)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := dir.RemoveRequest(name, id); err != nil {
			return err
		}
	}
	if err := dir.SetReloadAllowed(name, false); err != nil {
		return err
	}
	return dir.PostRemoval(name)
}

// FinishRemovals drops all that is kept of the sources that were removed.
func (h *Hub) FinishRemovals(ctx context.Context) error {
	h.removing.Lock()
	defer h.removing.Unlock()
	names, err := h.dir.Removals()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := h.dir.SetFormer(name, true); err != nil {
			return err
		}
		if err := h.states.drop(ctx, name); err != nil {
			return err
		}
		h.mu.Lock()
		if r := h.runners[name]; r != nil && r.snapshot().Phase.Ended() {
			r.meter.Stop()
			delete(h.runners, name)
		}
		h.earlier = slices.DeleteFunc(h.earlier, func(s Status) bool { return s.Name == name })
		h.mu.Unlock()
		if err := errors.Join(h.forgetTables(name), h.Publish(), h.dir.NoteRemoval()); err != nil {
			return err
		}
		if err := h.dir.EndRemoval(name); err != nil {
			return err
		}
	}
	return nil
}

// clearRemoval leaves no removal for a source that is about to run.
func (h *Hub) clearRemoval(ctx context.Context, name string) error {
	if err := h.FinishRemovals(ctx); err != nil {
		return err
	}
	// A host may have died before its deletion of the file was durable.
	return h.dir.EndRemoval(name)
}
