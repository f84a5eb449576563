package runner

import (
	"context"
	"errors"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

// beside is the post of a process other than the host.
type beside struct {
	*Runner
	deliver func(ctx context.Context, dir, name string, c walrill.Consumer, options ...walrill.ConsumeOption) error
}

// Backup stands by for the consumers, until ctx ends or none is left.
func (r *Runner) Backup(ctx context.Context) error {
	return beside{r, walrill.Backup}.run(ctx, cdcworker.RoleBackup)
}

// Follow delivers the consumers, until ctx ends or none is left.
func (r *Runner) Follow(ctx context.Context) error {
	return beside{r, walrill.Follow}.run(ctx, cdcworker.RoleFollower)
}

func (b beside) run(ctx context.Context, role cdcworker.Role) error {
	server, err := b.bind()
	if err != nil {
		return err
	}
	defer server.close()
	server.serve(b.stats)

	s := b.newSupervisor(ctx, ctx, role, b)
	defer s.leave()
	for _, c := range b.Consumers {
		// A default name that differs from the host's would otherwise go unseen.
		b.Logger().Info("starting", "consumer", c.Name, "dir", b.Dir)
	}
	s.start(s.tasks(b.Pipeline), roleConsumer)
	defer b.watch(b.stats)()
	s.supervise()
	b.jobs().wait(context.Background())
	return b.jobs().err()
}

func (b beside) stats() walrill.Stats { return pipeline.DirStats(b.Dir)() }

func (b beside) consume(ctx context.Context, p *pipeline.Pipeline, c *pipeline.Consumer) error {
	options, err := c.ConsumeOptions(dirTimeline(b.Dir), p.Patience(c.RetryFor))
	if err != nil {
		return err
	}
	options = append(options, walrill.WithLogger(b.Logger()))
	toEnd := b.Once && !c.Until.Given()
	if toEnd {
		options = append(options, walrill.UntilEnd())
	}
	err = b.deliver(ctx, b.Dir, c.Name, c.Wrapped, options...)
	for round := 0; (err == nil || errors.Is(err, walrill.ErrRefillPending)) && toEnd && round < maxRounds && b.awaitRefill(ctx, c.Name); round++ {
		err = b.deliver(ctx, b.Dir, c.Name, c.Wrapped, options...)
	}
	if b.Once && errors.Is(err, context.Canceled) {
		return ErrInterrupted
	}
	return err
}

func (beside) capture(context.Context, *pipeline.Source) error { return errors.ErrUnsupported }

func (b beside) removeConsumer(name string) error {
	dir, err := walrill.OpenDir(b.Dir)
	if err != nil {
		return err
	}
	return dir.RemoveConsumer(name)
}

func (beside) wait(ctx context.Context, all jobs) { all.wait(ctx) }

// A dirTimeline opens its directory only if a time has to be looked up.
type dirTimeline string

func (d dirTimeline) PositionAt(t time.Time) (walrill.Position, error) {
	dir, err := walrill.OpenDir(string(d))
	if err != nil {
		return 0, err
	}
	return dir.PositionAt(t)
}
