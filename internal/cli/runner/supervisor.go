package runner

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/engine/datadir"
)

const (
	// requestPoll is how often a process looks for what other commands ask of it.
	requestPoll = 250 * time.Millisecond
	// startPatience is how long the sources wait for the consumers. One that is new
	// to a trimmed log has no cursor until its destination answers, if ever.
	startPatience = 10 * time.Second
)

// A post is where jobs work: in the host, or beside it.
type post interface {
	stats() walrill.Stats
	// consume delivers to c, which is open, until ctx ends.
	consume(ctx context.Context, p *pipeline.Pipeline, c *pipeline.Consumer) error
	capture(ctx context.Context, s *pipeline.Source) error
	removeConsumer(name string) error
	// wait returns when ctx ends, or the jobs leave the process nothing to do.
	wait(ctx context.Context, all jobs)
}

// A supervisor starts, replaces and ends a process's jobs. It is for one goroutine.
type supervisor struct {
	*Runner
	post post
	// signal ends when the process is to stop, and working when its jobs are cancelled.
	signal, working context.Context

	seat              *datadir.Seat // nil until there is a log
	report, published datadir.Process
}

func (r *Runner) newSupervisor(signal, working context.Context, role cdcworker.Role, at post) *supervisor {
	s := &supervisor{Runner: r, post: at, signal: signal, working: working, report: datadir.Process{Role: string(role), PID: os.Getpid()}}
	if r.ConfigPath != "" && r.Reloads != nil && !r.Once {
		s.report.Config = endpoint.Absolute(r.ConfigPath)
	}
	return s
}

// tasks returns p's consumers, and then its sources.
func (s *supervisor) tasks(p *pipeline.Pipeline) (all []task) {
	for _, c := range p.Consumers {
		all = append(all, task{&c.Spec, p, func(ctx, dismissed context.Context) error { return s.consume(ctx, dismissed, p, c) }})
	}
	for _, src := range p.Sources {
		all = append(all, task{&src.Spec, p, func(ctx, _ context.Context) error { return s.post.capture(ctx, src) }})
	}
	return all
}

// consume opens a destination for one job, so that none outlives it or is used twice.
func (s *supervisor) consume(ctx, dismissed context.Context, p *pipeline.Pipeline, described *pipeline.Consumer) error {
	stop, cancel := context.WithCancel(s.signal)
	defer cancel()
	defer context.AfterFunc(dismissed, cancel)()
	ctx, err := p.CheckPatterns(ctx, stop, described)
	if err != nil {
		return err
	}
	c, err := described.Another(p)
	if err == nil {
		err = s.post.consume(ctx, p, c)
	}
	if failure := c.Close(); failure != nil {
		return &closeError{failure, err}
	}
	return err
}

// list puts jobs in force, each in the place of the last of its name.
func (s *supervisor) list(fresh ...*job) { s.listed.Store(new(s.jobs().with(fresh...))) }

// start starts those of tasks that have the role.
func (s *supervisor) start(tasks []task, role string) (started jobs) {
	for _, t := range tasks {
		if t.Role == role {
			started = append(started, s.startJob(s.working, t, nil))
		}
	}
	s.list(started...)
	return started
}

// startAgain starts the tasks of jobs that have ended.
func (s *supervisor) startAgain(ended jobs) {
	for _, j := range ended {
		s.list(s.startJob(s.working, j.task, nil))
	}
}

// stop ends jobs that are running. A consumer may finish its batch, for as long as
// it could take to drain.
func (s *supervisor) stop(running jobs) {
	consumers := running.of(roleConsumer)
	for _, j := range consumers {
		j.dismiss()
	}
	if len(consumers) > 0 && s.hasLog() { // or they are only waiting for one
		ctx, cancel := context.WithTimeout(s.signal, s.latest().DrainTimeout)
		defer cancel()
		consumers.wait(ctx)
	}
	running.cancel()
	for _, j := range running.where((*job).failed) {
		s.Logger().Warn("it failed as it was stopped", j.Role, j.Name, "error", j.err.Error())
	}
}

func (s *supervisor) hasLog() bool { return s.seat != nil || s.post.stats().ID != "" }

