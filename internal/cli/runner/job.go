package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/progress"
)

const (
	roleSource   = "source"
	roleConsumer = "consumer"
)

// A task is a source or a consumer that can be started, any number of times.
type task struct {
	*pipeline.Spec
	pipeline *pipeline.Pipeline
	// run works under ctx. Once dismissed has ended, it should not begin to.
	run func(ctx, dismissed context.Context) error
}

// A job is one start of a task.
type job struct {
	task
	patience time.Duration // 0 is for ever
	began    time.Time
	trial    *trial.Trial     // or nil
	tracker  progress.Tracker // for the goroutine that watches
	asked    bool             // a reload or a restart began it; for the supervisor

	ctx     context.Context // ends when the job has
	giveUp  context.CancelCauseFunc
	dismiss context.CancelFunc // ends a consumer after the batch in flight
	done    chan struct{}
	// These are set before done is closed.
	err   error
	ended time.Time
}

// errReplaced cancels a job that its process no longer wants.
var errReplaced = errors.New("it was replaced")

// startJob runs t in a goroutine. Its failure touches no other job.
func (r *Runner) startJob(ctx context.Context, t task, tried *trial.Trial) *job {
	j := &job{task: t, patience: t.pipeline.Patience(t.RetryFor), began: time.Now().UTC(), trial: tried, done: make(chan struct{})}
	var dismissed context.Context
	dismissed, j.dismiss = context.WithCancel(context.Background())
	j.ctx, j.giveUp = context.WithCancelCause(trial.With(cdcworker.WithDismissal(ctx, dismissed), tried))
	if endpoint.Scheme(t.URL) == endpoint.StdoutScheme {
		go endpoint.WhenReaderLeaves(j.ctx, r.Stdout, func() { j.giveUp(endpoint.ErrReaderLeft) })
	}
	go func() {
		defer j.dismiss()
		defer j.giveUp(nil)
		defer close(j.done)
		if err := j.failure(ctx, t.run(j.ctx, dismissed)); err != nil {
			j.err = r.Explain(t.pipeline, t.Spec, j.explain(err))
		}
		j.ended = time.Now().UTC()
	}()
	return j
}

// failure returns what is the job's own fault of err, which ended it under parent.
func (j *job) failure(parent context.Context, err error) error {
	cause := context.Cause(j.ctx)
	stalled, gaveUp := errors.AsType[*stalledError](cause)
	closing, leftOpen := errors.AsType[*closeError](err)
	switch {
	case leftOpen:
		return errors.Join(j.failure(parent, closing.after), closing.err)
	case err == nil, errors.Is(err, endpoint.ErrReaderLeft), errors.Is(cause, endpoint.ErrReaderLeft):
		return nil
	case gaveUp:
		return stalled
	case errors.Is(err, walrill.ErrClosed), errors.Is(cause, errReplaced), parent.Err() != nil && errors.Is(err, parent.Err()):
		return nil // we stopped it
	}
	return err
}

// A closeError is a failure to close a destination, which counts however its job ended.
type closeError struct{ err, after error }

func (e *closeError) Error() string { return errors.Join(e.after, e.err).Error() }

// explain adds the job's name, and remedies that only the command line has.
func (j *job) explain(err error) error {
	if !strings.Contains(err.Error(), j.Role+" "+strconv.Quote(j.Name)) {
		err = fmt.Errorf("%s %q: %w", j.Role, j.Name, err)
	}
	switch {
	case errors.Is(err, walrill.ErrGap):
		return fmt.Errorf("%w\nOr pass it with --accept-gaps, and fix the destination with walrill snapshot --consumer %s", err, j.Name)
	case errors.Is(err, walrill.ErrCorrupt):
		return fmt.Errorf("%w\nSee walrill log check", err)
	}
	return err
}

func (j *job) running() bool { return !isClosed(j.done) }

func (j *job) failed() bool { return !j.running() && j.err != nil }

// probation is how long after a reload or a restart a failure is put down to that.
const probation = 10 * time.Minute

// misfired reports whether j was started for an operator, and has soon failed in a way
// that they can fix while the process runs.
func (j *job) misfired() bool {
	return j.asked && j.failed() && j.ended.Sub(j.began) < probation && !errors.Is(j.err, walrill.ErrFailed)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A jobs is never changed in place, so any goroutine may read it.
type jobs []*job

func (all jobs) where(keep func(*job) bool) jobs {
	return slices.DeleteFunc(slices.Clone(all), func(j *job) bool { return !keep(j) })
}

func (all jobs) of(role string) jobs { return all.where(func(j *job) bool { return j.Role == role }) }

// find returns nil if there is no such job.
func (all jobs) find(role, name string) *job {
	if i := slices.IndexFunc(all, func(j *job) bool { return j.Role == role && j.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// with returns all, with each of fresh in the place of the job of its name.
func (all jobs) with(fresh ...*job) jobs {
	all = slices.Clone(all)
	for _, j := range fresh {
		if i := slices.Index(all, all.find(j.Role, j.Name)); i >= 0 {
			all[i] = j
		} else {
			all = append(all, j)
		}
	}
	return all
}

// wait returns when all have ended, or ctx has.
func (all jobs) wait(ctx context.Context) {
	for _, j := range all {
		select {
		case <-j.done:
		case <-ctx.Done():
			return
		}
	}
}

// cancel ends all at once, and waits for that.
func (all jobs) cancel() {
	for _, j := range all {
		j.giveUp(errReplaced)
	}
	all.wait(context.Background())
}

// failed reports whether all have ended on an error.
func (all jobs) failed() bool { return len(all.where((*job).failed)) == len(all) }

// err joins the failures. All must have ended.
func (all jobs) err() error {
	var errs []error
	for _, j := range all {
		errs = append(errs, j.err)
	}
	return errors.Join(errs...)
}
