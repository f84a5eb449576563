package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

// A reload takes all of the new file or none of it. Half would not be safe: a
// source's new table must not reach a consumer that has yet to get its mask.
//
//  1. The file is read, and the servers and patterns are checked. Nothing has stopped.
//  2. The consumers that change or leave are stopped, and those that come are started
//     on trial: they make the checks of any start, and wait before their first effect.
//  3. The same for the sources.
//  4. If all have passed they are admitted. If not, those that were stopped go on.

// trialPatience is how long a reload waits for jobs on trial.
const trialPatience = 30 * time.Second

// NothingToReload is what a process says of a SIGHUP that it cannot act on.
const NothingToReload = "SIGHUP changes nothing, since there is no config file to reload"

func (s *supervisor) reload() { s.reloadBy(s.reconfigure) }

// reloadIfAsked is for a process that has yet to start its jobs. A standby may have
// waited for long, and must not deliver under masks that have since been changed.
func (s *supervisor) reloadIfAsked() {
	select {
	case <-s.Reloads:
		s.reloadBy(func() (change, error) {
			next, err := s.Reread()
			if err == nil {
				s.reloaded.Store(next)
				_ = next.Close() // which was never used: each job opens its own destination
			}
			return change{}, err
		})
	default:
	}
}

// reloadBy has apply make the change, and says what came of it.
func (s *supervisor) reloadBy(apply func() (change, error)) {
	log := s.Logger()
	switch {
	case s.ConfigPath == "":
		log.Warn(NothingToReload)
		return
	case s.Once:
		log.Warn("SIGHUP changes nothing in a run with --once")
		return
	}
	log.Info("reloading the config", "file", s.ConfigPath)
	c, err := apply()
	if err != nil && s.signal.Err() != nil {
		log.Warn("the config reload is given up, since the process is stopping")
		return
	}
	s.report.ReloadTime = time.Now().UTC()
	if err != nil {
		s.report.Refusals, s.report.Refusal = s.report.Refusals+1, excerpt(err)
		s.publish()
		log.Error("the config reload is refused, and all goes on as before", "error", err.Error())
		return
	}
	s.report.Reloads, s.report.Refusal = s.report.Reloads+1, ""
	s.publish()
	s.warnOfLeftovers(c.removed)
	log.Info("the config is reloaded", c.summary()...)
	s.latest().ApplyLogLevel()
}

func excerpt(err error) string { return fmt.Sprintf("%.2000s", err.Error()) }

// A change is what sets a new pipeline apart from the jobs in force.
type change struct {
	added, changed []task
	revived        []task // are as they were, but have failed
	replaced       jobs   // by the changed
	removed        jobs
}

func compare(now jobs, next []task) (c change) {
	var staying jobs
	for _, t := range next {
		j := now.find(t.Role, t.Name)
		switch staying = append(staying, j); {
		case j == nil:
			c.added = append(c.added, t)
		case j.Fingerprint != t.Fingerprint:
			c.changed, c.replaced = append(c.changed, t), append(c.replaced, j)
		case j.failed():
			c.revived = append(c.revived, t)
		}
	}
	c.removed = now.where(func(j *job) bool { return !slices.Contains(staying, j) })
	return c
}

// refuseUnderBackup keeps what a source will now send from a backup process, which
// would go on delivering it with the consumer's old filters and masks.
func (c change) refuseUnderBackup(stats walrill.Stats) error {
	if !slices.ContainsFunc(slices.Concat(c.added, c.changed), func(t task) bool { return t.Role == roleSource }) {
		return nil
	}
	for _, j := range c.replaced.of(roleConsumer) {
		if now, _ := pipeline.FindConsumerStats(stats, j.Name); now.Hosted && now.Mode == walrill.ModeBackup {
			return fmt.Errorf("consumer %q changes together with a source, but a backup process delivers it; first run walrill online start or walrill consumer pause", j.Name)
		}
	}
	return nil
}

// summary returns attributes for the log.
func (c change) summary() (attributes []any) {
	add := func(key string, tasks []task) {
		var names []string
		for _, t := range tasks {
			names = append(names, t.Role+" "+t.Name)
		}
		if len(names) > 0 {
			attributes = append(attributes, key, strings.Join(names, ", "))
		}
	}
	var removed []task
	for _, j := range c.removed {
		removed = append(removed, j.task)
	}
	add("added", c.added)
	add("changed", c.changed)
	add("removed", removed)
	add("restarted", c.revived)
	return attributes
}

func (s *supervisor) reconfigure() (change, error) {
	next, err := s.latest().Reread()
	if err != nil {
		return change{}, err
	}
	defer next.Close() // which has only been checked: each job opens its own destination
	c := compare(s.jobs(), s.tasks(next))
	coming := slices.Concat(c.added, c.changed)
	isComing := func(spec *pipeline.Spec) bool {
		return slices.ContainsFunc(coming, func(t task) bool { return t.Spec == spec })
	}
	if err := errors.Join(c.refuseUnderBackup(s.post.stats()), next.Vet(s.signal, isComing)); err != nil {
		return c, err
	}
	tried, untried, err := s.try(slices.Concat(c.replaced, c.removed), coming)
	if err != nil {
		return c, err
	}

	s.reloaded.Store(next)
	s.listed.Store(new(s.jobs().where(func(j *job) bool { return !slices.Contains(c.removed, j) }).with(tried...)))
	untried = append(untried, c.revived...)
	for _, j := range tried.of(roleConsumer) {
		j.trial.Admit()
	}
	consumers := slices.Concat(tried.of(roleConsumer), s.start(untried, roleConsumer))
	if len(next.Sources) > 0 {
		s.awaitConsumers(consumers)
	}
	for _, j := range tried.of(roleSource) {
		j.trial.Admit()
	}
	s.start(untried, roleSource)
	return c, nil
}

