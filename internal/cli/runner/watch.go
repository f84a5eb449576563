package runner

import (
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/progress"
)

// A stalledError ends a job that has run out of patience.
type stalledError struct {
	after time.Duration
	cause string
}

func (e *stalledError) Error() string {
	return fmt.Sprintf("gave up after %s without progress (see --retry-for): %s", e.after, e.cause)
}

// watch shows the jobs' progress and ends those that have stalled, until the
// function that it returns is called.
func (r *Runner) watch(stats func() walrill.Stats) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer r.Display().Show(r.Logger())
		for {
			all := r.jobs() // first, so that none is younger than the stats
			select {
			case <-time.After(r.look(stats(), all)):
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}

// look acts on one reading of the stats, and returns the time until the next.
func (r *Runner) look(stats walrill.Stats, all jobs) time.Duration {
	var tasks []progress.Task
	// The stats cost a few file reads, so they are read seldom unless there is
	// a bar to draw or a job to time.
	pause := time.Second
	for _, j := range all {
		t := &j.tracker
		if !j.running() {
			// While any other runs, the exit status may be a long way off.
			if j.err != nil && !t.Reported && slices.ContainsFunc(all, (*job).running) {
				t.Reported = true
				r.Logger().Error("stopped for good; the others go on", j.Role, j.Name, "error", j.err.Error())
			}
			continue
		}
		var seen progress.Sighting
		if j.Role == roleSource {
			s, _ := pipeline.FindSourceStats(stats, j.Name)
			seen = t.ObserveSource(s, stats, r.Once)
		} else {
			c, _ := pipeline.FindConsumerStats(stats, j.Name)
			seen = t.ObserveConsumer(c, r.Once)
		}
		if seen.State != t.State && seen.State != "" {
			t.State = seen.State
			r.Logger().Info("state", j.Role, j.Name, "now", seen.State)
		}
		if t.StalledFor(seen, time.Now()) > j.patience && j.patience > 0 {
			j.giveUp(&stalledError{j.patience, seen.Trouble})
		}
		if seen.Task != nil {
			tasks = append(tasks, *seen.Task)
		}
		if seen.Task != nil || j.patience > 0 {
			pause = progress.BarEvery
		}
	}
	r.Display().Show(r.Logger(), tasks...)
	return pause
}
