// Package control pauses, resumes and restarts one consumer from outside the
// processes that run it, and waits until that has taken effect.
package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
)

const (
	poll = 20 * time.Millisecond
	// settled is how long a consumer must have run without a failure, if its cursor
	// does not move. A destination may flush seldom.
	settled = 5 * time.Second
)

// A Consumer is one that exists. Each method returns what came of it, as the rest of
// a sentence about the consumer. What it has asked for stands even if ctx ends first.
type Consumer struct {
	name  string
	dir   *walrill.Dir
	files datadir.Dir
}

// Of returns the consumer of that name in dir, which is at path.
func Of(dir *walrill.Dir, path, name string) Consumer {
	return Consumer{name, dir, datadir.At(vfs.OS{}, path)}
}

// Processes returns the running commands that were told to run the consumer.
func (c Consumer) Processes() []datadir.Process {
	return slices.DeleteFunc(c.files.Processes(), func(p datadir.Process) bool {
		_, runs := p.Consumers[c.name]
		return !runs
	})
}

// Pause returns once nobody calls the consumer. It restarts it as well, which closes
// its connections, and leaves one that had failed ready to be resumed.
func (c Consumer) Pause(ctx context.Context) (string, error) {
	if err := c.dir.PauseConsumer(c.name); err != nil {
		return "", err
	}
	_, err := c.restart(ctx, c.Processes())
	for err == nil && c.files.Locked(c.name, datadir.Delivery) {
		err = retry.Sleep(ctx, poll)
	}
	if err != nil {
		return "", fmt.Errorf("consumer %q is marked as paused, but a process has yet to let go of it: %w", c.name, cause(ctx, err))
	}
	return "is paused, until walrill consumer resume", nil
}

// Resume returns once the consumer is delivered, or nobody is there to do that.
func (c Consumer) Resume(ctx context.Context) (string, error) {
	if !c.files.Paused(c.name) {
		return "is not paused", nil
	}
	now := time.Now()
	since := span{now, now}
	if c.files.Locked(c.name, datadir.Delivery) {
		since.first = time.Time{} // the pause has not taken effect, so nothing starts anew
	}
	if err := c.dir.ResumeConsumer(c.name); err != nil {
		return "", err
	}
	failed := slices.DeleteFunc(c.Processes(), func(p datadir.Process) bool { return p.Consumers[c.name].Error == "" })
	if _, err := c.restart(ctx, failed); err != nil {
		return "", fmt.Errorf("consumer %q is resumed, but has failed and is not restarted yet: %w", c.name, cause(ctx, err))
	}
	return c.awaitDelivery(ctx, "is resumed", since)
}

// Restart has every command that runs the consumer start it anew, and returns as Resume does.
func (c Consumer) Restart(ctx context.Context) (string, error) {
	processes := c.Processes()
	if len(processes) == 0 {
		return "", fmt.Errorf("no walrill run, backup or follow has consumer %q; start one with it, or add it to the config file and send SIGHUP. A Go program restarts its own consumers", c.name)
	}
	since, err := c.restart(ctx, processes)
	if err != nil {
		return "", fmt.Errorf("consumer %q is to be restarted, but a process has yet to do that: %w", c.name, cause(ctx, err))
	}
	return c.awaitDelivery(ctx, "is restarted", since)
}

// A span is when the first and the last of some processes started the consumer.
type span struct{ first, last time.Time }

// restart waits until each of the processes has started the consumer anew, or has it no more.
func (c Consumer) restart(ctx context.Context, processes []datadir.Process) (span, error) {
	asked := time.Now()
	for _, p := range processes {
		if err := c.files.AskRestart(p, c.name); err != nil {
			return span{}, err
		}
	}
	for {
		waiting, since := false, span{asked, asked}
		for _, p := range c.Processes() {
			began := p.Consumers[c.name].Time
			waiting = waiting || slices.ContainsFunc(processes, func(was datadir.Process) bool {
				return was.Seat == p.Seat && was.Consumers[c.name].Time.Equal(began)
			})
			if began.After(since.last) {
				since.last = began
			}
		}
		if !waiting {
			return since, nil
		}
		if err := retry.Sleep(ctx, poll); err != nil {
			return since, err
		}
	}
}

// awaitDelivery completes the sentence that starts with done.
func (c Consumer) awaitDelivery(ctx context.Context, done string, since span) (string, error) {
	store := metastore.Store(c.files)
	first, _ := store.Consumer(c.name) // it may have no cursor yet
	for {
		// The processes first: one that ends on a failure has saved that by then.
		runs, failure := c.runs()
		saved, _ := store.Consumer(c.name)
		stats, err := c.dir.Stats()
		if err != nil {
			return "", err
		}
		if failure == "" && (saved.LastErrorTime.After(since.last) || !runs && saved.LastErrorTime.After(since.first)) {
			failure = saved.Error
		}
		now, _ := pipeline.FindConsumerStats(stats, c.name)
		moves := now.LagBytes == 0 || saved.Position != first.Position || time.Since(saved.Ready) > settled
		switch {
		case now.Paused:
			return done + ", and stays paused until walrill consumer resume", nil
		case failure != "":
			return "", fmt.Errorf("consumer %q %s, but fails: %s", c.name, done, failure)
		case !runs:
			return done + ", but no process runs it now: the next one delivers it", nil
		case now.OnlineStopped && now.Hosted && now.Mode == walrill.ModeStopped && !c.files.Locked(c.name, datadir.Standby) && !c.files.Locked(c.name, datadir.Claim):
			return done + ", but its online delivery is stopped and no backup process runs; see walrill online start", nil
		case saved.Ready.After(since.first) && saved.Error == "" && moves:
			return done + ", and is being delivered", nil
		}
		if err := retry.Sleep(ctx, poll); err != nil {
			return "", fmt.Errorf("consumer %q %s, but its destination has yet to answer: %w", c.name, done, cause(ctx, err))
		}
	}
}

// runs reports whether any process delivers the consumer or waits to, and what has ended it in one.
func (c Consumer) runs() (runs bool, failure string) {
	for _, p := range c.Processes() {
		start := p.Consumers[c.name]
		if runs = runs || !start.Ended; start.Error != "" {
			failure = start.Error
		}
	}
	locked := func(kind datadir.LockKind) bool { return c.files.Locked(c.name, kind) }
	return runs || c.files.Hosted(c.name) || slices.ContainsFunc([]datadir.LockKind{datadir.Delivery, datadir.Claim, datadir.Standby}, locked), failure
}

// cause prefers the reason that the caller gave for ending ctx.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
