package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/sources"
)

// maxRounds is how often --once goes back to the sources for refills. A destination
// that asks for one after each would otherwise keep it running.
const maxRounds = 5

// refillsAsked grows whenever a consumer asks for a refill.
func refillsAsked(s walrill.Stats) (n uint64) {
	for _, c := range s.Consumers {
		n += c.Refills
	}
	return n
}

// recapture starts again the sources that --once had stopped before a consumer
// asked for a refill, and reports whether there were any.
func (h *host) recapture(s *supervisor) (again bool) {
	if s.signal.Err() != nil || !slices.ContainsFunc(h.jobs().of(roleConsumer), (*job).running) {
		return false
	}
	stats := h.stats()
	due := h.jobs().of(roleSource).where(func(j *job) bool {
		src, _ := pipeline.FindSourceStats(stats, j.Name)
		covered, _ := h.covered.Load(j.Name)
		awaited := slices.ContainsFunc(stats.Consumers, func(c walrill.ConsumerStats) bool { return slices.Contains(c.Awaits, j.Name) })
		asked := awaited || src.Requests > 0 && src.Phase != sources.PhaseFinished || covered != nil && covered != refillsAsked(stats)
		return asked && !j.running() && (j.err == nil || errors.Is(j.err, sources.ErrHeldBack))
	})
	s.startAgain(due)
	return len(due) > 0
}

// awaitRefill is for --once beside a host. If the consumer has a refill coming, it
// waits until the host's sources have sent all that they will, and reports true.
func (r *Runner) awaitRefill(ctx context.Context, name string) bool {
	stats := pipeline.DirStats(r.Dir)
	if c, _ := pipeline.FindConsumerStats(stats(), name); c.Refills == 0 && len(c.Awaits)+len(c.Reloading) == 0 {
		return false
	}
	// A host shows a source's phase later than it removes the request.
	const phaseDelay = 1500 * time.Millisecond
	for lastBusy := time.Now(); retry.Sleep(ctx, 100*time.Millisecond) == nil; {
		s := stats()
		if !s.HostAlive {
			break
		}
		if slices.ContainsFunc(s.Sources, func(s walrill.SourceStats) bool { return !s.Phase.Ended() && isBusy(s) }) {
			lastBusy = time.Now()
		} else if time.Since(lastBusy) > phaseDelay {
			break
		}
	}
	return true
}

func isBusy(s walrill.SourceStats) bool { return s.Requests > 0 || s.Phase == sources.PhaseSnapshot }

// Conclude ends a run by saying which destinations are not equal to their sources.
// That fails a run with --once, whose success says that they are.
func (r *Runner) Conclude(err error) error {
	stats := pipeline.DirStats(r.Dir)()
	if r.remote != nil {
		stats = r.remote.stats()
	}
	var lacks []error
	for _, c := range r.latest().Consumers {
		s, _ := pipeline.FindConsumerStats(stats, c.Name)
		lack := func(text string) { lacks = append(lacks, fmt.Errorf("consumer %q: %s", c.Name, text)) }
		if n, _ := pipeline.BoxOf(r.Dir, c.Name).Len(); n > 0 {
			lack(fmt.Sprintf("the destination lacks the events that are dead letters (%d); see %s", n, suggest.Command("dead-letters", "list", "--dir", r.Dir, "--name", c.Name)))
		}
		for _, n := range s.Held {
			lack(health.DescribeTable(n, "held"))
		}
		if err != nil || !r.Once || c.Until.Given() {
			continue // it was not to get to the end, or something else says why it has not
		}
		for _, source := range s.Awaits {
			lack(fmt.Sprintf("it waits for a refill from source %q; run that source, and then this again", source))
		}
		for _, n := range s.Reloading {
			lack(health.DescribeTable(n, "still reloading") + "; run its source, and then this again")
		}
	}
	if r.Once {
		return errors.Join(err, errors.Join(lacks...))
	}
	for _, lack := range lacks {
		r.Logger().Warn(lack.Error())
	}
	return err
}
