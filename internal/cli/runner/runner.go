package runner

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

// A Runner runs the sources and consumers of a pipeline that is open.
type Runner struct {
	// Pipeline is as it was at the start. See latest for what a reload may change.
	*pipeline.Pipeline
	// Explain adds the caller's remedies to the error that ended a job.
	Explain func(*pipeline.Pipeline, *pipeline.Spec, error) error
	// Reloads asks for the config file to be read again. It may be nil.
	Reloads <-chan struct{}

	// Only the supervisor stores to these.
	reloaded atomic.Pointer[pipeline.Pipeline]
	listed   atomic.Pointer[jobs]
	remote   *remote // nil unless it follows an archive
}

// latest returns the pipeline that is in force.
func (r *Runner) latest() *pipeline.Pipeline { return cmp.Or(r.reloaded.Load(), r.Pipeline) }

// jobs returns the last job of each source and consumer that is in force.
func (r *Runner) jobs() jobs {
	if all := r.listed.Load(); all != nil {
		return *all
	}
	return nil
}

// withFailures adds to stats the failures that the log has no record of: a job
// that was given up on, or that ended before it had a cursor.
func (r *Runner) withFailures(stats walrill.Stats) walrill.Stats {
	for _, j := range r.jobs() {
		if !j.failed() {
			continue
		}
		text := j.err.Error()
		if j.Role == roleSource {
			if i := slices.Index(pipeline.SourceNames(stats.Sources), j.Name); i >= 0 {
				s := &stats.Sources[i]
				s.Phase, s.Error = sources.PhaseFailed, cmp.Or(s.Error, text)
			}
			continue
		}
		i := slices.Index(pipeline.ConsumerNames(stats.Consumers), j.Name)
		if i < 0 {
			i, stats.Consumers = len(stats.Consumers), append(stats.Consumers, walrill.ConsumerStats{Name: j.Name, Mode: walrill.ModeStopped})
		}
		// In any other mode, another process has taken it on.
		if c := &stats.Consumers[i]; c.Mode == walrill.ModeStopped && c.Error == "" {
			c.Error, c.LastError, c.LastErrorTime = text, text, j.ended
		}
	}
	slices.SortFunc(stats.Consumers, func(a, b walrill.ConsumerStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}
