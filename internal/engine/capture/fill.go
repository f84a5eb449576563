package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/sources"
)

// startPatience is how long a fill waits for its source before it says so.
const startPatience = 5 * time.Second

// Started returns once Run has been called for a source.
func (h *Hub) Started(ctx context.Context, name string) error {
	return h.changed.Until(ctx, func() bool { return h.runner(name) != nil })
}

// Fill has a source carry out a refill, and returns a position past its rows. It waits
// for the source to start. Only the tables that are asked for count as held back.
func (h *Hub) Fill(ctx context.Context, name string, request sources.Request) (event.Position, error) {
	// One that runs refuses at once what it cannot do.
	late := time.AfterFunc(startPatience, func() {
		h.logger.Warn("waiting to be filled by a source that has not started; see whether Capture has that name", "consumer", request.Consumer, "source", name)
	})
	err := h.Started(ctx, name)
	late.Stop()
	if err == nil {
		err = h.Request(name, request)
	}
	if err != nil {
		return 0, err
	}
	end, err := h.awaitFill(ctx, name, request)
	if err != nil {
		err = fmt.Errorf("source %q: %w", name, err)
	}
	return end, err
}

func (h *Hub) awaitFill(ctx context.Context, name string, request sources.Request) (event.Position, error) {
	end, err := h.Wait(ctx, name)
	if err != nil && !errors.Is(err, sources.ErrHeldBack) {
		return 0, err
	}
	// It may have finished first, or have been replaced by one that dropped the request.
	r := h.runner(name)
	if r == nil {
		return 0, ErrUnknownSource
	}
	if finished, _, _ := r.outcome(); finished {
		return 0, errFinished
	}
	if err := accept(r.source, request); err != nil {
		return 0, err
	}
	return end, r.heldBack(request.Tables...)
}

// Lacks returns sources.ErrHeldBack if a pattern with no * names no table of the sources
// that Fill has asked. It gives the benefit of the doubt to one that cannot list its tables.
func (h *Hub) Lacks(ctx context.Context, names []string, patterns sources.Tables) error {
	patterns = slices.DeleteFunc(slices.Clone(patterns), pattern.Wild)
	strike := func(table string) {
		patterns = slices.DeleteFunc(patterns, func(p string) bool { return sources.Tables{p}.Match(table) })
	}
	for _, name := range names {
		for _, t := range h.tables(name) {
			strike(t.Name)
		}
	}
	for _, name := range names {
		r := h.runner(name)
		if r == nil || len(patterns) == 0 {
			return nil
		}
		scanner, lists := r.source.(sources.Scanner)
		if !lists {
			return nil
		}
		tables, err := scanner.Tables(ctx)
		if err != nil {
			return nil //nolint:nilerr // the doubt
		}
		for _, t := range tables {
			strike(t.Name)
		}
	}
	if len(patterns) == 0 {
		return nil
	}
	return fmt.Errorf("%w: its sources have no table %q; correct the name or, if the table is yet to come, end it with *", sources.ErrHeldBack, patterns)
}

var errFinished = fmt.Errorf("%w: this source has finished", ErrSnapshotRefused)

// Obstacle returns why a source is not following its database, or nil.
func (h *Hub) Obstacle(name string) error {
	r := h.runner(name)
	if r == nil {
		return errors.New("no Capture of that name has started")
	}
	switch s := r.snapshot(); s.Phase {
	case sources.PhaseStopped, sources.PhaseFinished:
		return errors.New("its Capture has ended")
	case sources.PhasePaused:
		return errors.New(s.LastError)
	default:
		return h.Failure(name)
	}
}
