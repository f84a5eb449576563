package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

var (
	// errReached ends a source that --once has had enough of.
	errReached     = errors.New("all that the source held at the start is logged")
	ErrInterrupted = errors.New("interrupted before all was delivered; the next run goes on from here")
)

// A host is the post of the process that has the engine.
type host struct {
	*Runner
	engine *walrill.Engine
	log    *slog.Logger

	warned  sync.Map // the warnings that were given of consumers
	covered sync.Map // by source, refillsAsked as of before --once found it idle
}

// Host runs the pipeline in the process that writes the log, until ctx ends or
// nothing is left to do.
func (r *Runner) Host(ctx context.Context) error {
	// A port in use should fail the run before it has touched anything.
	server, err := r.bind()
	if err != nil {
		return err
	}
	defer server.close()

	engine, err := r.open(ctx, server)
	switch stopped := ctx.Err() != nil && errors.Is(err, ctx.Err()); {
	case stopped && r.Once:
		return ErrInterrupted
	case stopped:
		return nil
	case err != nil:
		return err
	}
	ctx, release := untilDeposed(ctx, engine)
	defer release()
	server.serve(engine.Stats)

	h := &host{Runner: r, engine: engine, log: r.Logger()}
	// A signal drains the jobs, and so must not cancel them.
	s := r.newSupervisor(ctx, context.WithoutCancel(ctx), cdcworker.RoleHost, h)
	defer s.leave()
	if err := h.start(s); err != nil {
		return errors.Join(err, h.close())
	}
	defer r.watch(h.warn)()

	s.supervise()
	for round := 0; r.Once && round < maxRounds && h.recapture(s); round++ {
		s.supervise()
	}
	h.warn() // a short run ends between two looks
	if ctx.Err() != nil && r.Once {
		err = ErrInterrupted
	}
	if err = errors.Join(err, h.shutdown(ctx), r.jobs().of(roleSource).err(), r.jobs().of(roleConsumer).err()); err == nil {
		h.log.Info("done", "position", engine.End())
	} else if errors.Is(err, walrill.ErrDeposed) {
		return errDeposed
	}
	return err
}

// start starts the consumers, and the sources once each consumer holds the log.
func (h *host) start(s *supervisor) (err error) {
	for _, src := range h.Sources {
		if src.Name != "" {
			continue
		}
		if src.Name, err = pipeline.DefaultSourceName(src.URL, h.stats().Sources); err != nil {
			return err
		}
	}
	s.reloadIfAsked()
	tasks := s.tasks(h.latest())
	consumers := s.start(tasks, roleConsumer)
	s.awaitConsumers(consumers)
	// A source may leave a trace in its database, such as a slot: not for nothing.
	if s.signal.Err() == nil && (len(consumers) == 0 || !consumers.failed()) {
		s.start(tasks, roleSource)
	}
	return nil
}

func (h *host) stats() walrill.Stats { return h.engine.Summary() }

// warn returns the stats, and warns once of each consumer that falls behind
// because nobody delivers it.
func (h *host) warn() walrill.Stats {
	stats, all := h.stats(), h.jobs()
	warn := func(name, text, remedy string) {
		if _, again := h.warned.LoadOrStore(name+" "+text, true); !again {
			h.log.Warn(text, "consumer", name, "remedy", fmt.Sprintf("%s --dir %s --name %s", remedy, h.Dir, name))
		}
	}
	for _, c := range stats.Consumers {
		switch ours := c.Hosted || all.find(roleConsumer, c.Name) != nil; {
		case c.Paused: // which watch says
		case ours && c.OnlineStopped:
			warn(c.Name, "online delivery is stopped, so only a backup process delivers", "walrill online start")
		case !ours && c.Mode == walrill.ModeStopped && c.LagBytes > 0:
			warn(c.Name, "a consumer that nobody runs holds the log back", "run it, or walrill consumer remove")
		}
	}
	return stats
}

func (h *host) consume(ctx context.Context, p *pipeline.Pipeline, c *pipeline.Consumer) error {
	options, err := c.ConsumeOptions(h.engine, p.Patience(c.RetryFor))
	if err != nil {
		return err
	}
	return h.engine.Consume(ctx, c.Name, c.Wrapped, options...)
}

func (h *host) removeConsumer(name string) error { return h.engine.RemoveConsumer(name) }

func (h *host) capture(ctx context.Context, s *pipeline.Source) error {
	if !h.Once {
		return h.engine.Capture(ctx, s.Name, s.Source)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		// If the wait fails otherwise, so has Capture, which says why.
		if err := h.waitSource(ctx, s.Name); err == nil || errors.Is(err, sources.ErrHeldBack) {
			stop(cmp.Or(err, errReached))
		}
	}()
	err := h.engine.Capture(ctx, s.Name, s.Source)
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errReached):
		return nil
	case errors.Is(cause, sources.ErrHeldBack):
		return cause
	}
	return err
}

// waitSource also waits for the snapshots that were asked for, which a source
// may take beside its stream.
func (h *host) waitSource(ctx context.Context, name string) error {
	busy := func() bool {
		s, _ := pipeline.FindSourceStats(h.engine.Summary(), name)
		return isBusy(s)
	}
	for {
		h.covered.Store(name, refillsAsked(h.engine.Summary()))
		wasBusy := busy()
		_, err := h.engine.WaitSource(ctx, name)
		if err != nil && !errors.Is(err, sources.ErrHeldBack) || !wasBusy && !busy() {
			return err
		}
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// wait returns when ctx ends, when no consumer is left, or when no source is
// left and the consumers have caught up.
func (h *host) wait(ctx context.Context, all jobs) {
	capturing, consuming := all.of(roleSource), all.of(roleConsumer)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(consuming) > 0 {
		go func() {
			consuming.wait(ctx)
			cancel()
		}()
	}
	if len(capturing) == 0 && !h.Once {
		<-ctx.Done()
		return
	}
	capturing.wait(ctx)
	end := h.engine.End()
	for _, j := range consuming {
		// Shutdown would not wait for one that a backup process delivers.
		waiting, stop := context.WithCancel(j.ctx)
		unhook := context.AfterFunc(ctx, stop)
		if h.engine.Wait(waiting, j.Name, end) != nil {
			jobs{j}.wait(ctx) // it has failed, and will say why
		}
		unhook()
		stop()
	}
}

// shutdown drains the consumers, for a limited time after a signal.
func (h *host) shutdown(ctx context.Context) error {
	if errors.Is(context.Cause(ctx), walrill.ErrDeposed) {
		return errors.Join(walrill.ErrDeposed, h.close())
	}
	draining, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		h.log.Info("stopping; a second signal leaves at once")
		_ = retry.Sleep(draining, h.latest().DrainTimeout) // either way the wait is over
		cancel()
	})()
	err := h.engine.Shutdown(draining)
	if errors.Is(err, context.Canceled) {
		h.log.Warn("not every consumer caught up in time; the next run goes on from their cursors", "drain_timeout", h.latest().DrainTimeout.String())
	}
	// A consumer that failed says so itself, and a failed log when it is closed.
	return h.close()
}

func (h *host) close() error {
	err := h.engine.Close()
	h.jobs().wait(context.Background())
	if errors.Is(err, walrill.ErrClosed) {
		return nil
	}
	return err
}
