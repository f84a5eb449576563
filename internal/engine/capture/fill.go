package capture

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// Fill has a source carry out a refill, and returns a position past its rows. It waits
// for the source to start. Only the tables that are asked for count as held back.
func (h *Hub) Fill(ctx context.Context, name string, request sources.Request) (event.Position, error) {
	// One that runs refuses at once what it cannot do.
	err := h.changed.Until(ctx, func() bool { return h.runner(name) != nil })
	if err == nil {
		err = h.Request(name, request)
	}
	if err != nil {
		return 0, err
	}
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

var errFinished = fmt.Errorf("%w: this source has finished", ErrSnapshotRefused)

// Obstacle returns why a source is not following its database, or nil.
func (h *Hub) Obstacle(name string) error {
	r := h.runner(name)
	if r == nil {
		return errors.New("no Capture of that name has started")
	}
	switch s := r.snapshot(); {
	case s.Phase == sources.PhaseStopped || s.Phase == sources.PhaseFinished:
		return errors.New("its Capture has ended")
	case s.Phase == sources.PhasePaused:
		return errors.New(s.LastError)
	}
	return h.Failure(name)
}