// try stops the jobs that leave, and starts the tasks that come on trial. If one
// does not pass, it undoes all that.
func (s *supervisor) try(leaving jobs, coming []task) (tried jobs, untried []task, err error) {
	before := s.post.stats()
	var stopped jobs
	for _, role := range []string{roleConsumer, roleSource} {
		running := leaving.of(role).where((*job).running)
		s.stop(running)
		stopped = append(stopped, running...)
		for _, t := range coming {
			switch _, known := pipeline.FindSourceStats(before, t.Name); {
			case t.Role != role:
			case before.ID == "", role == roleSource && !known:
				// There is no past to hold it against, and a source would leave a slot behind.
				untried = append(untried, t)
			default:
				tried = append(tried, s.startJob(s.working, t, trial.New()))
			}
		}
		if err := s.judge(tried.of(role)); err != nil {
			tried.cancel()
			s.forgetNew(tried.of(roleConsumer), before)
			s.startAgain(stopped)
			return nil, nil, explainRefusal(err, stopped)
		}
	}
	return tried, untried, nil
}

// judge returns why a job has not passed its trial. One that is only slow gets the
// benefit of the doubt: its checks still stand between it and any effect.
func (s *supervisor) judge(tried jobs) error {
	ctx, cancel := context.WithTimeout(s.signal, trialPatience)
	defer cancel()
	for _, j := range tried {
		select {
		case <-j.trial.Passed():
		case <-j.done:
		case <-ctx.Done():
		}
		switch {
		case s.signal.Err() != nil:
			return s.signal.Err()
		case j.failed():
			return j.err
		case j.running() && !isClosed(j.trial.Passed()):
			if failure := retrying(s.post.stats(), j); failure != "" {
				return fmt.Errorf("%s %q has kept failing for %s: %s", j.Role, j.Name, trialPatience, failure)
			}
			s.Logger().Warn("the reload goes on without waiting for the checks of its start", j.Role, j.Name)
		}
	}
	return nil
}

// retrying returns the failure that j is retrying, or "".
func retrying(stats walrill.Stats, j *job) string {
	if j.Role == roleSource {
		s, _ := pipeline.FindSourceStats(stats, j.Name)
		return s.Error
	}
	c, _ := pipeline.FindConsumerStats(stats, j.Name)
	return c.Error
}

// forgetNew removes the cursors that were made for a trial, and would hold the log back.
func (s *supervisor) forgetNew(tried jobs, before walrill.Stats) {
	for _, j := range tried {
		if _, known := pipeline.FindConsumerStats(before, j.Name); !known {
			_ = s.post.removeConsumer(j.Name) // it may have got none, or another process has taken it on
		}
	}
}

// explainRefusal adds how to follow a remedy that is written for a job which has stopped.
func explainRefusal(err error, goingOn jobs) error {
	switch {
	case len(goingOn.of(roleSource)) > 0 && (errors.Is(err, sources.ErrHistoryLost) || errors.Is(err, walrill.ErrExclusionsChanged)):
		return fmt.Errorf("%w\nThe source must not be running for that: leave it out of the file for one reload", err)
	case len(goingOn.of(roleConsumer)) > 0 && (errors.Is(err, walrill.ErrWrappersChanged) || errors.Is(err, walrill.ErrTrimmed)):
		return fmt.Errorf("%w\nFirst run walrill consumer pause, and resume it after the reload", err)
	}
	return err
}

// warnOfLeftovers says what the jobs that have left the file still hold. Nothing of
// theirs is dropped, so each goes on from where it was if it comes back.
func (s *supervisor) warnOfLeftovers(removed jobs) {
	if len(removed) == 0 || s.FromArchive { // a cursor in an archive holds nothing back
		return
	}
	log, stats, letters := s.Logger(), s.post.stats(), s.HeldLetters()
	for _, j := range removed.of(roleConsumer) {
		if c, known := pipeline.FindConsumerStats(stats, j.Name); known && !c.Hosted {
			log.Warn("it has left the config, but keeps its cursor and so holds the log back", j.Role, j.Name,
				"position", c.Position, "lag", console.ByteCount(c.LagBytes), "dead_letters", letters[j.Name],
				"remedy", "put it back, or "+suggest.Command("consumer", "remove", "--dir", s.Dir, "--name", j.Name))
		}
	}
	for _, j := range removed.of(roleSource) {
		remove := suggest.Command("source", "remove", "--dir", s.Dir, "--source", j.Name)
		switch src, known := pipeline.FindSourceStats(stats, j.Name); {
		case src.Slot != "":
			log.Warn("it has left the config, but keeps its position, and its database keeps every change for it", j.Role, j.Name,
				"slot", src.Slot, "remedy", "put it back, or "+remove+" --from URL")
		case known:
			log.Warn("it has left the config, but keeps its position", j.Role, j.Name, "remedy", "put it back, or "+remove)
		}
	}
}
