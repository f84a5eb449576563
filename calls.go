package walrill

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/walrill/walrill/internal/engine/wake"
)

// errShutdown is the cause with which Shutdown cancels the sources.
var errShutdown = errors.New("the engine is shutting down")

// calls is a group of running calls that the engine can cancel and wait for.
type calls struct {
	mu      sync.Mutex
	refused error // what begin returns, unless nil
	running map[*context.CancelCauseFunc]struct{}
	left    wake.Signal
}

// begin adds a call, which runs under the context returned and then calls done.
func (g *calls) begin(ctx context.Context) (_ context.Context, done func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.refused != nil {
		return ctx, nil, g.refused
	}
	if g.running == nil {
		g.running = map[*context.CancelCauseFunc]struct{}{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	g.running[&cancel] = struct{}{}
	return ctx, func() {
		cancel(nil)
		g.mu.Lock()
		delete(g.running, &cancel)
		g.mu.Unlock()
		g.left.Fire()
	}, nil
}

// run runs call as one of the group.
func (g *calls) run(ctx context.Context, call func(context.Context) error) error {
	ctx, done, err := g.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	return interrupted(ctx, call(ctx), nil)
}

// refuse has every later begin fail.
func (g *calls) refuse() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refused = cmp.Or(g.refused, ErrClosed)
}

// cancel refuses new calls and cancels those running.
func (g *calls) cancel(cause error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if d, deposed := errors.AsType[deposal](cause); deposed {
		g.refused = d.error
	}
	g.refused = cmp.Or(g.refused, ErrClosed)
	for cancel := range g.running {
		(*cancel)(cause)
	}
}

func (g *calls) wait(ctx context.Context) error {
	return g.left.Until(ctx, func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return len(g.running) == 0
	})
}
