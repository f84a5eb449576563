package sourcetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

const (
	sourceName = "contract"
	// lastBreath is how long a doomed source may go on, so that it has the
	// time to acknowledge what it should not.
	lastBreath = 20 * time.Millisecond
)

// A life is all that a host needs to run a source until it dies.
type life struct {
	Dir, URL string
	Fate     fate
}

// A host runs one life.
type host interface {
	// catchUp waits until all that the database holds is in the log, or
	// returns errDead.
	catchUp(ctx context.Context) error
	// kill ends the life, and returns the phase that it was in.
	kill() (sources.Phase, error)
}

// A localHost is an engine in this process.
type localHost struct {
	engine *walrill.Engine
	alive  context.Context // its cause is errDead, or why Capture ended
	end    context.CancelCauseFunc
	wg     sync.WaitGroup
	phase  atomic.Value
}

// startLocal starts l. It calls dying, if there is one, when the fate strikes.
func startLocal(l life, source sources.Source, logs io.Writer, dying func(sources.Phase)) (*localHost, error) {
	engine, err := walrill.Open(l.Dir, walrill.Options{
		SegmentSize: 256 << 10,
		Logger:      slog.New(slog.NewTextHandler(logs, nil)),
	})
	if err != nil {
		return nil, err
	}
	h := &localHost{engine: engine}
	h.alive, h.end = context.WithCancelCause(context.Background())
	h.phase.Store(sources.PhaseStarting)
	die := func() {
		if dying != nil {
			dying(h.lastPhase())
		}
		h.end(errDead)
	}
	m := &mortal{
		source: source, fate: l.Fate, die: die,
		doomed: func() { time.AfterFunc(lastBreath, die) },
		report: func(p sources.Phase) { h.phase.Store(p) },
	}
	h.wg.Go(func() {
		if err := engine.Capture(h.alive, sourceName, m); err != nil {
			h.end(fmt.Errorf("the source failed: %w", err))
		}
		h.end(errors.New("the source finished, and should have gone on streaming"))
	})
	return h, nil
}

func (h *localHost) lastPhase() sources.Phase {
	phase, _ := h.phase.Load().(sources.Phase)
	return phase
}

func (h *localHost) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.alive, cancel)()
	_, err := h.engine.WaitSource(ctx, sourceName)
	if err == nil {
		err = h.engine.Sync(ctx)
	}
	if h.alive.Err() != nil {
		return context.Cause(h.alive)
	}
	return err
}

func (h *localHost) kill() (sources.Phase, error) {
	phase := h.lastPhase()
	h.end(errDead)
	h.wg.Wait()
	err := h.engine.Close()
	if cause := context.Cause(h.alive); !errors.Is(cause, errDead) {
		err = cause
	}
	return phase, err
}
