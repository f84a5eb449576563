package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

var (
	// errReached ends a source that --once has had enough of.
	errReached     = errors.New("all that the source held at the start is logged")
	ErrInterrupted = errors.New("interrupted before all was delivered; the next run goes on from here")
)

// startPatience is how long the sources wait for the consumers. One that is new
// to a trimmed log has no cursor until its destination answers, if ever.
const startPatience = 10 * time.Second

// A host is a runner with an engine.
type host struct {
	*Runner
	engine *walrill.Engine
	log    *slog.Logger

	capturing, consuming jobs
	warned               sync.Map // the names of the consumers that a warning was given of
	covered              sync.Map // by source, refillsAsked as of before --once found it idle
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

	engine, err := r.open()
	if err != nil {
		return err
	}
	server.serve(engine.Stats)

	h := &host{Runner: r, engine: engine, log: r.Logger()}
	if err := h.start(ctx); err != nil {
		return errors.Join(err, h.close())
	}
	stopWatching := r.watch(h.stats, slices.Concat(h.capturing, h.consuming))
	defer func() { stopWatching() }()

	h.wait(ctx)
	for round := 0; r.Once && round < maxRounds && h.recapture(ctx); round++ {
		stopWatching()
		stopWatching = r.watch(h.stats, slices.Concat(h.capturing, h.consuming))
		h.wait(ctx)
	}
	h.stats() // a short run ends between two looks
	if ctx.Err() != nil && r.Once {
		err = ErrInterrupted
	}
	if err = errors.Join(err, h.shutdown(ctx), h.capturing.err(), h.consuming.err()); err == nil {
		h.log.Info("done", "position", engine.End())
	}
	return err
}

// start starts the consumers, and the sources once each consumer holds the
// log: a fast consumer must not let retention take what a slow starter needs.
func (h *host) start(ctx context.Context) error {
	for _, s := range h.Sources {
		if s.Name != "" {
			continue
		}
		var err error
		if s.Name, err = pipeline.DefaultSourceName(s.URL, h.engine.Stats().Sources); err != nil {
			return err
		}
	}
	// A signal drains the jobs, and so must not cancel them.
	lasting := context.WithoutCancel(ctx)
	for _, c := range h.Consumers {
		h.consuming = append(h.consuming, h.startJob(lasting, &c.Spec, func(job context.Context) error {
			ctx, err := h.CheckPatterns(job, ctx, c)
			if err != nil {
				return err
			}
			options, err := c.ConsumeOptions(h.engine, h.Patience(c.RetryFor))
			if err != nil {
				return err
			}
			return h.engine.Consume(ctx, c.Name, c.Wrapped, options...)
		}))
	}
	h.awaitConsumers(ctx)
	// A source may leave a trace in its database, such as a slot: not for nothing.
	if ctx.Err() != nil || len(h.consuming) > 0 && h.consuming.failed() {
		return nil //nolint:nilerr // the caller sees the signal too
	}
	for _, s := range h.Sources {
		h.capturing = append(h.capturing, h.startSource(ctx, s))
	}
	return nil
}

func (h *host) startSource(ctx context.Context, s *pipeline.Source) *job {
	return h.startJob(context.WithoutCancel(ctx), &s.Spec, func(ctx context.Context) error { return h.capture(ctx, s) })
}

// awaitConsumers waits until each has its cursor and is being delivered, or has ended.
func (h *host) awaitConsumers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	stats := h.engine.Stats()
	for _, j := range h.consuming {
		for ; j.running(); stats = h.engine.Stats() {
			c, listed := pipeline.FindConsumerStats(stats, j.name)
			holds := listed && (c.Error == "" || c.Position >= stats.Oldest) // a failure is listed with no cursor too
			if holds && (c.Mode != walrill.ModeStopped || c.OnlineStopped) || retry.Sleep(ctx, 2*time.Millisecond) != nil {
				break
			}
		}
	}
}

// stats returns the engine's, and warns once of each consumer that falls behind
// because nobody delivers it.
func (h *host) stats() walrill.Stats {
	stats := h.engine.Stats()
	warn := func(name, text, remedy string) {
		if _, again := h.warned.LoadOrStore(name, true); !again {
			h.log.Warn(text, "consumer", name, "remedy", fmt.Sprintf("%s --dir %s --name %s", remedy, h.Dir, name))
		}
	}
	for _, c := range stats.Consumers {
		ours := slices.ContainsFunc(h.consuming, func(j *job) bool { return j.name == c.Name })
		switch {
		case ours && c.OnlineStopped:
			warn(c.Name, "online delivery is stopped, so only a backup process delivers", "walrill online start")
		case !ours && c.Mode == walrill.ModeStopped && c.LagBytes > 0:
			warn(c.Name, "a consumer that nobody runs holds the log back", "run it, or walrill consumer remove")
		}
	}
	return stats
}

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
		s, _ := pipeline.FindSourceStats(h.engine.Stats(), name)
		return isBusy(s)
	}
	for {
		h.covered.Store(name, refillsAsked(h.engine.Stats()))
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
func (h *host) wait(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if len(h.consuming) > 0 {
		go func() {
			h.consuming.wait(ctx)
			cancel()
		}()
	}
	if len(h.capturing) == 0 && !h.Once {
		<-ctx.Done()
		return
	}
	h.capturing.wait(ctx)
	end := h.engine.End()
	for _, j := range h.consuming {
		// Shutdown would not wait for one that a backup process delivers.
		waiting, stop := context.WithCancel(j.ctx)
		unhook := context.AfterFunc(ctx, stop)
		if h.engine.Wait(waiting, j.name, end) != nil {
			jobs{j}.wait(ctx) // it has failed, and will say why
		}
		unhook()
		stop()
	}
}

// shutdown drains the consumers, for a limited time after a signal.
func (h *host) shutdown(ctx context.Context) error {
	draining, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		h.log.Info("stopping; a second signal leaves at once")
		_ = retry.Sleep(draining, h.DrainTimeout) // either way the wait is over
		cancel()
	})()
	err := h.engine.Shutdown(draining)
	if errors.Is(err, context.Canceled) {
		h.log.Warn("not every consumer caught up in time; the next run goes on from their cursors", "drain_timeout", h.DrainTimeout.String())
	}
	// A consumer that failed says so itself, and a failed log when it is closed.
	return h.close()
}

func (h *host) close() error {
	err := h.engine.Close()
	slices.Concat(h.capturing, h.consuming).wait(context.Background())
	if errors.Is(err, walrill.ErrClosed) {
		return nil
	}
	return err
}