// awaitConsumers waits until each has its cursor and is being delivered, or has
// ended: a fast consumer must not let retention take what a slow starter needs.
func (s *supervisor) awaitConsumers(consumers jobs) {
	ctx, cancel := context.WithTimeout(s.signal, startPatience)
	defer cancel()
	stats := s.post.stats()
	for _, j := range consumers {
		for ; j.running(); stats = s.post.stats() {
			c, listed := pipeline.FindConsumerStats(stats, j.Name)
			holds := listed && (c.Error == "" || c.Position >= stats.Oldest) // a failure is listed with no cursor too
			if holds && (c.Mode != walrill.ModeStopped || c.OnlineStopped || c.Paused) || retry.Sleep(ctx, 2*time.Millisecond) != nil {
				break
			}
		}
	}
}

// supervise serves reloads and restarts, until the signal or the end of the work.
func (s *supervisor) supervise() {
	for {
		s.publish()
		waiting, interrupt := context.WithCancel(s.signal)
		over, all := make(chan struct{}), s.jobs()
		go func() {
			defer close(over)
			s.post.wait(waiting, all)
			s.awaitFix(waiting, all)
		}()
		act := s.awaitRequest(over)
		interrupt()
		if <-over; act == nil {
			return
		}
		act()
		for _, j := range s.jobs() {
			j.asked = j.asked || !slices.Contains(all, j)
		}
	}
}

// awaitFix keeps the process until ctx ends, if a reload or a restart has cost it
// its last source or its last consumer. Some mistakes, such as a target's table that has
// rows of its own, show only at the first write, and the next start would meet them too.
func (s *supervisor) awaitFix(ctx context.Context, all jobs) {
	for _, role := range []string{roleConsumer, roleSource} {
		misfired := all.of(role).where((*job).misfired)
		if s.Once || ctx.Err() != nil || len(misfired) == 0 || slices.ContainsFunc(all.of(role), (*job).running) {
			continue
		}
		s.Logger().Error("no "+role+" is left, but the process waits for a config reload or a consumer restart", "error", misfired.err().Error())
		if all.wait(ctx); ctx.Err() != nil || !errors.Is(all.err(), walrill.ErrFailed) { // which only a new process cures
			<-ctx.Done()
		}
	}
}

// awaitRequest returns what to do next, or nil once over is closed.
func (s *supervisor) awaitRequest(over <-chan struct{}) (act func()) {
	for {
		select {
		case <-over:
			return nil
		case <-s.Reloads:
			return s.reload
		case <-time.After(retry.UntilBeat(requestPoll)):
		}
		if s.publish(); s.seat == nil {
			continue
		}
		if names, _ := s.seat.TakeRestarts(); len(names) > 0 { // what has failed is found again
			return func() { s.restart(names) }
		}
	}
}

func (s *supervisor) restart(consumers []string) {
	asked := s.jobs().of(roleConsumer).where(func(j *job) bool { return slices.Contains(consumers, j.Name) })
	for _, j := range asked {
		s.Logger().Info("restarting, as an operator asks", j.Role, j.Name)
	}
	s.stop(asked.where((*job).running))
	s.startAgain(asked)
}

// publish shows the process to other commands. After a failure, which delivery
// would meet and report too, the next call tries again.
func (s *supervisor) publish() {
	if s.seat == nil && s.Dir != "" && s.hasLog() {
		s.seat, _ = datadir.At(vfs.OS{}, s.Dir).TakeSeat()
	}
	s.report.Consumers = map[string]datadir.Start{}
	for _, j := range s.jobs().of(roleConsumer) {
		start := datadir.Start{Time: j.began, Ended: !j.running()}
		if start.Ended && j.err != nil {
			start.Error = excerpt(j.err)
		}
		s.report.Consumers[j.Name] = start
	}
	if s.seat != nil && !reflect.DeepEqual(s.report, s.published) && s.seat.Publish(s.report) == nil {
		s.published = s.report
	}
}

// leave undoes publish.
func (s *supervisor) leave() {
	if s.seat != nil {
		s.seat.Leave()
	}
}
